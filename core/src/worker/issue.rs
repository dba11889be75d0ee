//! The general path of every operation to an endpoint: in parts, and waiting while that is busy.

use std::ptr::null_mut;

use farside_providers::Remote;

use super::{Change, Lane, Scope, Worker, monitor};
use crate::Result;
use crate::data::{Blocks, Fragment};
use crate::message::Sink;
use crate::message::wire::Record;

/// The program's operations. For safety, their buffers must stay valid until a flush.
impl Worker {
    /// Posts a put or get as the transport's writes or reads. `start` is where its offset counts
    /// from: as the transport names that byte, and as an address at the peer.
    #[inline(always)]
    pub(crate) unsafe fn transfer(
        &self,
        lane: Lane,
        peer: usize,
        fragment: &Fragment,
        start: (Remote, usize),
    ) -> Result<()> {
        // SAFETY: the same contract.
        unsafe {
            let done = self.attempt(
                lane,
                #[inline(always)]
                |endpoint| endpoint.post_block(peer, fragment, 0, start),
            )?;
            if done == Some(fragment.total_bytes()) {
                return Ok(());
            }
            self.transfer_rest(lane, peer, *fragment, done.unwrap_or(0), start)
        }
    }

    /// `done` bytes of the first block have been posted.
    #[inline(never)]
    unsafe fn transfer_rest(
        &self,
        lane: Lane,
        peer: usize,
        fragment: Fragment,
        mut done: usize,
        start: (Remote, usize),
    ) -> Result<()> {
        for block in fragment.blocks() {
            while done < block.bytes {
                let posted = self.drive(lane, |endpoint| {
                    // SAFETY: the same contract.
                    let posted = unsafe { endpoint.post_block(peer, &block, done, start) }?;
                    Ok(posted.or_else(|| monitor::is_awaited().then_some(0)))
                })?;
                if posted == 0 {
                    monitor::start();
                }
                done += posted;
            }
            done = 0;
        }
        Ok(())
    }

    /// Has `peer`'s responder carry out a fragment. `window` is what that calls the window, and the
    /// address there that the fragment's offset counts from.
    #[inline(always)]
    pub(crate) unsafe fn send_fragment(
        &self,
        lane: Lane,
        peer: usize,
        window: (u32, usize),
        fragment: &Fragment,
    ) -> Result<()> {
        // SAFETY: the same contract, and the fragment fits.
        unsafe {
            let sent = self.attempt(
                lane,
                #[inline(always)]
                |endpoint| {
                    let fits = fragment.total_bytes() <= endpoint.payload_bytes_max();
                    if fits { endpoint.request_fragment(peer, window, fragment) } else { Ok(None) }
                },
            )?;
            sent.map_or_else(|| self.send_in_parts(lane, peer, window, *fragment), Ok)
        }
    }

    #[inline(never)]
    unsafe fn send_in_parts(
        &self,
        lane: Lane,
        peer: usize,
        window: (u32, usize),
        fragment: Fragment,
    ) -> Result<()> {
        let (copied_max, zero_copy_max) =
            self.inspect(lane, |it| (it.payload_bytes_max(), it.zero_copy_bytes_max()));
        let send = |part: Fragment| {
            // SAFETY: the same contract, and each part below fits.
            self.drive(lane, |endpoint| unsafe { endpoint.request_fragment(peer, window, &part) })
        };
        if zero_copy_max == 0
            || fragment.result.is_used()
            || fragment.origin_block_bytes() <= copied_max
        {
            return fragment.parts(copied_max).try_for_each(send);
        }
        fragment.parts(zero_copy_max).try_for_each(|part| {
            match part.count == 1 && part.bytes.is_multiple_of(8) {
                true => send(part),
                false => part.parts(copied_max).try_for_each(send),
            }
        })
    }

    /// Has the adapter update an aligned word: as it names that, and as an address at the peer.
    #[inline]
    pub(crate) unsafe fn update_word(
        &self,
        peer: usize,
        word: (Remote, usize),
        change: Change,
        result: *mut u8,
    ) -> Result<()> {
        // SAFETY: the same contract.
        self.drive(Lane::Network, |endpoint| unsafe {
            endpoint.update_word(peer, word, change, result)
        })
    }
}

/// What the engine itself sends. Each of these leaves at once.
impl Worker {
    /// Has the adapter add to a control word.
    pub(crate) fn add_to_word(
        &self,
        peer: usize,
        word: Remote,
        addend: u64,
        is_notification: bool,
    ) -> Result<()> {
        // SAFETY: there is no result.
        self.drive(Lane::Network, |it| unsafe {
            it.add_to_word(peer, word, addend, null_mut(), is_notification)
        })
    }

    /// The same, and waits for the word's earlier value.
    pub(crate) fn fetch_add_word(&self, peer: usize, word: Remote, addend: u64) -> Result<u64> {
        let mut earlier = 0_u64;
        let result = (&raw mut earlier).cast();
        // SAFETY: the flush ends the use of `earlier`, as does a failure.
        self.drive(Lane::Network, |it| unsafe {
            it.add_to_word(peer, word, addend, result, false)
        })?;
        self.flush(Lane::Network, peer, Scope::Buffers).map(|()| earlier)
    }

    pub(crate) fn load_word(&self, peer: usize, word: Remote) -> Result<u64> {
        let mut value = 0_u64;
        let sink = (&raw mut value).cast();
        // SAFETY: the flush ends the use of `value`, as does a failure.
        self.drive(Lane::Network, |endpoint| unsafe { endpoint.load_word(peer, sink, word) })?;
        self.flush(Lane::Network, peer, Scope::Buffers).map(|()| value)
    }

    pub(crate) fn store_word(&self, peer: usize, word: Remote, value: u64) -> Result<()> {
        self.drive(Lane::Network, |endpoint| endpoint.store_word(peer, value, word))
    }

    /// Returns once no frame can overtake the stores to `peer`. Completions are reported in order,
    /// so that of a read covers them.
    pub(crate) fn await_stores(&self, peer: usize) -> Result<()> {
        let word = self.inspect(self.lane_to(peer), |it| it.word_behind_stores(peer));
        word.map_or(Ok(()), |word| self.load_word(peer, word).map(drop))
    }

    /// Sends a request with no payload and no result. Flushes wait for it, and unless `wants_answer`
    /// the peer confirms it only then.
    pub(crate) fn tell(&self, peer: usize, record: Record, wants_answer: bool) -> Result<()> {
        // SAFETY: there is no sink.
        unsafe { self.request(peer, record, None) }?;
        self.send_frames(peer, wants_answer)
    }

    /// Sends a request with no payload, and waits for its answer.
    pub(crate) fn ask<const BYTES: usize>(
        &self,
        peer: usize,
        record: Record,
    ) -> Result<[u8; BYTES]> {
        let mut answer = [0; BYTES];
        let sink = Sink { blocks: Blocks::at(answer.as_mut_ptr()), bytes: BYTES, count: 1 };
        // SAFETY: the flush ends the use of `answer`, as does a failure.
        unsafe { self.request(peer, record, Some(sink)) }?;
        self.flush(self.lane_to(peer), peer, Scope::Buffers).map(|()| answer)
    }

    #[inline(never)]
    unsafe fn request(&self, peer: usize, record: Record, sink: Option<Sink>) -> Result<()> {
        // SAFETY: the caller vouches for the sink, and there is no origin.
        self.drive(self.lane_to(peer), |it| unsafe {
            it.request(peer, record, (Blocks::NONE, 0), sink)
        })
    }

    /// Sends a record that nothing confirms. `is_expected` says that the peer polls for it.
    pub(crate) fn send_notice(
        &self,
        peer: usize,
        record: Record,
        payload: &[u8],
        is_expected: bool,
    ) -> Result<()> {
        self.queue_notice(peer, record, payload, is_expected)?;
        self.send_frames(peer, true)
    }

    /// The same with no payload, for code that runs inside a wait. If the peer cannot take it at
    /// once, a later poll sends it.
    pub(crate) fn send_notice_without_waiting(&self, peer: usize, record: Record) -> Result<()> {
        let sent = self.attempt(self.lane_to(peer), |endpoint| {
            endpoint.queue_notice(peer, record, &[], false);
            endpoint.send_frames(peer, true).map(Some)
        });
        sent.map(drop)
    }

    /// Leaves such a record for the next one to take along.
    pub(crate) fn queue_notice(
        &self,
        peer: usize,
        record: Record,
        payload: &[u8],
        is_expected: bool,
    ) -> Result<()> {
        self.change(self.lane_to(peer), |it| it.queue_notice(peer, record, payload, is_expected))
    }

    /// Returns once every frame for `peer` is with the transport, and so needs no further call.
    pub(crate) fn send_frames(&self, peer: usize, wants_answer: bool) -> Result<()> {
        self.drive(self.lane_to(peer), |it| Ok(it.send_frames(peer, wants_answer)?.then_some(())))
    }

    /// Sends whatever is batching for any peer, which may be waiting for it.
    #[inline]
    pub(crate) fn send_all_batches(&self) -> Result<()> {
        let mut waiting = self.lanes().filter(|&lane| self.timers[lane as usize].is_running());
        waiting.try_for_each(|lane| {
            self.drive(lane, |it| it.send_all_frames().and_then(|()| it.poll()).map(Some)).map(drop)
        })
    }
}
