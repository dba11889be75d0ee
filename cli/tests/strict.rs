//! libfabric's providers for real adapters, on the stand-in in `testing/libfabric`.

mod support;

use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use support::{FARSIDE, Outcome, Run, command};

const BUILT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/strict-libfabric");

/// Cargo has put the stand-in beside this test. Only libfabric's names for it are missing.
fn link_stand_in() {
    let stand_in = env::current_exe().unwrap().with_file_name("libfarside_strict_fabric.so");
    fs::create_dir_all(BUILT).unwrap();
    let mut cc = command("cc");
    cc.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../testing/libfabric"));
    cc.args(["-shared", "-fPIC", "-Wl,--version-script=exports.map", "exports.c"]).arg(stand_in);
    cc.args(["-o", &format!("{BUILT}/libfabric.so.1")]).run().succeeds();
}

/// The `farside` command, on a machine whose libfabric has only `provider`.
fn farside_with(provider: &str) -> Command {
    static IS_LINKED: OnceLock<()> = OnceLock::new();
    IS_LINKED.get_or_init(link_stand_in);
    let mut command = command(FARSIDE);
    command.current_dir(BUILT).envs([("LD_LIBRARY_PATH", BUILT), ("STRICT_FABRIC", provider)]);
    command
}

/// `farside check CASES` on `provider`, under `farside run OPTIONS`.
fn check(provider: &str, options: &str, cases: &str) -> Command {
    let mut job = farside_with(provider);
    job.arg("run").args(options.split(' ')).args([FARSIDE, "check"]).args(cases.split_whitespace());
    job.env("FARSIDE_PROVIDER", format!("fabric:{provider}")).env("FARSIDE_STATS", "1");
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
    let outcome = job.envs([("STRICT_FABRIC_SEED", seed), ("FARSIDE_CHECK_SEED", seed)]).run();
    let outcome = outcome.succeeds();
    assert!(outcome.stdout.contains(" right, 0 wrong"), "{outcome}");
    for hardship in ["refusals", "overtakings"] {
        assert!(total(&outcome.stderr, hardship) > 0, "{outcome}");
    }
    outcome
}

const THREE_NODES: &str = "-n 3 --ranks-per-node 1";
const TWO_NODES: &str = "-n 2 --ranks-per-node 1";
const UNEVEN_NODES: &str = "-n 3 --ranks-per-node 2";

/// The cases that depend most on who performs an operation, and when.
const PROTOCOLS: &str = "atomics/mixed active/ locks/ progress/ notified/behind signals/ order/";

#[test]
fn efa_conforms_with_batching_and_emulated_transfers() {
    let mut job = check("efa", THREE_NODES, "");
    conforms(job.env("FI_EFA_USE_DEVICE_RDMA", "0"), "5").says("device_rdma 0");
}

#[test]
fn efa_conforms_without_batching_and_with_two_ranks_a_node() {
    let outcome = conforms(check("efa", UNEVEN_NODES, "").env("FARSIDE_BATCH", "0"), "6");
    assert!(total(&outcome.stderr, "repeats") > 0, "{outcome}");
}

/// The settings that an instance with device RDMA has by default.
#[test]
fn efa_conforms_with_frames_beside_the_devices_transfers() {
    let cases = "active/ locks/ completion/ progress/ random/ notified/ signals/ order/ contexts/";
    let outcome = conforms(&mut check("efa", THREE_NODES, cases), "7");
    assert_eq!(total(&outcome.stderr, "acknowledged_sends"), 0, "{outcome}");
}

#[test]
fn without_atomics_the_agent_steps_in() {
    let mut job = check("efa", TWO_NODES, PROTOCOLS);
    job.envs([("STRICT_FABRIC_ATOMICS", "0"), ("FI_EFA_USE_DEVICE_RDMA", "0")]);
    conforms(job.env("FARSIDE_BATCH", "0"), "8");
}

#[test]
fn cxi_conforms_with_atomics_in_hardware() {
    let outcome = conforms(&mut check("cxi", UNEVEN_NODES, ""), "9");
    assert!(total(&outcome.stderr, "posted_atomics") > 0, "{outcome}");
}

#[test]
fn cxi_conforms_with_short_keys_of_our_choice() {
    conforms(check("cxi", TWO_NODES, PROTOCOLS).env("STRICT_FABRIC_KEYS", "client"), "10");
}

#[test]
fn cxi_is_served_like_software_where_a_target_must_poll() {
    let mut job = check("cxi", TWO_NODES, "atomics/mixed progress/");
    let outcome = job.env("FI_CXI_MR_MATCH_EVENTS", "1").run().succeeds();
    assert_eq!(total(&outcome.stderr, "posted_atomics"), 0, "{outcome}");
}

#[test]
fn opx_conforms_without_query_atomic() {
    let outcome = conforms(check("opx", TWO_NODES, PROTOCOLS).env("FARSIDE_BATCH", "0"), "11");
    assert!(total(&outcome.stderr, "posted_atomics") > 0, "{outcome}");
}

#[test]
fn psm3_conforms_without_its_wait_descriptor() {
    let outcome = conforms(&mut check("psm3", TWO_NODES, PROTOCOLS), "12");
    assert_eq!(total(&outcome.stderr, "wait_descriptors"), 0, "{outcome}");
}

#[test]
fn each_fabric_is_listed_and_is_chosen_unless_verbs_would_serve() {
    for (provider, device) in [("efa", "strict0"), ("cxi", "cxi0"), ("opx", "hfi1_0")] {
        let info = farside_with(provider).arg("info").run().succeeds().stdout;
        let words = info.split_whitespace().collect::<Vec<_>>().join(" ");
        let entry = format!("{provider} available {device} {provider}, libfabric 1.18");
        assert!(words.contains(&entry) && words.contains("sockets missing"), "{info}");
        let mut job = check(provider, TWO_NODES, "groups/");
        let outcome = job.env_remove("FARSIDE_PROVIDER").run().succeeds();
        let runs_on = |name| outcome.stderr.contains(&format!("farside: rank 0 provider {name} "));
        let may_be_verbs = words.contains("verbs available");
        assert!(runs_on(provider) || may_be_verbs && runs_on("verbs"), "{outcome}");
    }
}

#[test]
fn efa_opens_with_device_rdma_and_fork_support_and_without_shared_memory() {
    let run = |variable, value| check("efa", TWO_NODES, "groups/").env(variable, value).run();
    run("FARSIDE_DEVICE", "strict0").succeeds().says("device_rdma 1 shared_memory 0 fork_safe 1");
    // libfabric would abort on being asked for both.
    run("FI_EFA_USE_HUGE_PAGE", "1").succeeds().says("fork_safe 0");
}

/// sysfs does not know the stand-in's NICs, so all are equally near.
#[test]
fn the_ranks_of_a_machine_share_out_its_nics() {
    for (provider, nic) in [("cxi", "cxi#"), ("opx", "hfi1_#"), ("efa", "strict#-rdm")] {
        let mut job = check(provider, THREE_NODES, "groups/");
        let outcome = job.env("STRICT_FABRIC_NICS", "4").run().succeeds();
        let is_used =
            |number| outcome.stderr.contains(&(nic.replace('#', number) + " device_rdma"));
        assert_eq!(["0", "1", "2", "3"].map(is_used), [true, true, true, false], "{outcome}");
    }
}

#[test]
fn ranks_with_different_protocols_are_refused_at_start_up() {
    let run = |provider, setting: &str| {
        let mut job = farside_with(provider);
        let script = format!("[ $PMI_RANK = 0 ] || export {setting}; exec \"$0\" check groups/");
        job.arg("run").args(TWO_NODES.split(' ')).args(["sh", "-c", &script, FARSIDE]);
        job.env("FARSIDE_PROVIDER", format!("fabric:{provider}"));
        job.env("FARSIDE_DEVICE", if provider == "cxi" { "cxi0" } else { "strict0" }).run()
    };
    run("cxi", "FI_CXI_MR_MATCH_EVENTS=1").exits_with(1).says("the same FI_ variables");
    run("efa", "STRICT_FABRIC_VERSION=2").succeeds();
}

#[test]
fn failures_end_the_job_with_their_cause() {
    let fail = |variable, value| check("efa", TWO_NODES, "groups/").env(variable, value).run();
    let outcome = fail("STRICT_FABRIC_FAULT", "unreachable").exits_with(1);
    outcome.says("lost rank").says("security group");
    let outcome = fail("STRICT_FABRIC_FAULT", "internal").exits_with(1);
    outcome.says("cannot serve a peer: No buffer space");
    fail("FARSIDE_DEVICE", "nonesuch0").exits_with(1).says("one of: strict0");
    fail("STRICT_FABRIC", "tcp").exits_with(1).says("fi_info -p efa");
}
