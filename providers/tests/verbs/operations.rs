//! Writes, reads and atomics: their order, and their credits.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use farside_providers::{Access, Atomic, Local, Post, Transport, Wake};

use crate::contexts::repeat_until;
use crate::machine::usual_devices;
use crate::rank::{Rank, WORDS, job, strangers};

#[test]
fn every_operation_reaches_a_peer_and_oneself() {
    let [mut origin, target] = job();
    for (peer, word) in [(0, origin.region.remote.plus(80)), (1, target.region.remote)] {
        origin.words[0].store(40, SeqCst);
        let [source, added, swapped, read] = [0, 1, 2, 3].map(|word| origin.local(word));
        let swap = Atomic::CompareSwap { expected: 42, new: 7 };
        // SAFETY: the words are leaked.
        unsafe {
            let _ = origin.verbs.write(peer, source, word).unwrap();
            let _ = origin.verbs.atomic(peer, Atomic::FetchAdd(2), added, word).unwrap();
        }
        let _ = origin.insist(|it| it.fence(peer));
        // SAFETY: as above.
        let _ = unsafe { origin.verbs.atomic(peer, swap, swapped, word) }.unwrap();
        let _ = origin.insist(|it| it.fence(peer));
        // SAFETY: as above.
        let last = unsafe { origin.verbs.read(peer, read, word) }.unwrap();
        origin.flush(peer, last);
        assert_eq!([1, 2, 3].map(|word| origin.words[word].swap(0, SeqCst)), [40, 42, 7]);
    }
}

#[test]
fn the_third_request_in_flight_waits_for_a_poll_and_keeps_its_inline_data() {
    let [mut origin, target] = job();
    let posts =
        [1, 2, 3].map(|word| origin.put(1, word, target.region.remote.plus(8 * word as usize)));
    assert_eq!(posts, [Post::InFlight(2), Post::InFlight(3), Post::Queued(4)]);
    repeat_until(|| (origin.poll(), origin.news.completed[1] == 4).1);
    assert_eq!([1, 2, 3].map(|word| target.words[word].load(SeqCst)), [1, 2, 3]);
}

#[test]
fn full_queues_regain_their_credits() {
    let mut ranks = job::<4>();
    let targets = ranks.each_ref().map(|rank| rank.region.remote);
    let origin = &mut ranks[0];
    let mut last = [Post::Busy; 4];
    let mut refusals = 0;
    for word in 0..WORDS {
        for (peer, target) in targets.into_iter().enumerate() {
            last[peer] = loop {
                match origin.put(peer, word as u64, target.plus(8 * word)) {
                    Post::Busy => refusals += 1,
                    post => break post,
                }
                origin.poll();
            };
        }
    }
    assert!(refusals > 0, "the queues never filled");
    last.into_iter().enumerate().for_each(|(peer, post)| origin.flush(peer, post));
    for rank in &ranks {
        assert!(rank.words.iter().map(|word| word.load(SeqCst)).eq(0..WORDS as u64));
    }
}

#[test]
fn the_completion_queue_holds_the_completions_of_full_queues() {
    let mut ranks = strangers::<5>(&usual_devices()[..1]);
    ranks.iter().for_each(Rank::serve_in_background);
    let targets = ranks.each_ref().map(|rank| rank.region.remote);
    let origin = &mut ranks[0];
    // Nothing is polled until five queues are full.
    let last = [0, 1, 2, 3, 4].map(|peer| {
        let (sink, mut last) = (origin.local(1), Post::Busy);
        loop {
            // SAFETY: the words are leaked.
            match unsafe { origin.verbs.read(peer, sink, targets[peer]) }.unwrap() {
                Post::Busy if last == Post::Busy => thread::yield_now(),
                Post::Busy => return last,
                post => last = post,
            }
        }
    });
    assert!(last.iter().all(|post| matches!(post, Post::InFlight(256) | Post::Queued(256))));
    last.into_iter().enumerate().for_each(|(peer, post)| origin.flush(peer, post));
}

/// Without the fence, the write would leave with the sink's earlier value.
#[test]
fn a_fence_holds_a_write_back_until_a_fetch_has_filled_its_source() {
    let [mut origin, target] = job();
    let (there, relay) = (target.region.remote, origin.local(1));
    for value in 1..=20 {
        target.words[0].store(value, SeqCst);
        // SAFETY: the words are leaked.
        let _ = origin.insist(|it| unsafe {
            match value % 2 {
                0 => it.read(1, relay, there),
                _ => it.atomic(1, Atomic::FetchAdd(0), relay, there),
            }
        });
        let _ = origin.insist(|it| it.fence(1));
        // SAFETY: as above.
        let write = origin.insist(|it| unsafe { it.write(1, relay, there.plus(8)) });
        origin.flush(1, write);
        assert_eq!(target.words[1].load(SeqCst), value);
    }
}

#[test]
fn a_write_lands_before_a_later_atomic_or_frame() {
    let [mut origin, mut target] = job();
    assert_eq!(origin.verbs.capabilities().order(), farside_providers::Order::Connected);
    let mut flag = 0_u64;
    let flag_start = (&raw mut flag).cast::<u8>();
    // SAFETY: it is deregistered below.
    let region = unsafe { target.verbs.register(flag_start, 8, Access::Remote) }.unwrap();
    let (data, sink) =
        (Local { bytes: 8 * (WORDS - 1), ..origin.local(0) }, origin.local(WORDS - 1));
    for round in 1..=30 {
        origin.words.iter().for_each(|word| word.store(round, SeqCst));
        // SAFETY: the words are leaked.
        let mut last = unsafe { origin.verbs.write(1, data, target.region.remote) }.unwrap();
        if round % 2 == 0 {
            assert!(origin.verbs.send(1, b"signal", Wake::IfFree).unwrap());
        } else {
            let raise = Atomic::FetchAdd(round.min(2));
            // SAFETY: as above.
            last = unsafe { origin.verbs.atomic(1, raise, sink, region.remote) }.unwrap();
            assert!(origin.verbs.request_completion(1).unwrap());
        }
        repeat_until(|| {
            target.poll();
            // SAFETY: the flag is a live word.
            target.news.frames.pop().is_some()
                || unsafe { flag_start.cast::<u64>().read_volatile() } == round
        });
        assert!(target.words[..WORDS - 1].iter().rev().all(|word| word.load(SeqCst) == round));
        origin.flush(1, last);
    }
    target.verbs.deregister(region);
}
