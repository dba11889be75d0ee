//! Whatever a stranger sends to a job's ports changes no memory and stops nothing.
//!
//! Each rank plays the stranger to itself, on the loopback ports that `/proc` shows it listens on.

mod bytes;
mod other_job;
mod ports;
#[path = "../support/mod.rs"]
mod support;

use std::time::Duration;

use farside::{Hints, LockKind, Op, Window, World};
use ports::Ports;
use support::{Run, is_rank, this_test_on_ranks};

const WORDS: usize = 1024;
const UNTOUCHED: u64 = 0x0123_4567_89ab_cdef;
/// Their frames go round a rank's receives several times, so they would stop at one that is lost.
const INCREMENTS: u64 = 100;
/// Catches a hang. Ranks that hang spin, so it is shorter than the usual one.
const LIMIT: Duration = Duration::from_secs(20);

const OF_LIBFABRIC: &[&str] = &["fabric:tcp", "sockets"];

/// Lets `stranger` visit before the window is made, and after. What it returns stays open while
/// the ranks work.
fn survives<T>(providers: &[&str], stranger: impl Fn(&Ports) -> T) {
    if !is_rank() {
        for provider in providers {
            println!("on {provider}");
            let mut job = this_test_on_ranks("-n 2 --ranks-per-node 1", &[]);
            job.envs([("FARSIDE_PROVIDER", *provider), ("FI_OFI_RXM_MSG_RX_SIZE", "128")]);
            job.run_within(2 * LIMIT).succeeds();
        }
        return;
    }
    let world = World::init().unwrap();
    let ports = Ports::of_this_rank();
    let early = stranger(&ports);
    let window = Window::from_owned(&world, vec![UNTOUCHED; WORDS], &Hints::default()).unwrap();
    let window = window.into_passive().unwrap();
    let late = stranger(&ports);
    let increment = || {
        let other = 1 - world.rank();
        world.barrier().unwrap();
        for _ in 0..INCREMENTS {
            let guard = window.lock(LockKind::Exclusive, other).unwrap();
            guard.accumulate_value(1, (other, 0), Op::Sum).unwrap();
            guard.unlock().unwrap();
        }
    };
    increment();
    drop((early, late));
    increment();
    let window = window.into_active().unwrap();
    let mut expected = [UNTOUCHED; WORDS];
    expected[0] += 2 * INCREMENTS;
    assert_eq!(window.local().unwrap(), expected);
    window.free().unwrap();
}
