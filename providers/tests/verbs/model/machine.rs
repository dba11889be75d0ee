//! The model's machines.

use std::time::Duration;

use farside_libibverbs::Machine;
use farside_providers::Config;

use crate::rank::{Rank, connect_all, introduce, on};

/// The model loses no packet, so this is only how long a lost peer takes to be noticed.
pub const LINK_TIMEOUT: Duration = Duration::from_secs(1);

pub fn usual_devices() -> [&'static str; 2] {
    Machine::new("ports=a");
    ["model0"; 2]
}

/// Leaves the choice of devices open.
pub fn anywhere(local_rank: usize) -> Config {
    Config { device: None, local_rank, ..on("") }
}

/// Connected ranks, each on a machine with its own settings, and each with another local rank.
pub fn cluster<const RANKS: usize>(settings: [&str; RANKS]) -> ([Rank; RANKS], Vec<Machine>) {
    let mut machines = Vec::new();
    let ranks = connect_all(introduce(|rank| {
        machines.push(Machine::new(settings[rank]));
        anywhere(rank)
    }));
    (ranks, machines)
}

/// Two of them, and the first's machine with its counts at zero.
pub fn pair(settings: &str) -> (Rank, Rank, Machine) {
    let ([origin, target], machines) = cluster([settings; 2]);
    machines[0].reset_counts();
    (origin, target, machines[0])
}
