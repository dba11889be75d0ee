//! Whatever a stranger sends to a job's ports changes no memory and stops nothing.
//!
//! Each rank plays the stranger to itself, on the loopback ports that `/proc` shows it listens on.

mod support;

use std::io::Write;
use std::net::{Ipv4Addr, TcpStream};
use std::time::{Duration, Instant};
use std::{env, fs, ptr, thread};

use farside::{ErrorKind, Hints, LockKind, Op, Window, World};
use farside_providers::fabric::sys::{FI_COMPLETION, fi_cq_msg_entry, fi_msg};
use farside_providers::fabric::{Endpoint, Fabric, QueueShape};
use farside_providers::{Config, Events, Post, Remote, Ticket, Transport, Wake};
use support::{Outcome, Run, is_rank, this_test_on_ranks};

const WORDS: usize = 1024;
const UNTOUCHED: u64 = 0x0123_4567_89ab_cdef;
/// How long a stranger waits for what may never come. No check depends on it.
const PAUSE: Duration = Duration::from_millis(100);

/// The ports on which this process listens, all of which must be on loopback.
fn listening_ports() -> Vec<u16> {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap();
    let ours: Vec<_> = descriptors.flat_map(|entry| fs::read_link(entry?.path())).collect();
    let table = fs::read_to_string("/proc/self/net/tcp").unwrap();
    let port = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let is_listening = fields[3] == "0A";
        (is_listening && ours.contains(&format!("socket:[{}]", fields[9]).into())).then(|| {
            let (ip, port) = fields[1].split_once(':').unwrap();
            assert!(
                Ipv4Addr::from(u32::from_str_radix(ip, 16).unwrap().to_ne_bytes()).is_loopback()
            );
            u16::from_str_radix(port, 16).unwrap()
        })
    };
    table.lines().skip(1).filter_map(port).collect()
}

/// Lets `stranger` at each port, before the ranks have connected and after. What it returns stays
/// open while they work.
fn survives<T>(provider: &str, stranger: impl Fn(u16) -> T) -> Option<Outcome> {
    if !is_rank() {
        let mut job = this_test_on_ranks("-n 2 --ranks-per-node 1", &[]);
        job.env("FARSIDE_PROVIDER", provider);
        return Some(
            job.run_within(Duration::from_secs(
                env::var("LIM").map_or(300, |s| s.parse().unwrap()),
            ))
            .succeeds(),
        );
    }
    let world = World::init().unwrap();
    let ports = listening_ports();
    assert!(!ports.is_empty());
    let visit = || Vec::from_iter(ports.iter().map(|&port| stranger(port)));
    let _early = visit();
    let window = Window::from_owned(&world, vec![UNTOUCHED; WORDS], &Hints::default()).unwrap();
    let window = window.into_passive().unwrap();
    let _late = visit();
    world.barrier().unwrap();
    let other = 1 - world.rank();
    for _ in 0..100 {
        let guard = window.lock(LockKind::Exclusive, other).unwrap();
        guard.accumulate_value(1, (other, 0), Op::Sum).unwrap();
        guard.unlock().unwrap();
    }
    drop((_early, _late));
    let window = window.into_active().unwrap();
    let mut expected = [UNTOUCHED; WORDS];
    expected[0] += 100;
    assert_eq!(window.local().unwrap(), expected);
    window.free().unwrap();
    None
}

/// Connects, and sends as much of `bytes` as is taken.
fn say(port: u16, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    stream.set_write_timeout(Some(PAUSE)).unwrap();
    let _refusal = stream.write_all(bytes);
    stream
}

fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut noise);
    noise
}

fn silence(port: u16) -> Vec<TcpStream> {
    drop(say(port, &[]));
    (0..16).map(|_| say(port, &[])).collect()
}

fn garbage(port: u16) -> Vec<TcpStream> {
    let mut messages = vec![
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec(),
        vec![0; 4096],
        vec![0xff; 4096],
    ];
    messages.extend((0..8).map(|seed| noise(seed, 4096)));
    messages.push(noise(8, 8 << 20));
    messages.iter().for_each(|message| drop(say(port, message)));
    messages.iter().map(|message| say(port, message)).collect()
}

fn fragments_closed(port: u16) {
    [1, 3, 7, 15].into_iter().for_each(|bytes| drop(say(port, &noise(0, bytes))));
}

fn fragments_open(port: u16) -> Vec<TcpStream> {
    [1, 3, 7, 15].into_iter().map(|bytes| say(port, &noise(0, bytes))).collect()
}

fn config() -> Config {
    Config { ranks: 1, loopback_suffices: true, ..Config::default() }
}

/// The address of an endpoint like the one at `model`, on another port.
fn with_port(model: &[u8], port: u16) -> Vec<u8> {
    [&model[..2], &port.to_be_bytes(), &model[4..]].concat()
}

#[derive(Default)]
struct Completed(bool);

impl Events for Completed {
    fn completed(&mut self, _: usize, _: Ticket) {
        self.0 = true;
    }

    fn frame(&mut self, _: &[u8]) {
        panic!("a stranger got an answer");
    }
}

/// The endpoint of a job that takes the port for one of its own ranks'.
fn other_job(port: u16) -> Fabric {
    let mut job = Fabric::open(&env::var("FARSIDE_PROVIDER").unwrap(), &config()).unwrap();
    job.connect(&[with_port(&job.address(), port)]).unwrap();
    job
}

/// As `core/src/agent/wire.rs` has it: rank 0 puts zeroes in the first word of `window`.
fn put_frame(window: u64) -> Vec<u8> {
    let header = [0x5ec2e7, 0x0101 << 48, 0];
    let record = [window << 32 | 1, 0, 0, 8 << 32 | 1 << 16 | 8];
    header.into_iter().chain(record).chain([0]).flat_map(u64::to_le_bytes).collect()
}

fn linger(job: &mut Fabric) {
    let (start, mut completed) = (Instant::now(), Completed::default());
    while start.elapsed() < PAUSE && job.poll(&mut completed).is_ok() {
        thread::yield_now();
    }
}

fn foreign_frames(port: u16) -> Fabric {
    let mut job = other_job(port);
    // A window's name is a multiple of eight, and a job's first has a small one.
    let frames = (0..64).map(|line| put_frame(8 * line));
    for frame in frames.chain([1, 23, 40].map(|bytes| put_frame(0)[..bytes].to_vec())) {
        while !job.send(0, &frame, Wake::Always).unwrap() {
            job.poll(&mut Completed::default()).unwrap();
        }
    }
    linger(&mut job);
    job
}

fn foreign_write(port: u16) -> Fabric {
    let (mut job, target) = (other_job(port), Remote { address: 0, key: 1 });
    // SAFETY: the source has that length.
    while unsafe { job.write_inline(0, [0; 8].as_ptr(), 8, target) }.unwrap() == Post::Busy {
        job.poll(&mut Completed::default()).unwrap();
    }
    linger(&mut job);
    job
}

/// A message that is longer than any frame, which Farside's own endpoint would not send.
fn oversized(port: u16, bytes: usize) -> (Endpoint, Vec<u8>, Box<[u64; 8]>) {
    let (provider, shape) =
        (env::var("FARSIDE_PROVIDER").unwrap(), QueueShape { entries: 8, sleeps: false });
    let mut stranger = Endpoint::open(&provider, &config(), shape).unwrap();
    let addr = stranger.resolve(&with_port(stranger.address(), port)).unwrap();
    let (mut message, mut context) = (noise(0, bytes), Box::new([0; 8]));
    let whole = libc::iovec { iov_base: message.as_mut_ptr().cast(), iov_len: bytes };
    let (endpoint, queue, start) = (stranger.as_ptr(), stranger.queue(), Instant::now());
    // SAFETY: the objects are open, and the message and its context outlive them.
    unsafe {
        let post = fi_msg {
            msg_iov: (&raw const whole).cast(),
            desc: ptr::null_mut(),
            iov_count: 1,
            addr,
            context: context.as_mut_ptr().cast(),
            data: 0,
        };
        let mut entry: fi_cq_msg_entry = std::mem::zeroed();
        let mut poll = || (*(*queue).ops).read.unwrap()(queue, (&raw mut entry).cast(), 1);
        while (*(*endpoint).msg).sendmsg.unwrap()(endpoint, &post, FI_COMPLETION) != 0 {
            poll();
        }
        while poll() == -libc::EAGAIN as isize && start.elapsed() < 20 * PAUSE {
            thread::yield_now();
        }
    }
    thread::sleep(PAUSE);
    (stranger, message, context)
}

macro_rules! cases { ($($m:ident $p:literal),*) => {$(mod $m { use super::*;
#[test] fn idle() { survives($p, silence); }
#[test] fn garbage_() { survives($p, garbage); }
#[test] fn fragments_closed_() { survives($p, fragments_closed); }
#[test] fn fragments_open_() { survives($p, fragments_open); }
#[test] fn frames() { survives($p, foreign_frames); }
#[test] fn write() { survives($p, foreign_write); }
#[test] fn over1() { survives($p, |p| oversized(p, 16385)); }
#[test] fn over2() { survives($p, |p| oversized(p, 1 << 20)); }
})*}}
cases!(tcp "tcp", sockets "sockets");

#[test]
fn a_broadcast_beyond_the_limit_is_refused_on_every_rank() {
    if !is_rank() {
        return drop(this_test_on_ranks("-n 2", &[]).run().succeeds());
    }
    let world = World::init().unwrap();
    let error = world.broadcast(0, &mut vec![0_u8; (2 << 30) + 1]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Argument, "{error}");
    world.barrier().unwrap();
}
