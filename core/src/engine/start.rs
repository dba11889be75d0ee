//! Bringing the engine up on all ranks together. Each step succeeds everywhere or nowhere.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use farside_providers::shm::{Extent, Segment, Segments, Shm};
use farside_providers::{Access, Completion, Config, Endpoint, Registration, Remote, Transport};
use serde::{Deserialize, Serialize};

use super::arena::Arena;
use super::keepalive::{Address, Keepalive};
use super::{Common, Engine, Runtime, Traits};
use crate::agent::{Agent, Alarm};
use crate::agreement::{agree, exchange};
use crate::bootstrap::{self, Bootstrap, Placement, nodes};
use crate::error::error;
use crate::link::Link;
use crate::provider::UnusedDevice;
use crate::settings::Settings;
use crate::stderr::tell;
use crate::{Error, Provider, Result};

/// What a rank says first.
#[derive(Serialize, Deserialize)]
struct Greeting {
    placement: Placement,
    /// Rank 0's becomes the job's.
    secret: u64,
    segments: Vec<u8>,
    mailbox: Vec<u8>,
    arena: Extent,
    warnings: Vec<String>,
}

/// What a rank says once it has opened the network.
#[derive(Serialize, Deserialize)]
struct NetworkCard {
    provider: String,
    batches: bool,
    address: Vec<u8>,
    arena: Remote,
    completes_before_visible: bool,
    listener: Option<Address>,
    /// Whether it has fallen back to TCP on a machine with RDMA hardware.
    has_unused_device: bool,
}

/// What a rank can make before it has heard from the others.
struct Own {
    placement: Placement,
    segments: Segments,
    shm: Shm,
    arena: Arc<Segment>,
}

impl Own {
    fn new(rank: usize, size: usize, settings: &Settings) -> Result<((Self, Alarm), Greeting)> {
        let segments = Segments::new(rank)?;
        let own = Self {
            placement: Placement::here(rank, settings.ranks_per_node)?,
            shm: Shm::open()?,
            arena: segments.create(Arena::bytes(size), 1)?,
            segments,
        };
        let greeting = Greeting {
            placement: own.placement.clone(),
            secret: getrandom::u64()
                .map_err(|cause| error!(System, "no random numbers: {cause}"))?,
            segments: own.segments.address(),
            mailbox: own.shm.address(),
            arena: own.arena.extent(),
            warnings: settings.warnings.clone(),
        };
        Ok(((own, Alarm::new()?), greeting))
    }
}

/// For each rank, the lowest rank of its node. Ranks in one place may still be kept from each
/// other's memory, by their users or by what `/proc` shows them, so each tries.
fn find_nodes(
    rank: usize,
    greetings: &[Greeting],
    all_gather: impl Fn(&[u8]) -> Result<Vec<Vec<u8>>>,
) -> Result<Box<[u32]>> {
    let places = || greetings.iter().map(|greeting| greeting.placement.place());
    let here = greetings[rank].placement.place();
    let find_strangers = || {
        let (mut strangers, mut next) = (Vec::new(), None);
        for (peer, _) in places().enumerate().filter(|&(peer, at)| at == here && peer != rank) {
            if let Some(cause) = Shm::obstacle(&greetings[peer].mailbox)? {
                tracing::warn!(peer, %cause, "cannot open its memory: using the network");
                strangers.push(peer as u32);
            } else if next.is_none_or(|next| next < rank && rank < peer) {
                next = Some(peer);
            }
        }
        let refuser = match next {
            Some(next) if !Shm::can_copy(&greetings[next].mailbox)? => Some(next),
            _ => None,
        };
        Ok((strangers, refuser))
    };
    let (strangers, refusers): (Vec<_>, Vec<_>) =
        agree(find_strangers(), &all_gather)?.into_iter().unzip();
    // Only a rank whose neighbour cannot copy from it changes who may, since it may allow more.
    if refusers.contains(&Some(rank)) {
        Shm::allow_copies();
    }
    if refusers.iter().any(Option::is_some) {
        agree(Ok(()), &all_gather)?;
    }
    Ok(nodes::divide(places(), &strangers))
}

/// Refuses ranks that have opened different networks, or would use one in different ways.
fn check_alike(
    cards: &[NetworkCard],
    rank: usize,
    all_gather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>>,
) -> Result<()> {
    let first = &cards[0];
    if let Some(odd) = cards.iter().position(|card| card.provider != first.provider) {
        let (usual, other) = (&first.provider, &cards[odd].provider);
        // Unless the user chose them, one of the two ranks lacks what the other has: ask it why.
        let lack = [(0, other), (odd, usual)].into_iter().find(|&(asked, _)| asked == rank);
        let lack = lack.and_then(|(_, rival)| {
            let cause = rival.parse().and_then(|rival: Provider| rival.devices()).err()?;
            Some(format!("; rank {rank} cannot use {rival}: {cause}"))
        });
        let lacks: String = agree(Ok(lack), all_gather)?.into_iter().flatten().collect();
        return Err(error!(
            Mismatch,
            "rank 0 has provider {usual} but rank {odd} has {other}; set FARSIDE_PROVIDER to the \
             same on every rank{lacks}"
        ));
    }
    // It decides who performs atomics, and two actors would lose updates.
    match cards.iter().position(|card| card.batches != first.batches) {
        Some(odd) => Err(error!(
            Mismatch,
            "ranks 0 and {odd} differ in FARSIDE_BATCH; set it to the same on every rank"
        )),
        None => Ok(()),
    }
}

impl Engine {
    /// Takes the place of [`start`](Self::start) on a rank that cannot even try, so that the others
    /// get its error instead of waiting for it. Returns what they get.
    pub(crate) fn refuse(bootstrap: &dyn Bootstrap, error: Error) -> Error {
        let greet = |bytes: &[u8]| bootstrap::first_all_gather(bootstrap, bytes);
        let agreed =
            bootstrap::numbering(bootstrap).and_then(|_| agree::<Greeting>(Err(error), greet));
        agreed.err().expect("our own outcome was among those agreed on")
    }

    pub(crate) fn start(bootstrap: Arc<dyn Bootstrap>, settings: &Settings) -> Result<Arc<Self>> {
        let (rank, size) = bootstrap::numbering(&*bootstrap)?;
        let all_gather = |bytes: &[u8]| bootstrap::all_gather(&*bootstrap, bytes);
        let _span = tracing::info_span!("init", rank, size).entered();
        let greet = |bytes: &[u8]| bootstrap::first_all_gather(&*bootstrap, bytes);
        let ((own, alarm), greetings) = exchange(Own::new(rank, size, settings), greet)?;
        if rank == 0 {
            let warnings = BTreeSet::from_iter(greetings.iter().flat_map(|g| &g.warnings));
            warnings.iter().for_each(|warning| tell(&format!("farside: {warning}\n")));
        }

        let placements: Vec<_> = greetings.iter().map(|g| g.placement.clone()).collect();
        let nodes = find_nodes(rank, &greetings, all_gather)?;
        let is_crowded = own.placement.is_crowded(&placements);
        let agent = Arc::new(Agent::new(greetings[0].secret, rank, own.arena.clone(), alarm));

        let keepalive = Keepalive::new(rank, agent.secret, settings.link_timeout);
        let mut network = None;
        if nodes.iter().any(|&node| node != 0) {
            let config = Config {
                rank,
                ranks: size,
                local_rank: own.placement.count_on_machine(&placements[..rank]),
                device: settings.device.clone(),
                port: settings.port,
                gid_index: settings.gid_index,
                loopback_suffices: placements
                    .iter()
                    .all(|p| p.shares_loopback_with(&own.placement)),
                prefers_frames: settings.batches,
                patience: keepalive.peer_timeout(),
            };
            let opened = open_network(settings, &config, &own.arena, &agent, &keepalive);
            let (link, cards) = exchange(opened, all_gather)?;
            check_alike(&cards, rank, all_gather)?;
            if cards.iter().position(|card| card.has_unused_device) == Some(rank)
                && let Some(device) = UnusedDevice::find()
            {
                tell(&format!("farside: {}\n", device.warning(rank)));
            }
            network = Some((link, cards));
        }

        let connected = (|| {
            match (&mut network, &settings.provider) {
                (Some((link, cards)), _) => connect_network(link, cards, settings)?,
                // One node needs no network, but asking for one that is missing is still an error.
                (None, Some(provider)) => _ = provider.devices()?,
                (None, None) => {}
            }
            let is_neighbour = |peer: usize| nodes[peer] == nodes[rank];
            connect_node(own, &greetings, is_neighbour, &agent)
        })();
        // Most of what a rank holds at this point, in a large job.
        drop((greetings, placements));
        let (segments, node_link, arenas) = match connected {
            Ok(connected) => connected,
            Err(error) => return Err(agree::<()>(Err(error), all_gather).expect_err("it is ours")),
        };

        let (network_link, cards) = network.unzip();
        let cards = cards.unwrap_or_default();
        let links: Vec<_> = std::iter::once(node_link).chain(network_link).collect();
        let needs_progress = links.iter().any(|link| {
            link.capabilities().needs_target_progress()
                || link.capabilities().rma.is_none() && links.len() > 1
        });
        let connector = links.iter().find_map(Link::connector);
        let is_alone = nodes.iter().filter(|&&node| node == nodes[rank]).count() == 1;
        let pins =
            links.iter().any(|link| link.capabilities().registration() != Registration::Unpinned);
        let common = Arc::new(Common {
            rank,
            nodes,
            provider: cards.first().map_or(Ok(Provider::Shm), |card| card.provider.parse())?,
            segments,
            counts: settings.stats.then(Arc::default),
            traits: links.iter().map(|link| Traits::of(link, settings.batches)).collect(),
            arena: Arena::new(arenas, cards.iter().map(|card| card.arena).collect()),
            heap: Default::default(),
            releases: Default::default(),
            agent,
            connector,
            contexts: Default::default(),
            revocations: Default::default(),
            progress: Default::default(),
            is_crowded,
            may_keep_memory_private: is_alone && !pins,
            stuck_after: settings.stuck_after,
            started: Instant::now(),
            roll_call: Default::default(),
            farewell: Default::default(),
            keepalive,
            failure: OnceLock::new(),
            has_finished: false.into(),
            bootstrap: Runtime(bootstrap.clone()),
        });
        let engine = Self::new(common, links, None);
        tracing::info!(provider = %engine.provider, is_crowded, "connected");
        let needs_thread = needs_progress || engine.connector.is_some();
        let served = if needs_thread { engine.serve_in_background() } else { Ok(()) };
        let watched = served.and_then(|()| engine.watch_for_losses(&cards));
        agree(watched, all_gather).inspect_err(|_| engine.stop())?;
        Ok(engine)
    }

    fn watch_for_losses(self: &Arc<Self>, cards: &[NetworkCard]) -> Result<()> {
        let engine = self.clone();
        self.keepalive.start(
            cards.iter().map(|card| card.listener.clone()).collect(),
            move |loss| {
                // Peers that have not finished yet may still need our provider's acknowledgements.
                if !engine.has_finished.load(Ordering::Relaxed) {
                    engine.lose(loss);
                }
            },
        )
    }
}

fn open_network(
    settings: &Settings,
    config: &Config,
    arena: &Segment,
    agent: &Arc<Agent>,
    keepalive: &Keepalive,
) -> Result<(Link, NetworkCard)> {
    let provider = settings.provider.clone().unwrap_or_else(Provider::best);
    let has_fallen_back = settings.provider.is_none() && provider == Provider::Tcp;
    #[cfg(test)]
    let provider = crate::simulation::StandIn(provider);
    let _span = tracing::info_span!("open", %provider).entered();
    let endpoint = provider.open_network(config)?;
    let listener = keepalive.listen(config.loopback_suffices, endpoint.ip_address());
    let mut link = Link::new(endpoint, config.ranks, agent.clone())?;
    // SAFETY: the arena stays mapped for as long as the link can be polled.
    let region = unsafe { link.register(arena.start(), arena.bytes(), Access::Remote) }?;
    let card = NetworkCard {
        provider: provider.to_string(),
        batches: settings.batches,
        address: link.address(),
        arena: region.remote,
        completes_before_visible: link.capabilities().completion() == Completion::Received,
        listener,
        has_unused_device: has_fallen_back && UnusedDevice::find().is_some(),
    };
    Ok((link, card))
}

fn connect_network(link: &mut Link, cards: &[NetworkCard], settings: &Settings) -> Result<()> {
    link.connect(&cards.iter().map(|card| card.address.clone()).collect::<Vec<_>>())?;
    for (peer, card) in cards.iter().enumerate() {
        if card.completes_before_visible || settings.flush_reads {
            link.read_behind_writes(peer, card.arena);
        }
    }
    Ok(())
}

type Arenas = Box<[Option<Arc<Segment>>]>;

fn connect_node(
    Own { mut segments, shm, arena: _still_mapped, placement }: Own,
    greetings: &[Greeting],
    is_neighbour: impl Fn(usize) -> bool,
    agent: &Arc<Agent>,
) -> Result<(Segments, Link, Arenas)> {
    let neighbours =
        || greetings.iter().enumerate().map(|(peer, g)| is_neighbour(peer).then_some(g));
    let addresses = |of: fn(&Greeting) -> &Vec<u8>| -> Vec<Vec<u8>> {
        neighbours().map(|greeting| greeting.map(of).cloned().unwrap_or_default()).collect()
    };
    segments.connect(&addresses(|greeting| &greeting.segments))?;
    let is_in_sight = |&(peer, greeting): &(usize, &Greeting)| {
        let ((boot, processes, _), own) = (greeting.placement.place(), placement.place());
        peer != agent.rank && (boot, processes) == (own.0, own.1)
    };
    let on_machine = greetings.iter().enumerate().filter(is_in_sight);
    segments.share_machine_with(on_machine.map(|(_, greeting)| &greeting.segments[..]));
    let mut link = Link::new(Endpoint::Shm(shm), greetings.len(), agent.clone())?;
    link.connect(&addresses(|greeting| &greeting.mailbox))?;
    let map = |greeting: Option<&Greeting>| greeting.map(|g| segments.map(g.arena, 1)).transpose();
    let arenas: Arenas = neighbours().map(map).collect::<Result<_, _>>()?;
    Ok((segments, link, arenas))
}
