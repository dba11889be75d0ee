//! The providers by name: which exist, which is best here, and how each is opened.

pub(super) mod unused;

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use farside_providers::fabric::{self, Fabric};
use farside_providers::tcp::{self, Tcp};
use farside_providers::verbs::{self, Verbs};
use farside_providers::{AnyTransport, Config, Transport};

use crate::error::error;
use crate::{Error, Result};

/// A way of moving bytes between ranks: a value of `FARSIDE_PROVIDER`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Provider {
    /// Shared memory. Every job uses it inside a node; naming it refuses a job of several nodes.
    Shm,
    /// InfiniBand and RoCE, through libibverbs.
    Verbs,
    /// AWS's Elastic Fabric Adapter, through libfabric.
    Efa,
    /// TCP, on the kernel's sockets.
    Tcp,
    /// libfabric's `sockets` provider.
    Sockets,
    /// Any other provider of libfabric, by its name there.
    Fabric(String),
    /// HPE's Slingshot, through libfabric.
    Cxi,
    /// Omni-Path, through libfabric.
    Opx,
    /// A [transport](crate::transport) that the program has supplied, by the name that it gave.
    Custom(String),
}

type Open<'a> = Box<dyn FnOnce(&Config) -> Result<AnyTransport> + 'a>;

/// How to open a transport of the program's.
pub(crate) struct Custom<'a> {
    pub(super) provider: Provider,
    pub(super) open: Open<'a>,
}

impl<'a> Custom<'a> {
    pub(crate) fn new<T: Transport + 'static>(
        name: &str,
        open: impl FnOnce(&Config) -> farside_providers::Result<T> + 'a,
    ) -> Self {
        let open = Box::new(|config: &Config| Ok(AnyTransport::Custom(Box::new(open(config)?))));
        Self { provider: Provider::Custom(name.into()), open }
    }
}

/// A device or network interface that a provider can use.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Device {
    /// What `FARSIDE_DEVICE` would hold.
    pub name: String,
    /// One line for a person: link, address, version.
    pub details: String,
}

impl Provider {
    /// The fastest network that this machine can use.
    pub(crate) fn best() -> Self {
        let is_usable = |provider: &Self| {
            provider
                .devices()
                .inspect_err(|reason| tracing::debug!(%reason, "no {provider}"))
                .is_ok()
        };
        // An EFA device has no reliable connections, so `verbs` passes it over.
        let mut order = [Self::Verbs, Self::Efa, Self::Cxi, Self::Opx];
        // Those two may offer verbs too, in software. Elsewhere, verbs spares us loading libfabric.
        let exists = |device| Path::new("/sys/class").join(device).exists();
        if exists("cxi/cxi0") || exists("infiniband/hfi1_0") {
            order.rotate_right(2);
        }
        order.into_iter().find(is_usable).unwrap_or(Self::Tcp)
    }

    pub(crate) fn devices(&self) -> Result<Vec<Device>> {
        self.devices_with(&Config::default())
    }

    pub(super) fn devices_with(&self, config: &Config) -> Result<Vec<Device>> {
        let devices = match self {
            Self::Shm | Self::Custom(_) => Vec::new(),
            Self::Verbs => verbs::devices(config)?,
            Self::Tcp => tcp::devices()?,
            Self::Efa | Self::Cxi | Self::Opx | Self::Sockets | Self::Fabric(_) => {
                fabric::devices(self.name())?
            }
        };
        Ok(devices.into_iter().map(|d| Device { name: d.name, details: d.details }).collect())
    }

    /// Opens an endpoint that reaches other nodes.
    pub(crate) fn open_network(&self, config: &Config) -> Result<AnyTransport> {
        match self {
            Self::Shm | Self::Custom(_) => Err(error!(
                Setting,
                "FARSIDE_PROVIDER=shm, but this job has several nodes; name a network provider, \
                 or unset it"
            )),
            Self::Verbs => Ok(AnyTransport::Verbs(Verbs::open(config)?)),
            Self::Tcp => Ok(AnyTransport::Tcp(Tcp::open(config)?)),
            Self::Efa | Self::Cxi | Self::Opx | Self::Sockets | Self::Fabric(_) => {
                Ok(AnyTransport::Fabric(Fabric::open(self.name(), config)?))
            }
        }
    }

    fn name(&self) -> &str {
        match self {
            Self::Shm => "shm",
            Self::Verbs => "verbs",
            Self::Efa => "efa",
            Self::Cxi => "cxi",
            Self::Opx => "opx",
            Self::Tcp => "tcp",
            Self::Sockets => "sockets",
            Self::Fabric(name) | Self::Custom(name) => name,
        }
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fabric(name) => f.pad(&format!("fabric:{name}")),
            _ => f.pad(self.name()),
        }
    }
}

/// Ignores letter case and surrounding spaces.
impl FromStr for Provider {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        match (text.as_str(), text.strip_prefix("fabric:").map(str::trim)) {
            ("shm", _) => Ok(Self::Shm),
            ("verbs", _) => Ok(Self::Verbs),
            ("efa", _) => Ok(Self::Efa),
            ("cxi", _) => Ok(Self::Cxi),
            ("opx", _) => Ok(Self::Opx),
            ("tcp", _) => Ok(Self::Tcp),
            ("sockets", _) => Ok(Self::Sockets),
            (_, Some(name)) if !name.is_empty() => Ok(Self::Fabric(name.to_owned())),
            _ => Err(error!(
                Setting,
                "unknown provider; use verbs, tcp, efa, cxi, opx, sockets, shm, or fabric:NAME for \
                 another of libfabric's"
            )),
        }
    }
}
