//! Put, get and the 64-bit atomics.

use std::sync::atomic::{AtomicU64, Ordering};

use farside_providers::Atomic;

use super::Window;
use super::window::Target;
use crate::Result;
use crate::copy::copy;
use crate::engine::{Actor, Count, Lane};
use crate::error::error;

impl Window {
    /// Writes `bytes` bytes from `origin` to `target`, `displacement` of its units into its memory.
    ///
    /// # Safety
    /// The bytes must stay readable and unchanged until a flush or the end of the epoch, unless
    /// there are at most 64, which are copied before this returns.
    #[inline(always)]
    pub unsafe fn put(
        &self,
        origin: *const u8,
        bytes: usize,
        target: usize,
        displacement: usize,
    ) -> Result<()> {
        if let Some((entry, offset)) = self.locate_express(target, displacement, bytes) {
            // SAFETY: the caller vouches for the origin, and the range lies in the target's memory.
            unsafe {
                if !entry.mapped.is_null() {
                    copy(origin, entry.mapped.add(offset), bytes);
                    return Ok(());
                }
                let remote = entry.remote.plus(offset);
                if self.link.write_express(entry.peer as usize, origin, bytes, remote) {
                    return Ok(());
                }
            }
        }
        // SAFETY: the same contract.
        unsafe { self.write(origin, bytes, target, displacement) }
    }

    /// Reads `bytes` bytes into `origin` from `target`, `displacement` of its units into its memory.
    ///
    /// # Safety
    /// The bytes must stay writable and otherwise unused until a flush or the end of the epoch.
    #[inline]
    pub unsafe fn get(
        &self,
        origin: *mut u8,
        bytes: usize,
        target: usize,
        displacement: usize,
    ) -> Result<()> {
        let (target, offset) = self.locate(target, displacement, bytes, Count::Gets)?;
        // SAFETY: the caller vouches for the origin, and the range lies in the target's memory.
        unsafe {
            if target.mapped.is_null() {
                return self.read(origin, bytes, target, offset);
            }
            copy(target.mapped.add(offset), origin, bytes);
        }
        Ok(())
    }

    /// Adds `operand` to an aligned word at `target`, wrapping around, and fetches its earlier
    /// value into `result`.
    ///
    /// # Safety
    /// `result` must stay writable and otherwise unused until a flush or the end of the epoch.
    #[inline]
    pub unsafe fn fetch_add(
        &self,
        operand: u64,
        result: *mut u64,
        target: usize,
        displacement: usize,
    ) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.atomic(Atomic::FetchAdd(operand), result, target, displacement) }
    }

    /// Stores `new` in an aligned word at `target` if that holds `expected`, and fetches its
    /// earlier value into `result`.
    ///
    /// # Safety
    /// As for [`fetch_add`](Self::fetch_add).
    #[inline]
    pub unsafe fn compare_swap(
        &self,
        expected: u64,
        new: u64,
        result: *mut u64,
        target: usize,
        displacement: usize,
    ) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.atomic(Atomic::CompareSwap { expected, new }, result, target, displacement) }
    }

    #[inline(always)]
    fn locate_express(
        &self,
        rank: usize,
        displacement: usize,
        bytes: usize,
    ) -> Option<(&Target, usize)> {
        let target = self.admitted_express(rank)?;
        Some((target, target.offset_of(displacement, bytes)?))
    }

    #[inline(always)]
    fn locate(
        &self,
        rank: usize,
        displacement: usize,
        bytes: usize,
        count: Count,
    ) -> Result<(&Target, usize)> {
        let located = self.locate_express(rank, displacement, bytes);
        located.map_or_else(|| self.locate_slowly(rank, displacement, bytes, count), Ok)
    }

    #[inline(never)]
    fn locate_slowly(
        &self,
        rank: usize,
        displacement: usize,
        bytes: usize,
        count: Count,
    ) -> Result<(&Target, usize)> {
        let target = self.target(rank)?;
        let offset = if bytes == 0 { Some(0) } else { target.offset_of(displacement, bytes) };
        let offset = offset.ok_or_else(|| {
            error!(
                Range,
                "{bytes} bytes at displacement {displacement} (in units of {}) end outside the {} \
                 bytes of rank {rank}; stay inside them, or make the window larger",
                target.unit_bytes,
                target.bytes
            )
        })?;
        let target = self.admitted(rank).map_or_else(|| self.admit(rank), Ok)?;
        self.count(count);
        Ok((target, offset))
    }

    #[inline(never)]
    unsafe fn write(
        &self,
        origin: *const u8,
        bytes: usize,
        rank: usize,
        displacement: usize,
    ) -> Result<()> {
        let (target, offset) = self.locate(rank, displacement, bytes, Count::Puts)?;
        if !target.mapped.is_null() {
            // SAFETY: the caller vouches for the origin, and the range lies in the target's memory.
            unsafe { copy(origin, target.mapped.add(offset), bytes) };
            return Ok(());
        }
        let (peer, mut done) = (target.peer as usize, 0);
        while done < bytes {
            let remote = target.remote.plus(offset + done);
            // SAFETY: the caller vouches for the origin.
            done += self.engine.drive(Lane::Network, move |link| unsafe {
                link.write(peer, origin.add(done), bytes - done, remote)
            })?;
        }
        Ok(())
    }

    #[inline(never)]
    unsafe fn read(
        &self,
        origin: *mut u8,
        bytes: usize,
        target: &Target,
        offset: usize,
    ) -> Result<()> {
        let (peer, mut done) = (target.peer as usize, 0);
        while done < bytes {
            let remote = target.remote.plus(offset + done);
            // SAFETY: the caller vouches for the origin.
            done += self.engine.drive(Lane::Network, move |link| unsafe {
                link.read(peer, origin.add(done), bytes - done, remote)
            })?;
        }
        Ok(())
    }

    #[inline(always)]
    unsafe fn atomic(
        &self,
        atomic: Atomic,
        result: *mut u64,
        rank: usize,
        displacement: usize,
    ) -> Result<()> {
        let (target, offset) = self.locate(rank, displacement, 8, Count::Atomics)?;
        if !offset.is_multiple_of(8) {
            return Err(error!(
                Argument,
                "an atomic at byte {offset} is not aligned; use a multiple of 8"
            ));
        }
        if self.actor == Actor::Adapter {
            let (peer, remote) = (target.peer as usize, target.remote.plus(offset));
            // SAFETY: the caller vouches for the result.
            return self.engine.drive(Lane::Network, move |link| unsafe {
                link.atomic(peer, atomic, result.cast(), remote, true)
            });
        }
        // SAFETY: where the processors act every target is mapped, and the word is aligned.
        let word = unsafe { AtomicU64::from_ptr(target.mapped.add(offset).cast()) };
        // Relaxed, as the flush orders it.
        let earlier = match atomic {
            Atomic::FetchAdd(operand) => word.fetch_add(operand, Ordering::Relaxed),
            Atomic::CompareSwap { expected, new } => word
                .compare_exchange(expected, new, Ordering::Relaxed, Ordering::Relaxed)
                .unwrap_or_else(|found| found),
        };
        // SAFETY: the caller vouches for the result.
        unsafe { result.write_unaligned(earlier) };
        Ok(())
    }
}
