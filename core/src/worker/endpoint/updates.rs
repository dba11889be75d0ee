//! Atomic updates of one peer's 64-bit words, made of an adapter's fetch-add and compare-swap.
//!
//! Updates of different words are in flight side by side. Each word has one atomic in flight at most,
//! which keeps its updates in order. All that have queued up behind that one then go as a *group*:
//! sums as one fetch-add, and anything else as one compare-swap from the value last seen to the
//! result of the whole group. If that finds another value, it is tried again from there.
//!
//! Such a loop could lose for ever against origins that keep changing the word. So after a few
//! failures it adds a *claim* to a counter at the peer. An origin that sees others change its words
//! reads that counter now and then, and defers its own updates while there are claims.
//!
//! Nothing here posts or polls: the endpoint asks for the [`next`](Updates::next) atomic, and
//! reports what each has found.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use farside_providers::copy::store_word;
use farside_providers::{Atomic, Remote, Ticket};
use rustc_hash::FxHashMap;

use crate::data::reduce::Reduction;

/// How many updates one peer may have unfinished.
const QUEUED_MAX: usize = 1024;
const REMEMBERED_WORDS: usize = 64;
const FAILURES_BEFORE_CLAIM: u8 = 4;
/// After seeing contention, an origin looks for claims during so many groups, and this often.
const WARY_GROUPS: u8 = 64;
const GROUPS_PER_LOOK: u8 = 8;
/// A claimant may have been stopped, so an origin goes on after so many looks in a row.
const LOOKS_MAX: u8 = 64;

/// The fast path cannot notice contention, so it leaves atomics alone for 32 tickets in every 4,096.
#[inline(always)]
pub(super) fn is_sampled(ticket: Ticket) -> bool {
    ticket % 4096 >= 4096 - 32
}

/// What an update does to its word.
#[derive(Clone, Copy)]
pub(crate) enum Change {
    Native(Atomic),
    Reduce(Reduction, u64),
}

impl Change {
    fn applied_to(self, mut value: u64) -> u64 {
        match self {
            Self::Native(Atomic::FetchAdd(addend)) => value.wrapping_add(addend),
            Self::Native(Atomic::CompareSwap { expected, new }) if value == expected => new,
            Self::Native(Atomic::CompareSwap { .. }) => value,
            Self::Reduce(reduction, operand) => {
                let (target, operand) = ((&raw mut value).cast(), (&raw const operand).cast());
                // SAFETY: both are locals of one element.
                unsafe { reduction.apply(target, 0, operand, 0, 8, 1) };
                value
            }
        }
    }
}

struct Update {
    change: Change,
    result: *mut u8,
    /// The number of the next update of the same word, or zero.
    next: u64,
    is_done: bool,
}

/// A word with unfinished updates, which run from `first` to `last`.
struct Word {
    first: u64,
    last: u64,
    /// The last update of the group in flight.
    group_end: u64,
    /// What that group expects to find, if it is a loop.
    expected: Option<u64>,
    /// What the last try found, if it failed.
    found: u64,
    failures: u8,
}

/// A value that a word was left with, and the ticket that did so.
#[derive(Clone, Copy, Default)]
struct Remembered {
    word: Remote,
    value: u64,
    ticket: Ticket,
}

/// What to post next.
#[derive(Clone, Copy)]
pub(super) enum Step {
    Group(Remote, Atomic),
    /// A fetch-add on the peer's counter of claims.
    Claims(u64),
}

/// Updates are numbered from one, in the order of their issue.
#[derive(Default)]
pub(super) struct Updates {
    /// All up to this number are finished.
    pub(super) done: u64,
    /// The last that was not posted at once, or may be posted again, and the last such with a result.
    pub(super) last_deferred: u64,
    pub(super) last_borrowed: u64,
    /// Whether the endpoint's list of peers with work to post names this one.
    pub(super) is_listed: bool,
    queue: VecDeque<Update>,
    words: FxHashMap<Remote, Word>,
    /// The words that have updates and none in flight.
    ready: VecDeque<Remote>,
    remembered: Vec<Remembered>,
    starving_words: usize,
    has_claim: bool,
    wariness: u8,
    groups: u8,
    /// How often in a row others' claims have been seen.
    looks: u8,
    is_look_due: bool,
    is_looking: bool,
}

impl Updates {
    /// Whether the fast path may post an atomic that these know nothing of.
    pub(super) fn are_quiet(&self) -> bool {
        self.queue.is_empty() && self.wariness == 0
    }

    /// Whether some atomic is yet to be posted, now or after a completion.
    pub(super) fn need_polling(&self) -> bool {
        self.done < self.last_deferred || self.has_claim
    }

    /// Queues an update and gives its number, unless there are too many.
    pub(super) fn push(&mut self, word: Remote, change: Change, result: *mut u8) -> Option<u64> {
        if self.queue.len() == QUEUED_MAX {
            return None;
        }
        self.queue.push_back(Update { change, result, next: 0, is_done: false });
        let number = self.done + self.queue.len() as u64;
        match self.words.entry(word) {
            Entry::Occupied(mut entry) => {
                let before = std::mem::replace(&mut entry.get_mut().last, number);
                self.update(before).next = number;
            }
            Entry::Vacant(entry) => {
                let (first, last) = (number, number);
                entry.insert(Word {
                    first,
                    last,
                    group_end: 0,
                    expected: None,
                    found: 0,
                    failures: 0,
                });
                self.ready.push_back(word);
            }
        }
        Some(number)
    }

    /// Whether that update is in flight as an atomic that cannot fail, so that its ticket covers it.
    pub(super) fn is_posted_for_good(&self, word: Remote, number: u64) -> bool {
        self.words.get(&word).is_none_or(|it| it.group_end >= number && it.expected.is_none())
    }

    /// The next atomic, which counts only once it is [`posted`](Self::posted). `busy` is an address
    /// on which the fast path has one in flight.
    pub(super) fn next(&mut self, busy: Option<u64>) -> Option<Step> {
        let claims = u64::from(self.starving_words > 0).wrapping_sub(self.has_claim.into());
        if !self.is_looking && (claims != 0 || (self.is_look_due && !self.ready.is_empty())) {
            return Some(Step::Claims(claims));
        }
        let may_go = |word: &Remote| {
            Some(word.address) != busy
                && (self.looks == 0 || self.words[word].failures >= FAILURES_BEFORE_CLAIM)
        };
        let place = self.ready.iter().position(may_go)?;
        self.ready.swap(0, place);
        Some(Step::Group(self.ready[0], self.group(self.ready[0]).0))
    }

    pub(super) fn posted(&mut self, step: Step) {
        let Step::Group(remote, _) = step else {
            (self.has_claim, self.is_looking, self.is_look_due) =
                (self.starving_words > 0, true, false);
            return;
        };
        let expected = self.group(remote).1;
        let word = self.words.get_mut(&remote).expect("it was ready");
        (word.group_end, word.expected) = (word.last, expected);
        self.ready.pop_front();
    }

    /// The atomic for all of a word's updates, and what it must find if it is a loop.
    fn group(&self, remote: Remote) -> (Atomic, Option<u64>) {
        let word = &self.words[&remote];
        let changes = || {
            let update = |number| self.queue.get(u64::wrapping_sub(number, self.done + 1) as usize);
            std::iter::successors(update(word.first), move |it| update(it.next)).map(|it| it.change)
        };
        let result = |value| changes().fold(value, |value, change| change.applied_to(value));
        match changes().next() {
            Some(Change::Native(atomic)) if word.first == word.last => (atomic, None),
            _ if changes().all(|it| matches!(it, Change::Native(Atomic::FetchAdd(_)))) => {
                (Atomic::FetchAdd(result(0)), None)
            }
            _ => {
                let guess = || self.recall(remote).map_or(0, |it| it.value);
                let expected = if word.failures > 0 { word.found } else { guess() };
                (Atomic::CompareSwap { expected, new: result(expected) }, Some(expected))
            }
        }
    }

    /// Takes what a group's atomic has found. Values remembered before `last_fast`, the last ticket
    /// of the fast path, may have been changed by this origin itself.
    ///
    /// # Safety
    /// The results of its updates must still be writable.
    pub(super) unsafe fn complete(
        &mut self,
        remote: Remote,
        found: u64,
        ticket: Ticket,
        last_fast: Ticket,
    ) {
        let is_recent = |then: Ticket| {
            then > last_fast || (is_sampled(then) && ticket - then < 32 && is_sampled(ticket))
        };
        let is_changed =
            self.recall(remote).is_some_and(|it| is_recent(it.ticket) && it.value != found);
        self.groups = self.groups.wrapping_add(1);
        self.is_look_due |= self.wariness > 0 && self.groups.is_multiple_of(GROUPS_PER_LOOK);
        self.wariness = if is_changed { WARY_GROUPS } else { self.wariness.saturating_sub(1) };
        let mut word = self.words.remove(&remote).expect("its group was in flight");
        let was_starving = word.failures >= FAILURES_BEFORE_CLAIM;
        let mut value = found;
        if word.expected.is_some_and(|expected| expected != found) && self.changes(&word, found) {
            (word.found, word.failures) = (found, word.failures.saturating_add(1));
        } else {
            while (1..=word.group_end).contains(&word.first) {
                let update = self.update(word.first);
                if !update.result.is_null() {
                    // SAFETY: the caller vouches for it.
                    unsafe { store_word(update.result, value) };
                }
                (value, word.first, update.is_done) =
                    (update.change.applied_to(value), update.next, true);
            }
            word.failures = 0;
        }
        self.starving_words += usize::from(word.failures >= FAILURES_BEFORE_CLAIM);
        self.starving_words -= usize::from(was_starving);
        self.remembered.resize(REMEMBERED_WORDS, Remembered::default());
        self.remembered[slot_of(remote)] = Remembered { word: remote, value, ticket };
        if word.first != 0 {
            self.words.insert(remote, Word { group_end: 0, ..word });
            self.ready.push_back(remote);
        }
        while self.queue.front().is_some_and(|update| update.is_done) {
            self.queue.pop_front();
            self.done += 1;
        }
    }

    /// Takes what the fetch-add of `added` on the counter of claims has found.
    pub(super) fn complete_look(&mut self, found: u64, added: u64) {
        let others = found.wrapping_add(added) > self.has_claim.into();
        self.looks = if others { (self.looks + 1) % LOOKS_MAX } else { 0 };
        (self.is_looking, self.is_look_due) = (false, self.looks > 0);
    }

    /// Whether the group in flight would change `value`. If not, even a failed compare-swap has
    /// carried it out, as a read.
    fn changes(&mut self, word: &Word, value: u64) -> bool {
        let (mut number, mut result) = (word.first, value);
        while (1..=word.group_end).contains(&number) {
            let update = self.update(number);
            (result, number) = (update.change.applied_to(result), update.next);
        }
        result != value
    }

    fn update(&mut self, number: u64) -> &mut Update {
        &mut self.queue[(number - self.done - 1) as usize]
    }

    fn recall(&self, word: Remote) -> Option<&Remembered> {
        self.remembered.get(slot_of(word)).filter(|it| it.word == word)
    }
}

fn slot_of(word: Remote) -> usize {
    (word.address / 8) as usize % REMEMBERED_WORDS
}
