//! A domain's state, with that of the one endpoint, address vector and queue that it allows.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::info::{FI_LOCAL_COMM, is_fork_safe, text};
use crate::memory::Region;
use crate::port::Port;
use crate::post::Operation;
use crate::provider::Provider;
use crate::sys::*;
use crate::{is_set, number, say};

pub struct Domain {
    is_entered: AtomicBool,
    /// The adapter's own thread takes it too.
    pub state: Mutex<State>,
}

pub struct State {
    pub provider: Provider,
    pub name: String,
    pub random: fastrand::Rng,
    pub has_atomics: bool,
    pub has_device_rdma: bool,
    pub has_shared_memory: bool,
    pub is_unreachable: bool,
    pub is_faulty: bool,
    /// The endpoint's, from its opening to its closing.
    pub port: Option<Port>,
    pub is_enabled: bool,
    /// The endpoint's defaults.
    pub op_flags: u64,
    /// The failure that the endpoint's event queue holds.
    pub events: Option<Arc<Mutex<Option<c_int>>>>,
    pub peers: Vec<Peer>,
    /// By descriptor.
    pub regions: HashMap<usize, Region>,
    pub operations: Vec<Operation>,
    /// Those that no message has matched yet, oldest first.
    pub receives: VecDeque<Operation>,
    pub unexpected: VecDeque<Vec<u8>>,
    /// The addresses of the contexts of both.
    pub contexts: BTreeSet<usize>,
    pub polls: u64,
    pub posts: u64,
    pub latest_started: u64,
    pub counts: Counts,
}

/// An entry of the address vector.
pub struct Peer {
    /// None if it had closed already.
    pub port: Option<Port>,
    /// For sends and for atomics: how many that keep their order were posted, and have started.
    pub posted: [u64; 2],
    pub started: [u64; 2],
}

#[derive(Debug, Default)]
pub struct Counts {
    pub refusals: u64,
    pub overtakings: u64,
    pub repeats: u64,
    pub posted_atomics: u64,
    /// Sends that await an answer from their receiver.
    pub acknowledged_sends: u64,
    pub wait_descriptors: u64,
}

impl Domain {
    pub unsafe fn new(info: &fi_info) -> Arc<Self> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let name = text((*info.fabric_attr).prov_name);
        let provider = Provider::all().into_iter().find(|provider| provider.name == name);
        let [seed, rank] = ["STRICT_FABRIC_SEED", "PMI_RANK"].map(|it| number(it).unwrap_or(0));
        let state = State {
            provider: provider.unwrap_or_else(|| crate::breach(&format!("opened {name}"))),
            name: text((*info.domain_attr).name),
            random: fastrand::Rng::with_seed(
                seed << 32 | OPENED.fetch_add(1, Ordering::Relaxed) << 16 | rank,
            ),
            has_atomics: info.caps & FI_ATOMIC != 0,
            has_device_rdma: name == "efa"
                && (*info.fabric_attr).api_version >= (1 << 16 | 18)
                && !is_set("FI_EFA_USE_DEVICE_RDMA", "0"),
            has_shared_memory: info.caps & FI_LOCAL_COMM != 0,
            is_unreachable: is_set("STRICT_FABRIC_FAULT", "unreachable"),
            is_faulty: is_set("STRICT_FABRIC_FAULT", "internal"),
            port: None,
            is_enabled: false,
            op_flags: 0,
            events: None,
            peers: Vec::new(),
            regions: HashMap::new(),
            operations: Vec::new(),
            receives: VecDeque::new(),
            unexpected: VecDeque::new(),
            contexts: BTreeSet::new(),
            polls: 0,
            posts: 0,
            latest_started: 0,
            counts: Counts::default(),
        };
        Arc::new(Self { is_entered: false.into(), state: state.into() })
    }
}

impl State {
    pub fn report(&self) {
        let [rdma, shared, forks] =
            [self.has_device_rdma, self.has_shared_memory, is_fork_safe()].map(u8::from);
        let counts = format!("{:?}", self.counts).replace([':', ','], "");
        let name = &self.name;
        say(&format!(
            "{name} device_rdma {rdma} shared_memory {shared} fork_safe {forks} {counts}"
        ));
    }
}

/// One of libfabric's objects, and behind it what the caller does not see.
#[repr(C)]
pub struct Handle<T, Private = Arc<Domain>> {
    pub object: T,
    pub private: Private,
}

impl<T, Private> Handle<T, Private> {
    pub unsafe fn open(object: T, private: Private, out: *mut *mut T) -> c_int {
        *out = Box::into_raw(Box::new(Self { object, private })).cast();
        0
    }

    pub unsafe fn private<'a>(object: *mut T) -> &'a Private {
        &(*object.cast::<Self>()).private
    }

    pub unsafe extern "C" fn close(object: *mut fid) -> c_int {
        drop(Box::from_raw(object.cast::<Self>()));
        0
    }
}

/// Runs a call on an object's domain. `FI_THREAD_DOMAIN` forbids another until it returns.
pub unsafe fn enter<T, R>(object: *mut T, call: impl FnOnce(&mut State) -> R) -> R {
    let domain: &Domain = Handle::<T>::private(object);
    // The flag only detects; the lock orders.
    require!(!domain.is_entered.swap(true, Ordering::Relaxed), "two threads are in one domain");
    let outcome = call(&mut domain.state.lock().unwrap());
    domain.is_entered.store(false, Ordering::Relaxed);
    outcome
}
