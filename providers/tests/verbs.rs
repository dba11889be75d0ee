//! What only the provider's own interface can show. Runs inside `ci/softroce/with-softroce`, and
//! across the link of `rxe-pair` if that has been set up.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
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
                Ok(_) => thread::sleep(std::time::Duration::from_millis(1)),
                Err(error) => return error,
            }
        }
    }
}

fn on(device: &str) -> Config {
    Config { ranks: 1, device: Some(device.into()), ..Config::default() }
}

fn job<const RANKS: usize>() -> [Rank; RANKS] {
    let paired = Path::new("/sys/class/infiniband/rxe2").exists();
    let devices = if paired { ["rxe1", "rxe2"] } else { ["rxe0", "rxe0"] };
    let mut ranks: [_; RANKS] = std::array::from_fn(|rank| {
        Rank::open(&Config { rank, ranks: RANKS, ..on(devices[rank % 2]) })
    });
    let addresses = ranks.each_ref().map(|rank| rank.verbs.address());
    ranks.iter_mut().for_each(|rank| rank.verbs.connect(&addresses).unwrap());
    ranks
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
    for ticket in 1..=3 {
        let post = origin.put(1, 0, word);
        origin.flush(1, post);
        assert_eq!(post, Post::InFlight(ticket));
    }
    let [_, tail] = [1, 2].map(|value| origin.put(1, value, word));
    origin.flush(1, tail);
    assert_eq!((origin.news.completed[1], target.words[0].load(SeqCst)), (6, 2));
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
                thread::sleep(std::time::Duration::from_millis(1));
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
    fn readable(fd: i32, timeout_ms: i32) -> bool {
        let mut request = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        // SAFETY: there is one request.
        unsafe { libc::poll(&mut request, 1, timeout_ms) == 1 }
    }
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
    let has_siblings = fs::read_dir("/sys/class/infiniband").unwrap().count() > 1;
    let alone = Verbs::open(&on("rxe0")).unwrap();
    assert_eq!(alone.capabilities().completes_before_visible, has_siblings);

    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    assert_eq!(host.trim(), "softroce", "only the emulated machine may be given a device");
    let script = "ip link add idle type dummy && rdma link add idle0 type rxe netdev idle";
    assert!(Command::new("sh").args(["-c", script]).status().unwrap().success());
    refused(on("idle0"), &["idle0", "port 1 is down"]);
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
