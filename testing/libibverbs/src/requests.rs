//! The send queue: takes work requests, and decides when and in what order they take effect.

use std::ffi::c_int;
use std::time::Instant;

use crate::completions::Entry;
use crate::devices::MESSAGE_BYTES_MAX;
use crate::machine::{Machine, State, state};
use crate::network::Region;
use crate::queue_pairs::QueuePair;
use crate::sys::*;
use crate::wire::{self, Outcome};
use crate::{refuse, require};

/// The most polls by which a request is late at random.
const LATE_POLLS_MAX: u64 = 12;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Write,
    Read,
    FetchAdd(u64),
    CompareSwap(u64, u64),
    Send,
}

impl Kind {
    pub fn fetches(self) -> bool {
        !matches!(self, Self::Write | Self::Send)
    }
}

pub struct Request {
    id: u64,
    pub kind: Kind,
    pub flags: ibv_send_flags,
    /// What is left to do of the local buffer.
    pub local: ibv_sge,
    pub inline: Option<Vec<u8>>,
    /// The target's address and key.
    pub remote: (u64, u32),
    /// The logical time at which it leaves.
    pub departure: u64,
    /// The adapter's tick when it was posted.
    pub tick: u64,
    pub is_split: bool,
    /// The poll at which it takes effect, and the first that may see its completion.
    due: [u64; 2],
    status: Option<ibv_wc_status>,
    /// How often it has been lost, and when it is sent again.
    losses: Option<(u8, Instant)>,
}

impl Request {
    /// # Safety
    /// `work` must be a request as ibv_post_send(3) describes it.
    unsafe fn read(work: &ibv_send_wr, pair: &QueuePair) -> Self {
        require!(matches!(work.num_sge, 0 | 1), "a request has {} segments", work.num_sge);
        // SAFETY: it has that segment, and every view of the union is plain numbers.
        let (segment, rdma, atomic) =
            unsafe { ((work.num_sge == 1).then(|| *work.sg_list), work.wr.rdma, work.wr.atomic) };
        require!(segment.is_none_or(|it| it.length > 0), "a segment's length of 0 means 2 GiB");
        let local = segment.unwrap_or_default();
        require!(local.length <= MESSAGE_BYTES_MAX, "a request is longer than max_msg_sz");
        let kind = match work.opcode {
            IBV_WR_RDMA_WRITE => Kind::Write,
            IBV_WR_RDMA_READ => Kind::Read,
            IBV_WR_ATOMIC_FETCH_AND_ADD => Kind::FetchAdd(atomic.compare_add),
            IBV_WR_ATOMIC_CMP_AND_SWP => Kind::CompareSwap(atomic.compare_add, atomic.swap),
            IBV_WR_SEND => Kind::Send,
            other => refuse(format!("opcode {other} is not modelled")),
        };
        let remote = match kind {
            Kind::Write | Kind::Read | Kind::Send => (rdma.remote_addr, rdma.rkey),
            _ => {
                let is_word = local.length == 8 && atomic.remote_addr.is_multiple_of(8);
                require!(is_word, "an atomic needs 8 bytes at an aligned target");
                (atomic.remote_addr, atomic.rkey)
            }
        };
        let inline = (work.send_flags & IBV_SEND_INLINE != 0).then(|| {
            let granted = pair.capacity.max_inline_data;
            require!(!kind.fetches(), "only writes and sends can be inline");
            require!(local.length <= granted, "{} inline bytes, of {granted}", local.length);
            // SAFETY: inline data is readable during the call.
            segment.map_or(Vec::new(), |it| unsafe {
                std::slice::from_raw_parts(it.addr as *const u8, it.length as usize).to_vec()
            })
        });
        if inline.is_none() && segment.is_some() {
            let access = if kind.fetches() { IBV_ACCESS_LOCAL_WRITE } else { 0 };
            Region::local(pair.responder.domain, local, access);
        }
        let (id, flags, is_split, status, losses) =
            (work.wr_id, work.send_flags, false, None, None);
        let (departure, tick, due) = Default::default();
        Self {
            id,
            kind,
            flags,
            local,
            inline,
            remote,
            departure,
            tick,
            is_split,
            due,
            status,
            losses,
        }
    }
}

impl QueuePair {
    fn enqueue(&mut self, mut request: Request, machine: &mut Machine, polls: u64) {
        let is_fenced = request.flags & IBV_SEND_FENCE != 0;
        let fence = self.fetch_times.back().copied().filter(|_| is_fenced);
        let mut departure = self.departure.max(machine.now()).max(fence.unwrap_or(0));
        if request.kind.fetches() {
            require!(self.fetches_max > 0, "a read or an atomic needs max_rd_atomic above 0");
            if self.fetch_times.len() == self.fetches_max {
                departure = departure.max(self.fetch_times.pop_front().expect("it is full"));
            }
            self.fetch_times.push_back(departure + 2);
        }
        (self.departure, request.departure, request.tick) = (departure, departure, machine.ticks);

        let late = machine.settings.late.unwrap_or_else(|| machine.random.u64(..=LATE_POLLS_MAX));
        let effect = if machine.settings.reorder { machine.random.u64(..=late) } else { late };
        request.due = [effect, late].map(|delay| polls + 1 + delay);
        let counts = &mut machine.counts;
        counts.bytes[self.device.number] += u64::from(request.local.length);
        *match request.kind {
            Kind::Write => &mut counts.writes,
            Kind::Read => &mut counts.reads,
            Kind::FetchAdd(_) => &mut counts.fetch_adds,
            Kind::CompareSwap(..) => &mut counts.compare_swaps,
            Kind::Send => &mut counts.sends,
        } += 1;
        self.requests.push_back(request);
    }

    /// The places of the requests that no earlier one holds back.
    fn unblocked(&self, reorders: bool) -> Vec<usize> {
        let (mut places, mut fetches, mut is_behind_write) = (Vec::new(), 0, false);
        let pending = self.requests.iter().enumerate().filter(|(_, it)| it.status.is_none());
        for (place, request) in pending {
            let is_fenced = request.flags & IBV_SEND_FENCE != 0;
            if is_fenced && fetches > 0 || request.kind.fetches() && fetches == self.fetches_max {
                break;
            }
            if !is_behind_write || matches!(request.kind, Kind::Write | Kind::Read) {
                places.push(place);
            }
            if !reorders || request.kind == Kind::Send || request.losses.is_some() {
                break;
            }
            fetches += usize::from(request.kind.fetches());
            is_behind_write |= request.kind == Kind::Write;
        }
        places
    }

    /// Carries out the requests that are due, as far as their order allows.
    fn transmit(&mut self, machine: &mut Machine, polls: u64) {
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            let mut places = self.unblocked(machine.settings.reorder);
            places.retain(|&place| {
                let request = &self.requests[place];
                (request.due[0] <= polls || request.tick + 2 <= machine.ticks)
                    && request.losses.is_none_or(|(_, again)| again <= Instant::now())
            });
            machine.random.shuffle(&mut places);
            for place in places {
                let outcome = wire::carry_out(self, place, machine);
                let request = &mut self.requests[place];
                let losses = request.losses.map_or(0, |(losses, _)| losses);
                match outcome {
                    Outcome::Done => (request.status, has_moved) = (Some(IBV_WC_SUCCESS), true),
                    Outcome::Begun => {
                        request.due[0] = machine.random.u64(polls..=polls.max(request.due[1]));
                        has_moved = true;
                    }
                    Outcome::Later => {}
                    Outcome::Lost if losses > self.retries => {
                        return self.fail(place, IBV_WC_RETRY_EXC_ERR);
                    }
                    Outcome::Lost => {
                        request.losses = Some((losses + 1, Instant::now() + self.ack_timeout));
                        break;
                    }
                    Outcome::Forbidden => return self.fail(place, IBV_WC_REM_ACCESS_ERR),
                }
            }
        }
    }

    /// Breaks the pair. The oldest request that has not succeeded gets the blame.
    fn fail(&mut self, place: usize, status: ibv_wc_status) {
        let oldest = self.requests.iter().position(|it| it.status.is_none()).unwrap_or(place);
        for (place, request) in self.requests.iter_mut().enumerate() {
            request.due[1] = 0;
            if place >= oldest {
                request.status = Some(if place == oldest { status } else { IBV_WC_WR_FLUSH_ERR });
            }
        }
        self.public.state = IBV_QPS_ERR;
        let _guard = self.device.adapter.lock.hold();
        self.responder.terms.set(None);
    }
}

impl State {
    /// Moves the requests of the pairs that report to a completion queue.
    pub fn advance(&mut self, queue: usize) {
        let queue = self.completion_queues.get(queue);
        let machine = &mut self.machines[queue.device.machine];
        queue.busy_pairs.retain(|&handle| {
            let pair = self.pairs.get(handle);
            pair.transmit(machine, queue.polls);
            while let Some(&Request { id, flags, departure, due, status: Some(status), .. }) =
                pair.requests.front()
                && due[1] <= queue.polls
            {
                pair.requests.pop_front();
                pair.slots_unreported += 1;
                if flags & IBV_SEND_SIGNALED != 0 || status != IBV_WC_SUCCESS {
                    let frees = Some((handle, std::mem::take(&mut pair.slots_unreported)));
                    let time = if pair.responder.is_datagram { 0 } else { departure + 2 };
                    let number = pair.public.qp_num;
                    queue.entries.push_back(Entry { id, status, bytes: 0, number, time, frees });
                }
                if status != IBV_WC_SUCCESS {
                    queue.alarm.ring(machine.host);
                }
            }
            !pair.requests.is_empty()
        });
    }

    /// Does what a machine's adapters would do unasked, and says whether more is left.
    pub fn tick(&mut self, machine: usize) -> bool {
        self.machines[machine].ticks += 1;
        self.machines[machine].settle(8);
        let queues = self.completion_queues.0.iter();
        let busy =
            queues.filter(|(_, it)| it.device.machine == machine && !it.busy_pairs.is_empty());
        for queue in Vec::from_iter(busy.map(|(&handle, _)| handle)) {
            self.advance(queue);
        }
        let is_pending = |pair: &QueuePair| {
            pair.device.machine == machine && pair.requests.iter().any(|it| it.status.is_none())
        };
        self.pairs.any(is_pending) || !self.machines[machine].unsettled.is_empty()
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn model_post_send(
    handle: *mut ibv_qp,
    first: *mut ibv_send_wr,
    refused: *mut *mut ibv_send_wr,
) -> c_int {
    require!(!first.is_null() && !refused.is_null(), "a post lacks a request, or room for one");
    let (state, handle) = (&mut *state(), handle.addr());
    let pair = state.pairs.get(handle);
    let queue = state.completion_queues.get(pair.completions[0]);
    let machine = &mut state.machines[pair.device.machine];
    let is_broken = pair.public.state == IBV_QPS_ERR;
    require!(is_broken || pair.public.state == IBV_QPS_RTS, "the pair is not ready to send");
    if pair.requests.is_empty() {
        queue.busy_pairs.push(handle);
    }
    // SAFETY: the caller vouches for each link.
    let follow = |link: *mut ibv_send_wr| unsafe { link.as_ref() };
    for work in std::iter::successors(follow(first), |work| follow(work.next)) {
        require!(pair.slots_used < pair.capacity.max_send_wr, "a send queue overflows");
        pair.slots_used += 1;
        // SAFETY: the caller vouches for the request.
        let mut request = unsafe { Request::read(work, pair) };
        if pair.responder.is_datagram {
            require!(request.kind == Kind::Send, "a datagram can only be sent");
            // SAFETY: that is the view for datagrams.
            let to = unsafe { work.wr.ud };
            let lid = state.address_handles.get(to.ah.addr()).lid;
            wire::send_datagram(pair, &request, (lid, to.remote_qpn, to.remote_qkey));
            request.status = Some(IBV_WC_SUCCESS);
            pair.requests.push_back(request);
        } else {
            request.status = is_broken.then_some(IBV_WC_WR_FLUSH_ERR);
            pair.enqueue(request, machine, queue.polls);
        }
    }
    if !pair.responder.is_datagram {
        machine.counts.doorbells += 1;
        machine.note_work();
    }
    0
}
