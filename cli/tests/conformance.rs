//! The conformance suite on each provider that needs no RDMA device.

mod support;

use std::os::unix::process::CommandExt;
use std::process::Command;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use support::{Run, farside, is_rank, this_test_on_ranks};

const BATCHING: (&str, &str) = ("FARSIDE_BATCH", "1");
const NO_BATCHING: (&str, &str) = ("FARSIDE_BATCH", "0");
const ALL_GROUPS_LARGE: (&str, &str) = ("FARSIDE_EAGER_MEMBERS", "0");
/// Different seeds give the runs different random programmes.
const SEED: &str = "FARSIDE_CHECK_SEED";

/// Runs `farside check` under `farside run` with these options and settings.
#[track_caller]
fn conforms(provider: &str, options: &str, settings: &[(&str, &str)]) {
    let mut command = farside(["run"]);
    command.args(options.split(' ')).args([support::FARSIDE, "check"]);
    let outcome = command.envs(settings.iter().copied()).env("FARSIDE_STATS", "1").run();
    let outcome = outcome.succeeds().says(&format!("farside: rank 0 provider {provider} "));
    assert!(outcome.stdout.ends_with(" right, 0 wrong\n"), "{outcome}");
}

#[test]
fn shm() {
    for ranks in [1, 2, 5] {
        conforms("shm", &format!("-n {ranks}"), &[]);
    }
}

#[test]
fn a_large_job_runs_in_teams_and_describes_its_nodes() {
    let mut job = farside("run -n 9 --provider tcp --ranks-per-node 4".split(' '));
    let outcome = job.args([support::FARSIDE, "check", "groups/", "shared/"]).run().succeeds();
    for part in [
        "; teams of ranks: 2\n",
        "# nodes: 2 (",
        "#   ranks: 4; Linux ",
        "#   ranks: 1; Linux ",
        " FARSIDE_RANKS_PER_NODE=4",
        "lo, 127.0.0.1",
    ] {
        assert!(outcome.stdout.contains(part), "no {part:?}\n{outcome}");
    }
}

#[test]
fn tcp_with_batching() {
    conforms("tcp", "-n 3 --provider tcp --ranks-per-node 1", &[BATCHING]);
}

#[test]
#[ignore = "slow without optimisation"]
fn tcp_without_batching() {
    conforms("tcp", "-n 3 --provider tcp --ranks-per-node 1", &[NO_BATCHING, (SEED, "1")]);
}

#[test]
#[ignore = "slow without optimisation"]
fn tcp_with_two_ranks_a_node_and_batching() {
    conforms("tcp", "-n 4 --provider tcp --ranks-per-node 2", &[BATCHING, (SEED, "2")]);
}

#[test]
#[ignore = "slow without optimisation"]
fn tcp_as_a_large_group_with_reads_behind_writes() {
    let settings = [NO_BATCHING, ALL_GROUPS_LARGE, ("FARSIDE_FLUSH_READ", "1"), (SEED, "3")];
    conforms("tcp", "-n 4 --provider tcp --ranks-per-node 2", &settings);
}

#[test]
#[ignore = "needs libfabric"]
fn libfabric_with_batching() {
    let options = "-n 3 --provider fabric:tcp --ranks-per-node 1";
    conforms("fabric:tcp", options, &[BATCHING, (SEED, "5")]);
}

#[test]
#[ignore = "needs libfabric"]
fn libfabric_as_a_large_group_without_batching() {
    let options = "-n 4 --provider fabric:tcp --ranks-per-node 2";
    conforms("fabric:tcp", options, &[NO_BATCHING, ALL_GROUPS_LARGE, (SEED, "6")]);
}

/// Without batching, so that the provider's own writes, reads and atomics run.
#[test]
#[ignore = "needs libfabric"]
fn sockets() {
    conforms("sockets", "-n 3 --provider sockets --ranks-per-node 1", &[NO_BATCHING, (SEED, "4")]);
}

/// The cases that move data to and from memory that a neighbour cannot map.
const COPYING: &[&str] =
    &["transfers/small", "layouts/every", "notified/puts", "order/every", "random/"];

/// Runs `farside check` while a seccomp filter, like a container's, refuses some ranks these calls.
#[track_caller]
fn conforms_without(calls: &[libc::c_long], ranks: &[&str], options: &str, cases: &[&str]) {
    if is_rank() {
        if ranks.contains(&&*std::env::var("PMI_RANK").unwrap()) {
            let rules = calls.iter().map(|&call| (call, Vec::new())).collect();
            let refusal = SeccompAction::Errno(libc::EPERM as u32);
            let machine = std::env::consts::ARCH.try_into().unwrap();
            let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, machine).unwrap();
            seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
        }
        panic!("{}", Command::new(support::FARSIDE).arg("check").args(cases).exec());
    }
    let mut job = this_test_on_ranks(options, &[]);
    let outcome = job.env("FARSIDE_LOG", "farside_providers::shm=debug").run().succeeds();
    let outcome = outcome.says("the kernel forbids process_vm_*");
    assert!(outcome.stdout.ends_with(" right, 0 wrong\n"), "{outcome}");
}

const KERNEL_COPIES: [libc::c_long; 2] = [libc::SYS_process_vm_writev, libc::SYS_process_vm_readv];

#[test]
fn shm_without_kernel_copies() {
    conforms_without(&KERNEL_COPIES, &["0", "1", "2"], "-n 3", &[]);
}

#[test]
fn shm_without_kernel_writes() {
    conforms_without(&KERNEL_COPIES[..1], &["0", "1"], "-n 2", COPYING);
}

#[test]
fn shm_without_kernel_reads() {
    conforms_without(&KERNEL_COPIES[1..], &["0", "1"], "-n 2", COPYING);
}

#[test]
fn shm_with_one_rank_without_kernel_copies() {
    conforms_without(&KERNEL_COPIES, &["0"], "-n 3", COPYING);
}

#[test]
#[ignore = "slow without optimisation"]
fn tcp_with_a_node_without_kernel_copies() {
    conforms_without(
        &KERNEL_COPIES,
        &["0", "1"],
        "-n 3 --provider tcp --ranks-per-node 2",
        COPYING,
    );
}
