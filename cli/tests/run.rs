//! `farside run`, with shell scripts for ranks.

mod support;

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use support::{FARSIDE, Outcome, Run, command, farside, farside_on_terminal, finish};

/// Far below the `sleep 600` of ranks that the launcher must end.
const PROMPTLY: Duration = Duration::from_secs(60);

/// Ranks that run `script`, in which `pmi REQUEST` prints the launcher's reply.
fn job(flags: &str, script: &str) -> Command {
    let pmi = r#"pmi() { cat <<<"$1" >&$PMI_FD; read -r -u $PMI_FD reply && echo "$reply"; }"#;
    let mut job = farside(["run"]);
    job.args(flags.split(' ')).args(["bash", "-c", &format!("{pmi}\n{script}")]);
    job
}

fn sorted_lines(outcome: &Outcome) -> Vec<&str> {
    let mut lines: Vec<_> = outcome.stdout.lines().collect();
    lines.sort_unstable();
    lines
}

/// Starts two ranks and waits until both have run `setup` and gone on to `rest`.
fn start_pair(setup: &str, rest: &str) -> (Child, Pid) {
    let mut launcher = job("-n 2", &format!("{setup}\necho ready\n{rest}")).spawn().unwrap();
    await_two_lines(&mut launcher);
    let pid = Pid::from_raw(launcher.id() as i32);
    (launcher, pid)
}

fn await_two_lines(child: &mut Child) {
    assert_eq!(BufReader::new(child.stdout.as_mut().unwrap()).lines().take(2).count(), 2);
}

fn allowed_cpus() -> Vec<usize> {
    let mask = sched_getaffinity(Pid::from_raw(0)).unwrap();
    (0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu).unwrap()).collect()
}

const PRINT_AFFINITY: &str = "awk '/^Cpus_allowed_list/ { print $2 }' /proc/self/status";

#[test]
fn ranks_learn_their_place_and_settings() {
    let script = "echo $PMI_RANK of $PMI_SIZE $FARSIDE_PROVIDER $FARSIDE_RANKS_PER_NODE";
    let outcome = job("-n 3 --provider tcp --ranks-per-node 2", script).run().succeeds();
    assert_eq!(sorted_lines(&outcome), ["0 of 3 tcp 2", "1 of 3 tcp 2", "2 of 3 tcp 2"]);
    assert_eq!(outcome.stderr, "");
}

#[test]
fn naming_a_network_for_one_node_earns_a_hint() {
    let hint = job("-n 2 --provider tcp", "true").run().succeeds().says("--ranks-per-node 1");
    assert_eq!(hint.stderr.lines().count(), 1);
    job("-n 2 --provider tcp --ranks-per-node 2", "true").run().says("they use shm, not tcp");
    assert_eq!(job("-n 2 --provider shm", "true").run().succeeds().stderr, "");
    let apart = job("-n 2 --provider tcp", "true").env("FARSIDE_RANKS_PER_NODE", "1").run();
    assert_eq!(apart.succeeds().stderr, "");
}

#[test]
fn flags_after_the_program_are_the_programs() {
    let outcome = farside(["run", "-n", "1", "echo", "-n", "--no-bind", "--help"]).run().succeeds();
    assert_eq!(outcome.stdout, "--no-bind --help");
}

#[test]
fn only_rank_zero_reads_stdin() {
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(b"hello\n").unwrap();
    drop(writer);
    // Rank 0 reads last, so any other rank that could take the line would.
    let script = r#"[ $PMI_RANK = 0 ] || line=$(cat); pmi cmd=barrier_in >/dev/null
                    echo "$PMI_RANK:$line:$(cat)""#;
    let outcome = job("-n 3", script).stdin(reader).run().succeeds();
    assert_eq!(sorted_lines(&outcome), ["0::hello", "1::", "2::"]);
}

#[test]
fn pmi_replies_are_hydras() {
    let script = "[ $PMI_RANK = 0 ] || exec >/dev/null
        pmi 'cmd=init pmi_version=1 pmi_subversion=1'
        pmi cmd=get_maxes
        pmi cmd=get_appnum
        pmi cmd=get_universe_size
        pmi cmd=get_my_kvsname
        pmi 'cmd=get kvsname=farside key=PMI_process_mapping'
        pmi \"cmd=put kvsname=farside key=card$PMI_RANK value=from=$PMI_RANK\"
        pmi 'cmd=get kvsname=farside key=card0'
        pmi cmd=barrier_in
        pmi 'cmd=get kvsname=farside key=card2'
        pmi cmd=barrier_in
        pmi cmd=finalize";
    let expected = [
        "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0",
        "cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
        "cmd=appnum appnum=0",
        "cmd=universe_size size=3",
        "cmd=my_kvsname kvsname=farside",
        "cmd=get_result rc=0 msg=success value=(vector,(0,1,3))",
        "cmd=put_result rc=0 msg=success",
        "cmd=get_result rc=-1 msg=key_card0_not_found value=unknown",
        "cmd=barrier_out",
        "cmd=get_result rc=0 msg=success value=from=2",
        "cmd=barrier_out",
        "cmd=finalize_ack",
    ];
    let outcome = job("-n 3", script).run().succeeds();
    assert_eq!(outcome.stdout.lines().collect::<Vec<_>>(), expected);
}

#[test]
fn a_request_may_have_1024_bytes_and_no_more() {
    let put = |bytes: usize| {
        let line = format!("{:x<1$}", "cmd=put kvsname=farside key=k value=", bytes - 1);
        job("-n 1", &format!("pmi '{line}'")).run()
    };
    put(1024).succeeds();
    put(1025).exits_with(1).says("rank 0 broke the PMI protocol").says("at most 1024 bytes");
}

#[test]
fn a_malformed_request_ends_the_job() {
    let long_key = format!("cmd=get kvsname=farside key={}", "k".repeat(65));
    for (request, cause) in [
        ("hello", "lacks the field `cmd`"),
        ("cmd=spawn", "`spawn` is not a PMI-1 command"),
        ("cmd=get_maxes\ncmd=get_appnum", "one line"),
        ("cmd=put kvsname=farside key=k", "lacks the field `value`"),
        ("cmd=get kvsname=other key=k", "get_my_kvsname"),
        (&long_key, "exceeds 64 bytes"),
    ] {
        job("-n 1", &format!("pmi '{request}'")).run().exits_with(1).says(cause);
    }
}

#[test]
fn the_first_failure_is_the_jobs_status() {
    let script = "[ $PMI_RANK = 1 ] && exit 7; exec sleep 600";
    let outcome = job("-n 3", script).run_within(PROMPTLY).exits_with(7);
    assert_eq!(outcome.stderr, "farside: rank 1 exited with status 7\n");
}

#[test]
fn a_killed_rank_is_named_with_its_signal() {
    let script = "[ $PMI_RANK = 1 ] && kill -KILL $$; exec sleep 600";
    let outcome = job("-n 2", script).run_within(PROMPTLY);
    outcome.exits_with(128 + 9).says("rank 1 was killed by signal 9 (SIGKILL)");
}

#[test]
fn survivors_are_asked_to_end_and_then_killed() {
    let script = "trap 'echo asked >&2' TERM; pmi cmd=barrier_in
                  [ $PMI_RANK = 0 ] && exit 3; while :; do sleep 0.05; done";
    job("-n 2", script).run_within(PROMPTLY).exits_with(3).says("asked");
}

#[test]
fn a_failed_job_takes_its_wrapped_programs_with_it() {
    let script = "(sleep 600; true) & pmi cmd=barrier_in; [ $PMI_RANK = 1 ] && exit 3; wait";
    // A surviving `sleep` would hold the output open past the limit.
    job("-n 2", script).run_within(PROMPTLY).exits_with(3);
}

#[test]
fn a_failed_job_spares_children_that_are_not_its_own() {
    let script = r#"(sleep 1; echo spared >&2) & exec "$0" run -n 1 false"#;
    command("bash").args(["-c", script, FARSIDE]).run().exits_with(1).says("spared");
}

#[test]
fn an_abort_ends_the_job_with_its_code() {
    for (code, status) in [(42, 42), (0, 1), (256, 1)] {
        let script =
            format!("[ $PMI_RANK = 1 ] && pmi 'cmd=abort exitcode={code}'; exec sleep 600");
        job("-n 2", &script).run_within(PROMPTLY).exits_with(status).says("rank 1 aborted");
    }
}

#[test]
fn a_rank_that_skips_a_barrier_ends_the_job() {
    for (leaver, waiter) in [("sleep 0.2", "true"), ("true", "sleep 0.2")] {
        let script =
            format!("if [ $PMI_RANK = 1 ]; then {leaver}; else {waiter}; pmi cmd=barrier_in; fi");
        let outcome = job("-n 2", &script).run_within(PROMPTLY);
        outcome.exits_with(1).says("rank 1 exited with status 0 while other ranks wait for it");
    }
}

#[test]
fn signals_reach_every_rank() {
    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGUSR1] {
        let trap = format!("trap 'echo caught $PMI_RANK >&2; exit' {signal}");
        let (launcher, pid) = start_pair(&trap, "while :; do sleep 0.05; done");
        kill(pid, signal).unwrap();
        finish(launcher, PROMPTLY).succeeds().says("caught 0").says("caught 1");
    }
}

#[test]
fn ctrl_c_reaches_ranks_inside_and_outside_the_terminals_group() {
    let rank = r#"[ $PMI_RANK = 1 ] && leave=setsid
        exec $leave bash -c 'trap "echo caught $PMI_RANK; exit" INT
                             echo ready; while :; do sleep 0.05; done'"#;
    let (mut launcher, mut terminal) = farside_on_terminal();
    let launcher = launcher.args(["run", "-n", "2", "bash", "-c", rank]).stdout(Stdio::piped());
    let mut launcher = launcher.spawn().unwrap();
    await_two_lines(&mut launcher);
    terminal.write_all(b"\x03").unwrap();
    let stdout = finish(launcher, PROMPTLY).succeeds().stdout;
    assert!(stdout.contains("caught 0") && stdout.contains("caught 1"), "{stdout}");
}

#[test]
fn ranks_die_with_a_killed_launcher() {
    let (launcher, pid) = start_pair("trap '' TERM HUP", "exec sleep 600");
    kill(pid, Signal::SIGKILL).unwrap();
    // Surviving ranks would hold the output open past the limit.
    assert_eq!(finish(launcher, PROMPTLY).status, None);
}

#[test]
fn wrapped_programs_die_with_either_process_of_a_killed_launcher() {
    let wrapper = "trap '' TERM HUP; setsid sleep 600 &";
    let (launcher, pid) = start_pair(wrapper, "wait");
    kill(pid, Signal::SIGKILL).unwrap();
    assert_eq!(finish(launcher, PROMPTLY).status, None);
    let outcome = job("-n 1", &format!("{wrapper} kill -KILL $PPID; wait")).run_within(PROMPTLY);
    outcome.exits_with(128 + 9).says("the launcher was killed by SIGKILL");
}

#[test]
fn a_survivor_is_named_only_if_no_other_rank_fails() {
    let script = |last| {
        format!("[ $PMI_RANK = 0 ] && echo cmd=farside_survivor >&$PMI_FD && exit 4; {last}")
    };
    job("-n 2", &script("exec sleep 600")).run_within(PROMPTLY).exits_with(4).says("rank 0 exited");
    job("-n 2", &script("exit 0")).run().exits_with(4).says("rank 0 exited");
}

#[test]
fn each_rank_gets_a_core_when_there_are_enough() {
    let cpus = allowed_cpus();
    let outcome = job(&format!("-n {}", cpus.len()), PRINT_AFFINITY).run().succeeds();
    let mut bound: Vec<usize> = outcome.stdout.lines().map(|cpu| cpu.parse().unwrap()).collect();
    bound.sort_unstable();
    assert_eq!(bound, cpus);
}

#[test]
fn a_single_rank_gets_every_core() {
    let ours = command("bash").args(["-c", PRINT_AFFINITY]).run().succeeds().stdout;
    assert_eq!(job("-n 1", PRINT_AFFINITY).run().succeeds().stdout, ours);
}

#[test]
fn the_count_may_be_given_as_to_mpiexec() {
    for flags in ["-np 2", "--np 2", "-np=2", "--no-bind -np 2", "-n 2"] {
        let mut job = farside(["run"]);
        let outcome = job.args(flags.split(' ')).args(["echo", "x", "-np"]).run().succeeds();
        assert_eq!(outcome.stdout, "x -np\nx -np\n", "{flags}");
    }
}

#[test]
fn binding_stays_inside_the_launchers_mask() {
    let cpu = allowed_cpus().pop().unwrap().to_string();
    let launch = ["-c", &cpu, FARSIDE, "run", "-n", "1", "bash", "-c", PRINT_AFFINITY];
    assert_eq!(command("taskset").args(launch).run().succeeds().stdout.trim(), cpu);
}

#[test]
fn ranks_are_unbound_on_request_or_when_cores_are_too_few() {
    let ours = command("bash").args(["-c", PRINT_AFFINITY]).run().succeeds().stdout;
    assert_eq!(job("-n 1 --no-bind", PRINT_AFFINITY).run().succeeds().stdout, ours);
    let ranks = allowed_cpus().len() + 1;
    let outcome = job(&format!("-n {ranks}"), PRINT_AFFINITY).run().succeeds();
    assert_eq!(outcome.stdout, ours.repeat(ranks));
}

#[test]
fn a_program_that_cannot_start_is_explained() {
    let start = |program| farside(["run", "-n", "2", program]).run();
    start("no-such-program").exits_with(127).says("cannot start `no-such-program`").says("PATH");
    start("/dev/null").exits_with(126).says("may execute it");
}

#[test]
fn bad_flags_are_refused() {
    for (arguments, complaint) in [
        ("run -n 0 true", "at least 1"),
        ("run -n -1 true", "at least 1"),
        ("run -np 0 true", "at least 1"),
        ("run -n two true", "whole number"),
        ("run -n 2 --ranks-per-node 0 true", "at least 1"),
        ("run -n 2 --provider pigeon true", "unknown provider"),
        ("run -n 2 --bogus true", "--bogus"),
        ("run -n 2", "<PROGRAM>"),
        ("run true", "-n <N>"),
    ] {
        farside(arguments.split(' ')).run().exits_with(2).says(complaint);
    }
}
