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

/// A block has up to 17 fragments of 32 or 64 KiB. This is a limit, and allocates nothing.
const BUFFER_BYTES: c_int = 2 << 20;

/// Enlarges the receive buffer of each socket that has one end at an endpoint's `address`. The
/// connections that a listener accepts later inherit its buffer.
#[cold]
pub(super) fn enlarge_receive_buffers(address: &[u8]) {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let descriptors = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for socket in descriptors.filter(|&descriptor| has_end_at(descriptor, address)) {
        // Linux grows a buffer to hold its low-water mark, and leaves it so when the mark falls.
        for mark in [BUFFER_BYTES, 1] {
            let (value, bytes) = ((&raw const mark).cast(), size_of_val(&mark) as libc::socklen_t);
            // SAFETY: the value is an integer of that length.
            unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, bytes) };
        }
    }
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
