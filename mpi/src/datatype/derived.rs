//! Turning a constructor's arguments into a layout.

use std::collections::hash_map::Entry;
use std::mem::replace;
use std::sync::Arc;

use farside::raw::{Layout, Shape};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::basic::{Basic, Kind};
use super::contents::{Arguments, Contents, Envelope};
use super::{Datatype, arrays};
use crate::fault::{Result, fault};
use crate::host::{Combiner, Handle, host};

/// Translates the innermost constructors first. Its stack is on the heap, so any depth will do.
///
/// # Safety
/// The handle must be a datatype's, here and below.
pub(super) unsafe fn translate(handle: Handle) -> Result<Datatype> {
    // A part that is used many times is translated once. It is known by its handle, which the host
    // could give to another type if the references to it were freed any sooner.
    let mut translated = FxHashMap::<usize, Arc<Datatype>>::default();
    let mut references = scopeguard::guard(Vec::new(), |references: Vec<Handle>| {
        for mut reference in references {
            // SAFETY: the reference is ours.
            let _ = unsafe { (host().Type_free)((&mut reference).into()) };
        }
    });
    // SAFETY: the same contract.
    let (mut current, mut outer) = (unsafe { Constructor::of(handle) }?, Vec::new());
    loop {
        if let Some(&next) = current.contents.datatypes.get(current.parts.len()) {
            match translated.get(&next.key()).cloned().or_else(|| Datatype::known(next)) {
                Some(part) => {
                    references.extend((!part.is_predefined).then_some(next));
                    current.parts.push(part);
                }
                // SAFETY: the host has just given the handle.
                None => outer.push(replace(&mut current, unsafe { Constructor::of(next) }?)),
            }
            continue;
        }
        // SAFETY: the same contract, or we hold a reference.
        let (handle, new) = (current.handle, unsafe { current.finish() }?);
        let Some(parent) = outer.pop() else { return Ok(new) };
        let new = if new.is_predefined { new.remember(handle) } else { Arc::new(new) };
        translated.insert(handle.key(), new);
        current = parent;
    }
}

/// A datatype that is being translated.
struct Constructor {
    handle: Handle,
    combiner: Combiner,
    contents: Contents,
    /// Those of the contents' datatypes that are done.
    parts: SmallVec<[Arc<Datatype>; 2]>,
}

impl Constructor {
    unsafe fn of(handle: Handle) -> Result<Self> {
        // SAFETY: the same contract.
        let envelope = unsafe { Envelope::of(handle) }?;
        let contents = match envelope.combiner {
            Combiner::Named => Contents::default(),
            // SAFETY: the same contract.
            _ => unsafe { envelope.open(handle) }?,
        };
        Ok(Self { handle, combiner: envelope.combiner, contents, parts: SmallVec::new() })
    }

    unsafe fn finish(self) -> Result<Datatype> {
        let Self { handle, combiner, contents, parts } = self;
        let (mut bytes, mut lower_bound, mut extent) = (0, 0, 0);
        // SAFETY: the same contract.
        unsafe {
            (host().Type_size_x)(handle, &mut bytes).check("measure a datatype")?;
            (host().Type_get_extent_x)(handle, &mut lower_bound, &mut extent)
                .check("measure a datatype")?;
        }
        let (bytes, digits) = (bytes as usize, || contents.arguments().integer());
        let datatype = match combiner {
            // SAFETY: the same contract.
            Combiner::Named => unsafe { Basic::of_named(handle, bytes) }?.datatype(bytes),
            Combiner::F90Integer => Basic::integer(bytes).datatype(bytes),
            Combiner::F90Real => Basic::fortran(Kind::Real, digits(), bytes).datatype(bytes),
            Combiner::F90Complex => Basic::fortran(Kind::Complex, digits(), bytes).datatype(bytes),
            _ => Datatype::build(&parts, |part| lay_out(combiner, contents.arguments(), part)),
        }?;
        if datatype.layout.bytes() != bytes {
            return Err(fault!(
                Intern,
                "a datatype of {bytes} bytes was read as one of {}; please report how it was made",
                datatype.layout.bytes()
            ));
        }
        // The host's extent has every rule on bounds and padding in it.
        Ok(Datatype {
            layout: datatype.layout.with_extent(extent as isize),
            elements: datatype.elements.with_extent(extent as isize),
            ..datatype
        })
    }
}

fn lay_out(
    combiner: Combiner,
    mut arguments: Arguments<'_>,
    part: &dyn Fn(usize) -> Layout,
) -> Result<Layout> {
    use Combiner::*;
    let layout = match combiner {
        Contiguous => row(&part(0), arguments.count()),
        Vector | Hvector => {
            let (count, length, old) = (arguments.count(), arguments.count(), part(0));
            let stride = match combiner {
                Vector => times(arguments.count(), old.extent()),
                _ => arguments.address() as isize,
            };
            row(&old, length)?.repeated(count as usize, stride)
        }
        Indexed | Hindexed | IndexedBlock | HindexedBlock | Struct => {
            let count = arguments.count();
            let is_even = matches!(combiner, IndexedBlock | HindexedBlock);
            let lengths = arguments.counts(if is_even { 1 } else { count });
            let (starts, unit) = match combiner {
                Indexed | IndexedBlock => (arguments.counts(count), part(0).extent()),
                _ => (arguments.addresses(count), 1),
            };
            let blocks = starts.iter().zip(lengths.iter().cycle());
            let blocks = blocks.map(|(&start, &length)| (times(start, unit), length));
            match combiner {
                Struct => {
                    let members = blocks.enumerate().filter(|(_, (_, length))| *length > 0);
                    rows(members.map(|(member, block)| (block, part(member))))
                }
                _ => rows_of(&part(0), blocks),
            }
        }
        Subarray => arrays::subarray(arguments, &part(0)),
        Darray => arrays::darray(arguments, &part(0)),
        Dup | Resized => Ok(part(0)),
        Named | F90Real | F90Complex | F90Integer => unreachable!("these have no parts"),
    };
    Ok(layout?)
}

/// `count` copies, as a buffer of that many holds them.
fn row(old: &Layout, count: i64) -> farside::Result<Layout> {
    old.repeated(count as usize, old.extent())
}

/// Rows, each with its offset, length and type.
fn rows(rows: impl Iterator<Item = ((isize, i64), Layout)>) -> farside::Result<Layout> {
    let rows = rows.map(|((offset, length), old)| Ok((offset, row(&old, length)?)));
    let rows = rows.collect::<farside::Result<Vec<_>>>()?;
    Layout::concat(rows.iter().map(|(offset, row)| (*offset, row)))
}

/// Rows of one type. Those of one length share a layout, and those that are one block need none.
fn rows_of(
    old: &Layout,
    blocks: impl Iterator<Item = (isize, i64)> + Clone,
) -> farside::Result<Layout> {
    if !Shape::of(old, 2).is_contiguous() {
        let mut rows = FxHashMap::default();
        for (_, length) in blocks.clone() {
            if let Entry::Vacant(place) = rows.entry(length) {
                place.insert(row(old, length)?);
            }
        }
        return Layout::concat(blocks.map(|(offset, length)| (offset, &rows[&length])));
    }
    Layout::indexed(blocks.map(|(offset, length)| {
        (offset.saturating_add(old.span().start), (length as usize).saturating_mul(old.bytes()))
    }))
}

/// Saturates, which the layout then refuses as too large.
pub(super) fn times(count: i64, bytes: isize) -> isize {
    (count as isize).saturating_mul(bytes)
}
