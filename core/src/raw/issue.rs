//! The checks that every operation passes before any of it is carried out.

use std::ops::Range;

use super::Window;
use super::admission::Admission;
use super::held_back::Work;
use super::route::Manner;
use super::sequel::Sequel;
use super::window::Target;
use crate::Result;
use crate::error::error;
use crate::piece::{Action, Piece};

impl Window {
    /// Like [`issue_block`](Self::issue_block) with no sequel. Inlined into a caller that knows the
    /// action, it loses most of its choices.
    #[inline(always)]
    pub(super) unsafe fn issue_plain_block(
        &self,
        piece: Piece,
        rank: usize,
        displacement: usize,
    ) -> Result<()> {
        let located = (self.targets.get(rank).filter(|_| piece.bytes > 0))
            .and_then(|target| Some((target, target.offset_of(displacement, piece.bytes)?)))
            .filter(|_| self.is_in_at_once(rank));
        // SAFETY: the same contract, and a located piece lies in its target's memory.
        unsafe {
            let Some((Target { site, .. }, offset)) = located else {
                return self.issue_block(piece, rank, displacement, None);
            };
            self.count(piece.action.into());
            self.route_inline(rank, site, 0, &Piece { offset, ..piece }, Manner::default())
        }
    }

    /// Issues an operation that is one block, whose offset is yet to be found.
    ///
    /// # Safety
    /// Its sides must stay valid until a local flush, and the sequel have been checked.
    #[inline(never)]
    pub(super) unsafe fn issue_block(
        &self,
        mut piece: Piece,
        rank: usize,
        displacement: usize,
        sequel: Option<Sequel>,
    ) -> Result<()> {
        let quickly = |target: &Target| match self.copies {
            None => target.offset_of(displacement, piece.bytes),
            Some(_) => displacement
                .checked_add_signed(0_isize.checked_add_unsigned(piece.bytes)?)
                .and(Some(displacement)),
        };
        let span = || isize::try_from(piece.bytes).ok().map(|bytes| 0..bytes);
        piece.offset = (self.targets.get(rank).and_then(quickly))
            .map_or_else(|| self.check_span(rank, displacement, span()), Ok)?;
        let is_late = self.admit(rank)? == Admission::Late;
        // SAFETY: the same contract, and the span has been checked.
        unsafe {
            if !is_late && sequel.is_none() && piece.bytes > 0 {
                self.count(piece.action.into());
                return self.perform(rank, &piece, Manner::default());
            }
            let pieces = (piece.bytes > 0).then_some(piece).into_iter();
            self.issue(rank, piece.action, pieces, (false, is_late), sequel)
        }
    }

    /// The offset of `displacement` at the target, if `span` around that lies in its memory. An
    /// empty span always does, and in a dynamic window any that does not wrap around may.
    #[inline(never)]
    pub(super) fn check_span(
        &self,
        rank: usize,
        displacement: usize,
        span: Option<Range<isize>>,
    ) -> Result<usize> {
        let target = self.target(rank)?;
        let (bytes, unit_bytes) = (target.site.bytes, target.unit_bytes as usize);
        let limit = if self.copies.is_some() { usize::MAX } else { bytes };
        let offset = span.clone().and_then(|span| {
            if span.is_empty() {
                return Some(0);
            }
            let offset = displacement.checked_mul(unit_bytes)?;
            offset.checked_add_signed(span.start)?;
            (offset.checked_add_signed(span.end)? <= limit).then_some(offset)
        });
        offset.ok_or_else(|| {
            let Range { start, end } = span.unwrap_or(0..isize::MAX);
            error!(
                Range,
                "bytes {start}..{end} from displacement {displacement} (in units of {unit_bytes}) \
                 fall outside the {bytes} bytes of rank {rank}; stay inside them, or make the \
                 window larger"
            )
        })
    }

    /// Carries the pieces out and then the sequel, or holds them back if admission has found
    /// their target late.
    ///
    /// # Safety
    /// Their span and the sequel must have been checked, and their sides stay valid until a local
    /// flush.
    #[inline(never)]
    pub(super) unsafe fn issue(
        &self,
        rank: usize,
        action: Action,
        mut pieces: impl Iterator<Item = Piece> + Clone,
        (is_scattered, was_late): (bool, bool),
        sequel: Option<Sequel>,
    ) -> Result<()> {
        // A late target may attach its memory yet.
        if self.copies.is_some() && !was_late {
            if is_scattered {
                let check = |piece| self.for_each_region(rank, &piece, |_, _| Ok(()));
                pieces.clone().try_for_each(check)?;
            }
            if let Some(Sequel::Signal(offset, _)) = sequel {
                self.check_word(rank, offset)?;
            }
        }
        self.count(action.into());
        let is_followed = sequel.is_some();
        let operation = if was_late && is_followed { self.number_operation() } else { 0 };
        let manner = Manner { is_scattered, is_followed, operation, is_signal: false };
        let mut is_late = was_late;
        // SAFETY: the same contract.
        pieces.try_for_each(|piece| unsafe {
            is_late = is_late && self.hold_back(rank, Work::piece(&piece, manner))?;
            if is_late { Ok(()) } else { self.perform(rank, &piece, manner) }
        })?;
        match sequel {
            None => Ok(()),
            Some(sequel) if was_late => self.follow_late(rank, sequel, operation),
            Some(sequel) => self.follow(rank, sequel),
        }
    }
}
