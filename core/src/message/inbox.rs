//! The messages of collective calls: a stream of bytes from each member of each group.

use std::collections::{HashMap, VecDeque};

use parking_lot::Mutex;

use crate::Result;
use crate::error::error;

/// Each call includes a barrier, so an inbox holds two calls' messages for each group at most.
const HELD_BYTES_MAX: usize = 4 << 30;
pub(crate) const BROADCAST_BYTES_MAX: usize = HELD_BYTES_MAX / 2;

/// Bytes that have arrived.
#[derive(Default)]
pub(crate) struct Inbox(Mutex<Streams>);

#[derive(Default)]
struct Streams {
    by_sender_and_group: HashMap<(usize, u32), VecDeque<u8>>,
    held_bytes: usize,
}

impl Inbox {
    pub(super) fn accept(&self, source: usize, group: u32, bytes: &[u8]) -> Result<()> {
        let mut streams = self.0.lock();
        if streams.held_bytes + bytes.len() > HELD_BYTES_MAX {
            return Err(error!(
                Exhausted,
                "rank {source} has brought the messages of collective calls to over 4 GiB; gather \
                 less at a time, or use a window"
            ));
        }
        streams.held_bytes += bytes.len();
        streams.by_sender_and_group.entry((source, group)).or_default().extend(bytes);
        Ok(())
    }

    pub(crate) fn holds(&self, source: usize, group: u32) -> bool {
        self.0.lock().by_sender_and_group.contains_key(&(source, group))
    }

    /// The next `bytes` bytes of a stream, at least one, if all have arrived.
    pub(crate) fn take(&self, source: usize, group: u32, bytes: usize) -> Option<Vec<u8>> {
        let (Streams { by_sender_and_group: streams, held_bytes }, key) =
            (&mut *self.0.lock(), (source, group));
        let stream = streams.get_mut(&key).filter(|stream| stream.len() >= bytes)?;
        let taken = stream.drain(..bytes).collect();
        *held_bytes -= bytes;
        if stream.is_empty() {
            streams.remove(&key);
        }
        Some(taken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_inbox_refuses_until_something_is_taken() {
        let inbox = Inbox::default();
        inbox.0.lock().held_bytes = HELD_BYTES_MAX - 3;
        inbox.accept(1, 16, &[1, 2, 3]).unwrap();
        assert_eq!(inbox.accept(2, 16, &[4]).unwrap_err().kind(), crate::ErrorKind::Exhausted);
        assert_eq!(inbox.take(1, 16, 1), Some(vec![1]));
        inbox.accept(2, 16, &[4]).unwrap();
    }
}
