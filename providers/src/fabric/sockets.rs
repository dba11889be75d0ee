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

/// Asks a socket for the address of one of its ends.
type End = unsafe extern "C" fn(c_int, *mut libc::sockaddr, *mut libc::socklen_t) -> c_int;

/// Enlarges the buffer of the listener at `address`, which the connections that it accepts inherit.
/// False means that it has not grown.
///
/// Nobody may know the address yet. A connection that came meanwhile would inherit the raised mark
/// too, and never count as readable.
pub(super) fn enlarge_listener(address: &[u8]) -> bool {
    enlarge_all(libc::getsockname, address)
}

/// The same for the connections that this process has made to `address`, which may be its own.
pub(super) fn enlarge_connections_to(address: &[u8]) {
    enlarge_all(libc::getpeername, address);
}

#[cold]
fn enlarge_all(end: End, address: &[u8]) -> bool {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let descriptors = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    descriptors.filter(|&socket| has_end_at(socket, end, address) && enlarge(socket)).count() > 0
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

fn has_end_at(descriptor: RawFd, query: End, address: &[u8]) -> bool {
    let mut end = [0_u8; size_of::<libc::sockaddr_in6>()];
    let mut bytes = end.len() as libc::socklen_t;
    // SAFETY: `bytes` is the room in `end`, and anything but a socket only fails the query.
    let status = unsafe { query(descriptor, end.as_mut_ptr().cast(), &mut bytes) };
    status == 0 && end.get(..bytes as usize) == Some(address)
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use socket2::{SockAddr, SockRef};

    use super::*;

    #[test]
    fn connecting_to_oneself_leaves_the_listener_alone() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = SockAddr::from(listener.local_addr().unwrap());
        let caller = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let sizes = || {
            [SockRef::from(&listener), SockRef::from(&caller)]
                .map(|it| it.recv_buffer_size().unwrap())
        };
        let before = sizes();
        // SAFETY: the address has that length.
        enlarge_connections_to(unsafe {
            std::slice::from_raw_parts(address.as_ptr().cast(), address.len() as usize)
        });
        assert!(sizes()[0] == before[0] && sizes()[1] > before[1]);
    }
}
