//! What adapters differ in, and what sites ask of them.

use std::thread;
use std::time::Duration;

use farside_libibverbs::Machine;
use farside_providers::verbs::{self, Verbs};
use farside_providers::{Access, Completion, Config, Fault, PathSettings, Post, Transport, Wake};

use crate::contexts::repeat_until;
use crate::machine::{anywhere, cluster, pair};
use crate::rank::{Rank, assert_error, connect_all, introduce, on, strangers};

#[test]
fn only_another_port_that_is_up_and_as_good_makes_a_completion_weaker() {
    for (ports, device, expected) in [
        ("a", None, Completion::Visible),
        ("a--", None, Completion::Visible),
        ("Aa", None, Completion::Visible),
        ("ab", None, Completion::Received),
        ("ab", Some("model1"), Completion::Received),
        ("Aa", Some("model0"), Completion::Received),
    ] {
        Machine::new(&format!("ports={ports}"));
        let verbs = Verbs::open(&Config { device: device.map(Into::into), ..anywhere(0) }).unwrap();
        assert_eq!(verbs.capabilities().completion(), expected, "{ports} {device:?}");
    }
}

#[test]
fn the_inline_size_is_the_one_granted() {
    for (granted, used) in [(12, 12), (92, 92), (236, 236), (900, 256)] {
        let (mut origin, mut target, _) = pair(&format!("ports=a inline={granted}"));
        assert_eq!(origin.verbs.capabilities().rma.unwrap().inline_bytes_max, used);
        let (sink, _, remote) = target.allocate(4 * used);
        // SAFETY: the source has that many bytes.
        let posts = [0, 1, 2, 3].map(|part| unsafe {
            origin.verbs.write_inline(1, [7; 256].as_ptr(), used, remote.plus(part * used)).unwrap()
        });
        origin.flush(1, posts[3]);
        assert!(sink.iter().all(|&byte| byte == 7));
    }
}

#[test]
fn receive_buffers_follow_the_senders_with_a_shared_queue_and_without() {
    const RANKS: usize = 41;
    for (srq, expected) in [(1, 192), (0, 40 * 12)] {
        let machine = Machine::new(&format!("ports=a srq={srq} pinned=0"));
        let mut ranks: [Rank; RANKS] = introduce(|rank| {
            (rank == 1).then(|| Machine::new(&format!("ports=a srq={srq} pinned=0")));
            anywhere(0)
        });
        let (receiver, senders) = ranks.split_first_mut().unwrap();
        receiver.serve_in_background();
        for sender in senders {
            let connector = sender.verbs.connector().unwrap();
            repeat_until(|| {
                connector.serve().and(sender.verbs.send(0, b"0", Wake::IfFree)).unwrap()
            });
            (0..3).for_each(|_| assert!(sender.verbs.send(0, b"1", Wake::IfFree).unwrap()));
            // Each finds a buffer, though the receiver makes no call.
            sender.flush(0, Post::InFlight(4));
        }
        assert_eq!(machine.counts().receives, expected);
        repeat_until(|| (receiver.poll(), receiver.news.frames.len() == 160).1);
    }
}

/// The model aborts if the queue overruns, and cannot resize one.
#[test]
fn credits_keep_many_full_send_queues_from_overrunning_the_completion_queue() {
    Machine::new("ports=a srq=1 late=0 pinned=0");
    let mut ranks = strangers::<16>(&["model0"]);
    ranks.iter().for_each(Rank::serve_in_background);
    let targets = ranks.each_ref().map(|rank| rank.region.remote);
    let origin = &mut ranks[0];
    (0..16).for_each(|peer| origin.deliver(peer, 0, targets[peer]));
    let mut last = [Post::Busy; 16];
    let mut posted = 0;
    for peer in (0..16).cycle().take(16 * 256) {
        let post = origin.put(peer, 0, targets[peer]);
        assert!(origin.verbs.request_completion(peer).unwrap());
        if post != Post::Busy {
            (last[peer], posted) = (post, posted + 1);
        }
    }
    assert_eq!(posted, 2048);
    last.into_iter().enumerate().for_each(|(peer, post)| origin.flush(peer, post));
}

#[test]
fn the_settings_of_a_path_are_used_and_shown_or_refused() {
    let path = PathSettings {
        traffic_class: 106,
        service_level: 3,
        pkey: Some(0x12),
        mtu_bytes: Some(512),
    };
    for ports in ["ports=a", "ports=A"] {
        let (machine, config) = (Machine::new(ports), Config { path, ..on("model0") });
        connect_all::<2>(introduce(|_| config.clone()));
        assert_eq!(machine.counts().path, [106, 3, 0x8012, 512]);
        let details = &verbs::devices(&config).unwrap()[0].details;
        assert!(
            details.contains("MTU 512, traffic class 106, service level 3, pkey 0x8012"),
            "{details}"
        );
    }
    let refused = |path, phrases: &[_]| {
        let error = Verbs::open(&Config { path, ..on("model0") }).err().unwrap();
        assert_error(&error, Fault::NoDevice, phrases);
    };
    refused(PathSettings { pkey: Some(0x8099), ..path }, &["0x8099", "FARSIDE_PKEY", "0x8012"]);
    refused(PathSettings { mtu_bytes: Some(4096), ..path }, &["FARSIDE_MTU", "256, 512, 1024"]);
}

#[test]
fn only_memory_that_no_peer_writes_has_relaxed_ordering() {
    let (mut origin, _target, machine) = pair("ports=a");
    let mut word = 0_u64;
    for (access, relaxed) in [(Access::Remote, 0), (Access::Local, 1), (Access::Source, 2)] {
        // SAFETY: the word outlives its region.
        let region = unsafe { origin.verbs.register((&raw mut word).cast(), 8, access) }.unwrap();
        origin.verbs.deregister(region);
        assert_eq!(machine.counts().relaxed_registrations, relaxed);
    }
}

#[test]
fn a_context_connects_in_a_thread_domain() {
    let (mut origin, target, machine) = pair("ports=a");
    let context = origin.verbs.open_context().unwrap();
    let _first = std::mem::replace(&mut origin.verbs, context);
    origin.news.completed.fill(0);
    origin.deliver(1, 1, target.region.remote);
    let counts = machine.counts();
    assert_eq!([counts.connections, counts.connections_in_thread_domains], [1, 1]);
}

#[test]
fn errors_name_asynchronous_events() {
    let ([mut origin, mut target], machines) = cluster(["ports=a"; 2]);
    machines[0].unplug(0);
    let _ = origin.put(1, 1, target.region.remote);
    assert_error(
        &origin.poll_until_failure(),
        Fault::PeerLost(1),
        &["model0 has reported: port error"],
    );
    machines[1].break_device(0);
    assert_error(&target.poll_until_failure(), Fault::System, &["model0", "catastrophic"]);
}

/// Connecting can block for a second, and posts run under a lock.
#[test]
fn posting_and_polling_leave_connecting_to_the_connector() {
    let machine = Machine::new("ports=a");
    let [mut origin, target] = strangers(&["model0"]);
    target.serve_in_background();
    machine.reset_counts();
    for peer in [0, 1].repeat(10) {
        assert_eq!(origin.put(peer, 1, target.region.remote), Post::Busy);
        origin.poll();
        thread::sleep(Duration::from_millis(2));
    }
    assert_eq!(machine.counts().connections, 0);
    origin.serve_in_background();
    origin.deliver(1, 1, target.region.remote);
}
