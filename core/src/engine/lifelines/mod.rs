//! Idle TCP connections by which the ranks of several nodes learn of a death or a cut link.
//!
//! A rank has one to each rank that is a power of two away. The kernel answers for its process: it
//! closes a dead one's connections, and acknowledges keep-alive probes for a stopped one. Whoever
//! sees a line break, or hears that one has, tells all its own.

mod forks;
mod line;
mod pulse;
#[cfg(test)]
mod tests;
mod watch;

use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use farside_providers::Patience;
use parking_lot::{Condvar, Mutex};

use self::line::{Line, Stage, Terms};
use self::pulse::Probes;
use super::loss::Loss;
use super::progress::spawn;
use crate::{Error, Result};

/// How long start-up waits for its lines. A slower one still counts from when it connects.
const CONNECTING: Duration = Duration::from_secs(2);

pub(super) struct Lifelines {
    terms: Terms,
    /// By rank, where each listens, once the job has exchanged that.
    addresses: OnceLock<Box<[Option<SocketAddr>]>>,
    state: Mutex<State>,
    changed: Condvar,
    probes: Probes,
    /// The thread, and a socket whose shutting ends it.
    thread: Mutex<Option<(JoinHandle<()>, UnixStream)>>,
}

#[derive(Default)]
struct State {
    listener: Option<TcpListener>,
    lines: Vec<Line>,
    /// The first that this rank has heard of.
    loss: Option<Loss>,
}

/// The ranks that `rank` connects to. As many connect to it.
fn dialled_by(rank: usize, size: usize) -> impl Iterator<Item = usize> {
    let distances = std::iter::successors(Some(1), |distance| Some(2 * distance));
    // Two ranks that are opposite each other need only one line.
    let is_needed = move |distance: &usize| 2 * distance + usize::from(rank >= *distance) <= size;
    distances.take_while(is_needed).map(move |distance| (rank + distance) % size)
}

/// For a provider that has no IP address of its own.
fn first_interface() -> Option<IpAddr> {
    let mut interfaces = if_addrs::get_if_addrs().ok()?;
    interfaces.retain(|it| it.is_oper_up() && !it.is_loopback() && !it.is_link_local());
    interfaces.iter().map(if_addrs::Interface::ip).min_by_key(IpAddr::is_ipv6)
}

impl Lifelines {
    /// It opens nothing yet.
    pub(super) fn new(rank: usize, secret: u64, timeout: Option<Duration>) -> Arc<Self> {
        let terms = Terms { rank, secret, timeout: timeout.unwrap_or(Patience::default().timeout) };
        let (addresses, state, changed, probes, thread) = Default::default();
        Arc::new(Self { terms, addresses, state, changed, probes, thread })
    }

    /// What lets a provider tell a stopped peer from one that it cannot reach.
    pub(super) fn patience(self: &Arc<Self>) -> Patience {
        let this = self.clone();
        let is_suspended = move |rank| {
            this.address_of(rank).is_some_and(|address| this.probes.is_suspended(address))
        };
        Patience { timeout: self.terms.timeout, is_suspended: Arc::new(is_suspended) }
    }

    /// Says where it listens, if it can anywhere.
    pub(super) fn listen(
        &self,
        loopback_suffices: bool,
        providers_own: Option<IpAddr>,
    ) -> Option<SocketAddr> {
        // A simulated rank has no sockets.
        #[cfg(test)]
        if farside_providers::sim::running_rank().is_some() {
            return None;
        }
        let loopback = loopback_suffices.then_some(Ipv4Addr::LOCALHOST.into());
        let ip = loopback.or(providers_own).or_else(first_interface);
        let listening = ip.ok_or_else(|| std::io::Error::other("no interface has an IP address"));
        let (listener, address) = (listening.and_then(line::listen))
            .inspect_err(|cause| tracing::warn!(%cause, "no lifelines: deaths may go unnoticed"))
            .ok()?;
        self.state.lock().listener = Some(listener);
        Some(address)
    }

    /// Connects, and has a thread call `on_loss` once the job has lost a rank.
    pub(super) fn start(
        self: &Arc<Self>,
        addresses: Box<[Option<SocketAddr>]>,
        on_loss: impl FnOnce(Loss) + Send + 'static,
    ) -> Result<()> {
        if addresses.iter().all(Option::is_none) {
            return Ok(());
        }
        let peers = dialled_by(self.terms.rank, addresses.len());
        self.addresses.get_or_init(|| addresses);
        let dial = |peer| Line::dial(peer, self.address_of(peer)?, &self.terms);
        let lines = peers.filter_map(dial).collect();
        self.state.lock().lines = lines;
        let (halt, halter) =
            UnixStream::pair().map_err(|cause| Error::system("create a socket", cause))?;
        let this = self.clone();
        let watch = move || _ = this.watch(&halt).map(on_loss);
        *self.thread.lock() = Some((spawn("farside-watch", watch)?, halter));

        let mut state = self.state.lock();
        let is_connecting = |state: &mut State| state.lines.iter().any(Line::is_connecting);
        if self.changed.wait_while_for(&mut state, is_connecting, CONNECTING).timed_out() {
            tracing::warn!("a lifeline has not connected yet: deaths may go unnoticed");
        }
        Ok(())
    }

    fn address_of(&self, rank: usize) -> Option<SocketAddr> {
        *self.addresses.get()?.get(rank)?
    }

    /// The job's loss, if news of one comes within `limit`.
    pub(super) fn await_loss(&self, limit: Duration) -> Option<Loss> {
        let may_come = |state: &mut State| {
            state.loss.is_none() && state.lines.iter().any(|line| line.stage == Stage::Trusted)
        };
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, may_come, limit);
        state.loss
    }

    /// Tells every line of `loss`, unless they have been told of one.
    pub(super) fn spread(&self, loss: Loss) {
        let mut state = self.state.lock();
        if state.loss.is_none() {
            state.loss = Some(loss);
            state.lines.iter().for_each(|line| line.say(loss.word(), &self.terms));
            self.changed.notify_all();
        }
    }

    /// Ends the thread, and closes every socket.
    pub(super) fn close(&self) {
        if let Some((thread, halter)) = self.thread.lock().take() {
            let _ = halter.shutdown(Shutdown::Both);
            let _ = thread.join();
        }
        let mut state = self.state.lock();
        (state.listener, state.lines) = (None, Vec::new());
        self.probes.close();
    }
}
