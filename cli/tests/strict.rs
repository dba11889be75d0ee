//! The `efa` provider, on a stand-in for libfabric that imposes EFA's contract: see `strict/`.

mod support;

use std::fs;
use std::process::Command;
use std::sync::OnceLock;

use support::{FARSIDE, Outcome, Run, command};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/strict");
const BUILT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/strict-efa");
const CLIENT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/strict-efa/client");

fn build_stand_in() {
    let compile = |arguments: &[&str]| {
        let mut compiler = command("cc");
        compiler.current_dir(SOURCES).args(["-O1", "-g", "-Wall", "-Wextra", "-Werror"]);
        compiler.args(arguments).run().succeeds().stdout
    };
    fs::create_dir_all(BUILT).unwrap();
    let real = compile(&["-print-file-name=libfabric.so.1"]);
    let real = format!("-DREAL_LIBFABRIC={:?}", real.trim());
    let stand_in = format!("{BUILT}/libfabric.so.1");
    let sources = ["library.c", "objects.c", "memory.c", "post.c", "progress.c"];
    let linking = "-Wl,--version-script=exports.map,-soname=libfabric.so.1";
    let options = ["-shared", "-fPIC", "-fvisibility=hidden", linking, &real, "-o", &stand_in];
    compile(&[&sources[..], &options].concat());
    compile(&["client.c", &stand_in, "-o", CLIENT]);
}

/// A command that finds the stand-in in place of libfabric.
fn strictly(program: &str) -> Command {
    static IS_BUILT: OnceLock<()> = OnceLock::new();
    IS_BUILT.get_or_init(build_stand_in);
    let mut command = command(program);
    // The second keeps Debian's libfabric from catching the abort. The third saves memory.
    command.current_dir(BUILT).envs([
        ("LD_LIBRARY_PATH", BUILT),
        ("IPATH_NO_BACKTRACE", "1"),
        ("FI_OFI_RXM_MSG_RX_SIZE", "128"),
    ]);
    command
}

/// `farside check CASES` under `farside run OPTIONS`.
fn check(options: &str, cases: &str) -> Command {
    let mut job = strictly(FARSIDE);
    job.arg("run").args(options.split(' ')).args([FARSIDE, "check"]).args(cases.split_whitespace());
    job.env("FARSIDE_STATS", "1");
    job
}

/// The sum of the numbers that follow `name` in `text`, which has at least one.
#[track_caller]
fn total(text: &str, name: &str) -> u64 {
    let words: Vec<_> = text.split_whitespace().collect();
    let numbers = words.windows(2).filter(|pair| pair[0] == name).map(|pair| pair[1].parse());
    let sum = numbers.map(Result::unwrap).reduce(|sum: u64, number| sum + number);
    sum.unwrap_or_else(|| panic!("no {name} in:\n{text}"))
}

#[track_caller]
fn conforms(job: &mut Command, seed: &str) -> Outcome {
    let outcome = job.envs([("STRICT_EFA_SEED", seed), ("FARSIDE_CHECK_SEED", seed)]).run();
    let outcome = outcome.succeeds().says("farside: rank 0 provider efa ");
    assert!(outcome.stdout.contains(" right, 0 wrong"), "{outcome}");
    for hardship in ["refusals", "overtakings"] {
        assert!(total(&outcome.stderr, hardship) > 0, "{outcome}");
    }
    outcome
}

const THREE_NODES: &str = "-n 3 --ranks-per-node 1 --provider efa";
const TWO_NODES: &str = "-n 2 --ranks-per-node 1 --provider efa";

#[test]
fn conformance_with_batching_and_emulated_transfers() {
    let mut job = check(THREE_NODES, "");
    conforms(job.env("FI_EFA_USE_DEVICE_RDMA", "0"), "5").says("device_rdma 0");
}

#[test]
fn conformance_without_batching_and_with_two_ranks_a_node() {
    let mut job = check("-n 3 --ranks-per-node 2 --provider efa", "");
    let outcome = conforms(job.env("FARSIDE_BATCH", "0"), "6");
    assert!(total(&outcome.stderr, "repeats") > 0, "{outcome}");
}

/// The settings that an instance with device RDMA has by default.
#[test]
fn conformance_with_frames_beside_the_devices_transfers() {
    conforms(
        &mut check(
            THREE_NODES,
            "active/ locks/ completion/ progress/ random/ notified/ signals/ order/ contexts/",
        ),
        "7",
    );
}

#[test]
fn without_atomics_the_agent_steps_in() {
    let mut job =
        check(TWO_NODES, "atomics/mixed active/ locks/ progress/ notified/behind signals/ order/");
    job.envs([("STRICT_EFA_ATOMICS", "0"), ("FI_EFA_USE_DEVICE_RDMA", "0")]);
    conforms(job.env("FARSIDE_BATCH", "0"), "8");
}

#[test]
fn efa_is_listed_and_is_chosen_unless_verbs_would_serve() {
    let info = strictly(FARSIDE).arg("info").run().succeeds().stdout;
    let words = info.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("efa available strict0 efa, libfabric 1.18 tcp missing"), "{info}");
    let best = if words.contains("verbs available") { "verbs" } else { "efa" };
    let outcome = check("-n 2 --ranks-per-node 1", "groups/").run().succeeds();
    outcome.says(&format!("farside: rank 0 provider {best} "));
}

#[test]
fn it_opens_with_device_rdma_and_fork_support_and_without_shared_memory() {
    let outcome = check(TWO_NODES, "groups/").env("FARSIDE_DEVICE", "strict0").run().succeeds();
    outcome.says("device_rdma 1 shared_memory 0 fork_safe 1");
    // libfabric would abort on being asked for both.
    let outcome = check(TWO_NODES, "groups/").env("FI_EFA_USE_HUGE_PAGE", "1").run().succeeds();
    outcome.says("fork_safe 0");
}

#[test]
fn failures_end_the_job_with_their_cause() {
    let fail = |variable, value| check(TWO_NODES, "groups/").env(variable, value).run();
    let outcome = fail("STRICT_EFA_FAULT", "unreachable").exits_with(1);
    outcome.says("lost rank").says("security group");
    fail("STRICT_EFA_FAULT", "internal").exits_with(1).says("cannot serve a peer: No buffer space");
    fail("FARSIDE_DEVICE", "nonesuch0").exits_with(1).says("one of: strict0");

    let mut on_the_real_library = check(TWO_NODES, "");
    on_the_real_library.env_remove("LD_LIBRARY_PATH").env("FI_PROVIDER", "tcp");
    on_the_real_library.run().exits_with(1).says("fi_info -p efa");
}

#[test]
fn the_stand_in_aborts_on_each_breach() {
    strictly(CLIENT).arg("none").run().succeeds();
    for (breach, message) in [
        ("no-descriptor", "a buffer lacks the descriptor"),
        ("other-domain", "a buffer lacks the descriptor"),
        ("unknown-peer", "posted to an unknown peer"),
        ("outside-region", "a buffer lies outside"),
        ("wrong-access", "a buffer's region was not registered for this use"),
        ("closed-region", "closed a region that an operation is using"),
        ("no-context", "an operation lacks a context"),
        ("same-context", "reused a context"),
        ("moved-context", "changed or moved a context"),
        ("offset", "a target is not a virtual address"),
        ("own-key", "a key is not one that the provider chose"),
        ("no-delivery", "nothing would ever show that this write has landed"),
    ] {
        let outcome = strictly(CLIENT).arg(breach).run().says(&format!("breach: {message}"));
        assert_eq!(outcome.status, None, "{outcome}");
    }
}

#[test]
fn the_stand_in_reorders_and_refuses() {
    let outcome = strictly(CLIENT).arg("order").run().succeeds();
    for disorder in ["overtaken", "reported_late", "refusals"] {
        assert!(total(&outcome.stdout, disorder) > 0, "{outcome}");
    }
}

#[test]
fn the_stand_in_moves_nothing_until_the_target_polls() {
    let outcome = strictly(CLIENT).arg("progress").run().succeeds();
    assert_eq!(outcome.stdout, "idle: completions 0 word 0\npolling: word 2\n");
}
