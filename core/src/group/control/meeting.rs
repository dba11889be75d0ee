//! The barrier with which every collective call begins, and the data that it carries.
//!
//! All calls take the same legs, so members in different calls find that out instead of waiting for
//! each other. Beside each signal travel the call's [`Terms`] and the *cargo*, which is all the data
//! of a short call. Inside a node they lie in the signal's cache line if they fit, and otherwise
//! they are a message.

use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable};
use farside_sync::Word;
use farside_sync::barrier::{Agreement, Passage, SPARE_WORDS};
use farside_sync::schedule::{Leg, Stage};

use super::link::{Link, Tag};
use crate::Result;
use crate::data::reduce::Fold;

const HEAD_BYTES: usize = size_of::<Head>();
const INLINE_BYTES_MAX: usize = 8 * SPARE_WORDS - HEAD_BYTES;

/// The arguments that must be the same on all members.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
pub(crate) struct Terms {
    pub(crate) bytes: u64,
    pub(crate) root: u32,
    /// The element and the operation of a reduction.
    pub(crate) fold: [u8; 2],
    /// Not zero if a member has an error, or two differ.
    pub(crate) is_disputed: u16,
}

impl Terms {
    #[inline]
    pub(crate) fn new(root: usize, bytes: usize) -> Self {
        Self { bytes: bytes as u64, root: root as u32, ..Self::default() }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Head {
    terms: Terms,
    cargo_bytes: usize,
}

/// Merges its second argument into its first.
type Merge<'a> = &'a (dyn Fn(&mut Vec<u8>, &[u8]) + Sync);

/// What becomes of the members' cargo.
#[derive(Clone, Copy)]
pub(crate) enum Rule<'a> {
    /// Neither the order of merging nor meeting a value twice may matter.
    Merge(Merge<'a>),
    /// Each leader learns every party's result and folds them in the same order, so all get the
    /// same bits.
    Fold(Fold),
    /// Joins it in the [order of hearing](super::placement::Placement::as_heard). The parts are all
    /// as long or, with `has_lengths`, each begins with its length.
    Gather { has_lengths: bool },
}

impl Rule<'_> {
    /// For a meeting with no cargo.
    pub(crate) const NONE: Self = Self::Merge(&|_, _| ());

    #[inline]
    fn unload(self, stage: Stage, cargo: &mut Vec<u8>, news: &[u8]) {
        match (self, stage) {
            (_, Stage::Down) => news.clone_into(cargo),
            (Self::Merge(merge), _) => merge(cargo, news),
            (Self::Fold(fold), Stage::Up) => fold.apply(cargo, news),
            _ => cargo.extend_from_slice(news),
        }
    }
}

/// Splits one part off the front of cargo that has lengths.
pub(crate) fn take_part<'a>(parts: &mut &'a [u8]) -> &'a [u8] {
    let part;
    (part, *parts) = postcard::take_from_bytes(parts).expect("a member sent it");
    part
}

impl<'a> Link<'a> {
    /// Returns once all members have made the call, and says on all alike whether their terms are
    /// the same and undisputed. If so, `cargo` has turned from this member's into everyone's.
    pub(crate) async fn meet(
        self,
        mut terms: Terms,
        rule: Rule<'_>,
        cargo: &mut Vec<u8>,
    ) -> Result<bool> {
        let (control, own_bytes) = (self.control, cargo.len());
        let placement = control.placement();
        let (mut passage, (party, parties)) = (control.enter(self.call)?, placement.parties());
        for leg in placement.schedule.legs() {
            if leg.is_out {
                if passage.agreement() == Agreement::Same {
                    let bytes = match leg.stage {
                        _ if terms.is_disputed != 0 => 0,
                        Stage::Across(round) => self.share_of(cargo, rule, own_bytes, 1 << round),
                        Stage::Up | Stage::Down => cargo.len(),
                    };
                    self.load(&passage, leg, terms, &cargo[..bytes])?;
                }
                passage.send(control, leg)?;
                continue;
            }
            // Found first, while the signal is still on its way.
            let line = self.line(&passage, leg);
            self.until(leg.partner, || passage.receive(control, leg)).await?;
            if passage.agreement() != Agreement::Same {
                continue;
            }
            let mut unload = |theirs: Terms, news: &[u8]| {
                terms.is_disputed |= u16::from(theirs != terms);
                if terms.is_disputed == 0 {
                    rule.unload(leg.stage, cargo, news);
                }
            };
            if line.and_then(|line| unload_line(line, &mut unload)).is_none() {
                let attempt = || Ok(self.unload_message(leg.partner, &mut unload));
                self.until(leg.partner, attempt).await?;
            }
            if let (Rule::Fold(fold), Stage::Across(round)) = (rule, leg.stage)
                && 2 << round >= parties
                && terms.is_disputed == 0
            {
                fold_parties(fold, cargo, own_bytes, party);
            }
        }
        control.check_agreement(passage.agreement(), self.call).map(|()| terms.is_disputed == 0)
    }

    /// How much of the cargo the leader `distance` places on lacks. This is Bruck's all-gather: each
    /// round doubles the number of parties that a leader has heard of.
    #[inline]
    fn share_of(self, cargo: &[u8], rule: Rule<'_>, own_bytes: usize, distance: usize) -> usize {
        let placement = self.control.placement();
        let lacking = placement.parties().1 - distance;
        let members = || placement.as_heard().take(lacking).map(<[u32]>::len).sum::<usize>();
        match rule {
            _ if lacking >= distance => cargo.len(),
            Rule::Merge(_) => cargo.len(),
            Rule::Fold(_) => lacking * own_bytes,
            Rule::Gather { has_lengths: false } => members() * own_bytes,
            Rule::Gather { has_lengths: true } => {
                let mut surplus = cargo;
                (0..members()).for_each(|_| _ = take_part(&mut surplus));
                cargo.len() - surplus.len()
            }
        }
    }

    /// The words behind a leg's signal, if both its ends can reach them.
    #[inline(always)]
    fn line(self, passage: &Passage, leg: &Leg) -> Option<&'a [AtomicU64; SPARE_WORDS]> {
        let (holder, signal) = passage.place(self.control, leg);
        if holder != leg.partner {
            self.control.mapped(leg.partner, Word(0))?;
        }
        self.control.mapped_words(holder, Word(signal.0 + 1))
    }

    #[inline]
    fn load(self, passage: &Passage, leg: &Leg, terms: Terms, cargo: &[u8]) -> Result<()> {
        let head = Head { terms, cargo_bytes: cargo.len() };
        let (head, line) = (bytemuck::bytes_of(&head), self.line(passage, leg));
        let is_inline = line.is_some() && cargo.len() <= INLINE_BYTES_MAX;
        if !is_inline {
            self.send_ahead(leg.partner, head, cargo)?;
        }
        if let Some(line) = line {
            let mut words = [0_u64; SPARE_WORDS];
            let (front, back) = bytemuck::bytes_of_mut(&mut words).split_at_mut(HEAD_BYTES);
            front.copy_from_slice(head);
            if is_inline {
                back[..cargo.len()].copy_from_slice(cargo);
            }
            // The signal's store releases these to its load.
            line.iter().zip(words).for_each(|(word, value)| word.store(value, Ordering::Relaxed));
        }
        Ok(())
    }

    fn unload_message(self, member: usize, unload: impl FnOnce(Terms, &[u8])) -> Option<()> {
        let mut taken = None;
        self.read(member, Tag::DATA, |arrived| {
            taken = unpack(arrived, unload);
            taken.unwrap_or(0)
        });
        taken.map(drop)
    }
}

#[inline(always)]
fn unload_line(line: &[AtomicU64; SPARE_WORDS], unload: impl FnOnce(Terms, &[u8])) -> Option<()> {
    // The signal's load has acquired these.
    let words = line.each_ref().map(|word| word.load(Ordering::Relaxed));
    unpack(bytemuck::bytes_of(&words), unload).map(drop)
}

/// Hands on the terms and the cargo at the front of `bytes` if all is there, and gives their length.
#[inline]
fn unpack(bytes: &[u8], unload: impl FnOnce(Terms, &[u8])) -> Option<usize> {
    let (head, rest) = bytes.split_at_checked(HEAD_BYTES)?;
    let Head { terms, cargo_bytes } = bytemuck::pod_read_unaligned(head);
    unload(terms, rest.get(..cargo_bytes)?);
    Some(HEAD_BYTES + cargo_bytes)
}

/// Reduces the parties' results, of `bytes` each and in the order of hearing, from party 0 on.
#[inline]
fn fold_parties(fold: Fold, cargo: &mut Vec<u8>, bytes: usize, own: usize) {
    if bytes == 0 {
        return;
    }
    let (early, rest) = cargo.split_at_mut(own * bytes);
    let (result, late) = rest.split_at_mut(bytes);
    early.rchunks(bytes).chain(late.rchunks(bytes)).for_each(|part| fold.apply(result, part));
    if own > 0 {
        cargo.copy_within(own * bytes..(own + 1) * bytes, 0);
    }
    cargo.truncate(bytes);
}
