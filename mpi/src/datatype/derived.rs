//! Turning a constructor's arguments into a layout.

use std::sync::Arc;

use farside::raw::{Layout, Shape};
use smallvec::SmallVec;

use super::basic::{Basic, Kind};
use super::contents::{Arguments, Contents, Envelope};
use super::{Datatype, arrays};
use crate::fault::{Result, fault};
use crate::host::{Combiner, Handle, host};

/// Constructors inside each other. Each takes a level of recursion on the caller's stack.
const DEPTH_MAX: usize = 256;

/// `depth` counts the constructors around it.
///
/// # Safety
/// The handle must be a datatype's, here and below.
pub(super) unsafe fn translate(handle: Handle, depth: usize) -> Result<Datatype> {
    let (mut bytes, mut lower_bound, mut extent) = (0, 0, 0);
    // SAFETY: the same contract.
    let datatype = unsafe {
        (host().Type_size_x)(handle, &mut bytes).check("measure a datatype")?;
        (host().Type_get_extent_x)(handle, &mut lower_bound, &mut extent)
            .check("measure a datatype")?;
        let (envelope, bytes) = (Envelope::of(handle)?, bytes as usize);
        let digits = || Result::<_>::Ok(envelope.open(handle)?.arguments().integer());
        match envelope.combiner {
            Combiner::Named => Basic::of_named(handle, bytes)?.datatype(bytes),
            Combiner::F90Integer => Basic::integer(bytes).datatype(bytes),
            Combiner::F90Real => Basic::fortran(Kind::Real, digits()?, bytes).datatype(bytes),
            Combiner::F90Complex => Basic::fortran(Kind::Complex, digits()?, bytes).datatype(bytes),
            _ if depth == DEPTH_MAX => Err(fault!(
                Type,
                "a datatype nests more than {DEPTH_MAX} constructors; list its parts in one"
            )),
            combiner => {
                let contents = envelope.open(handle)?;
                Datatype::build(&parts(&contents, depth + 1)?, |part| {
                    lay_out(combiner, contents.arguments(), part)
                })
            }
        }
    }?;
    if datatype.layout.bytes() as i64 != bytes {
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

/// Translates the datatypes that another is made of, and frees the references to them.
unsafe fn parts(contents: &Contents, depth: usize) -> Result<SmallVec<[Arc<Datatype>; 2]>> {
    let part = |&handle: &Handle| {
        let part = match Datatype::known(handle) {
            Some(known) => known,
            // SAFETY: the host has just given the handle.
            None => match unsafe { translate(handle, depth) }? {
                new if new.is_predefined => new.remember(handle),
                new => Arc::new(new),
            },
        };
        if !part.is_predefined {
            // SAFETY: the reference is ours.
            unsafe { (host().Type_free)((&mut { handle }).into()) }.check("free a datatype")?;
        }
        Ok(part)
    };
    contents.datatypes.iter().map(part).collect()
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

/// Rows of one type. Where each is one block, none needs a layout of its own.
fn rows_of(old: &Layout, blocks: impl Iterator<Item = (isize, i64)>) -> farside::Result<Layout> {
    if !Shape::of(old, 2).is_contiguous() {
        return rows(blocks.zip(std::iter::repeat(old.clone())));
    }
    Layout::indexed(blocks.map(|(offset, length)| {
        (offset.saturating_add(old.span().start), (length as usize).saturating_mul(old.bytes()))
    }))
}

/// Saturates, which the layout then refuses as too large.
pub(super) fn times(count: i64, bytes: isize) -> isize {
    (count as isize).saturating_mul(bytes)
}
