//! The system calls of the data path. They take pointers, since others may be using the memory.

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;

use socket2::Socket;

/// How many bytes the socket has taken: none if it is full, or still connecting.
///
/// # Safety
/// `vector` must have `count` entries, at least one, whose bytes are readable.
#[inline]
pub(super) unsafe fn send(
    socket: &Socket,
    vector: *const libc::iovec,
    count: usize,
) -> io::Result<usize> {
    let (socket, flags) = (socket.as_raw_fd(), libc::MSG_NOSIGNAL);
    // SAFETY: the same contract, and zeroes are a message with no address and no control data.
    moved(unsafe {
        if count == 1 {
            libc::send(socket, (*vector).iov_base, (*vector).iov_len, flags)
        } else {
            let mut message: libc::msghdr = std::mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (vector.cast_mut(), count as _);
            libc::sendmsg(socket, &message, flags)
        }
    })
}

/// How many bytes have come, which may be none. The end of the stream is `UnexpectedEof`.
///
/// # Safety
/// `sink` must be writable for `bytes` bytes, at least one.
#[inline]
pub(super) unsafe fn receive(socket: &Socket, sink: *mut u8, bytes: usize) -> io::Result<usize> {
    // SAFETY: the same contract.
    match unsafe { libc::recv(socket.as_raw_fd(), sink.cast(), bytes, 0) } {
        0 => Err(ErrorKind::UnexpectedEof.into()),
        status => moved(status),
    }
}

#[inline]
fn moved(status: isize) -> io::Result<usize> {
    usize::try_from(status).or_else(|_| match io::Error::last_os_error() {
        error if error.raw_os_error() == Some(libc::EAGAIN) => Ok(0),
        error => Err(error),
    })
}
