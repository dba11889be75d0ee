//! Carries one request out at its target, under the lock of the target's adapter.

use std::sync::atomic::Ordering::SeqCst;
use std::{ptr, slice};

use crate::machine::Machine;
use crate::memory::REMOTE_KEY;
use crate::network::{
    Adapter, Alarm, Host, POSTED_BYTES_MAX, Receive, ReceiveQueue, Record, Region, Responder, Terms,
};
use crate::queue_pairs::QueuePair;
use crate::requests::{Kind, Request};
use crate::sys::*;
use crate::{pinning, require};

/// In lockstep, a target is waiting once it has polled so often in vain, or after so many ticks.
const IDLE_POLLS: u64 = 64;
const IDLE_TICKS: u64 = 60;
/// A datagram's receive begins with room for a routing header.
const HEADER_BYTES: u32 = 40;

pub enum Outcome {
    Done,
    /// Some of its bytes have been placed.
    Begun,
    /// The target is not ready for it.
    Later,
    /// Nothing answers.
    Lost,
    /// The target has no such region.
    Forbidden,
}

/// The terms of the pair with that number, if it takes packets from `near`. Needs the lock.
fn listener(
    near: &QueuePair,
    adapter: &Adapter,
    number: u32,
) -> Option<(&'static Responder, Terms)> {
    let far = Responder::find(number).filter(|far| far.domain.adapter == adapter.place())?;
    let terms = far.terms.get()?;
    // The top bit makes a full member of a partition, and two limited ones cannot talk.
    let keys = [near.terms.partition, terms.partition];
    let may_talk = (keys[0] ^ keys[1]) & 0x7fff == 0 && (keys[0] | keys[1]) & 0x8000 != 0;
    let is_alike = far.is_datagram == near.responder.is_datagram;
    (may_talk && is_alike && adapter.host().life.is_held()).then_some((far, terms))
}

/// The bytes that a write or a send carries. They are read only now, unless they were inline.
fn payload<'a>(pair: &QueuePair, request: &'a Request) -> &'a [u8] {
    let ibv_sge { addr, length, .. } = request.local;
    match &request.inline {
        Some(bytes) => &bytes[..length as usize],
        None if length == 0 => &[],
        None => {
            let region = Region::local(pair.responder.domain, request.local, 0);
            pinning::check(pair.device.adapter.host(), region, addr, length.into());
            // SAFETY: the bytes are registered, and only the kernel looks at them.
            unsafe { slice::from_raw_parts(addr as *const u8, length as usize) }
        }
    }
}

pub fn send_datagram(pair: &QueuePair, request: &Request, (lid, number, key): (u16, u32, u32)) {
    let Some(adapter) = pair.device.adapter.route(lid) else { return };
    let _guard = adapter.settle();
    if let Some((far, _)) = listener(pair, adapter, number).filter(|it| it.1.datagram_key == key) {
        deliver(adapter.host(), far, payload(pair, request), request.flags, 0);
    }
}

fn deliver(host: &Host, far: &Responder, bytes: &[u8], flags: u32, time: u64) -> Outcome {
    let queue = ReceiveQueue::at(far.receives);
    require!(queue.capacity > 0, "a send goes to a pair that cannot receive");
    let place = queue.filled.load(SeqCst);
    if place == queue.posted.load(SeqCst) {
        return Outcome::Later;
    }
    let receive = queue.entry(place).get();
    let offset = if far.is_datagram { HEADER_BYTES } else { 0 };
    let length = offset + bytes.len() as u32;
    require!(length <= receive.segment.length, "a send of {length} bytes overflows its receive");
    Region::local(far.domain, receive.segment, IBV_ACCESS_LOCAL_WRITE);
    if !host.store(receive.segment.addr + u64::from(offset), bytes) {
        return Outcome::Lost;
    }
    queue.entry(place).set(Receive { bytes: length, number: far.place(), time, ..receive });
    queue.filled.store(place + 1, SeqCst);
    if flags & IBV_SEND_SOLICITED != 0 {
        Alarm::at(far.alarm).ring(host);
    }
    Outcome::Done
}

pub fn carry_out(pair: &mut QueuePair, place: usize, machine: &mut Machine) -> Outcome {
    let Some(adapter) = pair.device.adapter.route(pair.terms.far_lid) else { return Outcome::Lost };
    let (host, request) = (adapter.host(), &pair.requests[place]);
    let arrival = request.departure + 1;
    let is_news = request.kind != Kind::Read && arrival > host.landed.load(SeqCst);
    if machine.settings.lockstep
        && is_news
        && !ptr::eq(host, machine.host)
        && host.idle_polls.load(SeqCst) < IDLE_POLLS
        && machine.ticks < request.tick + IDLE_TICKS
    {
        return Outcome::Later;
    }

    let is_empty = request.local.length == 0 && request.kind != Kind::Send;
    // A request of no bytes never reaches the bus, so it pushes nothing across.
    let _guard = if is_empty { adapter.lock.hold() } else { adapter.settle() };
    let is_ours = |(_, terms): &(_, Terms)| {
        (terms.far_lid, terms.far_number) == (pair.device.adapter.lid, pair.public.qp_num)
    };
    let Some((far, terms)) = listener(pair, adapter, pair.terms.far_number).filter(is_ours) else {
        return Outcome::Lost;
    };
    require!(terms.first_packet == pair.first_packet, "the two ends' packet numbers differ");
    require!(terms.mtu == pair.terms.mtu, "the two ends' MTUs differ");
    let is_served = pair.fetches_max <= terms.fetches_served.into();
    require!(is_served, "max_rd_atomic is above the other end's max_dest_rd_atomic");
    let access = match request.kind {
        _ if is_empty => return Outcome::Done,
        Kind::Send => return deliver(host, far, payload(pair, request), request.flags, arrival),
        Kind::Write => IBV_ACCESS_REMOTE_WRITE,
        Kind::Read => IBV_ACCESS_REMOTE_READ,
        Kind::FetchAdd(_) | Kind::CompareSwap(..) => IBV_ACCESS_REMOTE_ATOMIC,
    };
    let ((addr, key), length) = (request.remote, request.local.length);
    let region =
        Region::allowing(far.domain, ibv_sge { addr, length, lkey: key ^ REMOTE_KEY }, access);
    let Some(region) = region.filter(|_| terms.access & access != 0) else {
        return Outcome::Forbidden;
    };
    if is_news {
        host.landed.fetch_max(arrival, SeqCst);
        host.idle_polls.store(0, SeqCst);
    }
    let outcome = match request.kind {
        Kind::Write => write(pair, place, adapter, machine),
        _ => fetch(pair, request, host, machine),
    };
    if matches!(outcome, Outcome::Done | Outcome::Begun) {
        pinning::check(host, region, addr, length.into());
    }
    outcome
}

fn write(
    pair: &mut QueuePair,
    place: usize,
    adapter: &'static Adapter,
    machine: &mut Machine,
) -> Outcome {
    let (host, request) = (adapter.host(), &pair.requests[place]);
    let (address, mut bytes) = (request.remote.0, payload(pair, request));
    // The end of a write may land first. No word is cut in two.
    let middle = ((address + bytes.len() as u64 / 2).next_multiple_of(8) - address) as usize;
    if machine.settings.reorder && !request.is_split && middle < bytes.len() && bytes.len() > 8 {
        if !host.store(address + middle as u64, &bytes[middle..]) {
            return Outcome::Lost;
        }
        let request = &mut pair.requests[place];
        (request.is_split, request.local.length) = (true, middle as u32);
        return Outcome::Begun;
    }
    if host.has_posted_writes && machine.random.u8(..4) == 0 {
        let end = address + bytes.len() as u64;
        let start = end.saturating_sub(POSTED_BYTES_MAX as u64).next_multiple_of(8).max(address);
        let (stored, posted) = bytes.split_at((start - address) as usize);
        let mut data = [0; POSTED_BYTES_MAX];
        machine.host.load(posted.as_ptr() as u64, &mut data[..posted.len()]);
        adapter.posted_write.set(Some((start, posted.len(), data)));
        machine.unsettled.push((adapter, machine.random.u32(16..64)));
        bytes = stored;
    }
    if bytes.is_empty() || host.store(address, bytes) { Outcome::Done } else { Outcome::Lost }
}

fn fetch(pair: &QueuePair, request: &Request, host: &Host, machine: &mut Machine) -> Outcome {
    let (address, ibv_sge { addr, length, .. }) = (request.remote.0, request.local);
    let region = Region::local(pair.responder.domain, request.local, IBV_ACCESS_LOCAL_WRITE);
    // SAFETY: the bytes are registered for writing, and the adapter has them until the completion.
    let sink = unsafe { slice::from_raw_parts_mut(addr as *mut u8, length as usize) };
    if !host.load(address, sink) {
        return Outcome::Lost;
    }
    pinning::check(machine.host, region, addr, length.into());
    let old = || u64::from_ne_bytes((*sink).try_into().expect("an atomic has a word"));
    let new = match request.kind {
        Kind::FetchAdd(addend) => old().wrapping_add(addend),
        Kind::CompareSwap(expected, new) if old() == expected => new,
        Kind::CompareSwap(..) if machine.settings.torn => old(),
        _ => return Outcome::Done,
    };
    if machine.settings.torn && machine.random.u8(..16) == 0 {
        (0..500).for_each(|_| std::hint::spin_loop());
    }
    if host.store(address, &new.to_ne_bytes()) { Outcome::Done } else { Outcome::Lost }
}
