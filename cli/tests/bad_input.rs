//! What a program gets when its job cannot be set up, or falls apart.

mod support;

use std::fs;
use std::path::Path;
use std::process::Command;

use farside::raw::{Assert, Window};
use farside::{ErrorKind, Hints, World};
use support::{Run, farside, is_rank, network, this_test_on_ranks};

/// On a rank: joining must fail in this way, with these words.
#[track_caller]
fn init_fails(kind: ErrorKind, words: &[&str]) {
    let error = World::init().unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
}

const TWO_NODES: &str = "-n 2 --ranks-per-node 1";
const ONLY_RANK_1: &str = r#"[ "$PMI_RANK" = 0 ] || export "$0"; exec "$@""#;

/// Runs the calling test on two nodes, with a setting on rank 1 alone.
fn with_only_rank_1_given(setting: &str) -> Command {
    this_test_on_ranks(TWO_NODES, &["sh", "-c", ONLY_RANK_1, setting])
}

#[test]
fn unknown_provider() {
    if is_rank() {
        return init_fails(ErrorKind::Setting, &["FARSIDE_PROVIDER=ucx", "verbs, tcp"]);
    }
    let mut job = this_test_on_ranks("-n 2", &["env", "FARSIDE_PROVIDER=ucx"]);
    job.run().succeeds();
}

#[test]
#[ignore = "needs libfabric"]
fn absent_provider_even_on_one_node() {
    if is_rank() {
        return init_fails(ErrorKind::NoDevice, &["nonesuch"]);
    }
    for options in ["-n 2", TWO_NODES] {
        this_test_on_ranks(options, &[])
            .env("FARSIDE_PROVIDER", "fabric:nonesuch")
            .run()
            .succeeds();
    }
}

#[test]
fn absent_device() {
    if is_rank() {
        return init_fails(ErrorKind::NoDevice, &[]);
    }
    let mut job = this_test_on_ranks(TWO_NODES, &[]);
    job.envs(network()).env("FARSIDE_DEVICE", "nonesuch0").run().succeeds();
}

#[test]
fn missing_library() {
    if is_rank() {
        return init_fails(ErrorKind::MissingLibrary, &[".so.1", "install"]);
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("unloadable");
    fs::create_dir_all(&folder).unwrap();
    for (provider, library) in [("verbs", "libibverbs.so.1"), ("sockets", "libfabric.so.1")] {
        fs::write(folder.join(library), "").unwrap();
        let mut job = this_test_on_ranks(TWO_NODES, &[]);
        job.env("FARSIDE_PROVIDER", provider).env("LD_LIBRARY_PATH", &folder).run().succeeds();
    }
}

#[test]
fn shared_memory_across_nodes() {
    if is_rank() {
        return init_fails(ErrorKind::Setting, &["several nodes"]);
    }
    this_test_on_ranks(TWO_NODES, &[]).env("FARSIDE_PROVIDER", "shm").run().succeeds();
}

#[test]
#[ignore = "needs libfabric"]
fn ranks_that_disagree_on_the_provider() {
    if is_rank() {
        return init_fails(ErrorKind::Mismatch, &["tcp", "sockets"]);
    }
    let choose = r#"[ "$PMI_RANK" = 0 ] && p=tcp || p=sockets; FARSIDE_PROVIDER=$p exec "$@""#;
    this_test_on_ranks(TWO_NODES, &["sh", "-c", choose, "sh"]).run().succeeds();
}

#[test]
#[ignore = "needs libfabric"]
fn a_provider_that_one_rank_lacks() {
    if is_rank() {
        return init_fails(ErrorKind::Mismatch, &["rank 0 cannot use sockets", "FI_PROVIDER"]);
    }
    let choose = r#"[ "$PMI_RANK" = 0 ] && export FI_PROVIDER=^sockets FARSIDE_PROVIDER=tcp
                    exec "$@""#;
    let mut job = this_test_on_ranks(TWO_NODES, &["sh", "-c", choose, "sh"]);
    job.env("FARSIDE_PROVIDER", "sockets").run().succeeds();
}

#[test]
fn ranks_that_disagree_on_batching() {
    if is_rank() {
        return init_fails(ErrorKind::Mismatch, &["ranks 0 and 1 differ in FARSIDE_BATCH"]);
    }
    with_only_rank_1_given("FARSIDE_BATCH=0").envs(network()).run().succeeds();
}

#[test]
fn a_setting_that_one_rank_cannot_parse() {
    if is_rank() {
        return init_fails(ErrorKind::Setting, &["rank 1: FARSIDE_PORT=first"]);
    }
    with_only_rank_1_given("FARSIDE_PORT=first").run().succeeds();
}

#[test]
fn a_misspelt_setting_is_named_once_for_the_job() {
    if is_rank() {
        return drop(World::init().unwrap());
    }
    let mut job = this_test_on_ranks("-n 2", &["sh", "-c", ONLY_RANK_1, "farside_stats=1"]);
    job.envs([("FARSIDE_PROVDER", "tcp"), ("FARSIDE_HOME", "/opt/farside")]);
    let outcome = job.run().succeeds().says("FARSIDE_PROVDER is not").says("is FARSIDE_PROVIDER");
    assert_eq!(outcome.says("farside_stats is not").stderr.lines().count(), 2);
}

#[test]
fn a_log_that_is_switched_on_shows_the_start() {
    if is_rank() {
        return drop(World::init().unwrap());
    }
    this_test_on_ranks("-n 1", &[]).env("FARSIDE_LOG", "on").run().succeeds().says("connected");
}

#[test]
fn a_task_of_an_unknown_launcher_is_refused_but_may_launch_a_job() {
    if is_rank() {
        return assert_eq!(World::init().unwrap().size(), 2);
    }
    let flux = [("FLUX_TASK_RANK", "0"), ("FLUX_JOB_SIZE", "4")];
    farside(["check"]).envs(flux).run().exits_with(1).says("Flux started 4").says("farside run");
    this_test_on_ranks("-n 2", &[]).envs(flux).run().succeeds();
}

#[test]
fn a_rank_of_another_protocol() {
    if is_rank() {
        let words = ["rank 1 has Farside 0.1.0 (protocol 0);", "same version"];
        return init_fails(ErrorKind::Mismatch, &words);
    }
    // After its first line comes something that this version could not decode.
    let stranger = r#"
        [ "$PMI_RANK" = 0 ] && exec "$@"
        pmi() { cat <<<"$1" >&$PMI_FD; read -r -u $PMI_FD; }
        greeting=$(printf 'Farside 0.1.0 (protocol 0)\n\377' | od -An -v -tx1 | tr -d ' \n')
        pmi "cmd=put kvsname=farside key=farside-1-1-0 value=.$greeting"
        pmi cmd=barrier_in"#;
    this_test_on_ranks("-n 2", &["bash", "-c", stranger, "bash"]).run().succeeds();
}

#[test]
fn a_pmix_launcher_without_its_library() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("unloadable-pmix");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("libpmix.so.2"), "").unwrap();
    let mut rank = farside(["check"]);
    rank.env("PMIX_RANK", "0").env("LD_LIBRARY_PATH", &folder);
    rank.run().exits_with(1).says("libpmix cannot be loaded").says("--mpi=pmi2");
}

#[test]
fn a_rank_that_exits_while_others_wait_in_a_barrier() {
    if is_rank() {
        let world = World::init().unwrap();
        if world.rank() == 1 {
            assert_eq!(world.barrier().unwrap_err().kind(), ErrorKind::Mismatch);
        }
        return;
    }
    this_test_on_ranks("-n 2", &[]).run().exits_with(1).says("could not leave the job");
}

#[test]
fn a_wait_for_a_dead_rank_names_it() {
    if is_rank() {
        let world = World::init().unwrap();
        let window = Window::allocate(&world, 8, 1, &Hints::default());
        if world.rank() == 1 {
            std::process::exit(3);
        }
        // A slow survivor is still making the window when it finds out.
        let error = window.and_then(|window| window.fence(Assert::NONE)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PeerLost { rank: 1 });
        eprintln!("survivor: {error}");
        std::process::exit(4);
    }
    // The shell outlives its rank, so the launcher leaves the survivor to find out for itself.
    let outlive = r#""$@"; [ "$PMI_RANK" = 1 ] && exec sleep 200; exit 4"#;
    let mut job = this_test_on_ranks("-n 2", &["sh", "-c", outlive, "sh"]);
    job.run().exits_with(4).says("survivor: rank 1 has failed or exited early");
}
