//! Keeps the connections of libfabric's `sockets` provider from stalling for good.
//!
//! That provider leaves a header in the kernel until all of it has come. Linux merges what it
//! receives into blocks, and charges for a whole block until its last byte is read. So the start
//! of a header can hold a block that fills the receive buffer, and TCP never admits the rest.
//!
//! The cure is a buffer that no one block can fill. libfabric has no setting for that on the
//! connections that it makes, so we find its sockets among the process's descriptors.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::fd::{FromRawFd, RawFd};
use std::{fs, io};

/// A block has up to 17 fragments of 32 or 64 KiB. This is a limit, and allocates nothing.
const BUFFER_BYTES: c_int = 2 << 20;

/// Where an endpoint of `sockets` listens.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Listener(IpAddr, u16);

impl Listener {
    /// Reads a `sockaddr_in` or a `sockaddr_in6`.
    pub fn at(address: &[u8]) -> Option<Self> {
        let (family, rest) = address.split_first_chunk()?;
        let (port, rest) = rest.split_first_chunk()?;
        let ip = match u16::from_ne_bytes(*family).into() {
            libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
            libc::AF_INET6 => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
            _ => return None,
        };
        Some(Self(ip, u16::from_be_bytes(*port)))
    }

    /// Widens our own listener, whose connections inherit its buffer's size.
    pub fn widen_incoming(self) {
        self.widen(TcpStream::local_addr);
    }

    /// Widens our connection to a peer's listener. There is none if the peer connected first.
    #[cold]
    pub fn widen_outgoing(self) {
        self.widen(TcpStream::peer_addr);
    }

    fn widen(self, end: fn(&TcpStream) -> io::Result<SocketAddr>) {
        let ends_here = |&descriptor: &RawFd| {
            // SAFETY: it is never closed, and anything but an open socket only fails the query.
            let socket = ManuallyDrop::new(unsafe { TcpStream::from_raw_fd(descriptor) });
            end(&socket).is_ok_and(|end| Self(end.ip(), end.port()) == self)
        };
        let widened = descriptors().and_then(|all| all.filter(ends_here).try_for_each(widen));
        if let Err(cause) = widened {
            tracing::warn!("`sockets` may stall under load, which `tcp` does not: {cause}");
        }
    }
}

fn descriptors() -> io::Result<impl Iterator<Item = RawFd>> {
    let entries = fs::read_dir("/proc/self/fd")?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

/// `SO_RCVBUF` stops at `rmem_max`, which is often too low. But Linux also grows a buffer to hold
/// its low-water mark, and leaves it so when the mark is lowered again.
fn widen(socket: RawFd) -> io::Result<()> {
    use libc::{SO_RCVBUF, SO_RCVLOWAT, SOL_SOCKET};
    let (mut bytes, mut length): (c_int, _) = (0, size_of::<c_int>() as libc::socklen_t);
    // SAFETY: each value is an integer of that length.
    let succeeded = unsafe {
        [BUFFER_BYTES, 1].iter().all(|mark| {
            libc::setsockopt(socket, SOL_SOCKET, SO_RCVLOWAT, (&raw const *mark).cast(), length)
                == 0
        }) && libc::getsockopt(socket, SOL_SOCKET, SO_RCVBUF, (&raw mut bytes).cast(), &mut length)
            == 0
    };
    if !succeeded {
        return Err(io::Error::last_os_error());
    }
    if bytes < BUFFER_BYTES {
        let cure = "raise net.ipv4.tcp_rmem, and leave FI_SOCKETS_MAX_BUF_SZ unset";
        return Err(io::Error::other(format!("a receive buffer has only {bytes} bytes; {cure}")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_of_both_families_are_read_and_short_ones_refused() {
        let address = |family: c_int, rest: &[u8]| {
            [&(family as u16).to_ne_bytes(), &258_u16.to_be_bytes(), rest].concat()
        };
        let four = address(libc::AF_INET, &[127, 0, 0, 1]);
        let six = address(libc::AF_INET6, &[&[0; 19][..], &[1]].concat());
        for (address, ip) in [(four, "127.0.0.1"), (six, "::1")] {
            assert!(Listener::at(&address) == Some(Listener(ip.parse().unwrap(), 258)));
            assert!(Listener::at(&address[..address.len() - 1]).is_none());
        }
    }
}
