//! The collective calls that move data, on a team's group or an active set's.
//!
//! A PE's arrays are accessed by that PE alone, so they need not be symmetric.

use std::borrow::Cow;
use std::ffi::c_int;
use std::slice;

use farside::raw::Element;
use farside::{Group, Op, Result};

use crate::element::{Number, bytes_of};
use crate::job::misuse;
use crate::members::no_such_pe;
use crate::races::touch;
use crate::strided::Blocks;

/// A call's two arrays. Its count is of elements of `element_bytes`.
#[derive(Clone, Copy)]
pub(crate) struct Arrays {
    dest: *mut u8,
    source: *const u8,
    bytes: usize,
    element_bytes: usize,
}

/// What a reduction or a scan does to a member's elements, in place.
pub(crate) type Fold = fn(&Group, &mut [u8], Element, Op) -> Result<()>;

impl Arrays {
    pub(crate) fn of<T>(dest: *mut T, source: *const T, count: usize) -> Self {
        Self {
            dest: dest.cast(),
            source: source.cast(),
            bytes: bytes_of::<T>(count),
            element_bytes: size_of::<T>(),
        }
    }

    unsafe fn dest<'a>(self, bytes: usize) -> Result<&'a mut [u8]> {
        // SAFETY: the program's array.
        checked("dest", self.dest, bytes)
            .map(|start| unsafe { slice::from_raw_parts_mut(start, bytes) })
    }

    fn wrote(self, bytes: usize) -> Result<()> {
        touch(self.dest, bytes, true)
    }

    /// A copy, if it overlaps so many bytes of the destination.
    unsafe fn source<'a>(self, bytes: usize, dest_bytes: usize) -> Result<Cow<'a, [u8]>> {
        // SAFETY: the program's array.
        let source = unsafe {
            slice::from_raw_parts(checked("source", self.source.cast_mut(), bytes)?, bytes)
        };
        touch(self.source, bytes, false)?;
        let (from, to) = (self.source.addr(), self.dest.addr());
        let overlaps = from.wrapping_sub(to) < dest_bytes || to.wrapping_sub(from) < bytes;
        Ok(if overlaps { source.to_vec().into() } else { source.into() })
    }

    /// The destination, with the source's contents.
    unsafe fn filled<'a>(self) -> Result<&'a mut [u8]> {
        let source = checked("source", self.source.cast_mut(), self.bytes)?;
        let dest = checked("dest", self.dest, self.bytes)?;
        touch(source, self.bytes, false)?;
        // SAFETY: the program's arrays.
        unsafe {
            if source != dest {
                dest.copy_from(source, self.bytes);
            }
            self.dest(self.bytes)
        }
    }

    pub(crate) unsafe fn broadcast(
        self,
        group: &Group,
        root: c_int,
        fills_root: bool,
    ) -> Result<()> {
        let rank = root as usize;
        if rank >= group.size() {
            return Err(no_such_pe(root, group.size()));
        }
        // SAFETY: the same contract.
        unsafe {
            match (rank == group.rank(), fills_root) {
                (true, true) => group.broadcast(rank, self.filled()?),
                (true, false) => group.broadcast(rank, self.source(self.bytes, 0)?.to_mut()),
                (false, _) => group
                    .broadcast(rank, self.dest(self.bytes)?)
                    .and_then(|()| self.wrote(self.bytes)),
            }
        }
    }

    pub(crate) unsafe fn collect(self, group: &Group) -> Result<()> {
        let counts = group.all_gather(&self.bytes)?;
        let all = counts.iter().fold(0, |sum: usize, &bytes| sum.saturating_add(bytes));
        // SAFETY: the same contract.
        let (source, dest) = unsafe { (self.source(self.bytes, all)?, self.dest(all)?) };
        group.all_gather_parts_into(&source, &counts, dest)?;
        self.wrote(all)
    }

    pub(crate) unsafe fn fcollect(self, group: &Group) -> Result<()> {
        let all = self.bytes.saturating_mul(group.size());
        // SAFETY: the same contract.
        unsafe { group.all_gather_into(&self.source(self.bytes, all)?, self.dest(all)?) }?;
        self.wrote(all)
    }

    /// The strides count elements.
    pub(crate) unsafe fn alltoall(self, group: &Group, strides: [isize; 2]) -> Result<()> {
        let all = self.bytes.saturating_mul(group.size());
        if strides == [1; 2] {
            // SAFETY: the same contract.
            unsafe { group.all_to_all(&self.source(all, all)?, self.dest(all)?) }?;
            return self.wrote(all);
        }
        if let Some(stride) = strides.iter().find(|&&stride| stride < 1) {
            return Err(misuse!("a stride is {stride}; use 1 or more"));
        }
        let (bytes, count) = (self.element_bytes, all / self.element_bytes);
        let blocks = |start, stride: isize| Blocks {
            start,
            stride: stride.saturating_mul(bytes as isize),
            bytes,
            count,
        };
        let (dest, source) =
            (blocks(self.dest, strides[0]), blocks(self.source.cast_mut(), strides[1]));
        checked("dest", dest.start, dest.span().1).and(checked(
            "source",
            source.start,
            source.span().1,
        ))?;
        let (mut sent, mut received) = (vec![0_u8; all], vec![0; all]);
        // SAFETY: the same contract, and the packed arrays hold every element.
        unsafe {
            blocks(sent.as_mut_ptr(), 1).copy_from(source);
            group.all_to_all(&sent, &mut received)?;
            dest.copy_from(blocks(received.as_mut_ptr(), 1));
        }
        Ok(())
    }

    pub(crate) unsafe fn fold<T: Number>(self, group: &Group, fold: Fold, op: Op) -> Result<()> {
        // SAFETY: the same contract.
        fold(group, unsafe { self.filled() }?, T::ELEMENT, op)?;
        self.wrote(self.bytes)
    }
}

/// The start of a slice of that length.
fn checked(name: &str, start: *mut u8, bytes: usize) -> Result<*mut u8> {
    /// No process has more addresses.
    const BYTES_MAX: usize = 1 << 56;
    match bytes {
        0 => Ok(std::ptr::dangling_mut()),
        BYTES_MAX.. => Err(misuse!("{name} would take {bytes} bytes or more; check the count")),
        _ if start.is_null() => Err(misuse!("{name} is NULL; give an array of {bytes} bytes")),
        _ => farside::gpu::check_buffer(start).map(|()| start),
    }
}
