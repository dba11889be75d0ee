//! Memory that every rank of a node can map.
//!
//! Each rank owns one sparse anonymous file, which its peers open once. A segment is a range of
//! such a file, so it costs no descriptor. Freeing one punches a hole, which a later one may fill:
//! the file's length counts against `ulimit -f`. The last small one is kept whole for the next.

use std::fs::{self, File};
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use range_alloc::RangeAllocator;
use serde::{Deserialize, Serialize};

use super::mapping::{Descriptor, Mapping, anonymous_file, checked, grow, page_bytes};
use crate::{Error, Fault, Result};

/// Below this size, asking the kernel how much memory is left costs more than it protects.
const LARGE_BYTES: usize = 16 << 20;

/// Up to this size, clearing a segment costs less than the system calls for a new one.
const SPARE_BYTES_MAX: usize = 256 << 10;

/// The offset of a segment that lies in no file.
const PRIVATE: u64 = u64::MAX;

/// Names a segment to the other ranks of its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    owner: usize,
    offset: u64,
    bytes: usize,
}

/// This rank's file, and those of its node.
#[derive(Debug)]
pub struct Segments {
    rank: usize,
    own: Arc<File>,
    space: Arc<Space>,
    state: Mutex<State>,
    peers: Vec<Option<Arc<File>>>,
}

/// The offsets of this rank's file. It has its own lock, as a segment may drop under the state's.
#[derive(Debug)]
struct Space {
    offsets: Mutex<RangeAllocator<u64>>,
    spare: Mutex<Option<(Mapping, Extent)>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug, Default)]
struct State {
    file_bytes: u64,
    mapped: Vec<Weak<Segment>>,
}

impl State {
    fn record(&mut self, segment: Segment) -> Arc<Segment> {
        let segment = Arc::new(segment);
        self.mapped.retain(|segment| segment.strong_count() > 0);
        self.mapped.push(Arc::downgrade(&segment));
        segment
    }

    fn find(&self, is_it: impl Fn(&Segment) -> bool) -> Option<Arc<Segment>> {
        self.mapped.iter().rev().flat_map(Weak::upgrade).find(|segment| is_it(segment))
    }
}

impl Segments {
    /// Creates this rank's file.
    pub fn new(rank: usize) -> Result<Self> {
        let own = anonymous_file(c"farside")?;
        // SAFETY: the argument is a valid `flock`.
        let status = unsafe { libc::fcntl(own.as_raw_fd(), libc::F_SETLK, &sign_of_life()) };
        checked(status, "lock shared memory")?;
        let offsets = Mutex::new(RangeAllocator::new(0..i64::MAX as u64));
        let space = Arc::new(Space { offsets, spare: Mutex::default() });
        Ok(Self { rank, own: Arc::new(own), space, state: Mutex::default(), peers: Vec::new() })
    }

    /// What the node's other ranks need to open this rank's file.
    pub fn address(&self) -> Vec<u8> {
        postcard::to_stdvec(&Descriptor::of(&self.own)).expect("integers serialise")
    }

    /// Opens the files of the node. The address of a rank on another node is empty.
    pub fn connect(&mut self, addresses: &[Vec<u8>]) -> Result<()> {
        let open = |(rank, address): (usize, &Vec<u8>)| match postcard::from_bytes(address) {
            _ if rank == self.rank => Ok(Some(self.own.clone())),
            Ok::<Descriptor, _>(descriptor) => Ok(Some(Arc::new(descriptor.open()?))),
            Err(_) => Ok(None),
        };
        self.peers = addresses.iter().enumerate().map(open).collect::<Result<_>>()?;
        Ok(())
    }

    /// Like [`create`](Self::create), for memory that no other rank will map. Unlike a file's, such
    /// memory can have huge pages on most systems, and takes none for being read.
    pub fn create_private(&self, bytes: usize, alignment: usize) -> Result<Arc<Segment>> {
        if bytes <= SPARE_BYTES_MAX {
            return self.create(bytes, alignment);
        }
        let bytes = self.room_for(bytes)?;
        let mapping = ManuallyDrop::new(Mapping::private(bytes, alignment)?);
        if bytes >= LARGE_BYTES {
            mapping.ask_for_huge_pages();
        }
        let (extent, file) =
            (Extent { owner: self.rank, offset: PRIVATE, bytes }, self.own.clone());
        Ok(self.state().record(Segment { mapping, extent, needs_commit: false, file, space: None }))
    }

    /// Makes a zeroed segment of at least `bytes` bytes. It takes no memory until it is touched.
    pub fn create(&self, bytes: usize, alignment: usize) -> Result<Arc<Segment>> {
        let bytes = self.room_for(bytes)?;
        let mut state = self.state();
        let segment = |mapping, extent, needs_commit| {
            let (file, space) = (self.own.clone(), Some(self.space.clone()));
            Segment { mapping: ManuallyDrop::new(mapping), extent, needs_commit, file, space }
        };
        let spare = lock(&self.space.spare).take_if(|(mapping, extent)| {
            extent.bytes == bytes && mapping.start().addr().is_multiple_of(alignment)
        });
        if let Some((mapping, extent)) = spare {
            // SAFETY: it is mapped, and no rank uses it any more.
            unsafe { mapping.start().write_bytes(0, bytes) };
            return Ok(state.record(segment(mapping, extent, false)));
        }
        let offsets = || lock(&self.space.offsets);
        let range = offsets().allocate_range(bytes as u64).expect("it fits in memory");
        let mapping = Mapping::new(&self.own, range.start, bytes, alignment)
            .inspect_err(|_| offsets().free_range(range.clone()))?;
        let extent = Extent { owner: self.rank, offset: range.start, bytes };
        let mut segment = segment(mapping, extent, true);
        if range.end > state.file_bytes {
            // Beyond the end of the file it could not serve as a spare.
            grow(&self.own, range.end).inspect_err(|_| {
                segment.space = None;
                offsets().free_range(range.clone());
            })?;
            state.file_bytes = range.end;
        }
        Ok(state.record(segment))
    }

    /// The length in whole pages, unless the node lacks the memory.
    fn room_for(&self, bytes: usize) -> Result<usize> {
        if bytes >= LARGE_BYTES {
            check_available(bytes, self.untouched_bytes()?)?;
        }
        Ok(bytes.max(1).next_multiple_of(page_bytes()))
    }

    /// How much more memory this rank's segments will take when all their pages are touched.
    fn untouched_bytes(&self) -> Result<usize> {
        let file =
            self.own.metadata().map_err(|cause| Error::system("size shared memory", cause))?;
        let segments: Vec<_> = self.state().mapped.iter().flat_map(Weak::upgrade).collect();
        let promised: usize =
            segments.iter().filter(|s| s.space.is_some()).map(|s| s.bytes()).sum();
        let mut untouched = promised.saturating_sub(512 * file.blocks() as usize);
        for segment in segments.iter().filter(|s| s.extent.offset == PRIVATE) {
            untouched += segment.bytes() - segment.mapping.resident_bytes(segment.bytes())?;
        }
        Ok(untouched)
    }

    /// Maps a segment that a rank of this node made, unless it is mapped already.
    pub fn map(&self, extent: Extent, alignment: usize) -> Result<Arc<Segment>> {
        let mut state = self.state();
        let serves = |s: &Segment| s.extent == extent && s.start().addr().is_multiple_of(alignment);
        if let Some(segment) = state.find(serves) {
            return Ok(segment);
        }
        let file = self.peers[extent.owner].clone().expect("the owner is on this node");
        let mapping =
            ManuallyDrop::new(Mapping::new(&file, extent.offset, extent.bytes, alignment)?);
        Ok(state.record(Segment { mapping, extent, needs_commit: true, file, space: None }))
    }

    /// The segment that this memory lies in, if any, and its offset there.
    pub fn around(&self, start: *const u8, bytes: usize) -> Option<(Arc<Segment>, usize)> {
        let offset_in = |segment: &Segment| {
            let offset = start.addr().checked_sub(segment.start().addr())?;
            (offset.checked_add(bytes)? <= segment.bytes()).then_some(offset)
        };
        let segment = self.state().find(|segment| offset_in(segment).is_some())?;
        offset_in(&segment).map(|offset| (segment, offset))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Whether `rank` is on this node and its process has ended. A stopped one has not.
    pub fn has_died(&self, rank: usize) -> bool {
        let Some(file) = self.peers[rank].as_ref().filter(|_| rank != self.rank) else {
            return false;
        };
        let mut lock = sign_of_life();
        // SAFETY: the argument is a valid `flock`.
        let status = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETLK, &mut lock) };
        status == 0 && lock.l_type == libc::F_UNLCK as _
    }
}

/// A record lock on the whole file. The kernel drops it when its process ends, and a forked child
/// does not inherit it.
fn sign_of_life() -> libc::flock {
    libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 }
}

/// The kernel lets an anonymous file outgrow the machine, and then kills someone.
fn check_available(bytes: usize, promised_bytes: usize) -> Result<()> {
    let report = fs::read_to_string("/proc/meminfo")
        .map_err(|cause| Error::system("read /proc/meminfo", cause))?;
    let kibibytes = |field| {
        let value = report.lines().find_map(|line| line.strip_prefix(field))?;
        value.split_whitespace().next()?.parse::<usize>().ok()
    };
    let available =
        1024 * ["MemAvailable:", "SwapFree:"].into_iter().flat_map(kibibytes).sum::<usize>();
    let available = available.saturating_sub(promised_bytes);
    if bytes <= available {
        return Ok(());
    }
    let message = format!(
        "cannot allocate {bytes} bytes on a node with {available} available; free some windows or \
         ask for less memory"
    );
    Err(Error::new(Fault::Exhausted, message))
}

/// A mapped segment. Its memory goes back to the system when its maker drops it, after which
/// no rank may touch it.
#[derive(Debug)]
pub struct Segment {
    mapping: ManuallyDrop<Mapping>,
    extent: Extent,
    /// False if all its pages have memory, or no other rank could touch them first.
    needs_commit: bool,
    file: Arc<File>,
    /// Where its range goes back to, if this rank made it.
    space: Option<Arc<Space>>,
}

impl Segment {
    /// The first byte.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.mapping.start()
    }

    /// The length, a whole number of pages.
    pub fn bytes(&self) -> usize {
        self.extent.bytes
    }

    /// Its name on the node.
    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// Gives a small range its memory now, near the caller's core. A large one gets it page by page
    /// when touched: the kernel would take seconds, and the ranks of a node one after the other.
    pub fn commit(&self, offset_bytes: usize, bytes: usize) -> Result<()> {
        if !self.needs_commit || !(1..LARGE_BYTES).contains(&bytes) {
            return Ok(());
        }
        let offset = self.extent.offset + offset_bytes as u64;
        checked(allocate(&self.file, 0, offset, bytes), "allocate shared memory").map(drop)
    }
}

fn allocate(file: &File, mode: libc::c_int, offset: u64, bytes: usize) -> libc::c_int {
    // SAFETY: `fallocate` takes no pointer.
    unsafe { libc::fallocate(file.as_raw_fd(), mode, offset as _, bytes as _) }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let mut spent = Some((unsafe { ManuallyDrop::take(&mut self.mapping) }, self.extent));
        let Some(space) = &self.space else { return };
        if self.extent.bytes <= SPARE_BYTES_MAX {
            std::mem::swap(&mut spent, &mut lock(&space.spare));
        }
        let Some((_, Extent { offset, bytes, .. })) = spent else { return };
        // Only a hole reads as the zeroes that the next segment must have.
        let punch = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        if allocate(&self.file, punch, offset, bytes) == 0 {
            lock(&space.offsets).free_range(offset..offset + bytes as u64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_segment_is_zeroed_aligned_and_counted_until_it_is_touched() {
        let (segments, bytes) = (Segments::new(0).unwrap(), 1 << 20);
        let segment = segments.create_private(bytes, 1 << 22).unwrap();
        assert!(segment.start().addr().is_multiple_of(1 << 22));
        assert_eq!(segments.untouched_bytes().unwrap(), bytes);
        // SAFETY: it is mapped, and nothing else uses it.
        let memory = unsafe { std::slice::from_raw_parts_mut(segment.start(), bytes) };
        assert!(memory.iter().all(|&byte| byte == 0));
        memory.fill(1);
        assert_eq!(segments.untouched_bytes().unwrap(), 0);
        assert_eq!(segments.own.metadata().unwrap().len(), 0);
    }
}
