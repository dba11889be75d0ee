//! Bringing the job up on all ranks together. Each step succeeds everywhere or nowhere.
//!
//! | Step | Through | In it the ranks |
//! |---|---|---|
//! | 1 | The launcher | Compare their versions, and greet the others on their `machine` |
//! | 2 | The launcher | Say whose files they cannot open. Two share a node only if each has opened the other's |
//! | 3, with several nodes | The launcher | Open the `network`, compare its kind, and learn their first partners' addresses |
//! | 4 | The launcher | Say that they have connected, and started their threads |
//! | 5, in a large job of several nodes | The network | `spread` the other addresses, once to each node |
//!
//! The launcher's steps are those of an `exchange`, which brings one rank's error to all. A failure in
//! the last step is like any later one, and reaches the others as the loss of a rank.

mod exchange;
mod machine;
mod network;
mod spread;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use farside_providers::{AnyTransport, Config, Registration, Transport};

use self::exchange::Exchange;
use self::machine::Machine;
use self::network::Opening;
use super::Job;
use super::bootstrap::Bootstrap;
use super::departure::Departure;
use super::detector::Detector;
use super::keepalive::Keepalive;
use super::provider::{Custom, Provider};
use super::settings::Settings;
use crate::clock::Clock;
use crate::worker::{Endpoint, Entry, Environment, Roster, Terms, Ticker, Worker};
use crate::{Error, Result};

fn configure(
    exchange: &Exchange<'_>,
    machine: &Machine,
    settings: &Settings,
    keepalive: &Arc<Keepalive>,
) -> Config {
    Config {
        rank: exchange.rank,
        ranks: exchange.size,
        local_rank: machine.ranks.partition_point(|&(peer, _)| peer < exchange.rank),
        local_ranks: machine.ranks.len(),
        device: settings.device.clone(),
        port: settings.port,
        gid_index: settings.gid_index,
        path: settings.path,
        connections: settings.connections,
        loopback_suffices: machine.loopback_suffices,
        peer_timeout: keepalive.peer_timeout(),
    }
}

/// Enters the ranks of a job that has one node.
fn enter_neighbours(roster: &Roster) {
    let entry = Entry::default().encode();
    roster.set_entry_bytes(entry.len());
    (0..roster.ranks()).for_each(|rank| roster.enter(rank, &entry));
}

impl Job {
    /// Takes the place of [`start`](Self::start) on a rank that cannot even try, so that the others
    /// get its error instead of waiting for it. Returns what they get.
    pub(crate) fn refuse(bootstrap: &dyn Bootstrap, error: Error) -> Error {
        Exchange::new(bootstrap).map_or_else(|error| error, |it| machine::refuse(&it, error))
    }

    pub(crate) fn start(
        bootstrap: Arc<dyn Bootstrap>,
        settings: &Settings,
        clock: Clock,
        custom: Option<Custom<'_>>,
    ) -> Result<Arc<Self>> {
        let exchange = Exchange::new(&*bootstrap)?;
        let Exchange { rank, size, .. } = exchange;
        let _span = tracing::info_span!("init", rank, size).entered();
        let (mut own, responder, machine) = machine::meet(&exchange, settings)?;
        let are_processes = matches!(clock, Clock::Real(_));
        let placements = machine.ranks.iter().map(|(_, greeting)| &greeting.placement);
        let is_oversubscribed = are_processes && own.placement.is_oversubscribed(placements);
        let keepalive = Keepalive::new(rank, responder.secret, settings.link_timeout);
        let environment = Environment {
            ranks: size,
            responder: Arc::new(responder),
            clock,
            ticker: Ticker::default(),
            streams: Arc::default(),
            times_waits: settings.profile.is_some(),
        };
        let (leader, neighbours) = (machine.node[0].0, machine.node.len());
        let node = own.open_node(&exchange, &machine);

        let (mut provider, mut has_listeners, mut needs_spreading) = (Provider::Shm, false, false);
        let connected = if machine.is_one_node {
            // One node needs no network, but asking for one that is missing is still an error.
            let missing = settings.provider.as_ref().map_or(Ok(()), |it| it.devices().map(drop));
            let node = missing.and(node).inspect(|(_, roster)| enter_neighbours(roster));
            node.map(|node| (node, None))
        } else {
            let config = configure(&exchange, &machine, settings, &keepalive);
            let named = custom.as_ref().map(|it| it.provider.clone()).or(settings.provider.clone());
            provider = named.clone().unwrap_or_else(Provider::best);
            let _span = tracing::info_span!("open", %provider).entered();
            let opened = node.and_then(|node| {
                let transport = custom
                    .map_or_else(|| provider.open_network(&config), |it| (it.open)(&config))?;
                let listen = || keepalive.listen(config.loopback_suffices, transport.ip_address());
                let (listener, is_default) =
                    (are_processes.then(listen).flatten(), named.is_none());
                let opening =
                    Opening { transport, provider: &provider, is_default, leader, listener };
                let (endpoint, card, overview) = opening.describe(&environment, settings)?;
                Ok(((node, endpoint), card, overview))
            });
            let ((node, mut endpoint), cards, overview) = exchange.step(opened)?;
            overview.check_alike(&exchange)?;
            has_listeners = overview.has_listeners();
            needs_spreading = overview.needs_spreading(&exchange);
            let connected = overview.connect(&exchange, &cards, (&mut endpoint, &node.1), settings);
            connected.map(|()| (node, Some(endpoint)))
        };
        drop(machine);
        let tell_all = |error| exchange.agree::<()>(Err(error)).expect_err("it is ours");
        let ((arena, roster), network) = connected.map_err(tell_all)?;
        let node = Endpoint::new(AnyTransport::Shm(own.shm), 0, &environment).map_err(tell_all)?;
        if rank == leader && !needs_spreading {
            // SAFETY: this rank has entered all, and the others have yet to pass the last step.
            unsafe { roster.index() };
        }

        let segments = Arc::new(own.segments);
        let detector = Arc::new(Detector {
            rank,
            has_network: network.is_some(),
            bootstrap: bootstrap.clone(),
            segments: are_processes.then(|| segments.clone()),
            arenas: arena.mapped.clone(),
            keepalive,
            has_finished: false.into(),
        });
        let capabilities =
            (node.capabilities().clone(), network.as_ref().map(|it| it.capabilities().clone()));
        let pins =
            capabilities.1.as_ref().is_some_and(|it| it.registration() != Registration::Unpinned);
        let (stuck_after, supervisor) = (settings.stuck_after, detector.clone());
        let terms = Terms { environment, roster, is_oversubscribed, stuck_after, supervisor };
        let worker = Worker::primary_of(terms, node, network);
        let job = Arc::new(Self {
            rank,
            provider,
            node: capabilities.0,
            network: capabilities.1,
            may_batch: settings.batches,
            eager_members: settings.eager_members,
            may_keep_memory_private: neighbours == 1 && !pins,
            segments,
            arena,
            releases: Arc::default(),
            departure: Departure::new(worker.clone(), detector.clone()),
            counts: settings.stats.then(Arc::default),
            races: settings.races.then(|| super::races::start(&worker)),
            heap: Default::default(),
            kept: Default::default(),
            detector,
            worker,
        });
        tracing::info!(provider = %job.provider, is_oversubscribed, "connected");
        let spread = |()| match needs_spreading {
            true => spread::spread(&job.worker, neighbours),
            false => Ok(()),
        };
        exchange
            .agree(job.start_profile(settings).and_then(|()| job.start_threads(has_listeners)))
            .and_then(spread)
            .inspect_err(|_| job.stop())?;
        Ok(job)
    }

    fn start_threads(&self, has_listeners: bool) -> Result<()> {
        if self.network.is_some() || self.races.is_some() {
            self.worker.serve_in_background()?;
        }
        if !has_listeners {
            return Ok(());
        }
        let (worker, detector) = (self.worker.clone(), self.detector.clone());
        let roster = worker.roster().clone();
        let address_of = move |rank| postcard::from_bytes(roster.entry(rank)?.listener).ok()?;
        self.detector.keepalive.start(self.size(), address_of, move |loss| {
            // Peers that have not finished yet may still need our provider's acknowledgements.
            if !detector.has_finished.load(Ordering::Relaxed) {
                worker.fail(detector.report(loss));
            }
        })
    }
}
