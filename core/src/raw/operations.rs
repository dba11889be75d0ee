//! Operations on one contiguous block. Their common cases are inlined into the caller.

use super::Window;
use super::window::Target;
use crate::Result;
use crate::copy::copy;
use crate::engine::{Actor, Count};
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
        if let Some((Target { site, .. }, offset)) =
            self.locate_express(target, displacement, bytes)
        {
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
        // SAFETY: the caller vouches for the origin, and the range lies in the target's memory.
        unsafe {
            match self.locate_express(target, displacement, bytes) {
                Some((Target { site, .. }, offset)) if site.route == Route::Mapped => {
                    self.count(Count::Puts);
                    copy(origin, site.start.add(offset), bytes);
                    self.follow(target, sequel)
                }
                _ => {
                    let piece = Piece::block(Action::Put, bytes, Side::at(origin), Side::NONE);
                    self.issue_block(piece, target, displacement, Some(sequel))
                }
            }
        }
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
        // SAFETY: the caller vouches for the result, and the range lies in the target's memory.
        unsafe {
            match self.locate_express(target, displacement, bytes) {
                Some((Target { site, .. }, offset)) if site.route == Route::Mapped => {
                    self.count(Count::Gets);
                    copy(site.start.add(offset), result, bytes);
                    Ok(())
                }
                _ => self.get_slowly(result, bytes, target, displacement),
            }
        }
    }

    /// Adds `operand` to a word at `target`, wrapping around, and fetches its earlier value into
    /// `result`.
    ///
    /// # Safety
    /// `result` must stay writable and otherwise unused until a flush or the end of the epoch.
    #[inline(always)]
    pub unsafe fn fetch_add(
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
    /// As for [`fetch_add`](Self::fetch_add).
    #[inline(always)]
    pub unsafe fn compare_swap(
        &self,
        expected: u64,
        new: u64,
        result: *mut u64,
        target: usize,
        displacement: usize,
    ) -> Result<()> {
        let values = [expected, new];
        let (origin, result) = (Side::at(values.as_ptr().cast()), Side::at(result.cast()));
        let piece = Piece::block(Action::CompareSwap(Element::U64), 8, origin, result);
        // SAFETY: the same contract, and the values are copied.
        unsafe { self.issue_express(piece, target, displacement) }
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
        let action = update(element, op)?;
        let piece = Piece::block(action, element.bytes(), Side::at(operand), Side::at(result));
        // SAFETY: the same contract.
        unsafe { self.issue_express(piece, target, displacement) }
    }

    /// Atomically stores `new` in an integer or boolean at `target` if that equals `expected`, and
    /// fetches the earlier value into `result`.
    ///
    /// # Safety
    /// `expected` and `new` must be readable during the call. `result` must stay writable and
    /// otherwise unused until a flush or the end of the epoch.
    #[inline]
    pub unsafe fn compare_and_swap(
        &self,
        expected: *const u8,
        new: *const u8,
        result: *mut u8,
        element: Element,
        target: usize,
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
            self.issue_express(piece, target, displacement)
        }
    }

    #[inline(always)]
    fn locate_express(
        &self,
        rank: usize,
        displacement: usize,
        bytes: usize,
    ) -> Option<(&Target, usize)> {
        let target = self.admitted(rank)?;
        Some((target, target.offset_of(displacement, bytes)?))
    }

    /// Issues one block that is not empty, at once if its target is mapped and in the epoch.
    #[inline(always)]
    pub(super) unsafe fn issue_express(
        &self,
        piece: Piece,
        rank: usize,
        displacement: usize,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the sides, and the block lies in the target's memory.
        unsafe {
            match self.locate_express(rank, displacement, piece.bytes) {
                Some((Target { site, .. }, offset))
                    if site.route == Route::Mapped && self.actor == Actor::Cpu =>
                {
                    self.count(piece.action.into());
                    self.apply(site, &Piece { offset, ..piece })
                }
                _ => self.issue_block(piece, rank, displacement, None),
            }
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
        unsafe { self.issue_block(piece, rank, displacement, None) }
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
        unsafe { self.issue_block(piece, rank, displacement, None) }
    }
}

#[inline(always)]
pub(super) fn update(element: Element, op: Op) -> Result<Action> {
    if element.supports(op) {
        return Ok(Action::Update(element, op));
    }
    Err(error!(Argument, "{op:?} is not defined on {element:?}; use another operation or type"))
}
