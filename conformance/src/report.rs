//! What `farside check` prints. It should be all that a bug report needs.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use farside::{Group, Result, World};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::sys::utsname::uname;

/// Far longer than any case takes on a working fabric.
const SUSPICIOUS: Duration = Duration::from_secs(20);
/// The variables of Farside, libfabric and libibverbs.
const SETTINGS: [&str; 3] = ["FARSIDE_", "FI_", "RDMAV_"];
const HOSTS_NAMED_MAX: usize = 4;

/// In one write, so that the ranks' output cannot split it.
pub(crate) fn say(text: &str) {
    // With stdout closed, the exit status still tells.
    let _ = std::io::stdout().write_all(format!("{text}\n").as_bytes());
}

/// Describes the job, and once each kind of node in it. Collective.
pub(crate) fn heading(world: &World, node: &Group, teams: usize) -> Result<String> {
    let own = if node.rank() == 0 { describe_node(world, node) } else { String::new() };
    let everyones = world.all_gather_bytes(own.as_bytes())?;
    let everyones: Vec<_> = everyones.iter().map(|text| String::from_utf8_lossy(text)).collect();
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for (host, kind) in everyones.iter().filter_map(|text| text.split_once('\n')) {
        kinds.entry(kind).or_default().push(host);
    }
    let mut lines = vec![
        format!("# {} ranks on {}", world.size(), world.provider()),
        format!("# Farside {}; teams of ranks: {teams}", env!("CARGO_PKG_VERSION")),
    ];
    for (kind, hosts) in kinds {
        let named = hosts[..hosts.len().min(HOSTS_NAMED_MAX)].join(", ");
        let more = if hosts.len() > HOSTS_NAMED_MAX { ", ..." } else { "" };
        lines.push(format!("# nodes: {} ({named}{more})", hosts.len()));
        lines.extend(kind.lines().map(|line| format!("#   {line}")));
    }
    Ok(lines.join("\n"))
}

/// The host's name on a line of its own, and then what like nodes have in common.
fn describe_node(world: &World, node: &Group) -> String {
    let system = uname().expect("the call cannot fail");
    let [host, kernel, machine] =
        [system.nodename(), system.release(), system.machine()].map(|text| text.display());
    let locked = match getrlimit(Resource::RLIMIT_MEMLOCK).expect("the limit exists") {
        (RLIM_INFINITY, _) => "unlimited".into(),
        (bytes, _) => format!("{} KiB", bytes / 1024),
    };
    let variables =
        env::vars_os().map(|(name, value)| format!("{}={}", name.display(), value.display()));
    let mut settings: Vec<_> = variables
        .filter(|variable| SETTINGS.iter().any(|prefix| variable.starts_with(prefix)))
        .collect();
    settings.sort();
    format!(
        "{host}\nranks: {}; Linux {kernel} on {machine}; locked memory: {locked}\n\
         settings: {}\n{}",
        node.size(),
        if settings.is_empty() { "none".into() } else { settings.join(" ") },
        world.diagnostics()
    )
}

/// Runs `case`, and says `warning` if it seems to be stuck.
pub(crate) fn watch<T>(warning: String, case: impl FnOnce() -> T) -> T {
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            if ended.recv_timeout(SUSPICIOUS) == Err(RecvTimeoutError::Timeout) {
                say(&format!("{warning}: still running after {} s", SUSPICIOUS.as_secs()));
            }
        });
        let _running = running;
        case()
    })
}
