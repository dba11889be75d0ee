//! The messages of collective calls: a stream of bytes from each member of each group.

use std::collections::{HashMap, VecDeque};

use parking_lot::Mutex;

/// Bytes that have arrived, by sender and group.
#[derive(Default)]
pub(crate) struct Inbox(Mutex<HashMap<(usize, u32), VecDeque<u8>>>);

impl Inbox {
    pub(super) fn accept(&self, source: usize, group: u32, bytes: &[u8]) {
        self.0.lock().entry((source, group)).or_default().extend(bytes);
    }

    pub(crate) fn holds(&self, source: usize, group: u32) -> bool {
        self.0.lock().contains_key(&(source, group))
    }

    /// The next `bytes` bytes of a stream, at least one, if all have arrived.
    pub(crate) fn take(&self, source: usize, group: u32, bytes: usize) -> Option<Vec<u8>> {
        let (mut streams, key) = (self.0.lock(), (source, group));
        let stream = streams.get_mut(&key).filter(|stream| stream.len() >= bytes)?;
        let taken = stream.drain(..bytes).collect();
        if stream.is_empty() {
            streams.remove(&key);
        }
        Some(taken)
    }
}
