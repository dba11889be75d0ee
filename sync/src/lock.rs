//! A reader-writer lock in one word, which needs nothing but fetch-add.
//!
//! Writers take tickets, so they are served first come, first served. The writer whose turn it is
//! enters on seeing no readers. If it sees some it raises `YIELDING`, which tells new readers two
//! things: that a writer waits, and that none is inside. A new reader then steps back, but only
//! for [`READER_BACKOFF`]: in strict order, readers that each hold one lock and want the other's would
//! deadlock behind the writers that wait for them.
//!
//! Uncontended, taking and releasing cost one operation each.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::ordering;
use crate::words::{Awaited, Word, Words};

/// How long a waiting writer holds a new reader back. It doubles each time the same two meet, so
/// that readers with long, overlapping turns cannot starve the writer.
pub const READER_BACKOFF: Duration = Duration::from_millis(5);
const DOUBLINGS_MAX: u32 = 10;

const READER: u64 = 1;
const YIELDING: u64 = 1 << 23;
const SERVING: u64 = 1 << 24;
/// The top field, so that its carry falls off the word.
const NEXT_TICKET: u64 = 1 << 44;
const TICKETS: u64 = NEXT_TICKET / SERVING;

#[derive(Clone, Copy)]
struct State(u64);

impl State {
    #[inline]
    fn has_readers(self) -> bool {
        !self.0.is_multiple_of(YIELDING)
    }

    #[inline]
    fn is_yielding(self) -> bool {
        self.0 & YIELDING != 0
    }

    #[inline]
    fn serving(self) -> u64 {
        self.0 / SERVING % TICKETS
    }

    #[inline]
    fn next_ticket(self) -> u64 {
        self.0 / NEXT_TICKET
    }

    #[inline]
    fn has_writers(self) -> bool {
        self.serving() != self.next_ticket()
    }

    #[inline]
    fn next_writer(self) -> Held {
        Held::Exclusive { is_last_ticket: self.next_ticket() == TICKETS - 1 }
    }
}

/// A lock that is held.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Held {
    /// Beside other readers.
    Shared,
    /// Alone.
    Exclusive {
        /// Whether the ticket is the last before the numbers start again.
        is_last_ticket: bool,
    },
}

impl Held {
    /// What its release adds to the word.
    #[inline]
    fn release(self) -> u64 {
        match self {
            Self::Shared => READER.wrapping_neg(),
            Self::Exclusive { is_last_ticket: false } => SERVING,
            // Takes back the carry into the next field.
            Self::Exclusive { is_last_ticket: true } => SERVING.wrapping_sub(NEXT_TICKET),
        }
    }
}

/// Takes the lock in a [`Word::LOCK`] that this processor counts on, unless that would mean a wait.
#[inline(always)]
pub fn try_take(word: &AtomicU64, is_exclusive: bool) -> Option<Held> {
    let seen = State(word.load(Ordering::Relaxed));
    if seen.has_writers() || (is_exclusive && seen.has_readers()) {
        return None;
    }
    let (change, held) =
        if is_exclusive { (NEXT_TICKET, seen.next_writer()) } else { (READER, Held::Shared) };
    let taken = seen.0.wrapping_add(change);
    word.compare_exchange(seen.0, taken, ordering::FETCH_ADD, Ordering::Relaxed).ok().map(|_| held)
}

/// [`Lock::release`] on such a word.
#[inline(always)]
pub fn release(word: &AtomicU64, held: Held) {
    word.fetch_add(held.release(), ordering::ADD);
}

/// The lock of one member.
pub struct Lock<'a, W> {
    words: &'a W,
    member: usize,
}

impl<'a, W: Words> Lock<'a, W> {
    /// The lock in `member`'s block.
    pub fn of(words: &'a W, member: usize) -> Self {
        Self { words, member }
    }

    /// Waits until no writer is inside, and keeps writers out.
    #[inline]
    pub fn shared(&self) -> Result<Held, W::Error> {
        let seen = self.fetch_add(READER)?;
        if seen.has_writers() {
            self.enter_among_writers(seen)?;
        }
        Ok(Held::Shared)
    }

    /// Waits until nobody is inside, and keeps everybody out.
    #[inline]
    pub fn exclusive(&self) -> Result<Held, W::Error> {
        let seen = self.fetch_add(NEXT_TICKET)?;
        if seen.has_writers() || seen.has_readers() {
            self.enter_in_turn(seen)?;
        }
        Ok(seen.next_writer())
    }

    /// Releases the lock. What it protected must have been flushed, or be ordered before this.
    ///
    /// This member's next request may overtake the release, and then waits for it like anyone's.
    #[inline]
    pub fn release(&self, held: Held) -> Result<(), W::Error> {
        self.words.add(self.member, Word::LOCK, held.release())
    }

    /// How many writers hold the lock or wait for it, and the ticket of the first.
    pub fn queue(&self) -> Result<(u64, u64), W::Error> {
        let now = self.look()?;
        Ok((now.next_ticket().wrapping_sub(now.serving()) % TICKETS, now.serving()))
    }

    #[cold]
    fn enter_among_writers(&self, mut seen: State) -> Result<(), W::Error> {
        if seen.is_yielding() {
            self.fetch_add(READER.wrapping_neg())?;
            let before = self.words.step_back(self.member, seen.serving());
            let deadline = self.words.now() + READER_BACKOFF * (1 << before.min(DOUBLINGS_MAX));
            self.watch(|now| now.serving() != seen.serving() || self.words.now() >= deadline)?;
            seen = self.fetch_add(READER)?;
        }
        // We are counted, so no writer enters from now on. One may be inside already, unless it
        // says that it is not, or its turn has passed.
        if seen.has_writers() && !seen.is_yielding() {
            self.watch(|now| now.is_yielding() || now.serving() != seen.serving())?;
        }
        Ok(())
    }

    #[cold]
    fn enter_in_turn(&self, mut seen: State) -> Result<(), W::Error> {
        let ticket = seen.next_ticket();
        if seen.serving() != ticket {
            seen = self.watch(|now| now.serving() == ticket)?;
        }
        while seen.has_readers() {
            self.fetch_add(YIELDING)?;
            self.watch(|now| !now.has_readers())?;
            // A reader may have come in since; lowering the flag tells us atomically.
            seen = self.fetch_add(YIELDING.wrapping_neg())?;
        }
        Ok(())
    }

    #[inline]
    fn fetch_add(&self, change: u64) -> Result<State, W::Error> {
        self.words.fetch_add(self.member, Word::LOCK, change).map(State)
    }

    #[inline]
    fn look(&self) -> Result<State, W::Error> {
        self.words.count(self.member, Word::LOCK).map(State)
    }

    fn watch(&self, is_ready: impl Fn(State) -> bool) -> Result<State, W::Error> {
        self.words.wait(Awaited::Lock(self.member), || {
            Ok(Some(self.look()?).filter(|&state| is_ready(state)))
        })
    }
}
