//! The way that a checked piece takes to its target. Every such choice is made here.
//!
//! The inlined calls take two of these ways directly: a copy, and a short write to an adapter.

use std::sync::atomic::Ordering;

use farside_providers::copy::copy;
use farside_providers::{Atomic, Remote};

use super::Window;
use super::epoch::Epochs;
use crate::engine::{Actor, Lane};
use crate::link::Scope;
use crate::piece::{Action, Piece, Side};
use crate::reduce::{Element, Op, Reduction};
use crate::site::{Route, Site};
use crate::{AccumulateOrdering, Result};

/// Up to this size, transfers on a software provider may share a frame.
const BATCHED_BYTES_MAX: usize = 8 << 10;
/// Up to this size, copying each of many blocks costs less than posting it.
const PACKED_BYTES_MAX: usize = 1 << 10;
/// How many compare-swap loops run side by side.
const LOOPS_MAX: usize = 64;

/// What else a piece's way depends on.
#[derive(Clone, Copy, Default)]
pub(super) struct Manner {
    /// It is one of several blocks of its operation.
    pub(super) is_scattered: bool,
    /// A notification or a signal follows, which is to share its trip.
    pub(super) is_followed: bool,
    /// What ties it to that, if its target is late. Otherwise zero.
    pub(super) operation: u64,
    /// It is the put of a word that must not be seen torn, as a provider's write could be.
    pub(super) is_signal: bool,
}

impl Window {
    /// Carries out a piece on a target that has been let in.
    ///
    /// # Safety
    /// Its sides must stay valid until a local flush, and unless the window is dynamic it must lie
    /// inside the target's memory.
    #[inline]
    pub(super) unsafe fn perform(&self, rank: usize, piece: &Piece, manner: Manner) -> Result<()> {
        // SAFETY: the same contract, and each part lies in its site.
        self.for_each_site(rank, piece, |site, address, part| unsafe {
            self.route(rank, site, address, part, manner)
        })
    }

    /// Shows `visit` each site that `piece` touches, with its address and that part of the piece.
    #[inline]
    pub(super) fn for_each_site(
        &self,
        rank: usize,
        piece: &Piece,
        mut visit: impl FnMut(&Site, usize, &Piece) -> Result<()>,
    ) -> Result<()> {
        if self.copies.is_none() {
            return visit(&self.targets[rank].site, 0, piece);
        }
        self.for_each_region(rank, piece, |region, part| visit(&region.site, region.address, part))
    }

    /// `address` is what the target's agent calls the site's first byte.
    #[inline(never)]
    pub(super) unsafe fn route(
        &self,
        rank: usize,
        site: &Site,
        address: usize,
        piece: &Piece,
        manner: Manner,
    ) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.route_inline(rank, site, address, piece, manner) }
    }

    #[inline(always)]
    pub(super) unsafe fn route_inline(
        &self,
        rank: usize,
        site: &Site,
        address: usize,
        piece: &Piece,
        manner: Manner,
    ) -> Result<()> {
        let (engine, peer) = (&self.engine, site.peer());
        let element = match piece.action {
            Action::Update(element, _) | Action::CompareSwap(element) => Some(element),
            Action::Put | Action::Get => None,
        };
        // An element's actor follows from its type and address alone, never from the operation.
        if self.actor == Actor::Adapter && matches!(element, Some(Element::I64 | Element::U64)) {
            if piece.count > 1 && piece.stride % 8 != 0 {
                // SAFETY: the same contract.
                return piece
                    .blocks()
                    .try_for_each(|b| unsafe { self.route(rank, site, address, &b, manner) });
            }
            if (site.start.addr() + piece.offset).is_multiple_of(8) {
                // SAFETY: the same contract.
                return unsafe { self.update_by_adapter(site, &{ *piece }) };
            }
        }
        let lane = match site.route {
            // SAFETY: the same contract, and the memory is mapped.
            Route::Mapped => return unsafe { self.apply(site, piece) },
            Route::Node => Lane::Node,
            Route::Network => Lane::Network,
        };
        let traits = engine.traits(lane);
        let is_for_agent = element.is_some()
            || !traits.transfers
            || (manner.is_scattered && piece.bytes <= PACKED_BYTES_MAX)
            || (manner.is_followed && traits.batches)
            || manner.is_signal;
        if is_for_agent || (traits.batches && self.gains_from_batching(peer, piece)?) {
            let piece = Piece { offset: address + piece.offset, ..*piece };
            // SAFETY: the same contract.
            return unsafe {
                engine.send_piece(lane, peer, self.shared.control.name_at(rank), &piece)
            };
        }
        let on_node = Remote { address: site.start.addr() as u64, key: 0 };
        let start = if lane == Lane::Node { on_node } else { site.remote };
        // SAFETY: the same contract.
        unsafe { engine.transfer(lane, peer, piece, start) }
    }

    /// Whether [`route`](Self::route) gives the aligned word of a signal to the agent.
    pub(super) fn frames_signal(&self, site: &Site, action: Action) -> bool {
        site.route != Route::Mapped && (action == Action::Put || self.actor == Actor::Cpu)
    }

    /// A frame costs most software providers about a fifth more than its own write or read, so it pays
    /// only if it carries more: further operations, or the release of the epoch. Frames also keep
    /// their order for nothing.
    #[inline(always)]
    fn gains_from_batching(&self, peer: usize, piece: &Piece) -> Result<bool> {
        let is_busy = || self.engine.drive(Lane::Network, |link| Ok(Some(!link.is_idle(peer))));
        let Epochs { expects_release, expects_order, .. } = &*self.epochs;
        let expects_more = self.engine.traits(Lane::Network).always_batches
            || [expects_release, expects_order].iter().any(|is| is.load(Ordering::Relaxed));
        Ok(piece.bytes <= BATCHED_BYTES_MAX && (piece.count > 1 || expects_more || is_busy()?))
    }

    /// Carries out a piece on mapped memory.
    #[inline(always)]
    unsafe fn apply(&self, site: &Site, piece: &Piece) -> Result<()> {
        let lock = || self.shared.control.element_lock(site.peer()).expect("it is on this node");
        // SAFETY: the same contract as `perform`.
        let outcome = unsafe { piece.apply(site.start, lock) };
        outcome.map_err(|error| self.engine.fail(error))
    }

    /// Updates aligned 64-bit integers, one by one.
    #[inline(never)]
    unsafe fn update_by_adapter(&self, site: &Site, piece: &Piece) -> Result<()> {
        // The piece's own elements are distinct, so only the first need wait for earlier ones.
        let mut is_ordered = self.hints.accumulate_ordering != AccumulateOrdering::NONE;
        let mut post = |atomic, word: &Piece, result: *mut u8| {
            let (remote, is_ordered) =
                (site.remote_at(word.offset), std::mem::take(&mut is_ordered));
            // SAFETY: each result below stays valid until a local flush.
            self.engine.drive(Lane::Network, |link| unsafe {
                link.atomic(site.peer(), atomic, result, remote, is_ordered)
            })
        };
        let operand = |side: Side, word: usize| {
            let mut value = 0_u64;
            // SAFETY: the caller vouches for the origin.
            unsafe { copy(side.start.add(8 * word), (&raw mut value).cast(), 8) };
            value
        };
        let mut words = piece.parts(8).peekable();
        let reduction = match piece.action {
            Action::Update(_, Op::Sum) => {
                return words.try_for_each(|w| {
                    post(Atomic::FetchAdd(operand(w.origin, 0)), &w, w.result.start)
                });
            }
            Action::Update(_, Op::NoOp) => {
                return words
                    .try_for_each(|word| post(Atomic::FetchAdd(0), &word, word.result.start));
            }
            Action::Update(element, op) => Reduction::new(element, op).expect("checked already"),
            _ => {
                let (expected, new) = (operand(piece.origin, 0), operand(piece.origin, 1));
                return post(Atomic::CompareSwap { expected, new }, piece, piece.result.start);
            }
        };

        // Anything else is a loop of compare-swaps. It ends before we return, so that no later
        // fetch-add can overtake a retry.
        let mut loops = [None::<(Piece, u64)>; LOOPS_MAX];
        let mut found = [0_u64; LOOPS_MAX];
        while words.peek().is_some() || loops.iter().any(Option::is_some) {
            for (place, slot) in loops.iter_mut().enumerate() {
                let Some((word, expected)) = slot.or_else(|| Some((words.next()?, 0))) else {
                    continue;
                };
                let mut new = expected;
                // SAFETY: one element, from the caller's origin into a local.
                unsafe { reduction.apply((&raw mut new).cast(), 0, word.origin.start, 0, 8, 1) };
                post(Atomic::CompareSwap { expected, new }, &word, (&raw mut found[place]).cast())?;
                *slot = Some((word, expected));
            }
            self.engine.flush(Lane::Network, site.peer(), Scope::Local)?;
            for (slot, found) in loops.iter_mut().zip(found) {
                let Some((word, expected)) = *slot else { continue };
                *slot = (found != expected).then_some((word, found));
                if slot.is_none() && word.result.is_used() {
                    // SAFETY: the caller vouches for the result.
                    unsafe { copy((&raw const found).cast(), word.result.start, 8) };
                }
            }
        }
        Ok(())
    }
}
