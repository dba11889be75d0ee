//! What only the provider's own interface can show. Runs inside `ci/softroce/with-softroce`, and
//! across the link of `rxe-pair` if that has been set up.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Barrier, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

use farside_providers::verbs::{self, Verbs};
use farside_providers::{
    Access, Atomic, Config, Error, Events, Fault, Local, Post, Region, Remote, Sleep, Ticket,
    Transport, Wake,
};

const WORDS: usize = 1024;

#[derive(Default)]
struct News {
    completed: Vec<Ticket>,
    frames: Vec<Vec<u8>>,
}

impl Events for News {
    fn completed(&mut self, peer: usize, through: Ticket) {
        assert!(through > self.completed[peer], "tickets rise");
        self.completed[peer] = through;
    }

    fn frame(&mut self, frame: &[u8]) {
        self.frames.push(frame.to_vec());
    }
}

/// An endpoint with some registered words, which are never freed.
struct Rank {
    verbs: Verbs,
    news: News,
    words: &'static [AtomicU64],
    region: Region,
}

impl Rank {
    fn open(config: &Config) -> Self {
        let mut verbs = Verbs::open(config).unwrap();
        let words: &[_] = Vec::from_iter((0..WORDS).map(|_| AtomicU64::new(0))).leak();
        // SAFETY: the words are leaked.
        let region = unsafe { verbs.register(words.as_ptr() as _, 8 * WORDS, Access::Remote) };
        let news = News { completed: vec![0; config.ranks], frames: Vec::new() };
        Self { verbs, news, words, region: region.unwrap() }
    }

    fn local(&self, word: usize) -> Local {
        let start = self.words[word].as_ptr().cast();
        Local { start, bytes: 8, descriptor: self.region.descriptor }
    }

    fn put(&mut self, peer: usize, value: u64, target: Remote) -> Post {
        // SAFETY: the value has eight bytes.
        unsafe { self.verbs.write_inline(peer, (&raw const value).cast(), 8, target) }.unwrap()
    }

    /// Repeats a put until it is posted, and flushes it.
    fn deliver(&mut self, peer: usize, value: u64, target: Remote) {
        loop {
            match self.put(peer, value, target) {
                Post::Busy => self.poll(),
                post => return self.flush(peer, post),
            }
        }
    }

    /// Stands in for the agent's thread: it sleeps until the connector announces work.
    fn serve_in_background(&self) {
        let connector = self.verbs.connector().unwrap();
        thread::spawn(move || {
            while readable(connector.descriptor(), -1) && connector.serve_announced().is_ok() {}
        });
    }

    /// Repeats a put to a peer that cannot be connected to.
    fn failure_to_reach(&mut self, peer: usize) -> Error {
        loop {
            // SAFETY: the source has a byte.
            match unsafe { self.verbs.write_inline(peer, &0, 1, Remote::default()) } {
                Ok(post) => assert_eq!(post, Post::Busy),
                Err(error) => return error,
            }
            thread::sleep(Duration::from_millis(20));
        }
    }

    fn poll(&mut self) {
        self.verbs.poll(&mut self.news).unwrap();
        thread::yield_now();
    }

    fn flush(&mut self, peer: usize, post: Post) {
        let Post::InFlight(ticket) = post else { panic!("{post:?} cannot be flushed") };
        while !self.verbs.request_completion(peer).unwrap() {
            self.poll();
        }
        while self.news.completed[peer] < ticket {
            self.poll();
        }
    }

    fn poll_until_failure(&mut self) -> Error {
        loop {
            match self.verbs.poll(&mut self.news) {
                Ok(_) => thread::sleep(Duration::from_millis(1)),
                Err(error) => return error,
            }
        }
    }
}

fn on(device: &str) -> Config {
    Config { ranks: 1, device: Some(device.into()), ..Config::default() }
}

/// Ranks that know each other's addresses, and take `devices` in turn.
fn strangers<const RANKS: usize>(devices: &[&str]) -> [Rank; RANKS] {
    let mut ranks: [_; RANKS] = std::array::from_fn(|rank| {
        Rank::open(&Config { rank, ranks: RANKS, ..on(devices[rank % devices.len()]) })
    });
    let addresses = ranks.each_ref().map(|rank| rank.verbs.address());
    ranks.iter_mut().for_each(|rank| rank.verbs.connect(&addresses).unwrap());
    ranks
}

/// Ranks of which each has delivered one put, with ticket 1, to every other and itself.
fn job<const RANKS: usize>() -> [Rank; RANKS] {
    let paired = Path::new("/sys/class/infiniband/rxe2").exists();
    let mut ranks = strangers(if paired { &["rxe1", "rxe2"] } else { &["rxe0"] });
    ranks.iter().for_each(Rank::serve_in_background);
    let targets = ranks.each_ref().map(|rank| rank.region.remote);
    for rank in &mut ranks {
        targets.into_iter().enumerate().for_each(|(peer, target)| rank.deliver(peer, 0, target));
    }
    ranks
}

fn readable(fd: i32, timeout_ms: i32) -> bool {
    let mut request = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    // SAFETY: there is one request.
    unsafe { libc::poll(&mut request, 1, timeout_ms) == 1 }
}

#[track_caller]
fn wait_until(condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "it never happened");
        thread::sleep(Duration::from_millis(20));
    }
}

/// Held while the set of devices changes, or must not.
static DEVICES: Mutex<()> = Mutex::new(());

fn shell(script: &str) -> String {
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    assert_eq!(host.trim(), "softroce", "only the emulated machine's network may be changed");
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Adds two devices for one test alone, at the ends of a link. Each is named as its interface is.
fn add_link(number: u8) -> [String; 2] {
    let _turn = DEVICES.lock();
    let [a, b] = ["a", "b"].map(|end| format!("side{number}{end}"));
    shell(&format!(
        "ip link add {a} type veth peer name {b}; n=1
        for end in {a} {b}; do
            echo 1 >/proc/sys/net/ipv4/conf/$end/accept_local
            ip addr add 198.18.{number}.$n/24 dev $end; ip link set $end up; n=2
        done
        for end in {a} {b}; do rdma link add $end type rxe netdev $end; done"
    ));
    for end in [&a, &b] {
        wait_until(|| {
            verbs::devices().unwrap().iter().any(|d| d.name == *end && d.details.contains("198.18"))
        });
    }
    [a, b]
}

/// How many connected queue pairs the kernel knows on a device.
fn pairs_on(device: &str) -> usize {
    shell(&format!("rdma resource show qp link {device}/1")).matches("type RC state RTS").count()
}

#[track_caller]
fn assert_error(error: &Error, fault: Fault, phrases: &[&str]) {
    assert_eq!(error.fault(), fault, "{error}");
    assert!(phrases.iter().all(|phrase| error.to_string().contains(phrase)), "{error}");
}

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
fn frames_wait_in_order_for_a_receiver_that_is_out_of_buffers() {
    let [mut sender, mut receiver] = job();
    let limits = sender.verbs.capabilities();
    let lengths = [1, limits.inline_bytes_max, limits.inline_bytes_max + 1, limits.frame_bytes_max];
    let frames = Vec::from_iter((0..400).map(|index| vec![index as u8; lengths[index % 4]]));
    let mut refusals = 0;
    for frame in &frames {
        while !sender.verbs.send(1, frame, Wake::IfFree).unwrap() {
            sender.poll();
            refusals += 1;
            // The receiver stays away for many of the adapter's retries.
            if refusals < 200 {
                thread::sleep(Duration::from_millis(1));
            } else {
                receiver.poll();
            }
        }
    }
    assert!(refusals >= 200, "the sender was never held back");
    while receiver.news.frames.len() < frames.len() {
        receiver.poll();
    }
    assert!(receiver.news.frames == frames);
}

#[test]
fn frames_outlive_a_sender_that_is_dropped() {
    let [mut sender, mut receiver] = job();
    // More than the receiver has buffers for, so some are still queued at the drop.
    (0..70).for_each(|index| assert!(sender.verbs.send(1, &[index], Wake::IfFree).unwrap()));
    thread::scope(|scope| {
        scope.spawn(move || drop(sender));
        while receiver.news.frames.len() < 70 {
            receiver.poll();
        }
    });
}

#[test]
fn only_a_waking_frame_ends_a_sleep() {
    let [mut sleeper, mut waker] = job();
    for round in 0..3 {
        let Sleep::Until(descriptor) = sleeper.verbs.prepare_sleep().unwrap() else { panic!() };
        let post = sleeper.put(1, 1, waker.region.remote);
        sleeper.flush(1, post);
        assert!(waker.verbs.send(0, b"quiet", Wake::IfFree).unwrap());
        while sleeper.news.frames.len() <= 2 * round {
            sleeper.poll();
        }
        assert!(!readable(descriptor, 20));
        assert!(waker.verbs.send(0, b"loud", Wake::Always).unwrap());
        assert!(readable(descriptor, -1));
        while sleeper.verbs.poll(&mut sleeper.news).unwrap() {}
        assert_eq!(sleeper.news.frames[2 * round..], [&b"quiet"[..], b"loud"]);
    }
}

/// Takes half a minute, which is how long an adapter retries.
#[test]
fn an_aborted_endpoint_is_untouched_and_reported_lost() {
    let [mut survivor, mut aborted] = job();
    survivor.words[0].store(1, SeqCst);
    // The survivor's buffers run out, which holds this read back until after the abort.
    (0..70).for_each(|_| assert!(aborted.verbs.send(0, b"filler", Wake::IfFree).unwrap()));
    let sink = aborted.local(1);
    // SAFETY: the words are leaked.
    let _ = unsafe { aborted.verbs.read(0, sink, survivor.region.remote) }.unwrap();
    aborted.verbs.abort();

    let _ = survivor.put(1, 1, aborted.region.remote);
    assert_error(&survivor.poll_until_failure(), Fault::PeerLost(1), &["rank 1", "died"]);
    assert!(aborted.words.iter().all(|word| word.load(SeqCst) == 0));
    aborted.verbs.deregister(aborted.region);
}

/// Takes 25 s, which is how long a handshake is repeated.
#[test]
fn an_endpoint_of_another_job_stays_silent_and_is_reported_lost() {
    let [mut stranger, bystander] = strangers(&["rxe0"]);
    bystander.serve_in_background();
    // As if its queue pair's number had been ours in an earlier job. An address starts with a
    // token, of which the adapter checks only the first four bytes.
    let mut stale = bystander.verbs.address();
    stale[8] ^= 1;
    stranger.verbs.connect(&[stranger.verbs.address(), stale]).unwrap();
    let started = Instant::now();
    let phrases = ["rank 1", "not answered in 25 s", "FARSIDE_DEVICE"];
    assert_error(&stranger.failure_to_reach(1), Fault::PeerLost(1), &phrases);
    assert!(started.elapsed() >= Duration::from_secs(25));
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

#[test]
fn an_address_and_the_pinned_queues_do_not_grow_with_the_job() {
    let verbs = Verbs::open(&Config { ranks: 100_000, ..on("rxe0") }).unwrap();
    assert!(verbs.address().len() <= 50);
    // The self-test has passed.
    assert!(verbs.capabilities().atomics);
    // Entries for every rank would reach the device's limit of 32,767.
    let queues = shell("rdma resource show cq dev rxe0");
    let sizes = queues.split(" cqe ").skip(1).map(|rest| rest.split(' ').next().unwrap());
    assert!(sizes.map(|size| size.parse::<u32>().unwrap()).max().unwrap() < 4096, "{queues}");
}

#[test]
fn a_deregistered_region_refuses_writes() {
    let [mut origin, mut target] = job();
    let word = target.region.remote;
    target.verbs.deregister(target.region);
    let _ = origin.put(1, 1, word);
    assert_error(&origin.poll_until_failure(), Fault::System, &["rank 1", "released"]);
    assert_eq!(target.words[0].load(SeqCst), 0);
}

#[test]
fn an_unconnected_endpoint_is_busy_and_refuses_a_bad_address() {
    let mut rank = Rank::open(&on("rxe0"));
    assert_eq!(rank.put(0, 1, rank.region.remote), Post::Busy);
    assert_error(&rank.verbs.connect(&[vec![1]]).unwrap_err(), Fault::System, &["rank 0"]);
}

#[test]
fn settings_choose_the_device_port_and_gid_or_say_what_would_do() {
    let refused = |config, phrases: &[_]| {
        assert_error(&Verbs::open(&config).err().unwrap(), Fault::NoDevice, phrases);
    };
    refused(on("mlx5_9"), &["mlx5_9", "FARSIDE_DEVICE", "rxe0"]);
    refused(Config { port: Some(2), ..on("rxe0") }, &["no port 2", "FARSIDE_PORT"]);
    refused(Config { gid_index: Some(99), ..on("rxe0") }, &["FARSIDE_GID_INDEX", "192.0.2.1"]);
    Verbs::open(&Config { port: Some(1), gid_index: Some(1), ..on("rxe0") }).unwrap();
    let _turn = DEVICES.lock();
    let has_siblings = fs::read_dir("/sys/class/infiniband").unwrap().count() > 1;
    let alone = Verbs::open(&on("rxe0")).unwrap();
    assert_eq!(alone.capabilities().completes_before_visible, has_siblings);

    shell("ip link add idle type dummy; rdma link add idle0 type rxe netdev idle");
    refused(on("idle0"), &["idle0", "port 1 is down", "check its cable"]);
    let best = &verbs::devices().unwrap()[0];
    assert_eq!(best.name, "rxe0");
    assert_eq!(best.details, "port 1, GID 1 (RoCE v2 192.0.2.1), MTU 4096, atomics");
    let chosen = Verbs::open(&Config { ranks: 1, ..Config::default() }).unwrap();
    assert!(chosen.capabilities().completes_before_visible);
}

#[test]
fn a_low_locked_memory_limit_is_named() {
    fn limit_to(mib: u64) {
        let limit = libc::rlimit { rlim_cur: mib << 20, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: `limit` is readable.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit) }, 0);
    }
    let unprivileged = || {
        // SAFETY: no pointers. The raw call changes only this thread, so that the other tests
        // stay root, whom the limit does not bind.
        assert_eq!(unsafe { libc::syscall(libc::SYS_setresuid, -1, 65534, -1) }, 0);
        limit_to(0);
        let error = Verbs::open(&on("rxe0")).err().unwrap();
        assert_error(&error, Fault::LockedMemory, &["is 0 KiB", "ulimit -l"]);

        limit_to(64);
        let mut verbs = Verbs::open(&on("rxe0")).unwrap();
        let mut memory = vec![0u8; 65 << 20];
        // SAFETY: the memory outlives the refusal.
        let refusal = unsafe { verbs.register(memory.as_mut_ptr(), memory.len(), Access::Remote) };
        assert_error(&refusal.unwrap_err(), Fault::LockedMemory, &["needs about", "is 65536 KiB"]);
    };
    thread::spawn(unprivileged).join().unwrap();
}
