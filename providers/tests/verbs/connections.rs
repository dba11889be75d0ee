//! Handshakes, and what connections cost.

use std::sync::Barrier;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{fs, thread};

use farside_providers::verbs::Verbs;
use farside_providers::{Config, Fault, Post, Transport};

use crate::machine::{add_link, pairs_on, shell, wait_until};
use crate::rank::{Rank, assert_error, on, strangers};
use crate::threads::job_on;

fn serve(rank: &Rank) {
    rank.verbs.connector().unwrap().serve().unwrap();
}

#[test]
fn only_ranks_in_contact_have_queue_pairs_even_if_both_start_at_once() {
    let [even, odd] = add_link(1);
    let mut ranks = strangers::<6>(&[&even, &odd]);
    let targets = ranks.each_ref().map(|rank| rank.region.remote);
    assert_eq!([pairs_on(&even), pairs_on(&odd)], [0, 0]);

    // Rank 1 drops the first offer, while it has a wrong token. So both offer before either hears.
    let addresses = ranks.each_ref().map(|rank| rank.verbs.address());
    let mut forgetful = addresses.clone();
    forgetful[1][8] ^= 1;
    ranks[1].verbs.connect(&forgetful).unwrap();
    assert_eq!([ranks[0].put(1, 1, targets[1]), ranks[1].put(0, 1, targets[0])], [Post::Busy; 2]);
    ranks[..2].iter().for_each(serve);
    ranks[1].verbs.connect(&addresses).unwrap();
    ranks.iter().for_each(Rank::serve_in_background);
    let start = Barrier::new(4);
    thread::scope(|scope| {
        for (own, rank) in ranks[..4].iter_mut().enumerate() {
            let (start, peer) = (&start, own ^ 1);
            scope.spawn(move || {
                start.wait();
                rank.deliver(peer, 10 + own as u64, targets[peer]);
            });
        }
    });
    ranks[0].deliver(5, 7, targets[5]);
    assert_eq!(ranks.each_ref().map(|rank| rank.words[0].load(SeqCst)), [11, 10, 13, 12, 0, 7]);
    assert_eq!([pairs_on(&even), pairs_on(&odd)], [3, 3]);
}

#[test]
fn a_handshake_survives_the_loss_and_repetition_of_each_datagram() {
    let [near, far] = add_link(2);
    let impair = |outward: &str, back: &str| {
        shell(&format!(
            "tc qdisc replace dev {near} root netem {outward}
            tc qdisc replace dev {far} root netem {back}"
        ))
    };
    let (lose, repeat) = ("loss 100% duplicate 0%", "loss 0% duplicate 100%");
    let sent_by = |device: &str| -> u64 {
        let counters = format!("/sys/class/infiniband/{device}/ports/1/hw_counters");
        fs::read_to_string(format!("{counters}/sent_pkts")).unwrap().trim().parse().unwrap()
    };
    // Fixed MAC addresses, or lost look-ups would keep the datagrams from being sent at all.
    shell(&format!(
        "ip neigh replace 198.18.2.2 dev {near} lladdr $(cat /sys/class/net/{far}/address)
        ip neigh replace 198.18.2.1 dev {far} lladdr $(cat /sys/class/net/{near}/address)"
    ));
    let is_held_back =
        |rank: &mut Rank, peer, word| (0..3).all(|_| rank.put(peer, 0, word) == Post::Busy);
    let mend = |[mut origin, mut target]: [Rank; 2]| {
        impair(repeat, repeat);
        target.deliver(0, 2, origin.region.remote);
        origin.deliver(1, 1, target.region.remote);
        assert_eq!([&origin, &target].map(|rank| rank.words[0].load(SeqCst)), [2, 1]);
        assert_eq!([pairs_on(&near), pairs_on(&far)], [1, 1]);
    };

    // The third datagram is lost. The target must not post before it knows that the origin is ready.
    let [mut origin, mut target] = strangers(&[&near, &far]);
    target.serve_in_background();
    assert_eq!(origin.put(1, 1, target.region.remote), Post::Busy);
    serve(&origin);
    wait_until(|| pairs_on(&far) == 1);
    impair(lose, repeat);
    origin.serve_in_background();
    assert!(is_held_back(&mut target, 0, origin.region.remote));
    mend([origin, target]);

    // The first is lost, and then the second. Both are repeated while the origin makes no call.
    for (outward, back, sender) in [(lose, repeat, &near), (repeat, lose, &far)] {
        let [mut origin, target] = strangers(&[&near, &far]);
        origin.serve_in_background();
        target.serve_in_background();
        impair(outward, back);
        let before = sent_by(sender);
        assert_eq!(origin.put(1, 1, target.region.remote), Post::Busy);
        wait_until(|| sent_by(sender) >= before + 4);
        assert!(is_held_back(&mut origin, 1, target.region.remote));
        mend([origin, target]);
    }
}

#[test]
fn an_address_and_the_pinned_queues_do_not_grow_with_the_job() {
    let verbs = Verbs::open(&Config { ranks: 100_000, ..on("rxe0") }).unwrap();
    assert!(verbs.address().len() <= 50);
    // The self-test has passed.
    assert!(verbs.capabilities().has_atomics());
    // Entries for every rank would reach the device's limit of 32,767.
    let queues = shell("rdma resource show cq dev rxe0");
    let sizes = queues.split(" cqe ").skip(1).map(|rest| rest.split(' ').next().unwrap());
    assert!(sizes.map(|size| size.parse::<u32>().unwrap()).max().unwrap() < 4096, "{queues}");
}

#[test]
fn a_context_has_pairs_and_buffers_only_once_it_uses_them() {
    let [near, far] = add_link(3);
    let regions = || shell(&format!("rdma resource show mr dev {near}")).lines().count();
    let mut job = job_on([&near, &far]);
    let regions_at_first = regions();
    let cost = || [pairs_on(&near), pairs_on(&far), regions() - regions_at_first];
    let mut contexts = [0; 20].map(|rank| job.open_context(rank));
    assert_eq!(cost(), [0, 0, 0]);
    job.put(&mut contexts[3], 1, 1);
    assert_eq!(cost(), [1, 1, 0]);
    job.introduce(&mut contexts[3], 0, 1);
    // One region to send from, and one to receive in.
    assert_eq!(cost(), [1, 1, 2]);
    job.put(&mut contexts[4], 0, 1);
    assert_eq!(cost(), [3, 1, 2]);

    // Each end destroys only its own pair.
    job.firsts[0].endpoint.abort();
    assert_eq!(pairs_on(&near), 2);
    contexts[3].endpoint.abort();
    assert_eq!(pairs_on(&near), 1);
    drop(contexts);
    assert_eq!(pairs_on(&near), 0);
}

/// Takes half a minute, which is how long a handshake is repeated.
#[test]
fn an_endpoint_of_another_job_stays_silent_and_is_reported_lost() {
    let [mut stranger, bystander] = strangers(&["rxe0"]);
    stranger.serve_in_background();
    bystander.serve_in_background();
    // As if its queue pair's number had been ours in an earlier job. An address starts with a
    // token.
    let mut stale = bystander.verbs.address();
    stale[8] ^= 1;
    stranger.verbs.connect(&[stranger.verbs.address(), stale]).unwrap();
    let started = Instant::now();
    let phrases = ["rank 1", "not answered in 30 s", "FARSIDE_DEVICE"];
    assert_eq!(stranger.put(1, 1, bystander.region.remote), Post::Busy);
    assert_error(&stranger.poll_until_failure(), Fault::PeerLost(1), &phrases);
    assert!(started.elapsed() >= Duration::from_secs(30));
}
