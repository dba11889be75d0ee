//! Requests, doorbells and round trips.

use std::sync::atomic::Ordering::SeqCst;

use farside_providers::{Atomic, Post, Transport, Wake};

use crate::contexts::repeat_until;
use crate::machine::{cluster, pair};

const COUNTING: &str = "ports=a late=20";

#[test]
fn a_lone_put_leaves_at_once_and_lands_without_another_call() {
    let (mut origin, target, machine) = pair(COUNTING);
    let post = origin.put(1, 7, target.region.remote);
    assert_eq!(machine.counts().doorbells, 1);
    repeat_until(|| target.words[0].load(SeqCst) == 7);
    origin.flush(1, post);
    let counts = machine.counts();
    assert_eq!([counts.requests(), counts.round_trips], [1, 1]);
}

#[test]
fn a_burst_of_64_puts_rings_four_doorbells_and_takes_one_round_trip() {
    let (mut origin, target, machine) = pair(COUNTING);
    let posts = Vec::from_iter(
        (0..64).map(|word| origin.put(1, word as u64, target.region.remote.plus(8 * word))),
    );
    origin.flush(1, posts[63]);
    let counts = machine.counts();
    assert_eq!([counts.requests(), counts.doorbells, counts.round_trips], [64, 4, 1]);
    assert!(target.words[..64].iter().map(|word| word.load(SeqCst)).eq(0..64));
}

#[test]
fn bursts_to_several_peers_share_their_doorbells_too() {
    let (mut ranks, machines) = cluster([COUNTING; 3]);
    let targets = ranks.each_ref().map(|rank| rank.region.remote);
    machines[0].reset_counts();
    let mut last = [Post::Busy; 3];
    for (word, peer) in (0..18).flat_map(|word| [(word, 1), (word, 2)]) {
        last[peer] = ranks[0].put(peer, (peer * word) as u64, targets[peer].plus(8 * word));
    }
    for peer in [1, 2] {
        ranks[0].flush(peer, last[peer]);
        assert!((0..18).all(|word| ranks[peer].words[word].load(SeqCst) == (peer * word) as u64));
    }
    assert_eq!(machines[0].counts().doorbells, 6);
}

#[test]
fn a_fence_and_a_frame_send_off_what_waits() {
    let (mut origin, target, machine) = pair(COUNTING);
    let posts = [0; 3].map(|value| origin.put(1, value, target.region.remote));
    assert_eq!((posts[2], machine.counts().writes), (Post::Queued(4), 2));
    assert_eq!((origin.verbs.fence(1).unwrap(), machine.counts().writes), (Post::Done, 3));
    assert_eq!(origin.put(1, 0, target.region.remote), Post::Queued(5));
    assert!(origin.verbs.send(1, b"frame", Wake::IfFree).unwrap());
    let counts = machine.counts();
    assert_eq!([counts.writes, counts.sends, counts.doorbells], [4, 1, 4]);
}

#[test]
fn fetches_go_sixteen_to_a_round_trip_and_their_flush_posts_nothing() {
    for (count, round_trips) in [(1, 1), (16, 1), (17, 2), (64, 4)] {
        let (mut origin, target, machine) = pair(COUNTING);
        let mut last = Post::Busy;
        for word in 0..count {
            target.words[word].store(word as u64 + 1, SeqCst);
            let (sink, there) = (origin.local(word), target.region.remote.plus(8 * word));
            // SAFETY: the words are leaked.
            last = origin.insist(|it| unsafe {
                match word % 2 {
                    0 => it.read(1, sink, there),
                    _ => it.atomic(1, Atomic::FetchAdd(1), sink, there),
                }
            });
        }
        origin.flush(1, last);
        let counts = machine.counts();
        assert_eq!([counts.requests(), counts.round_trips], [count as u64, round_trips]);
        assert!(origin.words[..count].iter().map(|word| word.load(SeqCst)).eq(1..=count as u64));
    }
}

#[test]
fn a_fence_costs_a_round_trip_and_no_request() {
    let (mut origin, target, machine) = pair(COUNTING);
    let sink = origin.local(0);
    // SAFETY: the words are leaked.
    let _ = unsafe { origin.verbs.read(1, sink, target.region.remote) }.unwrap();
    assert_eq!(origin.verbs.fence(1).unwrap(), Post::Done);
    let post = origin.put(1, 1, target.region.remote);
    origin.flush(1, post);
    let counts = machine.counts();
    assert_eq!([counts.requests(), counts.round_trips], [2, 2]);
}

#[test]
fn in_lockstep_ranks_that_exchange_puts_take_half_a_round_trip() {
    // A long stall of this thread ends the lockstep.
    assert!((0..10).any(|_| half_trips_of_an_exchange("ports=a late=20 lockstep=1") == 1));
    assert_eq!(half_trips_of_an_exchange(COUNTING), 2);
}

/// Without lockstep, the first put lands at once and seems to have caused the second.
fn half_trips_of_an_exchange(settings: &str) -> u64 {
    let (ranks, machines) = cluster([settings; 2]);
    let targets = ranks.each_ref().map(|rank| rank.region.remote);
    machines.iter().for_each(|machine| machine.reset_counts());
    let [mut first, mut second] = ranks;
    let _ = first.put(1, 1, targets[1]);
    (0..30).for_each(|_| _ = first.verbs.poll(&mut first.news).unwrap());
    let _ = second.put(0, 1, targets[0]);
    repeat_until(|| first.words[0].load(SeqCst) == 1);
    machines[0].counts().half_trips
}
