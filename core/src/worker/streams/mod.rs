//! A rank's active messages, from the frames that bring them to the handlers that take them.
//!
//! Polling only copies a frame into its stream, or a lone reply into its place, since it holds an
//! endpoint's lock. Handlers run afterwards, on whichever thread gets the *turn*. That thread holds
//! no other lock meanwhile.

mod queues;
mod replies;

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};

pub(crate) use self::queues::{BACKLOG_BYTES_MAX, LinkId, Queues};
use super::timer::{Tick, Ticker, Timer};
use crate::biased_lock::{BiasedLock, this_thread};
use crate::error::error;
use crate::message::envelope::{Kind, Message};
use crate::message::stream::{StreamHeader, WINDOW_WORDS};
use crate::message::{malformed, wire};
use crate::{Error, Result};

/// A messenger, as the messages for it need it.
pub(crate) trait Recipient: Send + Sync {
    /// Runs the handler of `first`, and those of any for this messenger that begin `rest`.
    fn handle(&self, link: LinkId, first: &Message<'_>, rest: &mut &[u64]);

    /// Keeps the failure of a message from here, for the next flush to report.
    fn note_failure(&self, error: Error);
}

pub(crate) struct Streams {
    pub(super) header: StreamHeader,
    ranks: usize,
    /// Taken after an endpoint's lock, if with one.
    queues: BiasedLock<Queues>,
    /// What the queues said when they were last unlocked. These order nothing.
    has_work: AtomicBool,
    is_batching: AtomicBool,
    /// Whether the progress thread has been called for the messages that are waiting.
    has_rung: AtomicBool,
    /// Runs while anything waits. A tick that finds it expired first leaves the work to a thread
    /// that polls, and only the next one takes the locks from their owner.
    timer: Timer,
    is_overdue: AtomicBool,
    /// Set once the ranks are leaving, and a peer may be gone.
    is_closed: AtomicBool,
    desk: Mutex<Desk>,
    /// The thread that has the turn, or zero. Only that thread could find itself here.
    holder: AtomicUsize,
    /// How many waits are under way that leave handlers to the progress thread.
    pub(super) delegating_waits: AtomicUsize,
    /// No messenger of this rank has had this number, or a higher one.
    pub(crate) next_number: AtomicU32,
}

/// What goes with the turn.
#[derive(Default)]
struct Desk {
    words: Vec<u64>,
    /// In the order of their numbers.
    recipients: Vec<(u32, Weak<dyn Recipient>)>,
}

/// The right to run handlers.
pub(crate) struct Turn<'a> {
    desk: MutexGuard<'a, Desk>,
    holder: &'a AtomicUsize,
}

impl Turn<'_> {
    pub(crate) fn add_recipient(&mut self, number: u32, recipient: Weak<dyn Recipient>) {
        let all = &mut self.desk.recipients;
        if all.len() == all.capacity() {
            all.retain(|(_, recipient)| recipient.strong_count() > 0);
            all.reserve(all.len());
        }
        all.insert(all.partition_point(|it| it.0 < number), (number, recipient));
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        self.holder.store(0, Ordering::Relaxed);
    }
}

impl Streams {
    pub(super) fn new(header: StreamHeader, ranks: usize, ticker: Ticker) -> Self {
        let [has_work, is_batching, has_rung, is_overdue, is_closed] = Default::default();
        Self {
            header,
            ranks,
            queues: BiasedLock::new(Queues::default()),
            has_work,
            is_batching,
            has_rung,
            timer: Timer::new(ticker),
            is_overdue,
            is_closed,
            desk: Mutex::default(),
            holder: 0.into(),
            delegating_waits: 0.into(),
            next_number: 0.into(),
        }
    }

    /// Looks at the queues, or changes them in a way that makes no work.
    #[inline(always)]
    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&mut Queues) -> T) -> T {
        look(&mut self.queues.lock())
    }

    /// Changes the queues, and sees to it that whatever then waits is attended to.
    #[inline(always)]
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Queues) -> T) -> T {
        let mut queues = self.queues.lock();
        let outcome = change(&mut queues);
        self.has_work.store(queues.has_work(), Ordering::Relaxed);
        self.is_batching.store(queues.is_batching(), Ordering::Relaxed);
        if !self.timer.is_running() && (queues.has_work() || queues.is_batching()) {
            self.timer.start();
        }
        outcome
    }

    #[inline(always)]
    pub(crate) fn has_work(&self) -> bool {
        self.has_work.load(Ordering::Relaxed) && !self.is_closed()
    }

    #[inline(always)]
    pub(super) fn is_batching(&self) -> bool {
        self.is_batching.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }

    /// Whether it falls to the caller to wake the progress thread.
    pub(super) fn needs_ringing(&self) -> bool {
        self.has_work() && !self.has_rung.swap(true, Ordering::Relaxed)
    }

    /// Ticks the timer. Expired means that no other thread has seen to what waits.
    pub(super) fn tick(&self) -> Tick {
        match self.timer.tick() {
            Tick::Expired if !self.is_overdue.swap(true, Ordering::Relaxed) => Tick::Awake,
            tick => tick,
        }
    }

    #[inline(always)]
    pub(super) fn is_overdue(&self) -> bool {
        self.is_overdue.load(Ordering::Relaxed)
    }

    /// Closes the batches, and begins the timer's next interval if there is work.
    #[cold]
    pub(super) fn catch_up(&self) {
        self.is_overdue.store(false, Ordering::Relaxed);
        self.change(|queues| {
            self.timer.stop();
            queues.close_batches();
        });
    }

    /// Takes in a frame that holds no records. One that is not this job's changes nothing.
    #[inline(never)]
    pub(super) fn receive(&self, mut frame: &[u8]) -> Result<()> {
        let is_ours = |header: &StreamHeader| header.mark == self.header.mark;
        let Some(header) = wire::take(&mut frame).filter(is_ours) else { return Ok(()) };
        let source = header.source as usize;
        let received = (source < self.ranks).then(|| self.change(|it| it.receive(&header, frame)));
        received.flatten().ok_or_else(|| malformed(source))
    }

    /// Whether the calling thread is in a handler, or in code that stands in for one.
    #[inline(always)]
    pub(crate) fn has_turn(&self) -> bool {
        self.holder.load(Ordering::Relaxed) == this_thread()
    }

    /// An error if it is.
    #[inline(always)]
    pub(crate) fn check_not_in_handler(&self, action: &str) -> Result<()> {
        if self.has_turn() { Err(in_handler(action)) } else { Ok(()) }
    }

    /// Waits for the handlers that are running. The caller must not have the turn.
    pub(crate) fn take_turn(&self) -> Turn<'_> {
        self.begin_turn(self.desk.lock())
    }

    #[inline(always)]
    fn begin_turn<'a>(&'a self, desk: MutexGuard<'a, Desk>) -> Turn<'a> {
        self.holder.store(this_thread(), Ordering::Relaxed);
        Turn { desk, holder: &self.holder }
    }

    /// Handles a bounded number of messages, unless some thread has the turn. True if it has any.
    ///
    /// It calls `transmit` as soon as the last has been handled, since a peer may await its reply.
    #[inline]
    pub(super) fn dispatch(&self, transmit: impl Fn() -> Result<bool>) -> Result<bool> {
        self.has_rung.store(false, Ordering::Relaxed);
        let Some(desk) = self.desk.try_lock() else { return Ok(false) };
        let mut turn = self.begin_turn(desk);
        let (Desk { words, recipients }, mut handled_words) = (&mut *turn.desk, 0);
        while let Some((link, peer, is_last)) = self.change(|it| it.take_ready(words)) {
            let mut rest = &words[..];
            self.deliver(link, &mut rest, recipients).ok_or_else(|| malformed(peer))?;
            if is_last && self.has_work() {
                transmit()?;
            }
            let taken_words = words.len() - rest.len();
            handled_words += taken_words;
            let is_more =
                self.change(|it| it.settle(link, taken_words, rest).map(|()| it.has_ready()));
            if !is_more.ok_or_else(|| malformed(peer))? || handled_words >= WINDOW_WORDS {
                break;
            }
        }
        Ok(handled_words > 0)
    }

    /// Takes each whole message off `words`. None means that one made no sense.
    #[inline(always)]
    fn deliver(
        &self,
        link: LinkId,
        words: &mut &[u64],
        recipients: &[(u32, Weak<dyn Recipient>)],
    ) -> Option<()> {
        while let Some(message) = Message::take(words) {
            let Message { kind, label, payload, .. } = message;
            // A messenger is gone only once every member has dropped it.
            let recipient = || -> Option<Arc<_>> {
                let place = recipients.binary_search_by_key(&label.messenger, |it| it.0);
                recipients[place.ok()?].1.upgrade()
            };
            let answer =
                |kind| self.change(|it| it.push(link, &Message::of_engine(kind, 0, &[]), &[]));
            let failure = || error!(Handler, "{}", String::from_utf8_lossy(payload));
            let unread = match kind {
                Kind::OneWay | Kind::Request => {
                    match recipient() {
                        Some(recipient) => recipient.handle(link, &message, words),
                        None if kind == Kind::Request => answer(Kind::Reply),
                        None => {}
                    }
                    continue;
                }
                Kind::Reply | Kind::Refusal => {
                    let reply = if kind == Kind::Reply { Ok(payload) } else { Err(failure()) };
                    self.inspect(|it| it.next_reply(link).map(|at| it.replies.fill(at, reply)))?
                }
                Kind::Failure => Some(failure()),
                Kind::Flush => {
                    answer(Kind::Flushed);
                    continue;
                }
                Kind::Flushed => self.inspect(Queues::note_flushed).map(|()| None)?,
            };
            if let Some((error, recipient)) = unread.and_then(|it| Some((it, recipient()?))) {
                recipient.note_failure(error);
            }
        }
        Some(())
    }
}

#[cold]
fn in_handler(action: &str) -> Error {
    error!(Handler, "cannot {action} while holding up this rank's handlers; do that outside them")
}
