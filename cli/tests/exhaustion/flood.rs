//! Many origins flood one target that is stopped or computing, and no rank's memory grows.

use std::fs;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use farside::raw::{Assert, Buffer, Element, Place, Shape, Window};
use farside::{AccumulateOrdering, Group, Hints, Op, Result, World};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::job;
use crate::support::{Run, is_rank};
use crate::usage::status_bytes;

const ORIGINS: usize = 6;
const ROUNDS: usize = 200;
/// A round moves this much once and a quarter of it four times, so a flood is 12 MiB an origin.
const WORDS: usize = 8 << 10;
const QUARTER: usize = WORDS / 4;
const GROWTH_BYTES_MAX: u64 = 4 << 20;

static ONES: [u32; WORDS] = [1; WORDS];

/// The window has a quarter for sums, a 64-bit sum, and then each origin's words.
const WIDE_SUM: usize = QUARTER;
const PUTS: usize = WIDE_SUM + 2;

/// Every route that a write can take, with and without a notification.
fn round(window: &Window) -> Result<()> {
    let (ones, own) = (ONES.as_ptr().cast(), PUTS + (window.group().rank() - 1) * WORDS);
    let (quarter, wide) = (Shape::contiguous(4 * QUARTER), Shape::contiguous(8));
    let sums = Place::new(0, 0, quarter);
    // SAFETY: the source is static, and long enough.
    unsafe {
        window.put(ones, 4 * WORDS, 0, own)?;
        window.put(ones, 4 * QUARTER, 0, own)?;
        window.put(ones, 4, 0, own)?;
        window.put_notify(ones, 4 * QUARTER, 0, own, 0)?;
        window.accumulate(
            Buffer::new(ones, wide),
            Place::new(0, WIDE_SUM, wide),
            Element::U64,
            Op::Sum,
        )?;
        window.accumulate(Buffer::new(ones, quarter), sums, Element::U32, Op::Sum)?;
        window.accumulate(Buffer::new(ones, quarter), sums.notifying(0), Element::U32, Op::Sum)
    }
}

fn flood(window: &Window, issued: &AtomicUsize) -> Result<()> {
    (1..=ROUNDS).try_for_each(|rounds| round(window).map(|()| issued.store(rounds, SeqCst)))?;
    window.flush(0)
}

/// Keeps the target stopped until every origin has come to a halt.
fn flood_a_stopped_target(window: &Window, origins: &Group, target: Pid) -> Result<()> {
    origins.barrier()?;
    if origins.rank() == 0 {
        kill(target, Signal::SIGSTOP).unwrap();
        let status =
            |thread: fs::DirEntry| fs::read_to_string(thread.path().join("status")).unwrap();
        let threads = || fs::read_dir(format!("/proc/{target}/task")).unwrap().map(Result::unwrap);
        while !threads().all(|thread| status(thread).contains("(stopped)")) {
            std::thread::yield_now();
        }
    }
    origins.barrier()?;
    let issued = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        let flooder = scope.spawn(|| flood(window, &issued));
        let mut halted_at = usize::MAX;
        while std::mem::replace(&mut halted_at, issued.load(SeqCst)) != halted_at {
            std::thread::sleep(Duration::from_millis(150));
        }
        origins.barrier()?;
        if origins.rank() == 0 {
            kill(target, Signal::SIGCONT).unwrap();
        }
        // A round takes more than a frame, and 16 frames may be unconfirmed.
        assert!(halted_at < 16, "{halted_at} rounds went to a stopped target");
        flooder.join().unwrap()
    })
}

fn floods() -> Result<()> {
    let world = World::init()?;
    let origins = world.split((world.rank() > 0).then_some(0), 0)?;
    let target = Pid::from_raw(world.all_gather(&std::process::id())?[0] as i32);
    let memory = Vec::from_iter((0..PUTS + ORIGINS * WORDS).map(|_| AtomicU32::new(0))).leak();
    let (start, bytes) = (memory.as_mut_ptr().cast(), size_of_val(memory));
    // Otherwise a provider's atomics would wait for each other, and so pace the flood.
    let hints = Hints::default().accumulate_ordering(AccumulateOrdering::NONE);
    // SAFETY: the memory is never freed, and is atomic.
    let mut window = unsafe { Window::create(&world, start, bytes, 4, &hints) }?;
    window.set_counters(1)?;
    window.lock_all(Assert::NONE)?;
    if let Some(origins) = &origins {
        // Connections have a cost of their own.
        round(&window).and_then(|()| window.flush(0)).and_then(|()| origins.barrier())?;
    }
    world.barrier()?;
    // This resets the peak of the resident size.
    fs::write("/proc/self/clear_refs", "5").unwrap();
    let before = status_bytes("VmHWM");

    let rounds = ORIGINS * (1 + 2 * ROUNDS);
    if let Some(origins) = &origins {
        flood_a_stopped_target(&window, origins, target)?;
        flood(&window, &AtomicUsize::new(0))?;
    } else {
        // It computes, and makes no call.
        while memory[0].load(SeqCst) < 2 * rounds as u32 {
            std::thread::yield_now();
        }
    }
    world.barrier()?;
    let growth = status_bytes("VmHWM").saturating_sub(before);
    let report = format!("rank {} grew by {} KiB\n", world.rank(), growth >> 10);
    eprint!("{report}");
    assert!(growth <= GROWTH_BYTES_MAX);

    if world.rank() == 0 {
        assert_eq!(window.counter(0)?.value()?, 2 * rounds as u64);
        let right = |at| match at {
            ..WIDE_SUM => 2 * rounds as u32,
            WIDE_SUM..PUTS => rounds as u32,
            _ => 1,
        };
        assert!(memory.iter().enumerate().all(|(at, word)| word.load(SeqCst) == right(at)));
    }
    window.unlock_all()?;
    window.free()
}

/// Without batching, the provider's own queues take the flood.
fn floods_on(provider: &str, batching: &[&str]) -> Result<()> {
    if is_rank() {
        return floods();
    }
    let nodes = if provider == "shm" { "" } else { " --ranks-per-node 1" };
    for switch in batching {
        let mut job = job(&format!("-n {} --provider {provider}{nodes}", ORIGINS + 1));
        print!("{}", job.env("FARSIDE_BATCH", switch).run().succeeds().stderr);
    }
    Ok(())
}

#[test]
fn on_shm() -> Result<()> {
    floods_on("shm", &["on"])
}

#[test]
#[ignore = "slow without optimisation"]
fn on_tcp() -> Result<()> {
    floods_on("tcp", &["on", "off"])
}

#[test]
#[ignore = "needs libfabric"]
fn on_sockets() -> Result<()> {
    floods_on("sockets", &["on", "off"])
}
