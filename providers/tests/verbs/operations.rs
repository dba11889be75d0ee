//! Writes, reads and atomics: their order, and their credits.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use farside_providers::{Access, Atomic, Local, Post, Transport, Wake};

use crate::contexts::repeat_until;
use crate::rank::{Rank, WORDS, job, strangers};

#[test]
fn every_operation_reaches_a_peer_and_oneself() {
    let [mut origin, target] = job();
    for (peer, word) in [(0, origin.region.remote.plus(80)), (1, target.region.remote)] {
        origin.words[0].store(40, SeqCst);
        let [source, added, swapped, read] = [0, 1, 2, 3].map(|word| origin.local(word));
        let swap = Atomic::CompareSwap { expected: 42, new: 7 };
        // SAFETY: the words are leaked.
        let last = unsafe {
            let _ = origin.verbs.write(peer, source, word).unwrap();
            let _ = origin.verbs.atomic(peer, Atomic::FetchAdd(2), added, word).unwrap();
            let _ = origin.verbs.atomic(peer, swap, swapped, word).unwrap();
            origin.verbs.read(peer, read, word).unwrap()
        };
        origin.flush(peer, last);
        assert_eq!([1, 2, 3].map(|word| origin.words[word].swap(0, SeqCst)), [40, 42, 7]);
    }
}

#[test]
fn only_an_unsignalled_tail_costs_a_request_to_flush() {
    let [mut origin, target] = job();
    let word = target.region.remote;
    for ticket in 2..=4 {
        let post = origin.put(1, 0, word);
        origin.flush(1, post);
        assert_eq!(post, Post::InFlight(ticket));
    }
    let [_, tail] = [1, 2].map(|value| origin.put(1, value, word));
    origin.flush(1, tail);
    assert_eq!((origin.news.completed[1], target.words[0].load(SeqCst)), (7, 2));
}

#[test]
fn full_queues_with_unsignalled_tails_regain_their_credits() {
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
fn the_completion_queue_keeps_its_entries_as_it_grows() {
    let mut ranks = strangers::<5>(&["rxe0"]);
    ranks.iter().for_each(Rank::serve_in_background);
    let targets = ranks.each_ref().map(|rank| rank.region.remote);
    let origin = &mut ranks[0];
    // Every read is signalled, and none is polled until five queues are full.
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
    assert_eq!(last, [Post::InFlight(256); 5]);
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
        let posts = unsafe {
            let fetch = match value % 2 {
                0 => origin.verbs.read(1, relay, there),
                _ => origin.verbs.atomic(1, Atomic::FetchAdd(0), relay, there),
            };
            [fetch, origin.verbs.fence(1), origin.verbs.write(1, relay, there.plus(8))]
        };
        let [fetch, fence, write] = posts.map(Result::unwrap);
        let Post::InFlight(ticket) = fetch else { panic!("{fetch:?}") };
        assert_eq!(fence, Post::InFlight(ticket + 1));
        origin.flush(1, write);
        assert_eq!(target.words[1].load(SeqCst), value);
    }
}

#[test]
fn a_write_lands_before_a_later_write_atomic_or_frame() {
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
        match round % 3 {
            0 => assert!(origin.verbs.send(1, b"signal", Wake::IfFree).unwrap()),
            1 => last = origin.put(1, round, region.remote),
            _ => {
                // SAFETY: as above.
                last = unsafe { origin.verbs.atomic(1, Atomic::FetchAdd(1), sink, region.remote) }
                    .unwrap()
            }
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
