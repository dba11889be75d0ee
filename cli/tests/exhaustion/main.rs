//! Farside at the end of its resources, under floods, over many cycles and beyond 4 GiB.
//!
//! `ci/test` also runs the ignored tests, each of which says what it needs.

mod cycles;
mod flood;
mod fork;
mod growth;
mod huge;
mod limits;
mod returns;
mod shortage;
#[path = "../support/mod.rs"]
mod support;
mod usage;

use std::process::Command;

use farside::{Result, World};
use support::{Run, command, is_rank, network, this_test_on_ranks};

/// The calling test on each rank of a job, with a network if it has several nodes.
fn job(options: &str) -> Command {
    let mut job = this_test_on_ranks(options, &[]);
    if options.contains("--ranks-per-node") {
        job.envs(network());
    }
    job
}

/// Runs `body` on the ranks of a job on one node, and of one on two.
fn on_one_node_and_two(body: fn(&World) -> Result<()>) -> Result<()> {
    if is_rank() {
        return body(&World::init()?);
    }
    for options in ["-n 2", "-n 3 --ranks-per-node 2"] {
        job(options).run().succeeds();
    }
    Ok(())
}

/// The same on two nodes with SoftRoCE, without root's right to ignore the locked-memory limit.
fn job_on_softroce() -> Command {
    let job = this_test_on_ranks("-n 2 --provider verbs --ranks-per-node 1", &[]);
    let mut guest = command(concat!(env!("CARGO_MANIFEST_DIR"), "/../ci/softroce/with-softroce"));
    guest.args(["setpriv", "--bounding-set=-ipc_lock"]).arg(job.get_program()).args(job.get_args());
    guest
}

/// A number that the test gave its ranks, or that a user gave the test.
fn number(variable: &str) -> Option<usize> {
    std::env::var(variable).ok().map(|number| number.parse().expect("a number"))
}
