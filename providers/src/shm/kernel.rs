//! Copies between two processes' own memory, by the kernel.

use std::io;

use bytemuck::{Pod, Zeroable};

use crate::{Error, Fault, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Write,
    Read,
}

/// Bytes of some process, laid out as an `iovec`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Span {
    pub(super) address: usize,
    pub(super) bytes: usize,
}

impl Span {
    #[inline]
    pub(super) fn of(start: *const u8, bytes: usize) -> Self {
        Self { address: start.expose_provenance(), bytes }
    }

    #[inline]
    pub(super) fn start(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    #[inline]
    pub(super) fn end(self) -> usize {
        self.address + self.bytes
    }
}

/// Copies between spans that hold as many bytes on both sides.
///
/// # Safety
/// `here` must be valid for what `direction` does to it.
pub(super) unsafe fn copy(
    direction: Direction,
    (rank, pid): (usize, libc::pid_t),
    here: &[Span],
    there: &[Span],
) -> Result<()> {
    let call = match direction {
        Direction::Write => libc::process_vm_writev,
        Direction::Read => libc::process_vm_readv,
    };
    let bytes: usize = here.iter().map(|span| span.bytes).sum();
    let [ours, theirs] = [here, there].map(|spans| spans.as_ptr().cast());
    // SAFETY: the caller vouches for `here`, and the kernel checks `there`.
    let cause = match unsafe { call(pid, ours, here.len() as _, theirs, there.len() as _, 0) } {
        copied if copied == bytes as isize => return Ok(()),
        -1 => io::Error::last_os_error(),
        _ => io::Error::from_raw_os_error(libc::EFAULT),
    };
    Err(match cause.raw_os_error() {
        Some(libc::ESRCH) => death(rank),
        _ => Error::system(&format!("copy to or from the memory of rank {rank}"), cause),
    })
}

/// Reads one byte of another process, to learn whether the kernel allows that.
pub(super) fn probe(process: (usize, libc::pid_t), address: usize) -> Result<()> {
    let mut byte = 0;
    let (here, there) = (Span::of(&raw mut byte, 1), Span { address, bytes: 1 });
    // SAFETY: the sink is a live byte.
    unsafe { copy(Direction::Read, process, &[here], &[there]) }
}

pub(super) fn death(rank: usize) -> Error {
    Error::new(Fault::PeerLost(rank), format!("rank {rank} has died"))
}
