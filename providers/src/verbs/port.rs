//! Chooses a device's port, and the entries of its GID and partition tables that we use.

use std::net::{IpAddr, Ipv6Addr};
use std::{fmt, io};

use super::device::no_device;
use super::library::{Owned, check};
use super::sys::{self, Ibverbs};
use crate::{Config, Error, Result};

/// The bit of a partition key that makes a full member.
const FULL_MEMBER: u16 = 0x8000;

/// An active port.
pub struct Port {
    pub number: u8,
    pub is_ethernet: bool,
    pub lid: u16,
    pub gid: Gid,
    /// Whether packets carry GIDs. Inside an InfiniBand subnet, LIDs usually suffice.
    pub routes_by_gid: bool,
    pub mtu: sys::ibv_mtu,
    pub transfer_bytes_max: u32,
    pub traffic_class: u8,
    pub service_level: u8,
    pub pkey_index: u16,
    pkey: u16,
}

/// An entry of a port's GID table.
#[derive(Clone, Copy)]
pub struct Gid {
    pub index: u8,
    pub address: Ipv6Addr,
    kind: sys::ibv_gid_type,
}

impl Port {
    /// The port that `config` names, or else the first that would serve.
    pub fn choose(
        library: &Ibverbs,
        context: &Owned<sys::ibv_context>,
        port_count: u8,
        config: &Config,
    ) -> Result<Self> {
        let candidates = match config.port {
            None => 1..=port_count,
            Some(number) if (1..=port_count).contains(&number) => number..=number,
            Some(number) => {
                return Err(no_device(format!(
                    "there is no port {number}; set FARSIDE_PORT between 1 and {port_count}"
                )));
            }
        };
        let ports = (1..=port_count)
            .map(|number| query_port(library, context, number))
            .collect::<Result<Vec<_>>>()?;
        let gids = query_gids(library, context, &ports)?;

        let mut refusals = Vec::new();
        for number in candidates {
            let gids = gids.iter().filter(|entry| entry.port_num == u32::from(number));
            let gids: Vec<_> = gids.filter_map(Gid::from_entry).collect();
            let attributes = &ports[usize::from(number) - 1];
            // Each entry costs a system call, and there may be hundreds.
            let entries = if config.path.pkey.is_some() { attributes.pkey_tbl_len } else { 1 };
            let pkeys = query_pkeys(library, context, number, entries);
            match Self::new(number, attributes, &gids, &pkeys, config) {
                Ok(port) => return Ok(port),
                Err(refusal) => refusals.push(format!("port {number} {refusal}")),
            }
        }
        Err(no_device(refusals.join(". ")))
    }

    /// On RoCE, a GID is an address of the port's interface.
    pub fn ip_address(&self) -> Option<IpAddr> {
        let address = self.gid.address;
        (self.is_ethernet && !address.is_unicast_link_local()).then(|| address.to_canonical())
    }

    /// A refusal completes a sentence that begins with the port.
    fn new(
        number: u8,
        attributes: &sys::ibv_port_attr,
        gids: &[Gid],
        pkeys: &[u16],
        &Config { gid_index, path, .. }: &Config,
    ) -> std::result::Result<Self, String> {
        match attributes.state {
            sys::IBV_PORT_ACTIVE => {}
            sys::IBV_PORT_INIT | sys::IBV_PORT_ARMED => {
                return Err("is not active yet; start a subnet manager".into());
            }
            _ => return Err("is down; check its cable, and bring its interface up".into()),
        }
        let gid = match gid_index {
            Some(index) => gids.iter().find(|gid| gid.index == index).ok_or_else(|| {
                let choices = gids.iter().map(Gid::to_string).collect::<Vec<_>>().join(", ");
                format!("has no GID {index}; set FARSIDE_GID_INDEX to one of: {choices}")
            })?,
            None => best_gid(gids).ok_or(
                "has no InfiniBand or RoCE v2 GID; give its interface an IP address, \
                 or set FARSIDE_GID_INDEX",
            )?,
        };
        let pkey_index = path.pkey.map_or(Ok(0), |wanted| find_pkey(pkeys, wanted))?;
        let mtus = || sys::IBV_MTU_256..=attributes.active_mtu;
        let mtu = path.mtu_bytes.map_or(Ok(attributes.active_mtu), |wanted| {
            mtus().find(|&mtu| mtu_bytes(mtu) == wanted.into()).ok_or_else(|| {
                let choices =
                    Vec::from_iter(mtus().map(|mtu| mtu_bytes(mtu).to_string())).join(", ");
                format!("has no MTU of {wanted}; set FARSIDE_MTU to one of: {choices}")
            })
        })?;
        let is_ethernet = u32::from(attributes.link_layer) == sys::IBV_LINK_LAYER_ETHERNET;
        let demands_gid = u32::from(attributes.flags) & sys::IB_UVERBS_QPF_GRH_REQUIRED != 0;
        Ok(Self {
            number,
            is_ethernet,
            lid: attributes.lid,
            gid: *gid,
            // Only the header that holds the GIDs has a traffic class.
            routes_by_gid: is_ethernet
                || demands_gid
                || gid_index.is_some()
                || path.traffic_class != 0,
            mtu,
            transfer_bytes_max: attributes.max_msg_sz,
            traffic_class: path.traffic_class,
            service_level: path.service_level,
            pkey_index: pkey_index as u16,
            pkey: pkeys.get(pkey_index).copied().unwrap_or_default(),
        })
    }
}

impl fmt::Display for Port {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "port {}, ", self.number)?;
        if !self.is_ethernet {
            write!(out, "LID {}, ", self.lid)?;
        }
        write!(out, "GID {}, MTU {}, ", self.gid, mtu_bytes(self.mtu))?;
        let Self { traffic_class, service_level, pkey, .. } = self;
        write!(
            out,
            "traffic class {traffic_class}, service level {service_level}, pkey {pkey:#06x}"
        )
    }
}

impl Gid {
    /// None for an entry beyond those that a queue pair can name.
    fn from_entry(entry: &sys::ibv_gid_entry) -> Option<Self> {
        // SAFETY: every view of the union is plain bytes.
        let address = unsafe { entry.gid.raw }.into();
        Some(Self { index: entry.gid_index.try_into().ok()?, address, kind: entry.gid_type })
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            sys::IBV_GID_TYPE_ROCE_V1 => "RoCE v1",
            sys::IBV_GID_TYPE_ROCE_V2 => "RoCE v2",
            _ => "InfiniBand",
        };
        write!(out, "{} ({kind} {})", self.index, self.address.to_canonical())
    }
}

/// The entry likeliest to be routed: not link-local, then IPv4, then the first.
fn best_gid(gids: &[Gid]) -> Option<&Gid> {
    gids.iter().filter(|gid| gid.kind != sys::IBV_GID_TYPE_ROCE_V1).min_by_key(|gid| {
        let ipv4 = gid.address.to_ipv4_mapped();
        let link_local = ipv4.map_or(gid.address.is_unicast_link_local(), |v4| v4.is_link_local());
        (link_local, ipv4.is_none(), gid.index)
    })
}

fn mtu_bytes(mtu: sys::ibv_mtu) -> u32 {
    128 << mtu
}

/// People name a partition with or without the bit of membership. Only a full member reaches all.
fn find_pkey(table: &[u16], wanted: u16) -> std::result::Result<usize, String> {
    let keys = || table.iter().enumerate().filter(|&(_, key)| key & !FULL_MEMBER != 0);
    let best = keys().filter(|&(_, key)| (key ^ wanted) & !FULL_MEMBER == 0).max_by_key(|it| it.1);
    best.map(|(index, _)| index).ok_or_else(|| {
        let choices = Vec::from_iter(keys().map(|(_, key)| format!("{key:#06x}"))).join(", ");
        format!("is not in partition {wanted:#06x}; set FARSIDE_PKEY to one of: {choices}")
    })
}

/// The first `entries` of a port's partition table. One that cannot be read is left empty.
fn query_pkeys(
    library: &Ibverbs,
    context: &Owned<sys::ibv_context>,
    number: u8,
    entries: u16,
) -> Vec<u16> {
    let query = |index: u16| {
        let mut key = 0;
        // SAFETY: the context is open, and `key` is writable.
        unsafe { library.ibv_query_pkey(context.as_ptr(), number, index.into(), &mut key) };
        u16::from_be(key)
    };
    (0..entries).map(query).collect()
}

fn query_port(
    library: &Ibverbs,
    context: &Owned<sys::ibv_context>,
    number: u8,
) -> Result<sys::ibv_port_attr> {
    let mut attributes = sys::ibv_port_attr::default();
    // SAFETY: the context is open, and the verb's older struct is a prefix of this one.
    check(unsafe {
        library.ibv_query_port(context.as_ptr(), number, (&raw mut attributes).cast())
    })
    .map_err(|cause| Error::system(&format!("query port {number}"), cause))?;
    Ok(attributes)
}

/// The entries in use, of all ports.
fn query_gids(
    library: &Ibverbs,
    context: &Owned<sys::ibv_context>,
    ports: &[sys::ibv_port_attr],
) -> Result<Vec<sys::ibv_gid_entry>> {
    let room = ports.iter().map(|port| port.gid_tbl_len as usize).sum();
    let mut entries = vec![sys::ibv_gid_entry::default(); room];
    let entry_bytes = size_of::<sys::ibv_gid_entry>();
    // SAFETY: the context is open, and there is room for that many entries of that size.
    let count = unsafe {
        library._ibv_query_gid_table(context.as_ptr(), entries.as_mut_ptr(), room, 0, entry_bytes)
    };
    if count < 0 {
        let cause = io::Error::from_raw_os_error(-count as i32);
        return Err(Error::system("read the GID table", cause));
    }
    entries.truncate(count as usize);
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;
    use sys::{IBV_GID_TYPE_IB as IB, IBV_GID_TYPE_ROCE_V1 as V1, IBV_GID_TYPE_ROCE_V2 as V2};

    fn table(entries: &[(sys::ibv_gid_type, &str)]) -> Vec<Gid> {
        let gid = |(index, &(kind, address)): (u8, &(_, &str))| Gid {
            index,
            address: address.parse().unwrap(),
            kind,
        };
        (0..).zip(entries).map(gid).collect()
    }

    #[test]
    fn the_gid_likeliest_to_be_routed_wins() {
        let gids = table(&[
            (V1, "::ffff:192.0.2.1"),
            (V2, "fe80::1"),
            (V2, "::ffff:169.254.0.1"),
            (V2, "2001:db8::1"),
            (V2, "::ffff:192.0.2.1"),
        ]);
        let best_of_first = |count| best_gid(&gids[..count]).map(|gid| gid.index);
        assert_eq!([1, 2, 3, 4, 5].map(best_of_first), [None, Some(1), Some(2), Some(3), Some(4)]);
    }

    #[test]
    fn infiniband_routes_by_lid_unless_told_otherwise() {
        let routes_by_gid = |flags, gid_index| {
            let port = sys::ibv_port_attr {
                state: sys::IBV_PORT_ACTIVE,
                link_layer: sys::IBV_LINK_LAYER_INFINIBAND as u8,
                flags,
                ..Default::default()
            };
            let config = Config { gid_index, ..Config::default() };
            Port::new(1, &port, &table(&[(IB, "fe80::1")]), &[], &config).unwrap().routes_by_gid
        };
        assert!(!routes_by_gid(0, None));
        assert!(routes_by_gid(0, Some(0)));
        assert!(routes_by_gid(sys::IB_UVERBS_QPF_GRH_REQUIRED as u8, None));
    }
}
