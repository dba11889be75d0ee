//! Turns libfabric's error codes into errors that name a cause and a cure.

use std::ffi::c_int;
use std::io;

use super::library::Library;
use crate::{Error, Fault};

/// libfabric's own codes start here. Lower ones are the system's.
const FIRST_OWN_CODE: c_int = 256;

/// A failure of `action`, which reads like "open a domain". The code may have either sign.
#[cold]
pub(super) fn local(action: &str, code: c_int) -> Error {
    match code.abs() {
        // `tcp` says this for a socket that it could not make, whatever the cause.
        libc::EIO => Error::system(
            action,
            spare_descriptors().err().unwrap_or(io::Error::from_raw_os_error(libc::EIO)),
        ),
        code @ ..FIRST_OWN_CODE => Error::system(action, io::Error::from_raw_os_error(code)),
        code => {
            let cure = "FI_LOG_LEVEL=warn makes libfabric say more";
            Error::new(Fault::System, format!("cannot {action}: {}; {cure}", explain(code)))
        }
    }
}

/// Tries for as many descriptors as a provider may have closed again before it reported a failure.
fn spare_descriptors() -> io::Result<Vec<(io::PipeReader, io::PipeWriter)>> {
    (0..4).map(|_| io::pipe()).collect()
}

/// A failure of an action that locks pages in memory.
#[cold]
pub(super) fn pinning(action: &str, code: c_int) -> Error {
    if code.abs() == libc::EFAULT {
        let message = format!(
            "cannot {action}: the pages are unmapped or read-only; libfabric's registration cache \
             pins all pages for writing, and FI_MR_CACHE_MAX_COUNT=0 turns it off"
        );
        return Error::new(Fault::System, message);
    }
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the call fills in our local.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    if !matches!(code.abs(), libc::ENOMEM | libc::EPERM) || limit.rlim_cur == libc::RLIM_INFINITY {
        return local(action, code);
    }
    let message = format!(
        "cannot {action}: the locked-memory limit of {} KiB is too low; raise it with \
         `ulimit -l unlimited`, or as memlock in /etc/security/limits.conf",
        limit.rlim_cur / 1024
    );
    Error::new(Fault::LockedMemory, message)
}

/// A failure of an operation or a frame on its way to `peer`.
#[cold]
pub(super) fn towards(peer: usize, code: c_int) -> Error {
    use libc::*;
    match code.abs() {
        // Providers cancel, or fail with EIO, whatever a broken connection was carrying.
        ECANCELED | EIO | EREMOTEIO | EPIPE | ENOTCONN | ESHUTDOWN | ECONNABORTED | ECONNRESET
        | ECONNREFUSED | ETIMEDOUT | EHOSTDOWN | EHOSTUNREACH | ENETDOWN | ENETUNREACH => {
            Error::peer_lost(peer, &explain(code))
        }
        // `sockets` says this once it has dropped the connection.
        ENOENT => Error::peer_lost(peer, "its connection has closed"),
        _ => local(&format!("complete an operation on rank {peer}"), code),
    }
}

pub(super) fn explain(code: c_int) -> String {
    Library::get().expect("only a loaded library gives codes").explain(code.abs())
}
