//! `farside info`.

mod support;

use std::io;

use support::{FARSIDE, Run, command, farside};

/// What `info` printed beside a provider's name.
fn state<'a>(stdout: &'a str, provider: &str) -> &'a str {
    let state = stdout.lines().find_map(|line| line.strip_prefix(provider));
    state.unwrap_or_else(|| panic!("{provider} is not listed:\n{stdout}")).trim()
}

#[test]
#[ignore = "needs libfabric"]
fn every_provider_is_listed() {
    let stdout = farside(["info"]).run().succeeds().stdout;
    for provider in ["shm", "tcp", "sockets"] {
        assert_eq!(state(&stdout, provider), "available");
    }
    let verbs = state(&stdout, "verbs");
    assert!(verbs == "available" || verbs.starts_with("missing: "), "{stdout}");
    let efa = state(&stdout, "efa");
    assert!(efa == "available" || efa.contains("fi_info -p efa"), "{stdout}");
    assert!(stdout.lines().any(|line| line.trim_start().starts_with("lo ")), "{stdout}");
}

#[test]
#[ignore = "needs libfabric"]
fn a_missing_provider_comes_with_its_reason() {
    // libfabric's own variable hides all its other providers.
    let stdout = farside(["info"]).env("FI_PROVIDER", "udp").run().succeeds().stdout;
    assert!(state(&stdout, "sockets").starts_with("missing: "), "{stdout}");
    assert_eq!(state(&stdout, "tcp"), "available");
}

#[test]
fn the_locked_memory_limit_is_shown_with_its_cure() {
    let script = r#"ulimit -l 48 && exec "$0" info"#;
    let stdout = command("bash").args(["-c", script, FARSIDE]).run().succeeds().stdout;
    assert!(stdout.contains("Locked memory: 48 KiB") && stdout.contains("ulimit -l"), "{stdout}");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    assert_eq!(farside(["info"]).stdout(writer).run().succeeds().stderr, "");
}
