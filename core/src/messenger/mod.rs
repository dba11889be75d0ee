//! Active messages, as the raw API has them. `worker/streams/` carries them, and
//! `worker/handlers.rs` decides on which thread they are handled.

mod reply;
mod service;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use farside_profile::{Cause, Reason};
use farside_providers::shm::is_forked_child;
use parking_lot::Mutex;

pub use self::reply::Reply;
pub(crate) use self::service::State;
pub use self::service::Token;
use self::service::{Handlers, Run, Service};
use crate::error::error;
use crate::group::{Call, Control};
use crate::job::block::Block;
use crate::message::envelope::{self, Kind, Message};
use crate::stderr::tell;
use crate::{Group, Result};

const HANDLERS_MAX: usize = 1 << 16;

/// Sends active messages within a group: bytes for a *handler*, which runs at their target.
///
/// Every call copies its buffers. [The typed messenger](crate::Messenger) says where and in what
/// order handlers run, and what they may call.
///
/// ```
/// use farside::World;
/// use farside::raw::Messenger;
///
/// let world = World::init()?;
/// let messenger = Messenger::new(&world)?;
/// let shout = messenger.register(|token| token.reply(&token.payload().to_ascii_uppercase()))?;
/// let next = (world.rank() + 1) % world.size();
/// let reply = messenger.request(next, shout, &[], b"hello")?;
/// assert_eq!(reply.wait(<[u8]>::to_vec)?, b"HELLO");
/// # Ok::<(), farside::Error>(())
/// ```
pub struct Messenger {
    service: Arc<Service>,
    group: Group,
    /// Its number among what was made on the group, and the words by which the members agree that
    /// all have dropped it.
    serial: u64,
    control: Arc<Control>,
    tells_races: bool,
}

impl Messenger {
    /// The most that a message's arguments may take, on any provider.
    pub const ARGUMENT_BYTES_MAX: usize = envelope::ARGUMENT_BYTES_MAX;
    /// The most that a payload or a reply may take, on any provider.
    pub const PAYLOAD_BYTES_MAX: usize = envelope::PAYLOAD_BYTES_MAX;

    /// Makes a messenger with no handlers. Collective.
    pub fn new(group: &Group) -> Result<Self> {
        Self::with_state(group, Box::new(()))
    }

    pub(crate) fn with_state(group: &Group, state: Box<State>) -> Result<Self> {
        let worker = &group.job().worker;
        let tells_races = group.job().races.as_ref().inspect(|it| it.expect_unseen()).is_some();
        let mut collective = group.collective(Call::Messenger)?;
        let (serial, (streams, block), offsets) = collective.exchange_for_new(|| {
            let (streams, block) =
                (worker.open_streams()?, Block::allocate(group.job(), group.size())?);
            let offset = block.name();
            Ok(((streams, block), offset))
        })?;
        let control =
            Control::new(block, group.members().clone(), offsets.into_iter().collect(), None);
        // Another thread may be taking the same number for a messenger of another group.
        let number = loop {
            let ours = streams.next_number.load(Ordering::Relaxed);
            let number = collective.combine(ours, |most, theirs| *most = theirs.max(*most))?;
            let next = number.checked_add(1).ok_or_else(|| {
                error!(Exhausted, "the ranks have made {number} messengers; keep one for longer")
            })?;
            let is_free = streams.next_number.fetch_max(next, Ordering::Relaxed) <= number;
            if collective.combine(is_free, |all, theirs| *all &= theirs)? {
                break number;
            }
        };
        let service = Arc::new(Service {
            worker: worker.clone(),
            streams: streams.clone(),
            number,
            rank: group.rank(),
            peers: group.members().peers.clone(),
            handlers: Mutex::new(Handlers { table: Vec::new(), state }),
            registered: 0.into(),
            has_sent: false.into(),
            failures: Mutex::default(),
        });
        streams.take_turn().add_recipient(number, Arc::downgrade(&service) as _);
        group.adopt(serial);
        Ok(Self { service, group: group.clone(), serial, control: control.into(), tells_races })
    }

    /// Adds a handler, and gives its number: 0 for the first, and so on. Collective.
    ///
    /// What it returns as an error, or a panic of its, becomes an error at the message's sender.
    pub fn register(
        &self,
        mut handler: impl FnMut(&mut Token<'_>) -> Result<()> + Send + 'static,
    ) -> Result<usize> {
        self.register_as(("", [0; 3]), Box::new(move |token, _| handler(token)), || {})
    }

    /// The typed API gives a name and the sizes of what the handler takes, on which the members must
    /// agree. `on_added` runs before any member can send to it.
    pub(crate) fn register_as(
        &self,
        (name, sizes): (&str, [usize; 3]),
        run: Box<Run>,
        on_added: impl FnOnce(),
    ) -> Result<usize> {
        let (service, collective) = (&self.service, self.group.collective(Call::Register)?);
        let handler = service.registered.load(Ordering::Relaxed);
        let ours = Some((service.number, name.to_owned(), sizes));
        let name = if name.is_empty() { handler.to_string() } else { name.to_owned() };
        let keep_if_same = |known: &mut Option<_>, theirs| {
            *known = known.take().filter(|it| Some(it) == Option::as_ref(&theirs))
        };
        if collective.combine(ours, keep_if_same)?.is_none() {
            return Err(error!(
                Mismatch,
                "the ranks differ on the handler {name} or on its messenger; register the same \
                 types in the same order"
            ));
        }
        if handler == HANDLERS_MAX {
            return Err(error!(
                Exhausted,
                "a messenger takes {HANDLERS_MAX} handlers; make another"
            ));
        }
        self.exclusive(|| {
            service.handlers.lock().table.push((name, run));
            service.registered.store(handler + 1, Ordering::Relaxed);
            on_added();
        })?;
        collective.confirm(Ok(handler))
    }

    /// Sends a one-way message to `target`'s handler with that number.
    ///
    /// Messages to one rank share frames, and leave within 3 ms at the latest. The call waits while
    /// too many have yet to be handled, except in a handler.
    #[inline]
    pub fn send(
        &self,
        target: usize,
        handler: usize,
        arguments: &[u8],
        payload: &[u8],
    ) -> Result<()> {
        let service = &self.service;
        let (peer, message) =
            service.prepare(Kind::OneWay, (target, handler), [arguments, payload])?;
        if self.tells_races {
            self.tell_races()?;
        }
        if service.streams.has_turn() {
            return service.send_in_turn(peer, &message);
        }
        if self.post(peer, &message)?.1 {
            // A program that only sends would otherwise share its endpoints with the progress thread.
            service.worker.poll_as_waiter()?;
        }
        Ok(())
    }

    /// Sends a message whose handler's reply is wanted. It leaves at once, unless an earlier request
    /// to `target` is under way: then it batches until something waits.
    #[inline]
    pub fn request(
        &self,
        target: usize,
        handler: usize,
        arguments: &[u8],
        payload: &[u8],
    ) -> Result<Reply<'_>> {
        let service = &self.service;
        service.peers.get(target).inspect(|&&peer| service.worker.expect_send(peer as usize));
        service.streams.check_not_in_handler("make a request")?;
        let (peer, message) =
            service.prepare(Kind::Request, (target, handler), [arguments, payload])?;
        if self.tells_races {
            self.tell_races()?;
        }
        if let Some(place) = service.worker.send_directly(&service.streams, peer, &message)? {
            service.note_sent();
            return Ok(Reply::new(service, peer, place));
        }
        self.post(peer, &message).map(|(place, _)| Reply::new(service, peer, place))
    }

    /// Queues a message. Gives the place of the reply, and whether a frame has left.
    #[inline(always)]
    fn post(&self, peer: usize, message: &Message<'_>) -> Result<(usize, bool)> {
        let (worker, streams) = (&self.service.worker, &*self.service.streams);
        let place = match streams.change(|queues| queues.offer(peer, message)) {
            Some(place) => place,
            None => self.wait_for_room(peer, message)?,
        };
        self.service.note_sent();
        Ok((place, streams.has_work() && worker.transmit(streams)?))
    }

    /// A handler can pass order on through any memory of its process.
    #[cold]
    fn tell_races(&self) -> Result<()> {
        self.group.job().races.as_ref().map_or(Ok(()), |it| it.lose_order("active messages"))
    }

    #[inline(never)]
    fn wait_for_room(&self, peer: usize, message: &Message<'_>) -> Result<usize> {
        let (worker, streams) = (&self.service.worker, &*self.service.streams);
        let what = || format!("handlers to catch up, so that it can send to rank {peer}");
        let cause = || Cause::in_call("send", Reason::Handler, Some(peer));
        worker.wait_for((what, cause), || Ok(streams.change(|queues| queues.offer(peer, message))))
    }

    /// Returns once the messages that this rank has sent have been handled. What their handlers sent
    /// may still be on its way.
    ///
    /// If any that has no reply has failed since the last flush, it gives the first such error.
    pub fn flush(&self) -> Result<()> {
        self.service.worker.check_not_in_handler("flush messages")?;
        self.service.worker.flush_messages()?;
        self.service.take_failure()
    }

    /// Returns once every message that any member sent before its call has been handled, and so has
    /// every one that those handlers sent through this messenger, however far that leads. Collective.
    ///
    /// It gives the errors that [`flush`](Self::flush) would, to their senders alone. A member that
    /// has returned may send again before another has returned.
    pub fn quiesce(&self) -> Result<()> {
        let (service, collective) = (&self.service, self.group.collective(Call::Quiesce)?);
        // Rounds of a flush and an agreement. If no member has sent since the start of the last
        // round, there was a moment between the two with no message under way and no handler running.
        let mut is_first = true;
        loop {
            // Acquire pairs with the Release store in `note_sent`.
            let has_sent = service.has_sent.swap(false, Ordering::Acquire);
            service.worker.flush_messages()?;
            let ours = (has_sent || is_first, service.number, service.number);
            let (has_any_sent, least, most) = collective.combine(ours, |known, theirs| {
                *known = (known.0 || theirs.0, known.1.min(theirs.1), known.2.max(theirs.2));
            })?;
            if least != most {
                return Err(error!(
                    Mismatch,
                    "the ranks quiesce different messengers; keep one order"
                ));
            }
            if !has_any_sent {
                return service.take_failure();
            }
            is_first = false;
        }
    }

    /// Runs `body` while no handler of this rank runs, so that it can use what they use. It may call
    /// only what a handler may.
    pub fn exclusive<R>(&self, body: impl FnOnce() -> R) -> Result<R> {
        let (worker, streams) = (&self.service.worker, &*self.service.streams);
        worker.check_not_in_handler("exclude handlers")?;
        let turn = streams.take_turn();
        let outcome = body();
        drop(turn);
        if streams.has_work() {
            worker.poll_as_waiter()?;
        }
        Ok(outcome)
    }

    pub(crate) fn with<R>(&self, body: impl FnOnce(&mut State) -> R) -> Result<R> {
        self.exclusive(|| body(&mut *self.service.handlers.lock().state))
    }
}

/// Dropping a messenger flushes it, and is not collective. Its handlers go on until every member has
/// dropped theirs, and messages of handlers that are still under way then are discarded.
impl Drop for Messenger {
    fn drop(&mut self) {
        let service = &self.service;
        let resources = (service.clone(), self.control.clone());
        if is_forked_child() || service.worker.check_health().is_err() {
            return self.group.job().keep_for_ever(resources);
        }
        if !std::thread::panicking() && !service.streams.has_turn() {
            // A failure of the job reaches the program through its next wait.
            let _ = service.worker.flush_messages();
        }
        self.group.retire_child(self.serial, &self.control, resources);
        if let Err(error) = service.take_failure() {
            let rank = service.worker.rank();
            tell(&format!("farside: rank {rank} has dropped a messenger with an error: {error}\n"));
        }
    }
}

impl fmt::Debug for Messenger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Messenger").field("group", &self.group).finish_non_exhaustive()
    }
}
