//! The part of a messenger that handles messages. It lives until every member has dropped theirs.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::error::{error, text_of_panic};
use crate::message::envelope::{ARGUMENT_BYTES_MAX, Kind, Label, Message, PAYLOAD_BYTES_MAX};
use crate::worker::Worker;
use crate::worker::streams::{BACKLOG_BYTES_MAX, LinkId, Recipient, Streams};
use crate::{Error, Result};

/// So much of a failure's text goes back to the sender.
const FAILURE_BYTES_MAX: usize = 1024;

/// The typed API's state, which handlers get in turn.
pub(crate) type State = dyn Any + Send;
pub(crate) type Run = dyn FnMut(&mut Token<'_>, &mut State) -> Result<()> + Send;

pub(super) struct Handlers {
    /// Each with the name that errors give it.
    pub(super) table: Vec<(String, Box<Run>)>,
    pub(super) state: Box<State>,
}

pub(super) struct Service {
    pub(super) worker: Arc<Worker>,
    pub(super) streams: Arc<Streams>,
    /// The same on every member.
    pub(super) number: u32,
    pub(super) rank: usize,
    /// Each member's rank in the world.
    pub(super) peers: Arc<[u32]>,
    /// Only the thread that has the turn takes this.
    pub(super) handlers: Mutex<Handlers>,
    /// How many there are.
    pub(super) registered: AtomicUsize,
    /// Whether a message has been sent since this was last cleared.
    pub(super) has_sent: AtomicBool,
    /// The first failure that has yet to be reported, and how many there have been.
    pub(super) failures: Mutex<Option<(Error, usize)>>,
}

impl Service {
    /// Checks a message, and gives it with its target's rank in the world.
    #[inline(always)]
    pub(super) fn prepare<'a>(
        &self,
        kind: Kind,
        (target, handler): (usize, usize),
        [arguments, payload]: [&'a [u8]; 2],
    ) -> Result<(usize, Message<'a>)> {
        let is_fit = handler < self.registered.load(Ordering::Relaxed)
            && arguments.len() <= ARGUMENT_BYTES_MAX
            && payload.len() <= PAYLOAD_BYTES_MAX;
        let Some(&peer) = self.peers.get(target).filter(|_| is_fit) else {
            return Err(self.refusal(target, handler, [arguments.len(), payload.len()]));
        };
        self.worker.check_health()?;
        let label =
            Label { messenger: self.number, source: self.rank as u32, handler: handler as u16 };
        Ok((peer as usize, Message { kind, label, arguments, payload }))
    }

    #[cold]
    fn refusal(&self, target: usize, handler: usize, [arguments, payload]: [usize; 2]) -> Error {
        if target >= self.peers.len() {
            error!(Rank, "there is no rank {target} here; use 0 to {}", self.peers.len() - 1)
        } else if arguments > ARGUMENT_BYTES_MAX {
            error!(
                Argument,
                "{arguments} bytes of arguments exceed {ARGUMENT_BYTES_MAX}; send them as payload"
            )
        } else if payload > PAYLOAD_BYTES_MAX {
            too_long("payload", payload)
        } else {
            error!(Argument, "there is no handler {handler}; register it on every rank first")
        }
    }

    /// After a message has been queued, or has left.
    #[inline(always)]
    pub(super) fn note_sent(&self) {
        // Release pairs with the swap in `quiesce`, whose flush then covers the message.
        self.has_sent.store(true, Ordering::Release);
    }

    /// Sends without waiting, for the thread that has the turn.
    #[inline(always)]
    pub(super) fn send_in_turn(&self, peer: usize, message: &Message<'_>) -> Result<()> {
        let is_queued = self.streams.change(|queues| {
            let link = queues.link_to(peer);
            (!queues.is_full()).then(|| queues.push(link, message, &self.peers))
        });
        is_queued.map(|()| self.note_sent()).ok_or_else(backlog_is_full)
    }

    #[inline(always)]
    fn answer(&self, link: LinkId, kind: Kind, bytes: &[u8]) {
        let message = Message::of_engine(kind, self.number, bytes);
        self.streams.change(|queues| queues.push(link, &message, &self.peers));
    }

    /// The reply to the last message of those that have come leaves at once. Others share frames.
    fn reply(&self, token: &Token<'_>, bytes: &[u8]) {
        let message = Message::of_engine(Kind::Reply, self.number, bytes);
        let peer = self.peers[token.source()] as usize;
        let send = || self.worker.send_directly(&self.streams, peer, &message);
        // An error has failed the job, and so reaches the program through its wait.
        if !(token.is_last && matches!(send(), Ok(Some(_)))) {
            self.answer(token.link, Kind::Reply, bytes);
        }
    }

    #[inline(always)]
    fn run(&self, Handlers { table, state }: &mut Handlers, mut token: Token<'_>) {
        let (handler, source) = (usize::from(token.message.label.handler), token.source());
        let Some((name, run)) = table.get_mut(handler).filter(|_| source < self.peers.len()) else {
            return self.report(&token, &handler.to_string(), "is not registered there");
        };
        if token.is_last && token.owes_reply() {
            self.worker.expect_send(self.peers[source] as usize);
        }
        match catch_unwind(AssertUnwindSafe(|| run(&mut token, &mut **state))) {
            Ok(Ok(())) if token.owes_reply() => self.reply(&token, &[]),
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.report(&token, name, &format!("has failed: {error}")),
            Err(panic) => {
                self.report(&token, name, &format!("has panicked: {}", text_of_panic(&*panic)))
            }
        }
    }

    #[cold]
    fn report(&self, token: &Token<'_>, name: &str, fate: &str) {
        let text = format!("the handler {name} of rank {} {fate}", self.worker.rank());
        let kind = if token.owes_reply() { Kind::Refusal } else { Kind::Failure };
        self.answer(token.link, kind, &text.as_bytes()[..text.len().min(FAILURE_BYTES_MAX)]);
    }

    pub(super) fn take_failure(&self) -> Result<()> {
        match self.failures.lock().take() {
            None => Ok(()),
            Some((first, 1)) => Err(first),
            Some((first, all)) => Err(error!(Handler, "{first} (the first of {all} failures)")),
        }
    }
}

impl Recipient for Service {
    fn handle(&self, link: LinkId, first: &Message<'_>, rest: &mut &[u64]) {
        let (mut handlers, mut message, mut next) = (self.handlers.lock(), first, None);
        let is_ours = |it: &Message<'_>| {
            matches!(it.kind, Kind::OneWay | Kind::Request) && it.label.messenger == self.number
        };
        loop {
            let (service, is_last) = (self, rest.is_empty());
            self.run(&mut handlers, Token { service, link, message, is_last, has_replied: false });
            let mut after = *rest;
            let Some(taken) = Message::take(&mut after).filter(is_ours) else { return };
            (message, *rest) = (next.insert(taken), after);
        }
    }

    fn note_failure(&self, error: Error) {
        self.failures.lock().get_or_insert((error, 0)).1 += 1;
    }
}

/// A message, as its handler sees it.
pub struct Token<'a> {
    service: &'a Service,
    link: LinkId,
    message: &'a Message<'a>,
    /// Whether it ends what has come from its sender.
    is_last: bool,
    has_replied: bool,
}

impl<'a> Token<'a> {
    /// The rank that sent it, in the messenger's group.
    #[inline]
    pub fn source(&self) -> usize {
        self.message.label.source as usize
    }

    /// Its arguments, which are aligned to 8 bytes.
    #[inline]
    pub fn arguments(&self) -> &'a [u8] {
        self.message.arguments
    }

    /// Its payload, which is aligned to 8 bytes.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        self.message.payload
    }

    /// Replies with up to 64 KiB, once. A request whose handler does not gets an empty reply, and
    /// the reply to a one-way message goes nowhere. The reply may arrive before the handler returns.
    #[inline]
    pub fn reply(&mut self, bytes: &[u8]) -> Result<()> {
        if self.has_replied {
            return Err(error!(Argument, "this message has had its reply; send a message instead"));
        }
        if bytes.len() > PAYLOAD_BYTES_MAX {
            return Err(too_long("reply", bytes.len()));
        }
        if self.owes_reply() {
            self.service.reply(self, bytes);
        }
        self.has_replied = true;
        Ok(())
    }

    /// Sends a one-way message through the same messenger. It never waits.
    #[inline]
    pub fn send(
        &self,
        target: usize,
        handler: usize,
        arguments: &[u8],
        payload: &[u8],
    ) -> Result<()> {
        let (peer, message) =
            self.service.prepare(Kind::OneWay, (target, handler), [arguments, payload])?;
        self.service.send_in_turn(peer, &message)
    }

    #[inline(always)]
    fn owes_reply(&self) -> bool {
        self.message.kind == Kind::Request && !self.has_replied
    }
}

#[cold]
fn too_long(part: &str, bytes: usize) -> Error {
    error!(
        Argument,
        "a {part} of {bytes} bytes exceeds {PAYLOAD_BYTES_MAX}; split it, or use a window"
    )
}

#[cold]
fn backlog_is_full() -> Error {
    error!(
        Exhausted,
        "handlers have queued {} MiB of messages; have the program send them in rounds",
        BACKLOG_BYTES_MAX >> 20
    )
}
