//! Opens a primary endpoint, tells it of the job, and opens its contexts.

use std::sync::Arc;

use super::address::{Address, Addresses, PATH_SETTINGS};
use super::connections::{EndpointId, FIRST};
use super::connector::Connector;
use super::endpoint::Verbs;
use super::frames::FRAME_BYTES_MAX;
use super::handshake::Handshakes;
use super::queues::Queues;
use super::rails::{self, Rails};
use super::self_test;
use super::send_queues::SendQueues;
use super::stripes::Stripes;
use super::watchdog::Watchdog;
use crate::{AddressBook, Capabilities, Completion, Config, Error, Offload, Order, Result, Rma};

impl Verbs {
    /// Opens the device, port and GID that `config` names, and the best for those it leaves open.
    pub fn open(config: &Config) -> Result<Self> {
        assert!(config.rank < config.ranks, "a rank lies inside its job");
        let _span = tracing::debug_span!("verbs_open").entered();
        let rails = Arc::new(Rails::choose(config)?);
        let inline = self_test::inline_size(&rails.domains)?;
        let (mut datagrams, mut ports, mut has_atomics) = (Vec::new(), Vec::new(), true);
        for domain in &rails.domains {
            let (listener, port) = rails::listen(domain)?;
            has_atomics &= self_test::atomics_are_right(domain, &port)?;
            datagrams.push(listener);
            ports.push(port);
        }
        let second = rails.words.as_ref().and_then(|words| Some((ports.pop()?, words.remote(0))));
        let address =
            Address { token: crate::random::random()?, first: ports.remove(0), second, primary: 0 };

        let names =
            rails.domains.iter().map(|it| format!("{}, {}", it.adapter.name, it.adapter.port));
        let completion = if rails.has_rival { Completion::Received } else { Completion::Visible };
        let capabilities = Capabilities {
            device: Vec::from_iter(names).join(" and "),
            frame_bytes_max: FRAME_BYTES_MAX,
            rma: Some(Rma {
                inline_bytes_max: inline.granted_bytes as usize,
                transfer_bytes_max: address.first.transfer_bytes_max as usize,
                offload: Offload::Full { order: Order::Connected, completion },
                has_atomics,
                registration: crate::Registration::Local,
            }),
        };
        tracing::debug!(?capabilities, "opened");
        let queues = Queues::new(rails.clone(), 0, config.ranks, inline, true)?;
        let connector =
            Connector::new(Handshakes::new(config.clone(), rails, datagrams), queues.template)?;
        Ok(Self::new(queues, Arc::new(connector), FIRST, config.ranks, address, capabilities))
    }

    fn new(
        queues: Queues,
        connector: Arc<Connector>,
        id: EndpointId,
        ranks: usize,
        address: Address,
        capabilities: Capabilities,
    ) -> Self {
        Self {
            sends: SendQueues::new(ranks, queues.credits),
            fast_polls: 1,
            stripes: Stripes::new(),
            recalls: Vec::new(),
            watchdog: queues.rails.domain(0).adapter.is_softroce().then(Watchdog::new),
            connector,
            queues,
            id,
            ranks,
            address,
            addresses: Addresses::default(),
            admitted: Vec::new(),
            capabilities,
        }
    }

    pub(super) fn learn(&mut self, book: Arc<dyn AddressBook>) -> Result<()> {
        let read = |peer| {
            self.address.read_peer(book.address(peer).unwrap_or_default()).map_err(|error| {
                let cure = format!("check that both ranks use verbs, and that {PATH_SETTINGS} put them on one network");
                Error::new(error.fault(), format!("cannot connect to rank {peer}: {error}; {cure}"))
            })
        };
        let examples = book.examples().into_iter().map(read).collect::<Result<Vec<_>>>()?;
        let limits = examples.iter().flat_map(Address::ports).map(|port| port.transfer_bytes_max);
        if let (Some(rma), Some(least)) = (&mut self.capabilities.rma, limits.min()) {
            rma.transfer_bytes_max = least as usize;
        }

        let addresses = Addresses::new(book, &examples);
        let (primary, old) = (addresses.primary_of(&self.address), self.queues.template);
        let moved = (primary != old.primary)
            .then(|| Queues::new(self.queues.rails.clone(), primary, self.ranks, old.inline, true))
            .transpose()?;
        self.addresses = addresses;
        self.connector.learn(self.addresses.clone(), moved.as_ref().map(|queues| queues.template));
        if let Some(queues) = moved {
            (self.sends.credits, self.queues) = (queues.credits, queues);
        }
        Ok(())
    }

    pub(super) fn new_context(&self) -> Result<Self> {
        let (rails, first) = (self.queues.rails.clone(), &self.queues.template);
        let queues = Queues::new(rails, first.primary, self.ranks, first.inline, false)?;
        let id = self.connector.enrol(queues.template)?;
        let (address, capabilities) = (self.address.clone(), self.capabilities.clone());
        let mut context =
            Self::new(queues, self.connector.clone(), id, self.ranks, address, capabilities);
        context.addresses = self.addresses.clone();
        Ok(context)
    }
}
