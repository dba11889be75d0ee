//! Machines with several ports.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use farside_libibverbs::Machine;
use farside_providers::{Atomic, Local, Remote, Transport, Wake};

use crate::contexts::repeat_until;
use crate::machine::{cluster, pair};
use crate::rank::Rank;

const BYTES: usize = 1 << 20;

/// Repeats a write until it leaves on two ports.
fn connect_second_rail(origin: &mut Rank, machine: Machine, local: Local, remote: Remote) {
    repeat_until(|| {
        machine.reset_counts();
        // SAFETY: the memory is leaked.
        let post = origin.insist(|it| unsafe { it.write(1, local, remote) });
        origin.flush(1, post);
        machine.counts().bytes.iter().filter(|&&bytes| bytes > BYTES as u64 / 3).count() == 2
    });
}

/// Two adapters at the target would lose updates, since the model's exclude only their own.
#[test]
fn ranks_meet_and_share_one_adapter_for_atomics_however_they_are_cabled() {
    for settings in [
        ["ports=ab"; 4],
        ["ports=AB srq=1"; 4],
        ["ports=aa"; 4],
        ["ports=abcd"; 4],
        ["ports=abab"; 4],
        ["ports=ab", "ports=ba", "ports=ba srq=1", "ports=ab"],
        ["ports=AB", "ports=BA", "ports=BA", "ports=AB"],
        ["ports=ab", "ports=-b", "ports=ab", "ports=ab srq=1"],
    ] {
        let (mut ranks, _) = cluster(settings);
        let counter = ranks[2].region.remote.plus(8);
        thread::scope(|scope| {
            for rank in &mut ranks {
                scope.spawn(move || {
                    let sink = rank.local(2);
                    for _ in 0..200 {
                        // SAFETY: the words are leaked.
                        let post = rank.insist(|it| unsafe {
                            it.atomic(2, Atomic::FetchAdd(1), sink, counter)
                        });
                        rank.flush(2, post);
                    }
                    assert!(rank.verbs.send(2, &[1; 1000], Wake::IfFree).unwrap());
                });
            }
        });
        repeat_until(|| (ranks[2].poll(), ranks[2].news.frames.len() == 4).1);
        assert_eq!(ranks[2].words[1].load(SeqCst), 800, "{settings:?}");
    }
}

#[test]
fn ranks_spread_over_ports_that_meet_but_not_over_separate_networks() {
    for (ports, expected) in
        [("aaa", ["model0", "model1", "model2"]), ("aba", ["model0", "model0", "model2"])]
    {
        // A datagram that comes late on a busy machine only costs the spreading.
        repeat_until(|| {
            let (ranks, _) = cluster([&*format!("ports={ports}"); 3]);
            ranks.each_ref().map(|rank| &rank.verbs.capabilities().device[..6]) == expected
        });
    }
}

#[test]
fn a_large_transfer_uses_both_rails_and_stays_ahead_of_atomics_and_frames() {
    for settings in [["ports=ab"; 2], ["ports=aa"; 2], ["ports=ab", "ports=ba"]] {
        let ([mut origin, mut target], machines) = cluster(settings);
        let ((here, local, _), (there, _, remote)) =
            (origin.allocate(BYTES), target.allocate(BYTES));
        connect_second_rail(&mut origin, machines[0], local, remote);
        let (sink, flag) = (origin.local(0), target.region.remote.plus(8));
        for round in 1..=40 {
            here.fill(round);
            // SAFETY: the memory is leaked.
            let mut last = origin.insist(|it| unsafe { it.write(1, local, remote) });
            if round % 2 == 0 {
                repeat_until(|| {
                    (origin.poll(), origin.verbs.send(1, b"signal", Wake::IfFree).unwrap()).1
                });
            } else {
                // SAFETY: as above.
                last = origin.insist(|it| unsafe { it.atomic(1, Atomic::FetchAdd(1), sink, flag) });
            }
            repeat_until(|| {
                origin.poll();
                target.poll();
                target.news.frames.pop().is_some() || target.words[1].swap(0, SeqCst) != 0
            });
            assert!(there == here, "{settings:?}");
            origin.flush(1, last);

            here.fill(0);
            machines[0].reset_counts();
            // SAFETY: as above.
            let read = origin.insist(|it| unsafe { it.read(1, local, remote) });
            origin.flush(1, read);
            assert!(there == here && machines[0].counts().reads == 2, "{settings:?}");
        }
    }
}

#[test]
fn a_fence_holds_on_both_rails() {
    let (mut origin, mut target, machine) = pair("ports=ab");
    let ((_, relay, _), (from, _, source)) = (origin.allocate(BYTES), target.allocate(BYTES));
    let (to, _, sink) = target.allocate(BYTES);
    connect_second_rail(&mut origin, machine, relay, sink);
    for round in 1..=40 {
        // The whole is striped, and the last word alone is not.
        let skipped = if round % 2 == 0 { 0 } else { BYTES - 8 };
        from[skipped..].fill(round);
        let part =
            Local { start: relay.start.wrapping_add(skipped), bytes: BYTES - skipped, ..relay };
        // SAFETY: the memory is leaked.
        let _ = origin.insist(|it| unsafe { it.read(1, part, source.plus(skipped)) });
        let _ = origin.insist(|it| it.fence(1));
        // SAFETY: as above.
        let _ = origin.insist(|it| unsafe { it.write(1, relay, sink) });
        let word = origin.local(0);
        // SAFETY: as above.
        let push = origin
            .insist(|it| unsafe { it.atomic(1, Atomic::FetchAdd(0), word, target.region.remote) });
        origin.flush(1, push);
        assert!(to == from, "round {round}");
    }
}

#[test]
fn a_second_rail_that_leads_nowhere_is_left_alone() {
    let ([mut origin, mut target], machines) = cluster(["ports=ab posted=0", "ports=ac posted=0"]);
    let ((here, local, _), (there, _, remote)) = (origin.allocate(BYTES), target.allocate(BYTES));
    machines[0].reset_counts();
    for round in 1..=10 {
        here.fill(round);
        // SAFETY: the memory is leaked.
        let post = origin.insist(|it| unsafe { it.write(1, local, remote) });
        origin.flush(1, post);
        assert!(there == here);
        thread::sleep(std::time::Duration::from_millis(50));
    }
    assert_eq!(machines[0].counts().bytes[..2], [10 * BYTES as u64, 0]);
}
