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
    let devices = Vec::from_iter(all.iter().map(|it| (it.name.clone(), it.is_loopback())));
    let chosen = &all[config.choose_device("tcp", &devices, true)?];
    Ok((chosen.name.clone(), chosen.ip()))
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
    let none = "provider `tcp` has no interface (one that is down does not count); bring one up \
                with `ip link`";
    if all.is_empty() { Err(Error::new(Fault::NoDevice, none)) } else { Ok(all) }
}

/// In Mbit/s, if its driver says.
fn speed(name: &str) -> Option<u32> {
    fs::read_to_string(format!("/sys/class/net/{name}/speed")).ok()?.trim().parse().ok()
}
