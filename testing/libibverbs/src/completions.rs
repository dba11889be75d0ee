//! Completion queues and their channels.

use std::collections::VecDeque;
use std::ffi::{c_char, c_int, c_void};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::{mem, ptr};

use crate::devices::{COMPLETIONS_MAX, Device};
use crate::machine::{State, state};
use crate::network::{Alarm, Record};
use crate::sys::*;
use crate::{fail, require};

pub struct Channel {
    public: Box<ibv_comp_channel>,
    _pipe: (PipeReader, PipeWriter),
}

pub struct CompletionQueue {
    pub context: usize,
    pub device: &'static Device,
    pub alarm: &'static Alarm,
    pub polls: u64,
    /// The pairs that have requests which have not completed.
    pub busy_pairs: Vec<usize>,
    pub receive_queues: Vec<usize>,
    pub entries: VecDeque<Entry>,
    capacity: usize,
    channel: usize,
    unacknowledged: u32,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub id: u64,
    pub status: ibv_wc_status,
    pub bytes: u32,
    pub number: u32,
    pub time: u64,
    /// The send queue's pair, and the slots that polling this frees in it.
    pub frees: Option<(usize, u32)>,
}

impl State {
    fn poll(&mut self, handle: usize) -> Option<Entry> {
        let queue = self.completion_queues.get(handle);
        queue.polls += 1;
        let machine = queue.device.machine;
        self.machines[machine].settle(1);
        self.advance(handle);

        let queue = self.completion_queues.get(handle);
        let mut unread = queue.entries.len();
        let mut entry = None;
        // Sends and receives take turns, and so do the receive queues.
        let prefers_receives = queue.entries.is_empty() || queue.polls.is_multiple_of(2);
        for &receives in &queue.receive_queues {
            let receives = self.receive_queues.get(receives);
            unread += receives.unread();
            if prefers_receives && entry.is_none() {
                entry = receives.take();
            }
        }
        // Some drivers complete a broken queue's requests in software, without using entries.
        let is_overrun = unread > queue.capacity && queue.entries.iter().all(|it| it.status == 0);
        require!(!is_overrun, "{unread} completions overrun a queue of {}", queue.capacity);
        if entry.is_some() {
            queue.receive_queues.rotate_left(1);
        }
        let machine = &mut self.machines[machine];
        let Some(entry) = entry.or_else(|| queue.entries.pop_front()) else {
            machine.host.idle_polls.fetch_add(1, SeqCst);
            return None;
        };
        machine.witness(entry.time);
        if let Some((pair, slots)) = entry.frees {
            self.pairs.get(pair).slots_used -= slots;
        }
        Some(entry)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn model_poll_cq(queue: *mut ibv_cq, room: c_int, to: *mut ibv_wc) -> c_int {
    require!(room > 0, "a poll has no room");
    let Some(entry) = state().poll(queue.addr()) else { return 0 };
    // SAFETY: the caller has room for one. What the manual leaves undefined is filled with ones.
    unsafe {
        to.write_bytes(0xff, 1);
        ((*to).wr_id, (*to).status, (*to).qp_num) = (entry.id, entry.status, entry.number);
        (*to).vendor_err = 0;
        if entry.frees.is_none() {
            (*to).byte_len = entry.bytes;
        }
    }
    1
}

pub extern "C" fn req_notify_cq(queue: *mut ibv_cq, solicited_only: c_int) -> c_int {
    require!(solicited_only != 0, "only solicited events are modelled");
    state().completion_queues.get(queue.addr()).alarm.is_armed.store(true, SeqCst);
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
    let Ok(pipe) = io::pipe() else { return fail(libc::EMFILE) };
    let mut public = Box::new(ibv_comp_channel { context, fd: pipe.0.as_raw_fd(), refcnt: 0 });
    let handle = ptr::from_mut(&mut *public);
    state().channels.0.insert(handle.addr(), Channel { public, _pipe: pipe });
    handle
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int {
    let mut state = state();
    let is_used = state.completion_queues.any(|queue| queue.channel == channel.addr());
    require!(!is_used, "a channel is destroyed before its completion queue");
    state.channels.remove(channel.addr());
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_cq(
    context: *mut ibv_context,
    capacity: c_int,
    _: *mut c_void,
    channel: *mut ibv_comp_channel,
    _vector: c_int,
) -> *mut ibv_cq {
    require!((1..=COMPLETIONS_MAX).contains(&capacity), "no queue has {capacity} completions");
    let (mut state, context, channel) = (state(), context.addr(), channel.addr());
    let descriptor = (channel != 0).then(|| state.channels.get(channel).public.fd);
    let queue = CompletionQueue {
        context,
        device: state.contexts.get(context).device,
        alarm: Alarm { is_armed: false.into(), descriptor }.publish(),
        polls: 0,
        busy_pairs: Vec::new(),
        receive_queues: Vec::new(),
        entries: VecDeque::new(),
        capacity: capacity as usize,
        channel,
        unacknowledged: 0,
    };
    state.completion_queues.add(queue)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_cq(queue: *mut ibv_cq) -> c_int {
    let (mut state, handle) = (state(), queue.addr());
    let is_used = state.pairs.any(|pair| pair.completions.contains(&handle));
    require!(!is_used, "a completion queue is destroyed before its queue pairs");
    let queue = state.completion_queues.remove(handle);
    require!(queue.unacknowledged == 0, "destroying a queue with unacknowledged events hangs");
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_cq_event(
    channel: *mut ibv_comp_channel,
    queue: &mut *mut ibv_cq,
    context: &mut *mut c_void,
) -> c_int {
    let (descriptor, mut alarm) = (state().channels.get(channel.addr()).public.fd, 0_u32);
    // SAFETY: there is room for that much. It blocks unless the caller has said otherwise.
    if unsafe { libc::read(descriptor, (&raw mut alarm).cast(), mem::size_of_val(&alarm)) } < 0 {
        return -1;
    }
    let mut state = state();
    let mut queues = state.completion_queues.0.iter_mut();
    let (&handle, rung) = queues.find(|it| it.1.alarm.place() == alarm).expect("the queue is live");
    rung.unacknowledged += 1;
    (*queue, *context) = (handle as _, ptr::null_mut());
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_cq_events(queue: *mut ibv_cq, count: u32) {
    let mut state = state();
    let queue = state.completion_queues.get(queue.addr());
    require!(count <= queue.unacknowledged, "more events are acknowledged than were read");
    queue.unacknowledged -= count;
}

#[unsafe(no_mangle)]
extern "C" fn ibv_wc_status_str(status: ibv_wc_status) -> *const c_char {
    match status {
        IBV_WC_SUCCESS => c"success",
        IBV_WC_WR_FLUSH_ERR => c"work request flushed",
        IBV_WC_REM_ACCESS_ERR => c"remote access error",
        IBV_WC_RETRY_EXC_ERR => c"transport retry counter exceeded",
        _ => c"unknown",
    }
    .as_ptr()
}
