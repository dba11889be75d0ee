//! RDMA hardware that the kernel knows of, whether or not any library can use it.

use std::fs;
use std::path::PathBuf;

use super::Provider;

/// PCI's classes of InfiniBand and of fabric controllers, such as Omni-Path's.
const PCI_CLASSES: [&str; 2] = ["0x0207", "0x0208"];

/// An RDMA device of this machine, in a job that has fallen back to TCP.
pub(crate) enum UnusedDevice {
    /// InfiniBand, RoCE, iWARP, Omni-Path, Slingshot or EFA, and the provider that would drive it.
    Refused(String, Provider),
    Driverless(String),
}

/// The names and paths in a directory of sysfs, in order.
fn entries(directory: &str) -> impl Iterator<Item = (String, PathBuf)> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut entries: Vec<_> =
        entries.map(|entry| (entry.file_name().to_string_lossy().into(), entry.path())).collect();
    entries.sort_unstable();
    entries.into_iter()
}

impl UnusedDevice {
    pub(crate) fn find() -> Option<Self> {
        let refused = |(name, path): (String, PathBuf)| {
            let driver = fs::read_link(path.join("device/driver"));
            let is_efa = name.starts_with("efa") || driver.is_ok_and(|it| it.ends_with("efa"));
            Self::Refused(name, if is_efa { Provider::Efa } else { Provider::Verbs })
        };
        let is_adapter = |(_, path): &(String, PathBuf)| {
            let class = fs::read_to_string(path.join("class")).unwrap_or_default();
            PCI_CLASSES.iter().any(|rdma| class.starts_with(rdma))
        };
        (entries("/sys/class/cxi").next().map(|(name, _)| Self::Refused(name, Provider::Cxi)))
            .or_else(|| entries("/sys/class/infiniband").next().map(refused))
            .or_else(|| {
                let (address, _) = entries("/sys/bus/pci/devices").find(is_adapter)?;
                Some(Self::Driverless(address))
            })
    }

    pub(crate) fn warning(&self, rank: usize) -> String {
        let (name, reason) = match self {
            Self::Refused(name, provider) => match provider.devices() {
                Err(cause) => (name, format!("{provider} cannot use it: {cause}")),
                Ok(_) => (name, format!("{provider} could not use it a moment ago")),
            },
            Self::Driverless(address) => {
                (address, "the kernel offers no RDMA on it; load its driver".into())
            }
        };
        format!(
            "the job uses tcp, although rank {rank} has the RDMA device {name}: {reason} \
             (FARSIDE_PROVIDER=tcp silences this)"
        )
    }
}
