//! The commonest calls on mapped memory, with nothing that only other cases need.
//!
//! None of these waits, fails or panics. `None` means that nothing has happened, and that the
//! general way must be taken. They are public for the drop-in alone, and no part of the API.

use std::sync::atomic::Ordering;

use farside_providers::copy::copy;
use farside_sync::lock::{self, Held};
use tracing::level_filters::LevelFilter;

use super::Window;
use super::epoch::{Access, Standing};
use super::flush::publish;
use super::window::{Flushing, Target};
use crate::LockKind;
use crate::engine::{Actor, Count};
use crate::link::Scope;
use crate::piece::{LOCKED_BYTES_MAX, compare_swap, fetch_add};
use crate::reduce::{Element, Op, Reduction};
use crate::site::Route;

#[doc(hidden)]
impl Window {
    /// # Safety
    /// As for [`put`](Self::put).
    #[inline(always)]
    pub unsafe fn put_express(
        &self,
        origin: *const u8,
        bytes: usize,
        target: usize,
        displacement: usize,
    ) -> Option<()> {
        let (_, place) = self.mapped_place(target, displacement, bytes)?;
        self.count(Count::Puts);
        // SAFETY: the caller vouches for the origin, and the place has that many bytes.
        unsafe { copy(origin, place, bytes) };
        Some(())
    }

    /// # Safety
    /// As for [`get`](Self::get).
    #[inline(always)]
    pub unsafe fn get_express(
        &self,
        result: *mut u8,
        bytes: usize,
        target: usize,
        displacement: usize,
    ) -> Option<()> {
        let (_, place) = self.mapped_place(target, displacement, bytes)?;
        self.count(Count::Gets);
        // SAFETY: the caller vouches for the result, and the place has that many bytes.
        unsafe { copy(place, result, bytes) };
        Some(())
    }

    /// # Safety
    /// As for [`get_accumulate`](Self::get_accumulate), but the result may be null. `bytes` must be
    /// a multiple of the element's size.
    #[inline(always)]
    pub unsafe fn update_express(
        &self,
        (origin, result): (*const u8, *mut u8),
        bytes: usize,
        (element, op): (Element, Op),
        target: usize,
        displacement: usize,
    ) -> Option<()> {
        if bytes == 8 && op == Op::Sum && matches!(element, Element::I64 | Element::U64) {
            // SAFETY: the caller vouches for both buffers, and the place has that many bytes.
            return self.atomically(
                target,
                displacement,
                8,
                #[inline(always)]
                |place| unsafe {
                    fetch_add(place, origin, result);
                },
            );
        }
        let reduction = Reduction::new(element, op).filter(|_| bytes <= LOCKED_BYTES_MAX)?;
        // SAFETY: the caller vouches for both buffers, and the place has that many bytes.
        self.atomically(
            target,
            displacement,
            bytes,
            #[inline(always)]
            |place| unsafe {
                if !result.is_null() {
                    copy(place, result, bytes);
                }
                reduction.apply(place, 0, origin, 0, bytes, 1);
            },
        )
    }

    /// # Safety
    /// As for [`compare_and_swap`](Self::compare_and_swap), on an integer of that size.
    #[inline(always)]
    pub unsafe fn compare_swap_express(
        &self,
        (expected, new, result): (*const u8, *const u8, *mut u8),
        bytes: usize,
        target: usize,
        displacement: usize,
    ) -> Option<()> {
        // SAFETY: the caller vouches for the buffers, and the place has that many bytes.
        self.atomically(
            target,
            displacement,
            bytes,
            #[inline(always)]
            |place| unsafe {
                compare_swap(place, expected, new, result, bytes);
            },
        )
    }

    #[inline(always)]
    pub fn flush_express(&self, target: usize) -> Option<()> {
        self.admitted(target).filter(|target| target.flushing == Flushing::Nothing)?;
        self.count(Count::Flushes);
        publish(Scope::Remote);
        Some(())
    }

    /// Takes a lock that is free, outside any other epoch.
    #[inline(always)]
    pub fn lock_express(&self, kind: LockKind, target: usize) -> Option<()> {
        let entry = self.targets.get(target).filter(|entry| entry.site.takes_locks)?;
        let control = &self.shared.control;
        // SAFETY: the target is a member, and a plain window has one node.
        let word = (self.is_plain() && control.is_healthy())
            .then(|| unsafe { control.lock_word(target) })?;
        let mut epoch = self.epochs.current.lock_as_owner()?;
        if !matches!(epoch.access, Access::None) {
            return None;
        }
        let held = lock::try_take(word, kind == LockKind::Exclusive)?;
        // No target is in, so the gate can stay.
        epoch.access = Access::Locks(1);
        self.epochs.is_passive.store(true, Ordering::Relaxed);
        entry.set_standing(&mut epoch, Standing::holding(held));
        self.let_in(&mut epoch, entry);
        self.count(Count::Epochs);
        Some(())
    }

    /// Releases the only lock that is held.
    #[inline(always)]
    pub fn unlock_express(&self, target: usize) -> Option<()> {
        let entry = self.targets.get(target).filter(|entry| entry.flushing == Flushing::Nothing)?;
        // SAFETY: the target is a member, and a plain window has one node.
        let word = self.is_plain().then(|| unsafe { self.shared.control.lock_word(target) })?;
        let mut epoch = self.epochs.current.lock_as_owner()?;
        let held: Held = entry.held().filter(|_| matches!(epoch.access, Access::Locks(1)))?;
        entry.gate.store(0, Ordering::Relaxed);
        entry.set_standing(&mut epoch, Standing::Outside);
        epoch.access = Access::None;
        self.epochs.is_passive.store(false, Ordering::Relaxed);
        // There the locked instruction below is the fence that an unlock owes.
        if !cfg!(target_arch = "x86_64") {
            publish(Scope::Remote);
        }
        lock::release(word, held);
        Some(())
    }
}

impl Window {
    /// The target and the offset of an access that passes all checks, and needs no admission.
    #[inline(always)]
    pub(super) fn locate(
        &self,
        rank: usize,
        displacement: usize,
        bytes: usize,
    ) -> Option<(&Target, usize)> {
        let target = self.admitted(rank)?;
        Some((target, target.offset_of(displacement, bytes)?))
    }

    #[inline(always)]
    fn mapped_place(
        &self,
        rank: usize,
        displacement: usize,
        bytes: usize,
    ) -> Option<(&Target, *mut u8)> {
        let (target, offset) = self.locate(rank, displacement, bytes)?;
        (target.site.route == Route::Mapped)
            .then(|| (target, target.site.start.wrapping_add(offset)))
    }

    /// Shows `update` a place under its element lock, if that is free.
    #[inline(always)]
    fn atomically(
        &self,
        rank: usize,
        displacement: usize,
        bytes: usize,
        update: impl FnOnce(*mut u8),
    ) -> Option<()> {
        let (target, place) = self.mapped_place(rank, displacement, bytes)?;
        let lock = self.shared.control.element_lock(target.site.peer())?;
        (self.actor == Actor::Cpu && lock.try_acquire()).then(
            #[inline(always)]
            || {
                self.count(Count::Atomics);
                update(place);
                lock.release();
            },
        )
    }

    /// Whether an epoch takes nothing but its control words, and leaves no span in the log.
    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        self.is_plain_node && LevelFilter::current() < LevelFilter::TRACE
    }
}
