//! The sides of an operation as MPI describes them: checked, and turned into Farside's.

use std::ffi::c_int;
use std::sync::Arc;

use farside::raw::{Buffer, Layout, Place, Shape};

use crate::datatype::{self, Basic, Datatype, Makeup, Plain};
use crate::fault::{Result, fault};
use crate::host::{Handle, host};

/// A buffer of the origin's.
#[derive(Clone, Copy)]
pub(crate) struct Local {
    pub(crate) start: *mut u8,
    pub(crate) count: i64,
    pub(crate) datatype: Handle,
}

/// A buffer in a target's window.
#[derive(Clone, Copy)]
pub(crate) struct Remote {
    pub(crate) rank: c_int,
    pub(crate) displacement: isize,
    pub(crate) count: i64,
    pub(crate) datatype: Handle,
}

/// Where a buffer in a target's window starts.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub(crate) rank: usize,
    pub(crate) displacement: usize,
}

/// A count and a datatype.
pub(crate) enum Data {
    Plain { bytes: usize, basic: Basic },
    Shaped { count: usize, datatype: Arc<Datatype> },
}

impl Local {
    #[inline(always)]
    pub(crate) fn new(start: *const u8, count: impl Into<i64>, datatype: Handle) -> Self {
        Self { start: start.cast_mut(), count: count.into(), datatype }
    }

    /// The type and the length in bytes, if both sides are the same block and nothing is amiss.
    #[inline(always)]
    pub(crate) fn same_block_as(self, target: Remote) -> Option<(&'static Plain, usize)> {
        self.same_data_as(target).filter(|_| target.rank >= 0 && target.displacement >= 0)
    }

    /// The same, whatever the target's position.
    #[inline(always)]
    pub(crate) fn same_data_as(self, target: Remote) -> Option<(&'static Plain, usize)> {
        if self.count != target.count || self.start.is_null() {
            return None;
        }
        let plain = datatype::plain(self.datatype)?;
        let count = u32::try_from(self.count).ok().filter(|_| self.datatype == target.datatype)?;
        Some((plain, plain.bytes * count as usize))
    }

    pub(crate) unsafe fn data(self) -> Result<Data> {
        // SAFETY: the program's own argument.
        let data = unsafe { Data::of(self.count, self.datatype) }?;
        // `MPI_BOTTOM` is null too, but then the type holds addresses.
        if self.start.is_null() && data.shape().span().is_some_and(|span| span.contains(&0)) {
            return Err(fault!(Buffer, "a buffer is null; give memory, or a count of 0"));
        }
        Ok(data)
    }

    pub(crate) fn buffer(self, shape: Shape<'_>) -> Buffer<'_> {
        Buffer::new(self.start, shape)
    }
}

impl Remote {
    #[inline(always)]
    pub(crate) fn new(
        rank: c_int,
        displacement: isize,
        count: impl Into<i64>,
        datatype: Handle,
    ) -> Self {
        Self { rank, displacement, count: count.into(), datatype }
    }

    pub(crate) unsafe fn data(self) -> Result<Data> {
        // SAFETY: the program's own argument.
        unsafe { Data::of(self.count, self.datatype) }
    }

    /// In a dynamic window, only the sum of the displacement and the type's offsets is an address.
    /// So the displacement may be negative, as long as no such sum is.
    pub(crate) fn position(self) -> Result<Option<Position>> {
        if let (Ok(rank), ..0) = (usize::try_from(self.rank), self.displacement)
            // SAFETY: the program's own argument.
            && let Some(span) = unsafe { self.data() }?.shape().span()
            && (span.is_empty() || span.start.saturating_add(self.displacement) >= 0)
        {
            return Ok(Some(Position { rank, displacement: self.displacement as usize }));
        }
        Position::of(self.rank, self.displacement)
    }
}

impl Position {
    /// `None` if the rank is `MPI_PROC_NULL`.
    #[inline(always)]
    pub(crate) fn of(target: c_int, displacement: isize) -> Result<Option<Self>> {
        let Some(rank) = rank(target)? else { return Ok(None) };
        match displacement.try_into() {
            Ok(displacement) => Ok(Some(Self { rank, displacement })),
            Err(_) => Err(fault!(Disp, "the displacement is {displacement}; use 0 or more")),
        }
    }

    #[inline(always)]
    pub(crate) fn place(self, shape: Shape<'_>, counter: Option<usize>) -> Place<'_> {
        let place = Place::new(self.rank, self.displacement, shape);
        counter.map_or(place, |counter| place.notifying(counter))
    }
}

/// A target's rank, unless it is `MPI_PROC_NULL`.
#[inline(always)]
pub(crate) fn rank(rank: c_int) -> Result<Option<usize>> {
    #[cold]
    fn negative(rank: c_int) -> Result {
        if rank == host().abi.proc_null {
            return Ok(());
        }
        Err(fault!(Rank, "there is no rank {rank}; use one of the window's, or MPI_PROC_NULL"))
    }
    usize::try_from(rank).map(Some).or_else(|_| negative(rank).map(|()| None))
}

impl Data {
    unsafe fn of(count: i64, handle: Handle) -> Result<Self> {
        let count = usize::try_from(count)
            .map_err(|_| fault!(Count, "a count is {count}; use 0 or more"))?;
        let data = match datatype::plain(handle) {
            Some(&Plain { bytes, basic }) => {
                Self::Plain { bytes: bytes.saturating_mul(count), basic }
            }
            // Programs leave out the type of a side that has nothing.
            None if count == 0 => Self::Plain { bytes: 0, basic: Basic::BYTE },
            // SAFETY: the program's own argument.
            None => Self::Shaped { count, datatype: unsafe { Datatype::of(handle) }? },
        };
        match (data.shape().span(), data.shape().total_bytes()) {
            (Some(_), Some(_)) => Ok(data),
            _ => Err(fault!(
                Count,
                "a count of {count} is more than memory holds; use a smaller one"
            )),
        }
    }

    /// Its bytes.
    pub(crate) fn shape(&self) -> Shape<'_> {
        match self {
            &Self::Plain { bytes, .. } => Shape::contiguous(bytes),
            Self::Shaped { count, datatype } => Shape::of(&datatype.layout, *count),
        }
    }

    /// Its elements.
    pub(crate) fn elements(&self) -> Shape<'_> {
        match self {
            Self::Plain { .. } => self.shape(),
            Self::Shaped { count, datatype } => Shape::of(&datatype.elements, *count),
        }
    }

    pub(crate) fn makeup(&self) -> Makeup {
        match self {
            _ if self.shape().total_bytes() == Some(0) => Makeup::Nothing,
            &Self::Plain { basic, .. } => Makeup::Only(basic),
            Self::Shaped { datatype, .. } => datatype.makeup,
        }
    }
}

/// Calls `body` with as much of the receiver as the sender fills. As with a message, the receiver
/// may be the longer.
pub(crate) fn filled(
    sender: Shape<'_>,
    receiver: Shape<'_>,
    body: impl FnOnce(Shape<'_>) -> Result,
) -> Result {
    let [sent, room] = [sender, receiver].map(|shape| shape.total_bytes().unwrap_or(usize::MAX));
    let is_plain =
        || receiver.is_contiguous() && receiver.span().is_some_and(|span| span.start == 0);
    match sent.cmp(&room) {
        std::cmp::Ordering::Equal => body(receiver),
        std::cmp::Ordering::Less if is_plain() => body(Shape::contiguous(sent)),
        std::cmp::Ordering::Less => body(Shape::of(&Layout::prefix(receiver, sent)?, 1)),
        std::cmp::Ordering::Greater => Err(fault!(
            Truncate,
            "{sent} bytes do not fit the {room} that receive them; make the counts and types match"
        )),
    }
}
