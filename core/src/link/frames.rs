//! The messages that collective calls exchange: a stream of bytes from each member of a group.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use farside_providers::{Transport, Wake};
use parking_lot::Mutex;

use super::Link;
use crate::Result;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    secret: u64,
    source: u32,
    group: u32,
}

/// Bytes that have arrived, by sender and group.
pub(crate) struct Inbox {
    secret: u64,
    rank: usize,
    streams: Mutex<HashMap<(u32, u32), VecDeque<u8>>>,
}

impl Inbox {
    pub(crate) fn new(secret: u64, rank: usize) -> Self {
        Self { secret, rank, streams: Mutex::default() }
    }

    pub(super) fn accept(&self, frame: &[u8]) {
        let Some((header, bytes)) = frame.split_at_checked(size_of::<Header>()) else { return };
        let header: Header = bytemuck::pod_read_unaligned(header);
        if header.secret == self.secret && !bytes.is_empty() {
            self.streams.lock().entry((header.source, header.group)).or_default().extend(bytes);
        }
    }

    /// The next `bytes` bytes of a stream, if all have arrived.
    pub(crate) fn take(&self, source: usize, group: u32, bytes: usize) -> Option<Vec<u8>> {
        let (mut streams, key) = (self.streams.lock(), (source as u32, group));
        let stream = streams.get_mut(&key).filter(|stream| stream.len() >= bytes)?;
        let taken = stream.drain(..bytes).collect();
        if stream.is_empty() {
            streams.remove(&key);
        }
        Some(taken)
    }
}

/// Well below the time for which a waiting thread stays awake.
const BETWEEN_NUDGES: Duration = Duration::from_millis(5);

impl Link {
    /// A software provider does not report the operations that it serves, so their target would
    /// think itself idle and go to sleep. An empty frame now and then tells it otherwise.
    #[inline]
    pub(super) fn nudge(&mut self, peer: usize) -> Result<()> {
        if self.capabilities.needs_target_progress {
            let (now, nudged) = (Instant::now(), &mut self.ledger.peers[peer].nudged);
            if nudged.is_none_or(|then| now - then >= BETWEEN_NUDGES) {
                *nudged = Some(now);
                self.send(peer, 0, &[])?;
            }
        }
        Ok(())
    }

    /// Sends a first part of `bytes` to a group's stream at `peer`, and returns its length.
    pub(crate) fn send(&mut self, peer: usize, group: u32, bytes: &[u8]) -> Result<Option<usize>> {
        let inbox = &self.ledger.inbox;
        let header = Header { secret: inbox.secret, source: inbox.rank as u32, group };
        let length = bytes.len().min(self.capabilities.frame_bytes_max - size_of::<Header>());
        let frame = [bytemuck::bytes_of(&header), &bytes[..length]].concat();
        Ok(self.endpoint.send(peer, &frame, Wake::IfFree)?.then_some(length))
    }
}
