//! What libfabric's `efa` provider needs beyond what its `fi_info` states.

use std::ffi::c_int;
use std::{env, fs, mem, ptr};

use super::object::{Object, call};
use super::sys::*;
use super::{Endpoint, failure};
use crate::{Error, Fault, Result};

pub(super) const NAME: &str = "efa";

/// Below this, libfabric emulates reads and writes on some devices that could perform them.
pub(super) const API_VERSION: u32 = 1 << 16 | 18;

/// libfabric appends this to a device's name for the domain that has reliable endpoints.
pub(super) const DOMAIN_SUFFIX: &str = "-rdm";

pub(super) const CURE_IF_ABSENT: &str = "it needs an instance with an EFA interface, and a \
    libfabric that was built for it: put /opt/amazon/efa/lib or lib64 in LD_LIBRARY_PATH, and see \
    that `fi_info -p efa` lists a device";

const CURE_IF_UNREACHABLE: &str = "on EFA, all nodes must be in one availability zone, and in \
    a security group that allows all traffic to and from itself";

// From 1.18's `rdma/fi_ext.h`, which is newer than the headers that `sys` comes from.
const OPTION_EMULATED_WRITE: c_int = -(0xefa << 16) + 2;

/// Reading the error queue takes a lock.
const POLLS_PER_LOOK: u32 = 64;

/// Whether the device performs writes. Otherwise libfabric emulates them with messages, as 1.17,
/// which cannot be asked, always does.
pub(super) fn has_device_writes(endpoint: &Endpoint) -> bool {
    let (mut is_emulated, mut bytes) = (1_u8, 1);
    let (option, answer) = (OPTION_EMULATED_WRITE, (&raw mut is_emulated).cast());
    // SAFETY: the endpoint is open, and this option is a one-byte boolean.
    let status = unsafe {
        call!(endpoint.as_ptr(), ops.getopt(FI_OPT_ENDPOINT, option, answer, &mut bytes))
    };
    status == 0 && is_emulated == 0
}

/// Takes the failures that belong to none of our operations, such as an answer that could not
/// reach a dead peer. With nowhere to put them, the provider aborts the process.
pub(super) struct ErrorQueue {
    queue: Object<fid_eq>,
    polls: u32,
}

impl ErrorQueue {
    pub fn open(fabric: &Object<fid_fabric>) -> std::result::Result<Self, c_int> {
        // SAFETY: the fabric is open, and all zeroes are the attributes' defaults.
        let queue = unsafe {
            let mut shape = fi_eq_attr { wait_obj: FI_WAIT_NONE, ..mem::zeroed() };
            Object::open(|out| {
                call!(fabric.as_ptr(), ops.eq_open(&mut shape, out, ptr::null_mut()))
            })
        }?;
        Ok(Self { queue, polls: 0 })
    }

    pub fn fid(&self) -> *mut fid {
        self.queue.fid()
    }

    /// Looks for a failure, once in many calls.
    pub fn poll(&mut self) -> Result<()> {
        self.polls = self.polls.wrapping_add(1);
        if !self.polls.is_multiple_of(POLLS_PER_LOOK) {
            return Ok(());
        }
        // SAFETY: all zeroes is a valid entry, and asks for no provider-specific data.
        let mut entry: fi_eq_err_entry = unsafe { mem::zeroed() };
        // SAFETY: the queue is open.
        if unsafe { call!(self.queue.as_ptr(), ops.readerr(&mut entry, 0)) } <= 0 {
            return Ok(());
        }
        let message = format!(
            "cannot serve a peer: {} (EFA's error {}); see whether a rank has died, and \
             FI_LOG_LEVEL=warn makes libfabric say more",
            failure::explain(entry.err),
            entry.prov_errno
        );
        Err(Error::new(Fault::System, message))
    }
}

/// Adds the provider's own code, which tells apart what libfabric's lumps together.
#[cold]
pub(super) fn elaborate(error: Error, own_code: c_int) -> Error {
    let message = match error.fault() {
        Fault::PeerLost(_) => format!("{error}; {CURE_IF_UNREACHABLE} (EFA's error {own_code})"),
        _ => format!("{error} (EFA's error {own_code})"),
    };
    Error::new(error.fault(), message)
}

/// Runs the query in which libfabric reads its settings, with its support for `fork` turned on.
///
/// Before Linux 5.13 a process that has opened EFA without that aborts when it forks. Later, the
/// setting does nothing. It has no other form than a variable, so it is left to the user where
/// another thread could be reading the environment.
pub(super) fn with_fork_support<T>(query: impl FnOnce() -> T) -> T {
    const SWITCH: &str = "FI_EFA_FORK_SAFE";
    // libfabric refuses fork support beside either of the last two.
    const USERS_CHOICES: [&str; 3] = [SWITCH, "FI_EFA_USE_HUGE_PAGE", "RDMAV_HUGEPAGES_SAFE"];
    let is_alone = || fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1);
    if USERS_CHOICES.iter().any(|name| env::var_os(name).is_some()) || !is_alone() {
        return query();
    }
    // SAFETY: there is no other thread.
    unsafe { env::set_var(SWITCH, "1") };
    let answer = query();
    if is_alone() {
        // SAFETY: there is still none.
        unsafe { env::remove_var(SWITCH) };
    }
    answer
}
