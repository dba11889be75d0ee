//! Which behaviours a machine has. The crate's documentation lists them.

use crate::{refuse, require};

pub const VARIABLE: &str = "VERBS_MODEL";

#[derive(Clone, Copy)]
pub struct Settings {
    pub seed: u64,
    pub ports: &'static [u8],
    /// None for a random number of polls.
    pub late: Option<u64>,
    pub reorder: bool,
    pub posted: bool,
    pub fetches: u8,
    pub torn: bool,
    pub inline: u32,
    pub srq: bool,
    pub events: bool,
    pub pinned: bool,
    pub lockstep: bool,
}

impl Settings {
    pub fn parse(text: &str) -> Self {
        let mut settings = Self {
            seed: 0,
            ports: b"ab-",
            late: None,
            reorder: true,
            posted: true,
            fetches: 16,
            torn: true,
            inline: 92,
            srq: false,
            events: true,
            pinned: true,
            lockstep: false,
        };
        for word in text.split_whitespace() {
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            let number = || -> u64 {
                value.parse().unwrap_or_else(|_| refuse(format!("{word} lacks a number")))
            };
            match name {
                "seed" => settings.seed = number(),
                "ports" => settings.ports = value.to_owned().leak().as_bytes(),
                "late" => settings.late = (value != "random").then(number),
                "reorder" => settings.reorder = number() != 0,
                "posted" => settings.posted = number() != 0,
                "fetches" => settings.fetches = number().clamp(1, 255) as u8,
                "torn" => settings.torn = number() != 0,
                "inline" => settings.inline = number() as u32,
                "srq" => settings.srq = number() != 0,
                "events" => settings.events = number() != 0,
                "pinned" => settings.pinned = number() != 0,
                "lockstep" => settings.lockstep = number() != 0,
                _ => refuse(format!("there is no setting {name}")),
            }
        }
        require!(settings.ports.len() <= 8, "a machine has at most 8 ports");
        settings
    }
}
