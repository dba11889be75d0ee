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
use support::{Run, command, has_tcp, is_rank, this_test_on_ranks};

/// The calling test on each rank of a job.
fn job(options: &str) -> Command {
    this_test_on_ranks(options, &[])
}

/// The options of a job on one node, and with `TEST_NETWORK=tcp` of one on two. The model of an
/// adapter cannot serve here, since it takes memory and descriptors of its own.
fn placements(on_one_node: &str) -> impl Iterator<Item = &str> {
    std::iter::once(on_one_node)
        .chain(has_tcp().then_some("-n 3 --provider tcp --ranks-per-node 2"))
}

/// Runs `body` on the ranks of each of those jobs.
fn on_one_node_and_two(body: fn(&World) -> Result<()>) -> Result<()> {
    if is_rank() {
        return body(&World::init()?);
    }
    for options in placements("-n 2") {
        job(options).run().succeeds();
    }
    Ok(())
}

/// The calling test on two nodes with SoftRoCE, without root's right to ignore the locked-memory limit.
fn job_on_softroce() -> Command {
    let job = job("-n 2 --provider verbs --ranks-per-node 1");
    let mut guest = command(concat!(env!("CARGO_MANIFEST_DIR"), "/../ci/softroce/with-softroce"));
    guest.args(["setpriv", "--bounding-set=-ipc_lock"]).arg(job.get_program()).args(job.get_args());
    guest
}

/// A number that the test gave its ranks, or that a user gave the test.
fn number(variable: &str) -> Option<usize> {
    std::env::var(variable).ok().map(|number| number.parse().expect("a number"))
}
