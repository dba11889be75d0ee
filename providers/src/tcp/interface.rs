//! Chooses the network interface.

use std::cmp::Reverse;
use std::fs;
use std::net::IpAddr;

use if_addrs::Interface;

use crate::{Config, Device, Error, Fault, Result};

/// Lists the interfaces on which `tcp` would serve, the best first.
pub fn devices() -> Result<Vec<Device>> {
    let describe = |it: Interface| Device { details: it.ip().to_string(), name: it.name };
    Ok(interfaces()?.into_iter().map(describe).collect())
}

/// The interface that `config` names, or else the best that reaches every rank.
pub(super) fn choose(config: &Config) -> Result<(String, IpAddr)> {
    let all = interfaces()?;
    let find = |suits: &dyn Fn(&Interface) -> bool| all.iter().find(|it| suits(it));
    let (chosen, wanted) = match &config.device {
        Some(name) => (find(&|it| it.name == *name), format!("device `{name}`")),
        None if config.loopback_suffices => {
            (find(&Interface::is_loopback), "loopback interface".into())
        }
        None => (find(&|it| !it.is_loopback()), "device that reaches other nodes".into()),
    };
    let names = Vec::from_iter(all.iter().map(|it| it.name.as_str())).join(", ");
    let missing = || absent(&wanted, &format!("set FARSIDE_DEVICE to one of: {names}"));
    chosen.map(|it| (it.name.clone(), it.ip())).ok_or_else(missing)
}

/// One address of each that is up: IPv4 before IPv6, and then the fastest first.
fn interfaces() -> Result<Vec<Interface>> {
    let mut all =
        if_addrs::get_if_addrs().map_err(|cause| Error::system("list the interfaces", cause))?;
    // A link-local address of IPv6 means nothing without the caller's interface.
    all.retain(|it| it.is_oper_up() && !(it.ip().is_ipv6() && it.is_link_local()));
    all.sort_by_cached_key(|it| (it.is_link_local(), it.ip().is_ipv6(), Reverse(speed(&it.name))));
    let mut seen = std::collections::HashSet::new();
    all.retain(|it| seen.insert(it.name.clone()));
    if all.is_empty() { Err(absent("interface", "bring one up with `ip link`")) } else { Ok(all) }
}

/// In Mbit/s, if its driver says.
fn speed(name: &str) -> Option<u32> {
    fs::read_to_string(format!("/sys/class/net/{name}/speed")).ok()?.trim().parse().ok()
}

fn absent(wanted: &str, cure: &str) -> Error {
    let message =
        format!("provider `tcp` has no {wanted} (one that is down does not count); {cure}");
    Error::new(Fault::NoDevice, message)
}
