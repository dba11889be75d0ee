//! Carries operations out, and reports them, in an order that is drawn from the seed.
//!
//! On a software provider an operation moves only while its origin reads the completion queue, and
//! only once its target has read its own. On hardware a thread of the origin moves it too.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, slice, thread};

use crate::domain::{Domain, State, enter};
use crate::port::Port;
use crate::post::{Kind, Operation, SCRIBBLE};
use crate::sys::*;

/// A delay is counted in polls, but a caller that sleeps between them does not serve it out.
const DELAY_MAX: Duration = Duration::from_millis(1);

pub fn start_adapter(domain: Arc<Domain>) {
    thread::spawn(move || {
        loop {
            thread::sleep(DELAY_MAX);
            let mut state = domain.state.lock().unwrap();
            if !state.is_enabled {
                break;
            }
            // SAFETY: the buffers of posted operations stay valid while the endpoint is open.
            unsafe { state.advance(Instant::now()) };
        }
    });
}

impl Operation {
    fn is_due(&self, polls: u64, now: Instant) -> bool {
        self.due.is_none_or(|(poll, time)| polls >= poll || now >= time)
    }

    /// Moves one part of the buffer. False means that the target has no room yet.
    unsafe fn land(&self, port: &Port, part: Range<usize>) -> Result<bool, c_int> {
        let access = match self.kind {
            Kind::Send => return port.send(slice::from_raw_parts(self.buffer as _, self.bytes)),
            Kind::Write => FI_REMOTE_WRITE,
            Kind::Read => FI_REMOTE_READ,
            _ => FI_REMOTE_READ | FI_REMOTE_WRITE,
        };
        port.locked(|contents| {
            if contents.is_closed {
                return Err(libc::EHOSTUNREACH);
            }
            // A rank that is aborting may have closed the region, so this is no breach.
            let region = contents.find(self.key).ok_or(libc::ECANCELED)?;
            let offset = self.address.wrapping_sub(region.base) as usize;
            let is_inside = offset < region.bytes && self.bytes <= region.bytes - offset;
            require!(is_inside, "a target lies outside its key's region");
            require!(region.access & access == access, "a target was not registered for this use");
            let target = region.start + offset;
            match self.kind {
                Kind::Atomic => self.update(port, target),
                _ => port.copy(access, self.buffer + part.start, target + part.start, part.len()),
            }
            .map(|()| true)
        })
    }

    unsafe fn update(&self, port: &Port, target: usize) -> Result<(), c_int> {
        let word = |address: usize| (address as *const u64).read_unaligned();
        let (operand, expected) =
            (word(self.buffer), (self.compare != 0).then(|| word(self.compare)));
        port.copy(FI_REMOTE_READ, self.result, target, 8)?;
        let new = match (expected, word(self.result)) {
            (None, old) => old.wrapping_add(operand),
            (Some(expected), old) if old == expected => operand,
            _ => return Ok(()),
        };
        port.copy(FI_REMOTE_WRITE, &raw const new as usize, target, 8)
    }
}

impl State {
    /// Mostly short, and now and then long enough for several round trips to pass it.
    pub fn delay(&mut self, now: Instant) -> (u64, Instant) {
        let polls_max = if self.random.u8(..32) == 0 { 128 } else { 3 };
        (self.polls + self.random.u64(..polls_max), now + DELAY_MAX)
    }

    /// Matches messages with receives, and gives each operation that is due its next step.
    unsafe fn advance(&mut self, now: Instant) {
        self.unexpected.extend(self.port.as_ref().unwrap().take_messages());
        while !self.unexpected.is_empty()
            && let Some(mut receive) = self.receives.pop_front()
        {
            let message = self.unexpected.pop_front().unwrap();
            receive.error = if message.len() > receive.bytes { FI_ETRUNC } else { 0 };
            receive.bytes = receive.bytes.min(message.len());
            message.as_ptr().copy_to(receive.buffer as _, receive.bytes);
            receive.due = Some(self.delay(now));
            self.operations.push(receive);
        }
        let mut operations = mem::take(&mut self.operations);
        let polls = self.polls;
        let is_ready = |it: &&mut Operation| !it.parts.is_empty() && it.is_due(polls, now);
        let mut ready: Vec<_> = operations.iter_mut().filter(is_ready).collect();
        // Those that keep an order stay in it, or only one of them could start in each poll.
        ready.sort_by_cached_key(
            |it| if it.turn.is_some() { it.number } else { self.random.u64(..) },
        );
        ready.into_iter().for_each(|operation| self.step(operation, now));
        self.operations = operations;
    }

    unsafe fn step(&mut self, it: &mut Operation, now: Instant) {
        let peer = &mut self.peers[it.peer];
        if it.turn.is_some_and(|(index, turn)| turn != peer.started[index]) {
            return;
        }
        let landed = match peer.port.as_ref().filter(|_| !self.is_unreachable) {
            Some(port) if it.target_polls == Some(port.polls()) => return,
            Some(port) => it.land(port, it.parts.last().unwrap().clone()),
            None => Err(libc::EHOSTUNREACH),
        };
        match landed {
            Ok(false) => return,
            Ok(true) => _ = it.parts.pop(),
            Err(code) => (it.error, it.parts) = (code, Vec::new()),
        }
        if let Some((index, _)) = it.turn {
            peer.started[index] += 1;
        }
        if !mem::replace(&mut it.has_started, true) {
            self.counts.overtakings += u64::from(it.number < self.latest_started);
            self.latest_started = self.latest_started.max(it.number);
        }
        it.due = Some(self.delay(now));
    }

    /// Gives an operation's context back to the caller.
    unsafe fn finish(&mut self, place: usize) -> Operation {
        let operation = self.operations.swap_remove(place);
        self.contexts.remove(&operation.context);
        let mut context =
            (0..self.provider.context_bytes()).map(|at| *((operation.context + at) as *const u8));
        require!(
            context.all(|byte| byte == SCRIBBLE),
            "changed or moved a context before its completion"
        );
        operation
    }

    fn failed(&self) -> Option<usize> {
        self.operations.iter().position(|operation| operation.error != 0)
    }
}

pub unsafe extern "C" fn read(queue: *mut fid_cq, entries: *mut c_void, room: usize) -> isize {
    enter(queue, |state| {
        if !state.is_enabled {
            return -FI_EAGAIN as isize;
        }
        if state.is_faulty {
            let events = state.events.as_ref();
            require!(
                events.is_some(),
                "EFA aborts on a failure of its own, unless it has an event queue"
            );
            *events.unwrap().lock().unwrap() = Some(libc::ENOBUFS);
            return -FI_EAGAIN as isize;
        }
        let now = Instant::now();
        state.polls += 1;
        state.port.as_ref().unwrap().count_poll();
        state.advance(now);

        let mut count = 0;
        for place in (0..state.operations.len()).rev() {
            let it = &state.operations[place];
            if count < room && it.parts.is_empty() && it.error == 0 && it.is_due(state.polls, now) {
                let Operation { kind, context, bytes, .. } = state.finish(place);
                let len = if kind == Kind::Receive { bytes } else { 0 };
                let entry = fi_cq_msg_entry { op_context: context as _, flags: 0, len };
                entries.cast::<fi_cq_msg_entry>().add(count).write(entry);
                count += 1;
            }
        }
        state.random.shuffle(slice::from_raw_parts_mut(entries.cast::<fi_cq_msg_entry>(), count));
        match count {
            0 if state.failed().is_some() => -FI_EAVAIL as isize,
            0 => -FI_EAGAIN as isize,
            _ => count as isize,
        }
    })
}

pub unsafe extern "C" fn read_failure(
    queue: *mut fid_cq,
    entry: *mut fi_cq_err_entry,
    _: u64,
) -> isize {
    enter(queue, |state| {
        let Some(place) = state.failed() else { return -FI_EAGAIN as isize };
        let Operation { context, error, .. } = state.finish(place);
        *entry = fi_cq_err_entry { op_context: context as _, err: error, ..mem::zeroed() };
        1
    })
}
