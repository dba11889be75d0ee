//! Two libfabric endpoints in one thread, where a test decides who makes progress and when.
//!
//! `FARSIDE_TEST_FABRICS` replaces the providers under test, "tcp sockets tcp;ofi_rxm".

mod contexts;

use std::mem::ManuallyDrop;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{FromRawFd, RawFd};

use contexts::{Job, repeat_until};
use farside_providers::fabric::{self, Fabric};
use farside_providers::{
    Access, Atomic, Config, Events, Fault, Local, Post, Region, Result, Sleep, Ticket, Transport,
    Wake,
};
use socket2::SockRef;

const ORIGIN: usize = 0;
const TARGET: usize = 1;

fn config(rank: usize) -> Config {
    Config { rank, ranks: 2, loopback_suffices: true, ..Config::default() }
}

#[derive(Default)]
struct News {
    through: [Ticket; 2],
    frames: Vec<Vec<u8>>,
}

impl Events for News {
    fn completed(&mut self, peer: usize, through: Ticket) {
        assert!(through > self.through[peer], "watermarks rise");
        self.through[peer] = through;
    }

    fn frame(&mut self, frame: &[u8]) {
        self.frames.push(frame.to_vec());
    }
}

/// An endpoint, what it has reported, and a region that is both its window and its buffer.
struct Rank {
    fabric: Fabric,
    news: News,
    region: Region,
    memory: Vec<u64>,
}

impl Rank {
    fn open(provider: &str, rank: usize, words: usize) -> Self {
        let mut fabric = Fabric::open(provider, &config(rank)).unwrap();
        let mut memory = vec![0u64; words];
        // SAFETY: the memory is dropped after the endpoint.
        let region =
            unsafe { fabric.register(memory.as_mut_ptr().cast(), 8 * words, Access::Remote) };
        Self { fabric, news: News::default(), region: region.unwrap(), memory }
    }

    fn local(&mut self, first_word: usize, words: usize) -> Local {
        let start = self.memory.as_mut_ptr().wrapping_add(first_word).cast();
        Local { start, bytes: 8 * words, descriptor: self.region.descriptor }
    }

    fn poll(&mut self) -> Result<bool> {
        self.fabric.poll(&mut self.news)
    }

    /// Polls only if a sleeper would now be awake. Says whether it would.
    fn poll_if_woken(&mut self, sleep: &mut Sleep) -> bool {
        let woken = !matches!(*sleep, Sleep::Until(descriptor) if !is_readable(descriptor));
        if woken {
            self.poll().unwrap();
            *sleep = self.fabric.prepare_sleep().unwrap();
            self.poll().unwrap();
        }
        woken
    }
}

struct Pair {
    origin: Rank,
    target: Rank,
}

impl Pair {
    fn open(provider: &str, words: usize) -> Self {
        let [mut origin, mut target] =
            [ORIGIN, TARGET].map(|rank| Rank::open(provider, rank, words));
        let addresses = [origin.fabric.address(), target.fabric.address()];
        origin.fabric.connect(&addresses).unwrap();
        target.fabric.connect(&addresses).unwrap();
        Self { origin, target }
    }

    fn each(words: usize, test: impl Fn(Pair)) {
        each_provider(|provider| test(Self::open(provider, words)));
    }

    fn poll_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        repeat_until(|| {
            done(self) || {
                self.origin.poll().unwrap();
                self.target.poll().unwrap();
                false
            }
        });
    }

    /// Repeats `post` for as long as it is busy.
    fn post(&mut self, mut post: impl FnMut(&mut Self) -> Result<Post>) -> Ticket {
        let mut ticket = 0;
        self.poll_until(|pair| {
            if let Post::InFlight(issued) | Post::Queued(issued) = post(pair).unwrap() {
                ticket = issued;
            }
            ticket > 0
        });
        ticket
    }

    fn complete(&mut self, peer: usize, post: impl FnMut(&mut Self) -> Result<Post>) {
        let ticket = self.post(post);
        self.poll_until(|pair| pair.origin.news.through[peer] >= ticket);
    }

    /// The origin writes `value` to a word of `peer`.
    fn put(&mut self, peer: usize, word: usize, value: u64) -> Result<Post> {
        let remote = [&self.origin, &self.target][peer].region.remote.plus(8 * word);
        // SAFETY: the source is a word.
        unsafe { self.origin.fabric.write_inline(peer, (&raw const value).cast(), 8, remote) }
    }

    /// The origin updates the target's first word, and fetches into its own word `sink`.
    fn update(&mut self, atomic: Atomic, sink: usize) -> Result<Post> {
        let sink = self.origin.local(sink, 1);
        // SAFETY: the sink outlives the endpoint.
        unsafe { self.origin.fabric.atomic(TARGET, atomic, sink, self.target.region.remote) }
    }
}

fn each_provider(test: impl Fn(&str)) {
    let providers =
        std::env::var("FARSIDE_TEST_FABRICS").unwrap_or("tcp sockets tcp;ofi_rxm".into());
    for provider in providers.split(' ') {
        println!("on {provider}");
        test(provider);
    }
}

fn each_job(case: impl Fn(Job<Fabric>)) {
    each_provider(|it| case(Job::new([0, 1].map(|rank| Fabric::open(it, &config(rank)).unwrap()))));
}

fn is_readable(fd: RawFd) -> bool {
    let mut interest = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    // SAFETY: there is one entry.
    unsafe { libc::poll(&mut interest, 1, 0) };
    assert_eq!(interest.revents & libc::POLLNVAL, 0, "the descriptor is open");
    interest.revents != 0
}

#[test]
fn a_reported_ticket_means_that_its_write_and_all_before_it_have_landed() {
    Pair::each(3000, |mut pair| {
        let mut posted = 0;
        pair.poll_until(|pair| {
            while posted < 3000 && pair.put(TARGET, posted, 1).unwrap() != Post::Busy {
                posted += 1;
            }
            pair.origin.poll().unwrap();
            let through = pair.origin.news.through[TARGET] as usize;
            assert!(pair.target.memory[..through].iter().all(|&word| word == 1));
            through == 3000
        });
    });
}

#[test]
fn large_transfers_cross_in_both_directions_at_once() {
    const WORDS: usize = 1 << 20;
    Pair::each(3 * WORDS, |mut pair| {
        let pattern = |seed: u64| (0..WORDS as u64).map(|word| word ^ seed).collect::<Vec<_>>();
        let (sent, fetched) = (pattern(1 << 40), pattern(1 << 50));
        pair.origin.memory[..WORDS].copy_from_slice(&sent);
        pair.target.memory[..WORDS].copy_from_slice(&fetched);
        let (source, sink) = (pair.origin.local(0, WORDS), pair.origin.local(WORDS, WORDS));
        let reply = pair.target.local(0, WORDS);
        let (here, there) = (pair.origin.region.remote, pair.target.region.remote);
        // SAFETY: the buffers outlive the endpoints.
        unsafe {
            pair.post(|pair| pair.origin.fabric.write(TARGET, source, there.plus(8 * WORDS)));
            pair.post(|pair| pair.target.fabric.write(ORIGIN, reply, here.plus(16 * WORDS)));
            pair.complete(TARGET, |pair| pair.origin.fabric.read(TARGET, sink, there));
        }
        pair.poll_until(|pair| pair.target.news.through[ORIGIN] == 1);
        assert!(pair.target.memory[WORDS..2 * WORDS] == sent);
        assert!(pair.origin.memory[WORDS..].chunks(WORDS).all(|part| part == fetched));
    });
}

#[test]
fn atomics_in_flight_keep_their_own_operands() {
    Pair::each(1000, |mut pair| {
        assert!(pair.origin.fabric.capabilities().has_atomics());
        for addend in 0..1000 {
            pair.post(|pair| pair.update(Atomic::FetchAdd(addend), addend as usize));
        }
        pair.poll_until(|pair| pair.origin.news.through[TARGET] == 1000);
        for (expected, left) in [(7, 499_500), (499_500, 9)] {
            pair.complete(TARGET, |pair| pair.update(Atomic::CompareSwap { expected, new: 9 }, 0));
            assert_eq!((pair.origin.memory[0], pair.target.memory[0]), (499_500, left));
        }
    });
}

#[test]
fn a_stalled_peer_leaves_room_for_others() {
    Pair::each(1, |mut pair| {
        pair.complete(TARGET, |pair| pair.put(TARGET, 0, 1));
        // Atomics, because a device may complete writes without its host.
        while pair.update(Atomic::FetchAdd(1), 0).unwrap() != Post::Busy {}
        repeat_until(|| {
            pair.origin.poll().unwrap();
            pair.put(ORIGIN, 0, 5).unwrap() != Post::Busy
        });
        repeat_until(|| {
            pair.origin.poll().unwrap();
            pair.origin.news.through[ORIGIN] == 1
        });
        assert_eq!((pair.origin.memory[0], pair.origin.news.through[TARGET]), (5, 1));
    });
}

#[test]
fn frames_keep_their_order_under_back_pressure() {
    Pair::each(1, |mut pair| {
        let longest = pair.origin.fabric.capabilities().frame_bytes_max;
        let frames: Vec<_> = (0..1500).map(|n| vec![n as u8; [longest, 1, 300][n % 3]]).collect();
        let mut unsent = frames.iter().peekable();
        pair.poll_until(|pair| {
            // The receiver runs only once the sender is stuck.
            let Rank { fabric, news, .. } = &mut pair.origin;
            while unsent
                .next_if(|frame| fabric.send(TARGET, frame, Wake::IfFree).unwrap())
                .is_some()
                || fabric.poll(news).unwrap()
            {}
            pair.target.news.frames.len() == frames.len()
        });
        assert!(pair.target.news.frames == frames);
    });
}

/// Where an endpoint on IPv4 listens. Its address starts with a length and a `sockaddr_in`.
fn listener(fabric: &Fabric) -> SocketAddr {
    let [_, _, _, high, low, a, b, c, d, ..] = fabric.address()[..] else { panic!("too short") };
    SocketAddr::from(([a, b, c, d], u16::from_be_bytes([high, low])))
}

/// With small ones the test above hangs, but only now and then.
#[test]
fn sockets_has_large_receive_buffers_at_both_ends() {
    let mut pair = Pair::open("sockets", 1);
    pair.complete(TARGET, |pair| pair.put(TARGET, 0, 1));
    let mut buffers = Vec::new();
    for entry in std::fs::read_dir("/proc/self/fd").unwrap() {
        let fd = entry.unwrap().file_name().to_str().unwrap().parse().unwrap();
        // SAFETY: it is never closed, and anything but an open socket only fails the queries.
        let socket = ManuallyDrop::new(unsafe { TcpStream::from_raw_fd(fd) });
        if let (Ok(near), Ok(far)) = (socket.local_addr(), socket.peer_addr())
            && [near, far].contains(&listener(&pair.target.fabric))
        {
            buffers.push(SockRef::from(&*socket).recv_buffer_size().unwrap());
        }
    }
    assert!(buffers.len() >= 2 && buffers.iter().all(|&bytes| bytes >= 2 << 20), "{buffers:?}");
}

#[test]
fn an_operation_that_software_performs_asks_for_a_poll() {
    Pair::each(1, |mut pair| {
        pair.complete(TARGET, |pair| pair.put(TARGET, 0, 1));
        assert_eq!(pair.put(TARGET, 0, 2).unwrap(), Post::Queued(2));
    });
}

/// Only libfabric 2 has `tcp` without rxm. One process cannot load both, but it can ask for both.
#[test]
fn endpoints_with_and_without_rxm_are_refused_at_once() {
    let open =
        |rank, prefers_frames| Fabric::open("tcp", &Config { prefers_frames, ..config(rank) });
    let mut ranks = [open(0, true).unwrap(), open(1, false).unwrap()];
    let addresses = ranks.each_ref().map(Fabric::address);
    let is_libfabric_2 = ranks[0].capabilities().device.contains("libfabric 2.");
    for rank in &mut ranks {
        let error = rank.connect(&addresses).err().map(|error| error.to_string());
        assert_eq!(error.is_some(), is_libfabric_2);
        assert!(error.is_none_or(|error| error.contains("give every rank the same libfabric")));
    }
}

#[test]
fn a_frame_outlives_its_sender() {
    Pair::each(1, |mut pair| {
        pair.complete(TARGET, |pair| pair.put(TARGET, 0, 1));
        pair.poll_until(|pair| pair.origin.fabric.send(TARGET, b"last", Wake::Always).unwrap());
        let Pair { origin, mut target } = pair;
        drop(origin);
        repeat_until(|| target.poll().unwrap());
        assert_eq!(target.news.frames, [b"last"]);
    });
}

#[test]
fn a_sleeping_target_wakes_for_connections_operations_and_frames() {
    Pair::each(1, |mut pair| {
        let mut sleep = Sleep::NotNow;
        let mut serve = |pair: &mut Pair, step: &dyn Fn(&mut Pair) -> bool| {
            repeat_until(|| !pair.target.poll_if_woken(&mut sleep) || sleep == Sleep::Briefly);
            repeat_until(|| {
                pair.origin.poll().unwrap();
                pair.target.poll_if_woken(&mut sleep);
                step(pair)
            });
        };
        serve(&mut pair, &|pair| pair.put(TARGET, 0, 1).unwrap() != Post::Busy);
        serve(&mut pair, &|pair| pair.origin.news.through[TARGET] == 1);
        serve(&mut pair, &|pair| pair.put(TARGET, 0, 2).unwrap() != Post::Busy);
        serve(&mut pair, &|pair| pair.origin.news.through[TARGET] == 2);
        serve(&mut pair, &|pair| pair.update(Atomic::FetchAdd(1), 0).unwrap() != Post::Busy);
        serve(&mut pair, &|pair| pair.origin.news.through[TARGET] == 3);
        serve(&mut pair, &|pair| pair.origin.fabric.send(TARGET, b"up", Wake::Always).unwrap());
        serve(&mut pair, &|pair| pair.target.news.frames == [b"up"]);
        assert_eq!(pair.target.memory, [3]);
    });
}

#[test]
fn tcp_by_its_full_name_has_a_descriptor_that_survives_abort() {
    assert_eq!(Rank::open("tcp", ORIGIN, 1).fabric.prepare_sleep().unwrap(), Sleep::Briefly);
    let mut rank = Rank::open("tcp;ofi_rxm", ORIGIN, 1);
    let mut sleep = Sleep::NotNow;
    repeat_until(|| !rank.poll_if_woken(&mut sleep));
    let Sleep::Until(descriptor) = sleep else { unreachable!("only a descriptor lets it sleep") };
    rank.fabric.abort();
    is_readable(descriptor);
}

#[test]
fn an_aborted_target_is_untouched_and_reported_lost() {
    Pair::each(1, |mut pair| {
        pair.complete(TARGET, |pair| pair.put(TARGET, 0, 1));
        pair.target.fabric.abort();
        let mut outcome = Ok(false);
        repeat_until(|| {
            outcome = pair.put(TARGET, 0, 2).and_then(|_| pair.origin.poll());
            outcome.is_err()
        });
        let error = outcome.unwrap_err();
        assert_eq!(error.fault(), Fault::PeerLost(TARGET), "{error}");
        assert_eq!((pair.target.memory[0], pair.origin.news.through[TARGET]), (1, 1));
        pair.origin.fabric.abort();
        for Rank { mut fabric, region, .. } in [pair.origin, pair.target] {
            fabric.deregister(region);
        }
    });
}

#[test]
fn one_node_keeps_to_loopback() {
    for provider in ["tcp", "sockets"] {
        assert!(listener(&Fabric::open(provider, &config(0)).unwrap()).ip().is_loopback());
        let devices = fabric::devices(provider).unwrap();
        let loopback = devices.iter().find(|device| device.name == "lo").unwrap();
        assert!(
            loopback.details.starts_with("127.0.0.1") && loopback.details.contains("libfabric")
        );
    }
}

#[test]
fn bad_settings_name_their_cure() {
    for provider in ["no-such-provider", "", "t\0cp"] {
        let error = fabric::devices(provider).unwrap_err();
        assert!(error.fault() == Fault::NoDevice && error.to_string().contains("fi_info -l"));
    }
    let config = Config { device: Some("no-such-device".into()), ..config(0) };
    let error = Fabric::open("tcp", &config).err().unwrap();
    let message = error.to_string();
    assert_eq!(error.fault(), Fault::NoDevice);
    assert!(message.split_once("one of:").unwrap().1.contains("lo"), "{message}");

    let mut rank = Rank::open("tcp", ORIGIN, 1);
    let error = rank.fabric.connect(&[rank.fabric.address(), Vec::new()]).unwrap_err();
    assert!(error.to_string().contains("FARSIDE_PROVIDER"), "{error}");
}

#[test]
fn loading_leaves_signals_alone() {
    fabric::devices("tcp").unwrap();
    // SAFETY: all zeroes is a valid action, and the call only fills it in.
    let handler = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGTERM, std::ptr::null(), &mut action);
        action.sa_sigaction
    };
    assert_eq!(handler, libc::SIG_DFL);
}

#[test]
fn a_context_reaches_every_rank_unannounced() {
    each_job(contexts::every_operation_reaches_every_rank_unannounced);
}

/// They are more than the address vector was made for.
#[test]
fn each_context_gets_its_own_answers_in_order() {
    each_job(|job| {
        // An endpoint of `tcp` takes about 100 MB.
        let are_cheap = job.firsts[0].endpoint.capabilities().device.contains("`sockets`");
        contexts::each_gets_its_own_answers_in_order(job, if are_cheap { 40 } else { 3 });
    });
}

#[test]
fn contexts_update_one_word_from_their_threads() {
    each_job(contexts::threads_update_one_word_at_once);
}

#[test]
fn contexts_and_first_endpoints_close_in_either_order() {
    each_job(contexts::an_endpoint_outlives_the_others_of_its_rank);
}

#[test]
fn errors_about_a_context_name_its_rank() {
    each_job(contexts::a_bad_address_is_refused_and_takes_no_number);
    each_job(contexts::the_loss_of_a_context_names_its_rank);
}
