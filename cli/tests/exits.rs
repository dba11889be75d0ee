//! How a Rust program ends: with exit handlers that use its windows, in a signal handler, and in a
//! forked child.

mod support;

use std::process::exit;
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, ptr, thread};

use farside::raw::{Assert, Buffer, Element, Place, Shape, Window};
use farside::{Hints, Op, World};
use support::{Outcome, Run, is_rank, network, this_test_on_ranks};

static WINDOW: OnceLock<Window> = OnceLock::new();

fn join() -> &'static Window {
    let world = World::init().unwrap();
    WINDOW.get_or_init(|| Window::allocate(&world, 8, 1, &Hints::default()).unwrap())
}

/// Runs the calling test on two ranks, on one node and on two at once.
fn on_both_networks(status: i32) -> [Outcome; 2] {
    let jobs = ["2", "1"].map(|ranks_per_node| {
        let mut job = this_test_on_ranks("-n 2", &[]);
        job.envs(network()).env("FARSIDE_RANKS_PER_NODE", ranks_per_node);
        // Logging uses thread-locals, which are gone by the time of an exit handler.
        job.env("STATUS", status.to_string()).env("FARSIDE_LOG", "debug");
        thread::spawn(move || job.run_within(Duration::from_secs(60)))
    });
    jobs.map(|job| job.join().unwrap().exits_with(status))
}

extern "C" fn exchange() {
    let window = WINDOW.get().unwrap();
    let value = 7_u8;
    window.fence(Assert::NONE).unwrap();
    // SAFETY: the value outlives the epoch, and the window has a byte.
    unsafe {
        window.put(&value, 1, 1 - window.group().rank(), 0).unwrap();
        window.fence(Assert::NO_SUCCEED).unwrap();
        assert_eq!(window.base().replace(0), value);
    }
    println!("exchanged");
}

#[test]
fn exit_handlers_may_use_a_window_whenever_they_were_registered() {
    if is_rank() {
        // SAFETY: the handler is a function.
        let register = || unsafe { libc::atexit(exchange) };
        register();
        join();
        register();
        return;
    }
    for outcome in on_both_networks(0) {
        assert_eq!(outcome.stdout.matches("exchanged").count(), 4, "{outcome}");
    }
}

#[test]
fn a_forked_child_may_exit() {
    if is_rank() {
        join();
        let mut status = -1;
        // SAFETY: the child only exits.
        unsafe {
            match libc::fork() {
                0 => libc::exit(0),
                child => libc::waitpid(child, &mut status, 0),
            }
        };
        assert_eq!(status, 0);
        return exchange();
    }
    on_both_networks(0);
}

fn exit_at(signal: i32) {
    static STATUS: OnceLock<i32> = OnceLock::new();
    extern "C" fn leave(_: i32) {
        exit(*STATUS.get().unwrap())
    }
    STATUS.get_or_init(|| env::var("STATUS").unwrap().parse().unwrap());
    // SAFETY: the handler is a function.
    unsafe { libc::signal(signal, leave as *const () as _) };
}

/// The operand is read under the element lock, or the link's.
fn exits_under_a_lock(status: i32) {
    if !is_rank() {
        return drop(on_both_networks(status));
    }
    let window = join();
    window.lock_all(Assert::NO_CHECK).unwrap();
    exit_at(libc::SIGSEGV);
    let (block, peer) = (Shape::contiguous(4), 1 - window.group().rank());
    let (operand, place) = (Buffer::new(ptr::dangling_mut(), block), Place::new(peer, 0, block));
    // SAFETY: none is needed, since the fault ends the process.
    let outcome = unsafe { window.accumulate(operand, place, Element::U32, Op::Sum) };
    panic!("there was no fault, but {outcome:?}");
}

#[test]
fn a_signal_handler_may_exit_with_0_under_a_lock() {
    exits_under_a_lock(0);
}

#[test]
fn a_signal_handler_may_exit_in_failure_under_a_lock() {
    exits_under_a_lock(7);
}

#[test]
fn a_signal_handler_may_exit_in_a_wait() {
    if !is_rank() {
        return drop(on_both_networks(0));
    }
    let window = join();
    exit_at(libc::SIGUSR1);
    // SAFETY: it takes no argument.
    let this = unsafe { libc::pthread_self() };
    thread::spawn(move || {
        thread::sleep(Duration::from_millis(200));
        // SAFETY: the thread lives until the process ends.
        unsafe { libc::pthread_kill(this, libc::SIGUSR1) }
    });
    window.post(&[window.group().rank()], Assert::NONE).unwrap();
    let _ = window.wait();
    // The other rank has gone first.
    loop {
        thread::park();
    }
}

#[test]
fn a_rank_finishes_its_dropped_collective_calls_before_it_leaves() {
    if !is_rank() {
        on_both_networks(0);
        return;
    }
    let group = World::init().unwrap().subgroup(&[1, 0]).unwrap();
    let sum = group.start_all_reduce(vec![1_u32; 100_000], Op::Sum).unwrap();
    if group.rank() == 0 {
        assert_eq!(sum.wait().unwrap(), [2; 100_000]);
    }
}

#[test]
fn nobody_waits_in_a_subgroup_that_a_member_has_given_up_forming() {
    if !is_rank() {
        this_test_on_ranks("-n 3", &[]).run_within(Duration::from_secs(60)).exits_with(42);
        return;
    }
    let world = World::init().unwrap();
    let parent = world.split(Some(0), 0).unwrap().unwrap();
    match world.rank() {
        0 => assert!(parent.subgroup(&[0, 1]).is_err()),
        1 => {
            _ = world.barrier();
            assert!(parent.subgroup(&[0, 1]).and_then(|it| it.barrier()).is_err());
            exit(42);
        }
        _ => assert!(thread::spawn(move || panic!("{parent:?} is abandoned")).join().is_err()),
    }
    _ = world.barrier();
    loop {
        thread::park();
    }
}

/// Rank 1 follows rank 2 in no barrier, so it is not told of its leaving unasked.
#[test]
fn nobody_waits_for_a_member_that_leaves_in_place_of_forming_a_subgroup() {
    if !is_rank() {
        for ranks_per_node in ["4", "1"] {
            let mut job = this_test_on_ranks("-n 4", &[]);
            job.envs(network()).env("FARSIDE_RANKS_PER_NODE", ranks_per_node);
            let outcome = job.run_within(Duration::from_secs(60));
            outcome.says("refused: rank 2 has left the job while rank 1 waits");
        }
        return;
    }
    let world = World::init().unwrap();
    if world.rank() == 1 {
        eprintln!("refused: {}", world.subgroup(&[1, 2]).unwrap_err());
    }
}
