//! What a network provider is told when it opens, and what it tells about a machine.

use std::num::NonZeroUsize;

use crate::{Error, Fault, PeerTimeout, Result};

/// The job's and the user's choices for one endpoint.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// This process's rank.
    pub rank: usize,
    /// The number of ranks in the job.
    pub ranks: usize,
    /// How many lower ranks run on this machine. It spreads them over its adapters.
    pub local_rank: usize,
    /// How many ranks run on this machine, and so share its adapters' queue pairs.
    pub local_ranks: usize,
    /// How many peers `verbs` stays connected to (`FARSIDE_CONNECTIONS`).
    pub connections: Option<NonZeroUsize>,
    /// The RDMA device or network interface (`FARSIDE_DEVICE`).
    pub device: Option<String>,
    /// The RDMA device's port (`FARSIDE_PORT`).
    pub port: Option<u8>,
    /// The entry of the port's GID table (`FARSIDE_GID_INDEX`).
    pub gid_index: Option<u8>,
    /// What the administrators ask of packets on an RDMA network.
    pub path: PathSettings,
    /// Whether loopback reaches every rank. Unless a device is named, nothing else is listened on.
    pub loopback_suffices: bool,
    /// When to give a peer up.
    pub peer_timeout: PeerTimeout,
}

impl Config {
    /// The place of the device that is named, or else of the first that reaches every rank. Each
    /// comes with whether it is loopback, which only a provider `on_sockets` can keep to.
    pub(crate) fn choose_device(
        &self,
        provider: &str,
        devices: &[(String, bool)],
        on_sockets: bool,
    ) -> Result<usize> {
        let (chosen, wanted) = match &self.device {
            Some(name) => (devices.iter().position(|it| it.0 == *name), format!("device `{name}`")),
            None if self.loopback_suffices && on_sockets => {
                (devices.iter().position(|it| it.1), "loopback interface".into())
            }
            None => (devices.iter().position(|it| !it.1), "device that reaches other nodes".into()),
        };
        chosen.ok_or_else(|| {
            let names = Vec::from_iter(devices.iter().map(|it| it.0.as_str())).join(", ");
            let message = format!(
                "provider `{provider}` has no {wanted} (one that is down does not count); set \
                 FARSIDE_DEVICE to one of: {names}"
            );
            Error::new(Fault::NoDevice, message)
        })
    }
}

/// The attributes of every path that `verbs` uses.
#[derive(Clone, Copy, Debug, Default)]
pub struct PathSettings {
    /// The traffic class, which on RoCE v2 holds the DSCP (`FARSIDE_TRAFFIC_CLASS`).
    pub traffic_class: u8,
    /// The service level, below 16 (`FARSIDE_SERVICE_LEVEL`).
    pub service_level: u8,
    /// The partition's key, unless it is the first in the port's table (`FARSIDE_PKEY`).
    pub pkey: Option<u16>,
    /// The MTU, unless it is the port's (`FARSIDE_MTU`).
    pub mtu_bytes: Option<u16>,
}

/// A device or interface that a provider could use.
#[derive(Clone, Debug)]
pub struct Device {
    /// What `FARSIDE_DEVICE` would hold.
    pub name: String,
    /// One line for a person: link, address, version.
    pub details: String,
}
