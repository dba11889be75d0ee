//! The operation counts that `FARSIDE_STATS` asks for.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Engine;
use crate::piece::Action;

#[derive(Clone, Copy)]
pub(crate) enum Count {
    Windows,
    Puts,
    Gets,
    Atomics,
    Flushes,
    Epochs,
}

impl From<Action> for Count {
    #[inline(always)]
    fn from(action: Action) -> Self {
        match action {
            Action::Put => Self::Puts,
            Action::Get => Self::Gets,
            Action::Update(..) | Action::CompareSwap(_) => Self::Atomics,
        }
    }
}

const NAMES: [&str; 6] = ["windows", "puts", "gets", "atomics", "flushes", "epochs"];

/// Aligned so that contexts, which count apart, share no cache line.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Counts([AtomicU64; NAMES.len()]);

impl Counts {
    /// An atomic increment would cost as much as a put, so racing threads can lose a count.
    #[inline(always)]
    pub(crate) fn add(&self, count: Count) {
        let counter = &self.0[count as usize];
        counter.store(counter.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }

    pub(crate) fn absorb(&self, other: &Self) {
        for (total, part) in self.0.iter().zip(&other.0) {
            total.fetch_add(part.load(Ordering::Relaxed), Ordering::Relaxed);
        }
    }
}

impl Engine {
    /// This rank's line, if it was asked for.
    pub(crate) fn statistics(&self) -> Option<String> {
        let mut line = format!("farside: rank {} provider {}", self.rank, self.provider);
        for (name, counter) in NAMES.iter().zip(&self.counts.as_ref()?.0) {
            write!(line, " {name} {}", counter.load(Ordering::Relaxed)).ok()?;
        }
        Some(line + "\n")
    }
}
