//! When active messages leave, and when their handlers run.
//!
//! Handlers run in a wait for another rank's program, and on the progress thread. A wait for an
//! endpoint runs none, since it may be in the middle of an operation. It wakes that thread instead.
//! All messages travel between primary workers.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use farside_profile::{Cause, Reason};
use scopeguard::ScopeGuard;

use super::streams::{Queues, Streams};
use super::threads::is_ours;
use super::timer::Tick;
use super::{Lane, Worker};
use crate::Result;
use crate::error::error;
use crate::message::envelope::Message;
use crate::message::stream::StreamHeader;

/// How long a handler may wait for another rank's program, which may be waiting for a handler.
const HANDLER_WAIT_MAX: Duration = Duration::from_secs(5);

impl Worker {
    /// None until this rank makes its first messenger.
    #[inline(always)]
    pub(crate) fn streams(&self) -> Option<&Streams> {
        self.pool.terms.environment.streams.get().map(Arc::as_ref)
    }

    /// Readies this rank for active messages. Only on the primary worker.
    pub(crate) fn open_streams(self: &Arc<Self>) -> Result<&Arc<Streams>> {
        self.serve_in_background()?;
        let environment = &self.pool.terms.environment;
        let header = StreamHeader::new(self.responder().secret, self.rank());
        let open = || Streams::new(header, self.size(), environment.ticker.clone()).into();
        Ok(environment.streams.get_or_init(open))
    }

    /// An error if the calling thread is in a handler.
    #[inline(always)]
    pub(crate) fn check_not_in_handler(&self, action: &str) -> Result<()> {
        self.streams().map_or(Ok(()), |streams| streams.check_not_in_handler(action))
    }

    /// Handles messages that have arrived, and sends what is due. Says whether it did either.
    #[inline(always)]
    pub(super) fn run_handlers(&self) -> Result<bool> {
        match self.streams() {
            Some(streams) if streams.has_work() || streams.is_overdue() => {
                self.primary().attend_to(streams)
            }
            _ => Ok(false),
        }
    }

    #[inline(never)]
    fn attend_to(&self, streams: &Streams) -> Result<bool> {
        self.check_health()?;
        if streams.is_overdue() {
            streams.catch_up();
        }
        if streams.delegating_waits.load(Ordering::Relaxed) > 0 && !is_ours() {
            self.delegate_handlers();
            return self.transmit(streams);
        }
        // A handler's own panic is caught. As with the idle hook, any other must stop the endpoints.
        let fail =
            |()| _ = self.fail(error!(System, "the state of a messenger has panicked in its drop"));
        let on_panic = scopeguard::guard((), fail);
        let transmit = || self.transmit(streams);
        let has_handled = if streams.is_closed() { Ok(false) } else { streams.dispatch(transmit) };
        ScopeGuard::into_inner(on_panic);
        Ok(has_handled.map_err(|error| self.fail(error))? | (streams.has_work() && transmit()?))
    }

    /// Has the progress thread do that, if there is need.
    #[inline(always)]
    pub(crate) fn delegate_handlers(&self) {
        if self.streams().is_some_and(Streams::needs_ringing) {
            self.responder().ring();
        }
    }

    /// For a wait whose end a handler may need. On this thread, that handler would wait for good.
    pub(crate) fn delegating_handlers<T>(&self, wait: impl FnOnce() -> T) -> T {
        let waits = self.streams().map(|streams| &streams.delegating_waits);
        waits.map(|waits| waits.fetch_add(1, Ordering::Relaxed));
        scopeguard::defer! { waits.map(|waits| waits.fetch_sub(1, Ordering::Relaxed)); }
        wait()
    }

    /// Sends the frames that are due, as far as the transports take them. Says whether any has left.
    #[inline]
    pub(crate) fn transmit(&self, streams: &Streams) -> Result<bool> {
        let (mut has_sent, mut turns) = (false, usize::MAX);
        while turns > 0
            && streams.has_work()
            && let Some((due, peer)) = streams.inspect(|it| it.first_due())
        {
            turns = turns.min(due) - 1;
            self.attempt(self.lane_to(peer), |endpoint| {
                let mut failure = None;
                let send = |stream: &mut _| match endpoint.transmit(peer, stream, streams.header) {
                    Ok(has_left) => has_sent |= has_left,
                    Err(error) => failure = Some(error),
                };
                streams.change(|queues| queues.transmit_first(peer, send));
                failure.map_or(Ok(Some(())), Err)
            })?;
        }
        Ok(has_sent)
    }

    /// Says that a message for `peer` is about to be sent directly. It is only a hint.
    #[inline(always)]
    pub(crate) fn expect_send(&self, peer: usize) {
        if self.lane_to(peer) == Lane::Node
            && let Some(mut endpoint) = self.node.lock_as_owner()
        {
            endpoint.expect_send(peer);
        }
    }

    /// Sends a request or a reply without queueing it, if that can be done. If it has left, this
    /// gives the place of a request's reply.
    #[inline(always)]
    pub(crate) fn send_directly(
        &self,
        streams: &Streams,
        peer: usize,
        message: &Message<'_>,
    ) -> Result<Option<usize>> {
        if streams.is_closed() {
            return Ok(None);
        }
        self.attempt(self.lane_to(peer), |endpoint| {
            let send = |it: &mut _| endpoint.send_directly(peer, it, streams.header, message);
            streams.inspect(|queues| queues.send_directly(peer, message.kind, send))
        })
    }

    /// Sends the messages that are batching, for which a peer may be waiting. It never waits.
    #[inline]
    pub(crate) fn send_message_batches(&self) -> Result<()> {
        let Some(streams) = self.streams().filter(|it| it.is_batching()) else { return Ok(()) };
        streams.change(Queues::close_batches);
        self.primary().transmit(streams).map(drop)
    }

    /// Returns once the messages that this rank has sent so far have been handled.
    pub(crate) fn flush_messages(&self) -> Result<()> {
        let Some(streams) = self.streams() else { return Ok(()) };
        let describe = || "the handlers of the messages that it has sent".into();
        let what = (describe, || Cause::in_call("flush of messages", Reason::Handler, None));
        let number = self.wait_for(what, || Ok(streams.change(Queues::begin_flush)))?;
        self.wait_for(what, || Ok(streams.inspect(|it| it.has_flushed(number)).then_some(())))
    }

    /// From here on no handler runs, and no message leaves.
    pub(crate) fn close_streams(&self) {
        self.streams().inspect(|streams| streams.close());
    }

    /// Ticks the streams' timer, and sends what nobody else has.
    pub(super) fn tick_streams(&self) -> Tick {
        let is_alive = |streams: &&Streams| !streams.is_closed() && self.failure().is_none();
        let Some(streams) = self.streams().filter(is_alive) else { return Tick::Asleep };
        let tick = streams.tick();
        if tick == Tick::Expired {
            streams.catch_up();
            // A failure reaches the program through its next wait.
            let _ = self.transmit(streams);
            if streams.has_work() {
                self.responder().ring();
            }
        }
        tick
    }

    /// Fails the job if a handler's wait for `what`, first seen at `since`, has lasted too long.
    /// The wait cannot just end, as it may be one step of a protocol.
    pub(super) fn limit_handlers_wait(
        &self,
        since: &mut Option<Duration>,
        what: &dyn Fn() -> String,
    ) -> Result<()> {
        let now = self.streams().is_some_and(Streams::has_turn).then(|| self.clock().now());
        if now.is_none_or(|now| now < *since.get_or_insert(now) + HANDLER_WAIT_MAX) {
            return Ok(());
        }
        Err(self.fail(error!(
            Handler,
            "a handler of rank {} has waited {HANDLER_WAIT_MAX:?} for {}; wait outside handlers",
            self.rank(),
            what()
        )))
    }
}
