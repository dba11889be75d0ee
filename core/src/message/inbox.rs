//! The messages of collective calls: streams of bytes from each member of each group.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::Result;
use crate::error::error;

/// Each call includes a barrier, so an inbox holds two calls' messages for each group at most.
const HELD_BYTES_MAX: usize = 4 << 30;
/// So many buffers, of up to this size, are kept for the next streams.
const SPARES_MAX: usize = 4;
const SPARE_BYTES_MAX: usize = 128 << 10;

/// What a run of bytes belongs to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Stream {
    pub(crate) source: usize,
    pub(crate) group: u32,
    pub(crate) tag: u64,
}

/// Bytes that have arrived.
#[derive(Default)]
pub(crate) struct Inbox(Mutex<Streams>);

#[derive(Default)]
struct Streams {
    /// Each with the number of its bytes that have been read, which is not all.
    unread: FxHashMap<Stream, (Vec<u8>, usize)>,
    spares: Vec<Vec<u8>>,
    held_bytes: usize,
}

impl Inbox {
    pub(super) fn accept(&self, stream: Stream, bytes: &[u8]) -> Result<()> {
        let Streams { unread, spares, held_bytes } = &mut *self.0.lock();
        if *held_bytes + bytes.len() > HELD_BYTES_MAX {
            return Err(error!(
                Exhausted,
                "rank {} has brought the messages of collective calls to over 4 GiB; exchange less \
                 at a time, or use a window",
                stream.source
            ));
        }
        if !bytes.is_empty() {
            *held_bytes += bytes.len();
            let fresh = || (spares.pop().unwrap_or_default(), 0);
            unread.entry(stream).or_insert_with(fresh).0.extend_from_slice(bytes);
        }
        Ok(())
    }

    pub(crate) fn holds(&self, stream: Stream) -> bool {
        self.0.lock().unread.contains_key(&stream)
    }

    /// Discards every stream with this group and tag, and gives their sources.
    pub(crate) fn take_sources(&self, group: u32, tag: u64) -> Vec<usize> {
        let Streams { unread, held_bytes, .. } = &mut *self.0.lock();
        let taken = unread.extract_if(|stream, _| (stream.group, stream.tag) == (group, tag));
        let source = |(stream, (buffer, read)): (Stream, (Vec<u8>, usize))| {
            *held_bytes -= buffer.len() - read;
            stream.source
        };
        taken.map(source).collect()
    }

    /// If a stream has bytes, shows them to `take`, and discards as many as that says.
    pub(crate) fn read(&self, stream: Stream, take: impl FnOnce(&[u8]) -> usize) {
        let Streams { unread, spares, held_bytes } = &mut *self.0.lock();
        let Some((buffer, read)) = unread.get_mut(&stream) else { return };
        let taken = take(&buffer[*read..]);
        (*read, *held_bytes) = (*read + taken, *held_bytes - taken);
        if 2 * *read >= buffer.len() {
            buffer.drain(..std::mem::take(read));
        }
        if buffer.is_empty() {
            let has_room = spares.len() < SPARES_MAX;
            let is_worth_keeping = |it: &Vec<u8>| has_room && it.capacity() <= SPARE_BYTES_MAX;
            spares.extend(unread.remove(&stream).map(|it| it.0).filter(is_worth_keeping));
        }
    }

    /// The next `bytes` bytes of a stream, at least one, if all have arrived.
    pub(crate) fn take(&self, stream: Stream, bytes: usize) -> Option<Vec<u8>> {
        let mut taken = None;
        self.read(stream, |arrived| {
            taken = arrived.get(..bytes).map(Vec::from);
            taken.as_ref().map_or(0, Vec::len)
        });
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_inbox_refuses_until_something_is_taken() {
        let (inbox, from) = (Inbox::default(), |source| Stream { source, group: 16, tag: 0 });
        inbox.0.lock().held_bytes = HELD_BYTES_MAX - 3;
        inbox.accept(from(1), &[1, 2, 3]).unwrap();
        assert_eq!(inbox.accept(from(2), &[4]).unwrap_err().kind(), crate::ErrorKind::Exhausted);
        assert_eq!([(); 2].map(|()| inbox.take(from(1), 2)), [Some(vec![1, 2]), None]);
        assert_eq!(inbox.take(from(1), 1), Some(vec![3]));
        inbox.accept(from(2), &[4]).unwrap();
    }
}
