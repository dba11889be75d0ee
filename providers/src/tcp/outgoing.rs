//! The bytes that a socket has yet to take.

use std::collections::VecDeque;
use std::io;
use std::mem::MaybeUninit;

use socket2::Socket;

use super::regions::{Regions, Span};
use super::socket;
use super::wire::{Header, LINE_BYTES, SHORT_BYTES_MAX};
use crate::copy::copy;

/// The most pieces for one system call.
const GATHERED_MAX: usize = 64;

#[derive(Clone, Copy)]
enum Piece {
    /// So many of the copied bytes.
    Copied(usize),
    /// Long data, which stays where it is.
    Lent(Span),
}

#[derive(Default)]
pub(super) struct Outgoing {
    pieces: VecDeque<Piece>,
    /// Those before `sent` have left.
    copied: Vec<u8>,
    sent: usize,
}

impl Outgoing {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    #[inline]
    pub fn copied_bytes(&self) -> usize {
        self.copied.len() - self.sent
    }

    /// Begins a packet, whose payload must follow.
    #[inline]
    pub fn begin(&mut self, header: Header) {
        self.push(bytemuck::bytes_of(&header));
        if header.padding_bytes() > 0 {
            self.push(&[0; LINE_BYTES][..header.padding_bytes()]);
        }
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        self.copied.extend_from_slice(bytes);
        self.note_copied(bytes.len());
    }

    /// Copies a short span, and notes where a long one is.
    ///
    /// # Safety
    /// One that has no key must stay readable until it has left, or has been [kept](Self::keep_last).
    #[inline]
    pub unsafe fn lend(&mut self, span: Span, regions: &Regions) -> io::Result<()> {
        let start = regions.find(span)?;
        match span.bytes {
            // SAFETY: the same contract, and a region is readable.
            ..=SHORT_BYTES_MAX => unsafe { self.push_from(start, span.bytes) },
            _ => self.pieces.push_back(Piece::Lent(span)),
        }
        Ok(())
    }

    /// Copies what is left of the span that has just been lent, so that its owner can have it back.
    #[inline]
    pub fn keep_last(&mut self, regions: &Regions) -> io::Result<()> {
        if let Some(&Piece::Lent(span)) = self.pieces.back() {
            self.pieces.pop_back();
            // SAFETY: it is readable for as long as it is lent.
            unsafe { self.push_from(regions.find(span)?, span.bytes) };
        }
        Ok(())
    }

    /// # Safety
    /// So many bytes must be readable. Others may be writing them.
    #[inline]
    unsafe fn push_from(&mut self, start: *const u8, bytes: usize) {
        self.copied.reserve(bytes);
        // SAFETY: the same contract, and the copy fills the room that has been reserved.
        unsafe {
            copy(start, self.copied.spare_capacity_mut().as_mut_ptr().cast(), bytes);
            self.copied.set_len(self.copied.len() + bytes);
        }
        self.note_copied(bytes);
    }

    #[inline]
    fn note_copied(&mut self, bytes: usize) {
        match self.pieces.back_mut() {
            Some(Piece::Copied(earlier)) => *earlier += bytes,
            _ => self.pieces.push_back(Piece::Copied(bytes)),
        }
    }

    /// Hands over as much as the socket takes, and says whether that was anything.
    #[inline]
    pub fn transmit(&mut self, socket: &Socket, regions: &Regions) -> io::Result<bool> {
        let mut has_sent = false;
        while !self.is_empty() {
            let mut vector = [MaybeUninit::uninit(); GATHERED_MAX];
            let (mut copied, mut offered) = (&self.copied[self.sent..], 0);
            for (entry, &piece) in vector.iter_mut().zip(&self.pieces) {
                let (start, bytes) = match piece {
                    Piece::Lent(span) => (regions.find(span)?, span.bytes),
                    Piece::Copied(bytes) => {
                        let part = copied.split_off(..bytes).expect("they have been copied");
                        (part.as_ptr().cast_mut(), bytes)
                    }
                };
                entry.write(libc::iovec { iov_base: start.cast(), iov_len: bytes });
                offered += bytes;
            }
            let count = self.pieces.len().min(GATHERED_MAX);
            // SAFETY: so many entries have been written, each with a piece that is readable.
            let taken = unsafe { socket::send(socket, vector.as_ptr().cast(), count) }?;
            self.forget(taken);
            has_sent |= taken > 0;
            if taken < offered {
                break;
            }
        }
        Ok(has_sent)
    }

    #[inline]
    fn forget(&mut self, mut taken: usize) {
        while taken > 0 {
            let piece = self.pieces.front_mut().expect("it has been offered");
            let (Piece::Copied(bytes) | Piece::Lent(Span { bytes, .. })) = *piece;
            let part = bytes.min(taken);
            match piece {
                Piece::Copied(bytes) => (*bytes, self.sent) = (*bytes - part, self.sent + part),
                Piece::Lent(span) => span.advance(part),
            }
            if part == bytes {
                self.pieces.pop_front();
            }
            taken -= part;
        }
        // This moves no more bytes than have left.
        if self.sent >= self.copied_bytes() {
            self.copied.drain(..std::mem::take(&mut self.sent));
        }
    }
}
