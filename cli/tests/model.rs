//! The engine and the `verbs` provider on the model of an adapter, with all its behaviours on.

mod support;

use std::process::Command;

use farside::raw::{Assert, Window};
use farside::{Hints, World};
use farside_libibverbs::{Machine, Network};
use support::{FARSIDE, Outcome, Run, farside, is_rank, this_test_on_ranks};

#[track_caller]
fn on_model(job: &mut Command, settings: &str) -> Outcome {
    let network = Network::new();
    job.env("FARSIDE_DEVICE", "model0");
    job.envs(network.variables(settings)).env("FARSIDE_PROVIDER", "verbs").run()
}

#[track_caller]
fn conforms(options: &str, settings: &str) {
    let mut job = farside(["run"]);
    job.args(options.split(' ')).args([FARSIDE, "check"]).env("FARSIDE_STATS", "1");
    let outcome = on_model(&mut job, settings).succeeds().says("farside: rank 0 provider verbs ");
    assert!(outcome.stdout.ends_with(" right, 0 wrong\n"), "{outcome}");
}

#[test]
fn conformance_on_two_nodes() {
    conforms("-n 2 --ranks-per-node 1", "srq=1 inline=220");
}

#[test]
fn conformance_with_two_ranks_a_node() {
    conforms("-n 4 --ranks-per-node 2", "seed=1 srq=1 inline=220");
}

#[test]
fn a_put_and_its_flush_take_one_request_and_one_round_trip() {
    if !is_rank() {
        let mut job = this_test_on_ranks("-n 2 --ranks-per-node 1", &[]);
        on_model(&mut job, "ports=a late=20 srq=1 inline=220").succeeds();
        return;
    }
    let world = World::init().unwrap();
    let window = Window::allocate(&world, 8, 1, &Hints::default()).unwrap();
    window.lock_all(Assert::NO_CHECK).unwrap();
    // SAFETY: the source is static.
    let put = || unsafe { window.put([1; 8].as_ptr(), 8, 1, 0) }.and_then(|()| window.flush(1));
    if world.rank() == 0 {
        put().unwrap();
        let machine = Machine::current();
        machine.reset_counts();
        (0..10).for_each(|_| put().unwrap());
        let counts = machine.counts();
        assert_eq!([counts.writes, counts.doorbells, counts.round_trips], [10; 3], "{counts:?}");
    }
    world.barrier().unwrap();
    window.unlock_all().unwrap();
    window.free().unwrap();
}
