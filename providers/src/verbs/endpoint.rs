//! The endpoint, which joins the parts behind [`Transport`].

use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::completion_queue::{CompletionQueue, lost};
use super::datagrams::Datagrams;
use super::device::Adapter;
use super::frames::{self, FRAME_BYTES_MAX, Frames};
use super::handshake::{Extension, FIRST, Handshakes, Line, depth_towards};
use super::memory::{Domain, Registration};
use super::queue_pair::{self, Blueprint, End, Token};
use super::request::Operation;
use super::self_test;
use super::send_queues::{SendQueue, SendQueues};
use super::switchboard::Switchboard;
use super::sys::{self, IBV_SEND_INLINE, IBV_SEND_SIGNALED, IBV_SEND_SOLICITED};
use super::tag::Tag;
use super::watchdog::Watchdog;
use crate::{
    Access, Atomic, Atomics, Capabilities, Completion, Config, Connector, Error, Events, Fault,
    Local, Offload, Order, Post, Region, Remote, Result, Rma, Sleep, Ticket, Transport, Wake,
};

/// How long a dropped endpoint waits for its last frames to be acknowledged: enough for one
/// retransmission.
const LINGER: Duration = Duration::from_secs(5);

/// The send buffers that frames to contexts leave free, as a context may not be polled for long.
const BUFFERS_FOR_RANKS: u32 = 8;

/// Beside a write this long a completion costs nothing, and it shows that the link is alive.
const SIGNALLED_BYTES_MIN: usize = 64 << 10;

/// An endpoint on one port of an InfiniBand or RoCE adapter.
pub struct Verbs {
    queues: SendQueues,
    /// Owns the queue pairs, so ours are closed there before the three below drop, in their order.
    switchboard: Arc<Switchboard>,
    frames: Frames,
    completions: CompletionQueue,
    domain: Arc<Domain>,

    extension: Extension,
    ranks: usize,
    /// The lines to contexts. Their send queues follow those of the ranks.
    admitted: Vec<Line>,
    /// How many of the ranks' send queues are open.
    peers_reached: usize,
    depth: u32,
    end: End,
    capabilities: Capabilities,
    watchdog: Watchdog,
}

// SAFETY: the endpoint owns all that it points to, and no verbs object is tied to a thread.
unsafe impl Send for Verbs {}

impl Verbs {
    /// Opens the device, port and GID that `config` names, and the best for those it leaves open.
    pub fn open(config: &Config) -> Result<Self> {
        assert!(config.rank < config.ranks, "a rank lies inside its job");
        let _span = tracing::debug_span!("verbs_open").entered();
        let domain = Arc::new(Domain::new(Adapter::choose(config)?)?);
        let adapter = &domain.adapter;
        let mut end = End::new(adapter)?;
        let depth = queue_pair::depth(&adapter.limits, config.ranks);
        let (completions, mut frames, mut blueprint) = own_queues(&domain, config.ranks, depth)?;
        frames.pin(&domain)?;
        blueprint.negotiate()?;
        let inline_bytes = blueprint.inline_bytes;
        let atomics = adapter.has_atomics() && self_test::atomics_are_right(&blueprint, &end)?;
        let datagrams = Datagrams::new(&domain, end.datagram_key())?;
        end.datagram_number = datagrams.number();
        let switchboard = Switchboard::new(Handshakes::new(config, datagrams, blueprint))?;
        tracing::debug!(
            device = adapter.name,
            depth,
            inline_bytes,
            atomics,
            "opened {}",
            adapter.port
        );

        let completion =
            if adapter.has_siblings { Completion::Received } else { Completion::Visible };
        let capabilities = Capabilities {
            device: format!("{}, {}", domain.adapter.name, domain.adapter.port),
            frame_bytes_max: FRAME_BYTES_MAX,
            rma: Some(Rma {
                inline_bytes_max: inline_bytes as usize,
                transfer_bytes_max: end.transfer_bytes_max as usize,
                offload: Offload::Full { order: Order::Connected, completion },
                // Verbs promises an order only to a request that is fenced.
                atomics: if atomics { Atomics::Unordered } else { Atomics::None },
                registration: crate::Registration::Local,
            }),
        };
        Ok(Self {
            queues: SendQueues::new(config.ranks, &adapter.operations()),
            watchdog: Watchdog::new(adapter.is_softroce().then(|| config.patience.clone())),
            switchboard: Arc::new(switchboard),
            frames,
            completions,
            domain,
            extension: FIRST,
            ranks: config.ranks,
            admitted: Vec::new(),
            peers_reached: 0,
            depth,
            end,
            capabilities,
        })
    }

    fn read_address(&mut self, address: &[u8]) -> Result<End> {
        let far: End = postcard::from_bytes(address)
            .map_err(|_| Error::new(Fault::System, "its address is not one of this job's"))?;
        self.end.check_same_network(&far)?;
        if let Some(Rma { transfer_bytes_max, .. }) = &mut self.capabilities.rma {
            *transfer_bytes_max = (far.transfer_bytes_max as usize).min(*transfer_bytes_max);
        }
        Ok(far)
    }

    /// # Safety
    /// As for [`SendQueues::post`].
    #[inline(always)]
    unsafe fn post(
        &mut self,
        peer: usize,
        operation: Operation,
        flags: sys::ibv_send_flags,
    ) -> Result<Post> {
        // SAFETY: the same contract.
        match unsafe { self.queues.post(peer, operation, flags) } {
            Ok(Post::Busy) => self.open_queue(peer).map(|()| Post::Busy),
            outcome => outcome,
        }
    }

    /// Posts a read or an atomic.
    ///
    /// # Safety
    /// As for [`SendQueues::post`].
    #[inline(always)]
    unsafe fn fetch(&mut self, peer: usize, operation: Operation) -> Result<Post> {
        if self.queues.by_peer[peer].holds_fetches() {
            return Ok(Post::Busy);
        }
        // SAFETY: the same contract.
        unsafe { self.post(peer, operation, IBV_SEND_SIGNALED) }
    }

    /// Works towards a connection, if the lack of one is why the queue to `peer` is full.
    #[cold]
    #[inline(never)]
    fn open_queue(&mut self, peer: usize) -> Result<()> {
        let (line, queue) = (self.line(peer), &mut self.queues.by_peer[peer]);
        if !queue.is_open()
            && let Some(pair) = self.switchboard.reach(line)?
        {
            if line.far == FIRST {
                self.completions.reserve(entries(self.peers_reached + 1, self.depth))?;
                self.peers_reached += 1;
            }
            queue.open(pair, depth_towards(line.far, self.depth));
        }
        Ok(())
    }

    fn line(&self, peer: usize) -> Line {
        match peer.checked_sub(self.ranks) {
            None => Line { near: self.extension, peer: peer as u32, far: FIRST },
            Some(place) => self.admitted[place],
        }
    }

    #[cold]
    #[inline(never)]
    fn failure(&self, completion: &sys::ibv_wc) -> Error {
        self.completions.failure(completion, |peer| self.line(peer).peer as usize)
    }

    #[inline(never)]
    fn check_for_stalls(&mut self) -> Result<()> {
        if !self.watchdog.is_due() {
            return Ok(());
        }
        // Taken out, so that it can ask this endpoint for ranks.
        let mut watchdog = std::mem::take(&mut self.watchdog);
        let stalled = watchdog.look(&self.queues.by_peer, |peer| self.line(peer).peer as usize);
        self.watchdog = watchdog;
        stalled.map_or(Ok(()), |rank| Err(lost(rank, "nothing completes")))
    }

    #[inline(never)]
    fn probe(&mut self, peer: usize) -> Result<bool> {
        // SAFETY: the caller has looked at this peer's queue, and a probe has no buffer.
        Ok(unsafe { self.queues.post(peer, Operation::Probe, IBV_SEND_SIGNALED) }? != Post::Busy)
    }

    #[inline(always)]
    fn report(&mut self, completion: &sys::ibv_wc, events: &mut impl Events) -> Result<()> {
        if completion.status != sys::IBV_WC_SUCCESS {
            return Err(self.failure(completion));
        }
        let tag = Tag(completion.wr_id);
        let Some(queue) = self.queues.by_peer.get_mut(tag.peer()) else {
            assert!(tag.is_receive(), "an aborted endpoint was polled");
            // SAFETY: it is a receive's, it succeeded, and the queue yields it once.
            return unsafe { self.frames.deliver(completion, |frame| events.frame(frame)) };
        };
        events.completed(tag.peer(), queue.complete(tag));
        if let Some(buffer) = tag.buffer() {
            self.frames.release(buffer);
        }
        Ok(())
    }
}

/// The queues that each endpoint has to itself, and how to make pairs on them.
fn own_queues(
    domain: &Arc<Domain>,
    ranks: usize,
    depth: u32,
) -> Result<(CompletionQueue, Frames, Blueprint)> {
    let completions =
        CompletionQueue::growing(&domain.adapter, entries(1, depth), entries(ranks, depth))?;
    let frames = Frames::new(domain)?;
    let blueprint = Blueprint {
        domain: domain.clone(),
        completions: completions.handle.as_ptr(),
        receive_queue: frames.receive_queue.as_ptr(),
        depth,
        inline_bytes: 0,
    };
    Ok((completions, frames, blueprint))
}

/// What the completion queue must hold once an endpoint posts to so many ranks. Contexts add
/// nothing, as each frame to one holds a buffer: not every adapter could make room for them.
fn entries(peers: usize, depth: u32) -> usize {
    peers * depth as usize + usize::from(frames::BUFFERS)
}

// SAFETY: operations are reported on the adapter's completions, and aborting destroys the queue pairs.
unsafe impl Transport for Verbs {
    #[inline]
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn address(&self) -> Vec<u8> {
        match self.extension {
            FIRST => postcard::to_stdvec(&self.end),
            context => postcard::to_stdvec(&(self.end.token, context)),
        }
        .expect("integers serialise")
    }

    fn ip_address(&self) -> Option<IpAddr> {
        self.domain.adapter.port.ip_address()
    }

    fn connect(&mut self, addresses: &[Vec<u8>]) -> Result<()> {
        assert_eq!(addresses.len(), self.ranks, "each rank has one address");
        let ends = addresses.iter().enumerate().map(|(peer, address)| {
            self.read_address(address).map_err(|error| {
                let cure = "check that both ranks use verbs, and that FARSIDE_DEVICE, \
                            FARSIDE_PORT and FARSIDE_GID_INDEX put them on one network";
                Error::new(error.fault(), format!("cannot connect to rank {peer}: {error}; {cure}"))
            })
        });
        let ends = ends.collect::<Result<_>>()?;
        self.switchboard.learn(ends);
        Ok(())
    }

    fn open_context(&self) -> Result<Self> {
        let (completions, frames, mut blueprint) =
            own_queues(&self.domain, self.ranks, self.depth)?;
        blueprint.inline_bytes = self.capabilities.rma.map_or(0, |rma| rma.inline_bytes_max) as u32;
        Ok(Self {
            extension: self.switchboard.enrol(blueprint)?,
            queues: SendQueues::new(self.ranks, &self.domain.adapter.operations()),
            switchboard: self.switchboard.clone(),
            frames,
            completions,
            domain: self.domain.clone(),
            admitted: Vec::new(),
            peers_reached: 0,
            end: self.end.clone(),
            capabilities: self.capabilities.clone(),
            watchdog: self.watchdog.for_context(),
            ..*self
        })
    }

    fn admit(&mut self, rank: usize, address: &[u8]) -> Result<usize> {
        let far = match postcard::take_from_bytes::<(Token, Extension)>(address) {
            Ok(((token, far), [])) if far != FIRST && self.switchboard.knows(rank, token) => far,
            _ => return Err(Error::not_a_context(rank)),
        };
        let peer = self.queues.by_peer.len();
        self.queues.by_peer.push(SendQueue::closed(peer));
        self.admitted.push(Line { near: self.extension, peer: rank as u32, far });
        Ok(peer)
    }

    fn connector(&self) -> Option<Arc<dyn Connector>> {
        Some(self.switchboard.clone())
    }

    unsafe fn register(&mut self, start: *mut u8, bytes: usize, access: Access) -> Result<Region> {
        // SAFETY: the caller keeps the memory until `deregister`.
        unsafe { self.domain.register(start, bytes, access) }.map(Registration::into_region)
    }

    fn deregister(&mut self, region: Region) {
        self.domain.deregister(region);
    }

    #[inline(always)]
    unsafe fn write_inline(
        &mut self,
        peer: usize,
        source: *const u8,
        bytes: usize,
        target: Remote,
    ) -> Result<Post> {
        // SAFETY: the source is readable during the call.
        unsafe { self.post(peer, Operation::InlineWrite(source, bytes, target), IBV_SEND_INLINE) }
    }

    #[inline]
    unsafe fn write(&mut self, peer: usize, source: Local, target: Remote) -> Result<Post> {
        let flags = if source.bytes >= SIGNALLED_BYTES_MIN { IBV_SEND_SIGNALED } else { 0 };
        // SAFETY: the caller keeps the source until completion.
        unsafe { self.post(peer, Operation::Write(source, target), flags) }
    }

    #[inline]
    unsafe fn read(&mut self, peer: usize, sink: Local, target: Remote) -> Result<Post> {
        // SAFETY: the caller keeps the sink until completion.
        unsafe { self.fetch(peer, Operation::Read(sink, target)) }
    }

    #[inline]
    unsafe fn atomic(
        &mut self,
        peer: usize,
        atomic: Atomic,
        sink: Local,
        target: Remote,
    ) -> Result<Post> {
        // SAFETY: the caller keeps the sink until completion.
        unsafe { self.fetch(peer, Operation::Atomic(atomic, sink, target)) }
    }

    fn fence(&mut self, peer: usize) -> Result<Post> {
        assert!(peer < self.queues.by_peer.len(), "a fence names a peer of a live endpoint");
        // When SoftRoCE sends a fence again, that waits for later fetches too, which wait for it.
        let is_fragile = self.domain.adapter.is_softroce();
        let flags = sys::IBV_SEND_FENCE | if is_fragile { IBV_SEND_SIGNALED } else { 0 };
        // SAFETY: the peer has a queue, and a probe has no buffer.
        let post = unsafe { self.post(peer, Operation::Probe, flags) }?;
        if is_fragile && post != Post::Busy {
            self.queues.by_peer[peer].hold_fetches_behind_last_post();
        }
        Ok(post)
    }

    #[inline(always)]
    fn request_completion(&mut self, peer: usize) -> Result<bool> {
        if self.queues.by_peer[peer].has_unsignalled_tail() { self.probe(peer) } else { Ok(true) }
    }

    fn send(&mut self, peer: usize, frame: &[u8], wake: Wake) -> Result<bool> {
        if self.queues.by_peer[peer].is_full() {
            return self.open_queue(peer).map(|()| false);
        }
        // A context hears only from those that it has sent to, and many never send.
        self.frames.pin(&self.domain)?;
        // Even an inline frame is signalled, or it would leave a tail for a flush to probe.
        let mut flags = match wake {
            Wake::Always => IBV_SEND_SIGNALED | IBV_SEND_SOLICITED,
            Wake::IfFree => IBV_SEND_SIGNALED,
        };
        let is_inline = frame.len() <= self.capabilities.rma.map_or(0, |rma| rma.inline_bytes_max);
        if is_inline {
            flags |= IBV_SEND_INLINE;
        }
        let operation = if is_inline && peer < self.ranks {
            let start = frame.as_ptr().cast_mut();
            Operation::Send(Local { start, bytes: frame.len(), descriptor: 0 }, None)
        } else {
            let spare = if peer < self.ranks { 0 } else { BUFFERS_FOR_RANKS };
            let Some((buffer, source)) = self.frames.stage(frame, spare) else { return Ok(false) };
            Operation::Send(source, Some(buffer))
        };
        // SAFETY: the frame goes inline, or from a buffer that only its completion releases.
        Ok(unsafe { self.queues.post(peer, operation, flags) }? != Post::Busy)
    }

    #[inline(always)]
    fn poll(&mut self, events: &mut impl Events) -> Result<bool> {
        let mut room = MaybeUninit::uninit();
        let Some(completion) = self.completions.poll(&mut room)? else {
            return self.check_for_stalls().map(|()| false);
        };
        self.report(completion, events)?;
        Ok(true)
    }

    fn prepare_sleep(&mut self) -> Result<Sleep> {
        self.completions.arm().map(Sleep::Until)
    }

    fn abort(&mut self) {
        // All access, ours or a peer's, passes through a queue pair, and destroying one waits
        // until the adapter has let go of it.
        self.queues.by_peer.clear();
        self.switchboard.close(self.extension);
    }
}

impl Drop for Verbs {
    /// A frame has no ticket to wait for, and one still in its queue would vanish with it.
    fn drop(&mut self) {
        let deadline = Instant::now() + LINGER;
        while self.queues.by_peer.iter().any(SendQueue::awaits_completion)
            && Instant::now() < deadline
            && self.poll(&mut Unheard).is_ok()
        {
            std::thread::yield_now();
        }
        self.abort();
    }
}

struct Unheard;

impl Events for Unheard {
    fn completed(&mut self, _peer: usize, _through: Ticket) {}
    fn frame(&mut self, _frame: &[u8]) {}
}
