//! Chooses the one or two adapters that a rank uses.
//!
//! Only the machine's best ports compete. They are often separate networks, which nothing short of
//! a packet reveals: InfiniBand subnets tend to share the default prefix, and Ethernet is routed.
//! So a rank's first rail is its nearest port only if a datagram from there gets to the machine's
//! first port, and is that port otherwise. On like machines, all first rails then meet.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use super::address::PortAddress;
use super::datagrams::{Datagrams, Route};
use super::device::Adapter;
use super::memory::{Buffers, Domain};
use crate::locality;
use crate::{Access, Config, Error, Fault, Result};

/// How long a datagram between two ports of one machine may take. If it takes longer, the rank
/// only uses a port that is further away.
const MEETING_TIMEOUT: Duration = Duration::from_millis(50);

pub struct Rails {
    /// With two rails, a target and a sink for the atomics behind stripes.
    pub words: Option<Buffers<8>>,
    pub domains: Vec<Domain>,
    /// Whether a signal could come through another adapter than the data that it announces.
    pub has_rival: bool,
}

// SAFETY: only adapters touch the words, and domains can be shared.
unsafe impl Send for Rails {}
// SAFETY: as above.
unsafe impl Sync for Rails {}

impl Rails {
    pub fn choose(config: &Config) -> Result<Self> {
        let mut adapters = Adapter::open_all(config)?;
        let best = adapters[0].grade;
        adapters.retain(|adapter| adapter.grade == best);
        // Other ranks, and an MPI library, choose by their own settings. But none of them would
        // signal through a port that is down, or worse than ours as one for storage is.
        let all = Adapter::open_all(&Config::default()).unwrap_or_default();
        let is_rival = |other: &Adapter| other.grade <= best && other.name != adapters[0].name;
        let has_rival = adapters.len() > 1 || all.iter().any(is_rival);

        let take_nearest = |adapters: &mut Vec<Adapter>| {
            let names = Vec::from_iter(adapters.iter().map(|adapter| adapter.name.as_str()));
            let (sysfs, cpus) = (Path::new("/sys"), crate::allowed_cpus());
            let place = locality::choose(sysfs, &names, &cpus, config.local_rank);
            Domain::new(adapters.remove(place))
        };
        let mut domains = vec![take_nearest(&mut adapters)?];
        if adapters.first().is_some_and(|first| first.place < domains[0].adapter.place) {
            let first = Domain::new(adapters.remove(0))?;
            if meet(&domains[0], &first)? {
                let Domain { handle, adapter, .. } = first;
                drop(handle);
                adapters.insert(0, adapter);
            } else {
                domains.insert(0, first);
            }
        }
        if domains.len() == 1 && !adapters.is_empty() {
            domains.push(take_nearest(&mut adapters)?);
        }
        if !domains.iter().all(|domain| domain.adapter.has_atomics()) {
            domains.truncate(1);
        }
        let words = (domains.len() > 1).then(|| Buffers::new(&domains, 2, Access::Remote));
        Ok(Self { words: words.transpose()?, domains, has_rival })
    }

    pub fn domain(&self, rail: u8) -> &Domain {
        &self.domains[usize::from(rail)]
    }

    /// The rail that is not `rail`, if there are two.
    pub fn other(&self, rail: u8) -> Option<u8> {
        (self.domains.len() > 1).then_some(rail ^ 1)
    }

    /// Reads the adapters' events, and fails if one is past use.
    pub fn check_events(&self) -> Result<()> {
        match self.domains.iter().any(|domain| domain.events.are_fatal(&domain.adapter)) {
            true => Err(Error::new(Fault::System, "an RDMA device has failed; see `dmesg`")),
            false => Ok(()),
        }
    }

    /// Adds to `error` what the adapters have reported.
    #[cold]
    pub fn explain(&self, error: Error) -> Error {
        let events = self.domains.iter().filter_map(|it| it.events.describe(&it.adapter));
        Error::new(error.fault(), format!("{error}{}", String::from_iter(events)))
    }
}

/// Whether a datagram from one of this machine's ports arrives at another.
fn meet(near: &Domain, far: &Domain) -> Result<bool> {
    let ((mut sender, _), (mut receiver, port)) = (listen(near)?, listen(far)?);
    let Ok(route) = Route::new(near, &port) else { return Ok(false) };
    let (token, started) = (crate::random::random::<8>()?, Instant::now());
    sender.send(&route, &token)?;
    let has_arrived = loop {
        let is_late = started.elapsed() > MEETING_TIMEOUT;
        match receiver.receive(|bytes| (bytes == token).then_some(()))? {
            None if !is_late => thread::sleep(MEETING_TIMEOUT / 100),
            arrival => break arrival.is_some(),
        }
    };
    drop(sender);
    Ok(has_arrived)
}

/// A port's datagrams, and its address.
pub fn listen(domain: &Domain) -> Result<(Datagrams, PortAddress)> {
    let mut port = PortAddress::new(&domain.adapter)?;
    let datagrams = Datagrams::new(domain, port.datagram_key())?;
    port.datagram_number = datagrams.number();
    Ok((datagrams, port))
}
