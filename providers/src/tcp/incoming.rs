//! The bytes that have come from a socket, cut into packets.

use std::io;
use std::ops::Range;

use socket2::Socket;

use super::socket;
use super::wire::{FRAME_BYTES_MAX, Header, SHORT_BYTES_MAX, ZERO_COPY_BYTES_MAX, kind, nonsense};

/// How much is asked for when the next packet's length is not known. So much of a long write is
/// copied twice.
const AHEAD_BYTES: usize = 64 << 10;
const HEADER_BYTES: usize = size_of::<Header>();

#[derive(Default)]
pub(super) struct Incoming {
    /// Of words, so that frames are aligned.
    buffer: Vec<u64>,
    unread: Range<usize>,
    /// The length of the first packet, if it lacks only part of its payload.
    awaited_bytes: Option<usize>,
}

impl Incoming {
    /// Receives more, once [`next`](Self::next) has found too little. Says whether there was any.
    #[inline]
    pub fn fill(&mut self, socket: &Socket) -> io::Result<bool> {
        if self.unread.start > 0 {
            let buffer: &mut [u8] = bytemuck::cast_slice_mut(&mut self.buffer);
            buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        // Behind a long frame it takes only a header, so that a next one need not be moved.
        let end = self.awaited_bytes.map_or(0, |bytes| bytes + HEADER_BYTES).max(AHEAD_BYTES);
        if 8 * self.buffer.len() < end {
            self.grow(end);
        }
        let room = &mut bytemuck::cast_slice_mut(&mut self.buffer)[self.unread.end..end];
        // SAFETY: the room is ours, and not empty since a packet is incomplete.
        let bytes = unsafe { socket::receive(socket, room.as_mut_ptr(), room.len()) }?;
        self.unread.end += bytes;
        Ok(bytes > 0)
    }

    #[cold]
    fn grow(&mut self, bytes: usize) {
        let mut larger = vec![0; bytes.div_ceil(8).next_multiple_of(AHEAD_BYTES / 8)];
        let words = self.unread.end.div_ceil(8);
        larger[..words].copy_from_slice(&self.buffer[..words]);
        self.buffer = larger;
    }

    /// The next packet, with its payload. Of long data that is only as much as has come, and the
    /// caller must take the rest from the socket.
    #[inline]
    pub fn next(&mut self) -> io::Result<Option<(Header, &[u8])>> {
        self.awaited_bytes = None;
        let unread: &[u8] = &bytemuck::cast_slice(&self.buffer)[self.unread.clone()];
        let Some(header) = unread.get(..HEADER_BYTES) else { return Ok(None) };
        let header: Header = bytemuck::pod_read_unaligned(header);
        let (start, bytes) = (HEADER_BYTES + header.padding_bytes(), header.payload_bytes());
        let is_buffered = header.kind == kind::FRAME || bytes <= SHORT_BYTES_MAX;
        if is_buffered && bytes > FRAME_BYTES_MAX + ZERO_COPY_BYTES_MAX {
            return Err(nonsense());
        }
        let needed = start + if is_buffered { bytes } else { 0 };
        if unread.len() < needed {
            self.awaited_bytes = Some(needed);
            return Ok(None);
        }
        let end = unread.len().min(start + bytes);
        self.unread.start += end;
        Ok(Some((header, &unread[start..end])))
    }
}
