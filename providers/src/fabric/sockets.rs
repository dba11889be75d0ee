//! Keeps the connections of libfabric's `sockets` provider from stalling for good.
//!
//! That provider leaves a header in the kernel until all of it has come. Linux merges what it
//! receives into blocks, and charges for a whole block until its last byte is read. So the start
//! of a header can hold a block that fills the receive buffer, and TCP never admits the rest.
//!
//! The cure is a buffer that no one block can fill. The provider's own setting uses `SO_RCVBUF`,
//! which stops at `rmem_max`, so we set an option on its sockets ourselves.

use std::ffi::c_int;
use std::fs;
use std::os::fd::RawFd;

use libc::{SO_RCVBUF, SO_RCVLOWAT, SOL_SOCKET};

/// A block has up to 17 fragments of 32 or 64 KiB. This is a limit, and allocates nothing.
const BUFFER_BYTES: c_int = 2 << 20;

/// Enlarges the receive buffer of each socket that has one end at an endpoint's `address`. The
/// connections that a listener accepts later inherit its buffer. False means that none has grown.
#[cold]
pub(super) fn enlarge_receive_buffers(address: &[u8]) -> bool {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let descriptors = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    descriptors.filter(|&socket| has_end_at(socket, address) && enlarge(socket)).count() > 0
}

/// Linux grows a buffer to hold its low-water mark, and leaves it so when the mark falls.
fn enlarge(socket: RawFd) -> bool {
    let (mut granted, mut length): (c_int, _) = (0, size_of::<c_int>() as libc::socklen_t);
    // SAFETY: each value is an integer of that length.
    unsafe {
        for mark in [BUFFER_BYTES, 1] {
            libc::setsockopt(socket, SOL_SOCKET, SO_RCVLOWAT, (&raw const mark).cast(), length);
        }
        libc::getsockopt(socket, SOL_SOCKET, SO_RCVBUF, (&raw mut granted).cast(), &mut length);
    }
    granted >= BUFFER_BYTES
}

fn has_end_at(descriptor: RawFd, address: &[u8]) -> bool {
    [libc::getsockname, libc::getpeername].into_iter().any(|query| {
        let mut end = [0_u8; size_of::<libc::sockaddr_in6>()];
        let mut bytes = end.len() as libc::socklen_t;
        // SAFETY: `bytes` is the room in `end`, and anything but a socket only fails the query.
        let status = unsafe { query(descriptor, end.as_mut_ptr().cast(), &mut bytes) };
        status == 0 && end.get(..bytes as usize) == Some(address)
    })
}
