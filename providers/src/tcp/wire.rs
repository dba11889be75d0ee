//! What endpoints tell each other: an address, a greeting, and then packets both ways.

use std::io;
use std::net::SocketAddr;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

/// Each frame costs a system call, so they are about as long as an IP packet can be.
pub(super) const FRAME_BYTES_MAX: usize = (64 << 10) - 256;
/// Such a payload is not copied on its way out, but its receiver must have room for it.
pub(super) const ZERO_COPY_BYTES_MAX: usize = 256 << 10;
pub(super) const TRANSFER_BYTES_MAX: usize = 1 << 30;
/// Data of up to this length is copied at both ends, and so never lands in pieces.
pub(super) const SHORT_BYTES_MAX: usize = 512;
/// Long data begins a cache line into its packet. The kernel often puts a packet at the start of a
/// page, and processors copy slowly between places whose alignments differ.
pub(super) const LINE_BYTES: usize = 64;
/// The writes and reads that one connection may have in flight.
pub(super) const OPERATIONS_MAX: usize = 512;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Address {
    /// A context has none: it is answered on the connections that it makes.
    pub listener: Option<SocketAddr>,
    /// A random number, which a caller must know.
    pub token: u64,
}

/// The first bytes from a caller.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Hello {
    /// The tokens of the two endpoints.
    pub callee: u64,
    pub caller: u64,
    pub rank: u32,
    pub is_context: u32,
}

/// What a packet is.
pub(super) mod kind {
    /// The answer to a greeting. Its `key` is the caller's token.
    pub const WELCOME: u32 = 1;
    pub const FRAME: u32 = 2;
    pub const WRITE: u32 = 3;
    pub const READ: u32 = 4;
    /// These answer the oldest write or read that has had no answer.
    pub const WRITTEN: u32 = 5;
    pub const DATA: u32 = 6;
}

/// A packet is a header, padding and a payload. It ends on a multiple of 8 bytes, so a frame of
/// whole words arrives aligned.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Header {
    pub kind: u32,
    /// The length of the payload, or of what a read asks for.
    pub bytes: u32,
    pub address: u64,
    pub key: u64,
}

impl Header {
    #[inline]
    pub fn new(kind: u32, bytes: usize) -> Self {
        Self { kind, bytes: bytes as u32, address: 0, key: 0 }
    }

    #[inline]
    pub fn payload_bytes(&self) -> usize {
        if self.kind == kind::READ { 0 } else { self.bytes as usize }
    }

    #[inline]
    pub fn padding_bytes(&self) -> usize {
        let bytes = self.payload_bytes();
        let to_line = if bytes > SHORT_BYTES_MAX { LINE_BYTES - size_of::<Self>() } else { 0 };
        to_line + bytes.wrapping_neg() % 8
    }
}

#[cold]
pub(super) fn nonsense() -> io::Error {
    io::ErrorKind::InvalidData.into()
}
