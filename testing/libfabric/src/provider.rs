//! The rules of each provider, from libfabric 2.6's source and manual pages.

use std::ffi::c_int;

use crate::is_set;
use crate::sys::*;

pub const ATOMIC_ORDER: u64 =
    FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;

/// What a completion queue does when it is asked for a wait descriptor.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    Refuses,
    /// It opens, but then has no descriptor to give.
    Ignores,
    /// It has one, which nothing that arrives makes readable.
    NeverWakes,
}

#[derive(Clone, Copy)]
pub struct Provider {
    /// With its layers, as in "tcp;ofi_rxm".
    pub name: &'static str,
    /// A domain's name has the number of its device between these.
    pub domain: [&'static str; 2],
    pub protocol: u32,
    pub mode: u64,
    pub mr_mode: c_int,
    pub key_bytes: usize,
    pub inject_bytes: usize,
    /// What it claims for its transmit and receive queues.
    pub queue_size: usize,
    pub msg_order: u64,
    pub has_atomics: bool,
    /// Whether operations leave and land with no poll at either end.
    pub is_hardware: bool,
    pub wait: Wait,
}

/// The harsher of the `efa` and `efa-direct` fabrics in each respect: see `fi_efa(7)`.
const EFA: Provider = Provider {
    name: "efa",
    domain: ["strict", "-rdm"],
    protocol: FI_PROTO_EFA,
    mode: FI_CONTEXT2,
    mr_mode: FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY,
    key_bytes: 8,
    inject_bytes: 32,
    queue_size: 256,
    msg_order: FI_ORDER_SAS,
    has_atomics: true,
    is_hardware: false,
    wait: Wait::Refuses,
};

/// `prov/cxi/src/cxip_info.c`. Its wait descriptor works, but is not modelled.
const CXI: Provider = Provider {
    name: "cxi",
    domain: ["cxi", ""],
    protocol: FI_PROTO_CXI,
    mode: 0,
    mr_mode: FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY,
    inject_bytes: 192,
    queue_size: 1024,
    is_hardware: true,
    ..EFA
};

/// `prov/opx/src/fi_opx_{init,domain,ep,cq}.c`. Its manual page asks for the context.
const OPX: Provider = Provider {
    name: "opx",
    domain: ["hfi1_", ""],
    protocol: FI_PROTO_OPX,
    mode: FI_ASYNC_IOV | FI_CONTEXT2,
    mr_mode: 0,
    queue_size: usize::MAX,
    msg_order: ATOMIC_ORDER,
    wait: Wait::Ignores,
    ..EFA
};

/// `prov/psm3/src/psmx3_{attr,wait}.c`.
const PSM3: Provider = Provider {
    name: "psm3",
    domain: ["strict", ""],
    protocol: 21,
    mode: FI_CONTEXT,
    inject_bytes: 64,
    msg_order: FI_ORDER_SAS | ATOMIC_ORDER,
    wait: Wait::NeverWakes,
    ..OPX
};

/// This one is faithful only in what it offers.
const RXM: Provider = Provider { name: "tcp;ofi_rxm", protocol: 11, wait: Wait::Refuses, ..PSM3 };

impl Provider {
    /// Those that the environment leaves, in libfabric's order of preference.
    pub fn all() -> Vec<Self> {
        let mut cxi = Self { is_hardware: !is_set("FI_CXI_MR_MATCH_EVENTS", "1"), ..CXI };
        if is_set("STRICT_FABRIC_KEYS", "client") {
            (cxi.mr_mode, cxi.key_bytes) = (cxi.mr_mode & !FI_MR_PROV_KEY, 4);
        }
        let mut all = vec![EFA, cxi, OPX, PSM3, RXM];
        if let Ok(only) = std::env::var("STRICT_FABRIC") {
            all.retain(|provider| provider.answers_to(&only));
        }
        if is_set("STRICT_FABRIC_ATOMICS", "0") {
            all.iter_mut().for_each(|provider| provider.has_atomics = false);
        }
        all
    }

    pub fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.name.split(';').next() == Some(name)
    }

    pub fn demands(&self, mr_mode: c_int) -> bool {
        self.mr_mode & mr_mode != 0
    }

    /// How much of an operation's context is the provider's until it completes.
    pub fn context_bytes(&self) -> usize {
        match self.mode {
            mode if mode & FI_CONTEXT2 != 0 => size_of::<fi_context2>(),
            mode if mode & FI_CONTEXT != 0 => size_of::<fi_context2>() / 2,
            _ => 0,
        }
    }
}
