//! What surrounds every timed loop: a window that is prepared before it and checked after it.

use std::slice;

use anyhow::{Result, bail};
use farside::raw::{Assert, Window};
use farside::{Hints, World};

/// Nothing, or what is wrong with the data.
pub type Verdict = Result<(), String>;

/// A window with displacements in bytes, and `lock_all` held.
pub struct Fixture<'a> {
    world: &'a World,
    pub window: Window,
    bytes: usize,
}

impl<'a> Fixture<'a> {
    /// Exposes `bytes` bytes of this rank, and returns once both have filled theirs. Collective.
    pub fn new(world: &'a World, bytes: usize, fill: impl FnOnce(&mut [u8])) -> Result<Self> {
        let window = Window::allocate(world, bytes, 1, &Hints::default())?;
        let mut fixture = Self { world, window, bytes };
        // SAFETY: no operation starts before the barrier below.
        fill(unsafe { fixture.memory() });
        fixture.window.lock_all(Assert::NONE)?;
        world.barrier()?;
        Ok(fixture)
    }

    /// Shows this rank's bytes to `check`, and fails if either rank's check does. Collective.
    pub fn finish(mut self, check: impl FnOnce(&[u8]) -> Verdict) -> Result<()> {
        // The epoch stays open, so that the loop's own flushes must have delivered the data.
        self.world.barrier()?;
        // SAFETY: each rank flushed its last operation before the barrier above.
        let verdict = check(unsafe { self.memory() });
        self.window.unlock_all()?;
        self.window.free()?;
        share_verdict(self.world, verdict)
    }

    /// # Safety
    /// No operation may touch this rank's part of the window while the slice is in use.
    unsafe fn memory(&mut self) -> &mut [u8] {
        // SAFETY: the window holds `bytes` initialised bytes, which the caller has to itself.
        unsafe { slice::from_raw_parts_mut(self.window.base(), self.bytes) }
    }
}

/// Fails on both ranks if either found wrong data. Collective.
fn share_verdict(world: &World, verdict: Verdict) -> Result<()> {
    let complaints = world.all_gather_bytes(verdict.err().unwrap_or_default().as_bytes())?;
    for (rank, complaint) in complaints.iter().enumerate() {
        if !complaint.is_empty() {
            bail!("wrong data on rank {rank}: {}", String::from_utf8_lossy(complaint));
        }
    }
    Ok(())
}
