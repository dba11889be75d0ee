//! Gives a forked child its own copy of the segments, as it gets of `malloc`'s memory.
//!
//! Mapping the file privately keeps the child's stores to itself, but would show it the parent's
//! later ones, and zeroes where the parent has freed. So this rank's own memory is copied just before
//! the fork, as far as it has ever been touched, and the child moves the copy into its place.
//! `system` and `posix_spawn` run no handlers, and so copy nothing.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once};

use super::limits::limits;
use super::lock;
use super::mapping::Mapping;

/// A shared mapping that a child must not share.
pub(super) struct Inherited {
    pub(super) file: Arc<File>,
    pub(super) offset: usize,
    pub(super) bytes: usize,
    /// The whole pages of it that are this rank's memory.
    pub(super) own: Range<usize>,
}

/// By address.
type Mappings = BTreeMap<usize, Inherited>;

/// A fork that is under way, with a copy of each mapping's own part if there was memory for it.
struct Fork {
    mappings: MutexGuard<'static, Mappings>,
    copies: Vec<Option<Mapping>>,
}

static MAPPINGS: Mutex<Mappings> = Mutex::new(BTreeMap::new());
static IS_CHILD: AtomicBool = AtomicBool::new(false);

thread_local! {
    static FORK: Cell<Option<Fork>> = const { Cell::new(None) };
}

/// Whether this process is a rank's child. It shares that rank's files, sockets and adapter, so it
/// must give nothing back to them.
#[inline]
pub fn is_forked_child() -> bool {
    IS_CHILD.load(Ordering::Relaxed)
}

pub(super) fn mappings() -> MutexGuard<'static, Mappings> {
    static HANDLERS: Once = Once::new();
    // SAFETY: the child's handler makes system calls and frees memory, which glibc allows there.
    HANDLERS.call_once(|| unsafe {
        libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
    });
    lock(&MAPPINGS)
}

impl Inherited {
    /// The ranges of the file that are in its own part and are no holes.
    fn touched(&self) -> impl Iterator<Item = Range<usize>> {
        let (mut next, end) = (self.offset + self.own.start, self.offset + self.own.end);
        // SAFETY: `lseek` takes no pointer. Nothing uses the position that it moves.
        let seek = |from: usize, to| unsafe { libc::lseek(self.file.as_raw_fd(), from as _, to) };
        std::iter::from_fn(move || {
            let start = usize::try_from(seek(next, libc::SEEK_DATA)).ok().filter(|&at| at < end)?;
            next = end.min(seek(start, libc::SEEK_HOLE) as usize);
            Some(start..next)
        })
    }

    fn copy(&self, room_bytes: &mut usize) -> Option<Mapping> {
        if self.own.is_empty() {
            return None;
        }
        let touched = Vec::from_iter(self.touched());
        *room_bytes = room_bytes.checked_sub(touched.iter().map(Range::len).sum())?;
        let copy = Mapping::private(self.own.len(), 1).ok()?;
        // SAFETY: the mapping is new, and that long.
        let bytes = unsafe { std::slice::from_raw_parts_mut(copy.start(), self.own.len()) };
        let first = self.offset + self.own.start;
        for Range { start, end } in touched {
            self.file.read_exact_at(&mut bytes[start - first..end - first], start as u64).ok()?;
        }
        Some(copy)
    }
}

extern "C" fn before() {
    let mappings = lock(&MAPPINGS);
    // A copy that does not fit would have the rank killed. The child then reads the file.
    let room = limits().into_iter().flatten().map(|limit| limit.room_bytes).min();
    let mut room_bytes = room.map_or(usize::MAX, |room| room - room / 8);
    let copies = mappings.values().map(|mapping| mapping.copy(&mut room_bytes)).collect();
    // A thread that is ending has no such place, and its child shares the memory.
    let _ = FORK.try_with(|fork| fork.set(Some(Fork { mappings, copies })));
}

extern "C" fn in_parent() {
    let _ = FORK.try_with(Cell::take);
}

extern "C" fn in_child() {
    IS_CHILD.store(true, Ordering::Relaxed);
    let Ok(Some(Fork { mut mappings, copies })) = FORK.try_with(Cell::take) else { return };
    // They are private from here on, so a grandchild needs no help.
    for ((address, mapping), copy) in std::mem::take(&mut *mappings).into_iter().zip(copies) {
        let Inherited { file, offset, bytes, own } = mapping;
        let (start, access) = (address as *mut libc::c_void, libc::PROT_READ | libc::PROT_WRITE);
        let privately = libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_NORESERVE;
        // SAFETY: each call replaces pages of the mapping by ones with the same contents, and no
        // other thread exists. The copy's own addresses are gone once it has moved.
        unsafe {
            libc::mmap(start, bytes, access, privately, file.as_raw_fd(), offset as _);
            let Some(copy) = copy else { continue };
            let (how, to) = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, start.byte_add(own.start));
            // Not through the C library, where UCX 1.13 has a hook that drops the last argument.
            let moved =
                libc::syscall(libc::SYS_mremap, copy.start(), own.len(), own.len(), how, to);
            if moved as usize == to.addr() {
                std::mem::forget(copy);
            }
        }
    }
}
