//! Operations on one contiguous block. Their common cases are inlined into the caller.

use farside_providers::copy::copy;

use super::Window;
use super::window::Target;
use crate::Result;
use crate::engine::Count;
use crate::error::error;
use crate::piece::{Action, Piece, Side};
use crate::reduce::{Element, Op};
use crate::site::Route;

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
        if let Some((Target { site, .. }, offset)) = self.locate(target, displacement, bytes) {
            // SAFETY: the caller vouches for the origin, and the range lies in the target's memory.
            unsafe {
                if site.route == Route::Mapped {
                    self.count(Count::Puts);
                    copy(origin, site.start.add(offset), bytes);
                    return Ok(());
                }
                if self.link.write_express(site.peer(), origin, bytes, site.remote_at(offset)) {
                    self.count(Count::Puts);
                    return Ok(());
                }
            }
        }
        // SAFETY: the same contract.
        unsafe { self.put_slowly(origin, bytes, target, displacement) }
    }

    /// Like [`put`](Self::put), and then raises one of the target's [counters](crate::Counter).
    /// [`Place::notifying`](super::Place::notifying) does the same for any operation.
    ///
    /// # Safety
    /// As for [`put`](Self::put).
    #[inline]
    pub unsafe fn put_notify(
        &self,
        origin: *const u8,
        bytes: usize,
        target: usize,
        displacement: usize,
        counter: usize,
    ) -> Result<()> {
        let sequel = self.notification(target, counter, Action::Put)?;
        // SAFETY: the same contract.
        if unsafe { self.put_express(origin, bytes, target, displacement) }.is_some() {
            return self.follow(target, sequel);
        }
        let piece = Piece::block(Action::Put, bytes, Side::at(origin), Side::NONE);
        // SAFETY: as above.
        unsafe { self.issue_block(piece, target, displacement, Some(sequel)) }
    }

    /// Reads `bytes` bytes into `result` from `target`, `displacement` of its units into its memory.
    ///
    /// # Safety
    /// The bytes must stay writable and otherwise unused until a flush or the end of the epoch.
    #[inline(always)]
    pub unsafe fn get(
        &self,
        result: *mut u8,
        bytes: usize,
        target: usize,
        displacement: usize,
    ) -> Result<()> {
        // SAFETY: the same contract.
        unsafe {
            self.get_express(result, bytes, target, displacement)
                .map_or_else(|| self.get_slowly(result, bytes, target, displacement), Ok)
        }
    }

    /// Adds `operand` to a word at `target`, wrapping around, and fetches its earlier value into
    /// `result`.
    ///
    /// # Safety
    /// `result` must stay writable and otherwise unused until a flush or the end of the epoch.
    #[inline(always)]
    pub unsafe fn fetch_add_u64(
        &self,
        operand: u64,
        result: *mut u64,
        target: usize,
        displacement: usize,
    ) -> Result<()> {
        let operand = (&raw const operand).cast();
        // SAFETY: the same contract, and the operand is copied.
        unsafe {
            self.fetch_and_op(operand, result.cast(), Element::U64, Op::Sum, target, displacement)
        }
    }

    /// Stores `new` in a word at `target` if that holds `expected`, and fetches its earlier value
    /// into `result`.
    ///
    /// # Safety
    /// As for [`fetch_add_u64`](Self::fetch_add_u64).
    #[inline(always)]
    pub unsafe fn compare_and_swap_u64(
        &self,
        expected: u64,
        new: u64,
        result: *mut u64,
        target: usize,
        displacement: usize,
    ) -> Result<()> {
        let (expected, new) = ((&raw const expected).cast(), (&raw const new).cast());
        // SAFETY: the same contract, and the values are copied.
        unsafe {
            self.compare_and_swap(expected, new, result.cast(), Element::U64, target, displacement)
        }
    }

    /// Atomically folds one element into `target`'s, and fetches the earlier value into `result`.
    ///
    /// # Safety
    /// `operand` must be readable during the call, unless `op` is a no-op. `result` must stay
    /// writable and otherwise unused until a flush or the end of the epoch.
    #[inline(always)]
    pub unsafe fn fetch_and_op(
        &self,
        operand: *const u8,
        result: *mut u8,
        element: Element,
        op: Op,
        target: usize,
        displacement: usize,
    ) -> Result<()> {
        // SAFETY: the same contract.
        unsafe {
            self.update((operand, result), element.bytes(), (element, op), target, displacement)
        }
    }

    /// Atomically stores `new` in an integer or boolean at `target` if that equals `expected`, and
    /// fetches the earlier value into `result`.
    ///
    /// # Safety
    /// `expected` and `new` must be readable during the call. `result` must stay writable and
    /// otherwise unused until a flush or the end of the epoch.
    #[inline(always)]
    pub unsafe fn compare_and_swap(
        &self,
        expected: *const u8,
        new: *const u8,
        result: *mut u8,
        element: Element,
        target: usize,
        displacement: usize,
    ) -> Result<()> {
        let (buffers, bytes) = ((expected, new, result), element.bytes());
        // SAFETY: the same contract.
        unsafe {
            if element.is_integer_or_bool()
                && self.compare_swap_express(buffers, bytes, target, displacement).is_some()
            {
                return Ok(());
            }
            self.compare_swap_slowly(buffers, element, target, displacement)
        }
    }

    /// # Safety
    /// As for [`update_express`](Self::update_express).
    #[inline(always)]
    pub(super) unsafe fn update(
        &self,
        (origin, result): (*const u8, *mut u8),
        bytes: usize,
        (element, op): (Element, Op),
        rank: usize,
        displacement: usize,
    ) -> Result<()> {
        // SAFETY: the same contract.
        unsafe {
            if self
                .update_express((origin, result), bytes, (element, op), rank, displacement)
                .is_some()
            {
                return Ok(());
            }
            self.update_slowly((origin, result), bytes, (element, op), rank, displacement)
        }
    }

    #[inline(never)]
    unsafe fn update_slowly(
        &self,
        (origin, result): (*const u8, *mut u8),
        bytes: usize,
        (element, op): (Element, Op),
        rank: usize,
        displacement: usize,
    ) -> Result<()> {
        let piece = Piece::block(update(element, op)?, bytes, Side::at(origin), Side::at(result));
        // SAFETY: the same contract as `update`.
        unsafe { self.issue_plain_block(piece, rank, displacement) }
    }

    #[inline(never)]
    unsafe fn compare_swap_slowly(
        &self,
        (expected, new, result): (*const u8, *const u8, *mut u8),
        element: Element,
        rank: usize,
        displacement: usize,
    ) -> Result<()> {
        if !element.is_integer_or_bool() {
            return Err(error!(
                Argument,
                "cannot compare and swap {element:?}; use an integer or Bool"
            ));
        }
        let (bytes, mut values) = (element.bytes(), [0_u8; 32]);
        let values = values.as_mut_ptr();
        let piece =
            Piece::block(Action::CompareSwap(element), bytes, Side::at(values), Side::at(result));
        // SAFETY: the same contract, and two integers fit in `values`, which is copied.
        unsafe {
            copy(expected, values, bytes);
            copy(new, values.add(bytes), bytes);
            self.issue_plain_block(piece, rank, displacement)
        }
    }

    #[inline(never)]
    unsafe fn put_slowly(
        &self,
        origin: *const u8,
        bytes: usize,
        rank: usize,
        displacement: usize,
    ) -> Result<()> {
        let piece = Piece::block(Action::Put, bytes, Side::at(origin), Side::NONE);
        // SAFETY: the same contract as `put`.
        unsafe { self.issue_plain_block(piece, rank, displacement) }
    }

    #[inline(never)]
    unsafe fn get_slowly(
        &self,
        result: *mut u8,
        bytes: usize,
        rank: usize,
        displacement: usize,
    ) -> Result<()> {
        let piece = Piece::block(Action::Get, bytes, Side::NONE, Side::at(result));
        // SAFETY: the same contract as `get`.
        unsafe { self.issue_plain_block(piece, rank, displacement) }
    }
}

#[inline(always)]
pub(super) fn update(element: Element, op: Op) -> Result<Action> {
    if element.supports(op) {
        return Ok(Action::Update(element, op));
    }
    Err(error!(Argument, "{op:?} is not defined on {element:?}; use another operation or type"))
}
