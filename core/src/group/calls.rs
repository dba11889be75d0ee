//! The blocking collective calls that move data. They check their arguments, and leave the rest to
//! `algorithms`.

use bytemuck::{Pod, cast_slice as bytes_of, cast_slice_mut as bytes_of_mut};

use super::Group;
use super::algorithms::{Run, running_sums};
use super::control::{Call, Link, finish};
use crate::Result;
use crate::data::reduce::{Element, Fold, Op};
use crate::error::error;

/// Each of these is collective, and returns only once every member has made it. If members differ
/// in the call, its root, its length or its operation, or one's arguments are wrong, all get an
/// error and no buffer changes.
impl Group {
    /// Copies `root`'s values over everyone else's, which must be as many.
    pub fn broadcast<T: Pod>(&self, root: usize, values: &mut [T]) -> Result<()> {
        self.broadcast_bytes(root, bytes_of_mut(values))
    }

    /// Joins every member's values in `all` at `root`, in rank order. Each gives as many. The other
    /// members' `all` is not used, and may be empty.
    pub fn gather<T: Pod>(&self, root: usize, ours: &[T], all: &mut [T]) -> Result<()> {
        let all = if root == self.rank() { all } else { &mut [] };
        self.gather_bytes(Some(root), bytes_of(ours), bytes_of_mut(all))
    }

    /// Joins every member's values in everyone's `all`, in rank order. Each gives as many.
    pub fn all_gather_into<T: Pod>(&self, ours: &[T], all: &mut [T]) -> Result<()> {
        self.gather_bytes(None, bytes_of(ours), bytes_of_mut(all))
    }

    /// Every member's value, in rank order.
    pub fn all_gather<T: Pod>(&self, value: &T) -> Result<Vec<T>> {
        let mut all = bytemuck::zeroed_vec(self.size());
        self.all_gather_into(std::slice::from_ref(value), &mut all).map(|()| all)
    }

    /// Every member's bytes, in rank order. Their lengths may differ.
    pub fn all_gather_bytes(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.run(Call::AllGatherParts, Ok(()), async |run, ()| run.all_gather_parts(bytes).await)
    }

    /// Joins every member's values in everyone's `all`, in rank order. `counts` says how many each
    /// gives, and is the same on all.
    pub fn all_gather_parts_into<T: Pod>(
        &self,
        ours: &[T],
        counts: &[usize],
        all: &mut [T],
    ) -> Result<()> {
        let lengths = counts.iter().map(|count| count.saturating_mul(size_of::<T>()));
        let bounds = Vec::from_iter(running_sums(0, lengths));
        self.gather_parts_bytes(bytes_of(ours), &bounds, bytes_of_mut(all))
    }

    /// Divides `sent` into equal parts, one for each member in rank order, and fills `received` with
    /// the parts that were meant for this one.
    ///
    /// ```
    /// # let world = farside::World::init()?;
    /// let sent: Vec<_> = (0..world.size()).map(|to| [world.rank(), to]).collect();
    /// let mut received = vec![[0; 2]; world.size()];
    /// world.all_to_all(&sent, &mut received)?;
    /// assert_eq!(received[0], [0, world.rank()]);
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn all_to_all<T: Pod>(&self, sent: &[T], received: &mut [T]) -> Result<()> {
        let (ours, theirs, size) = (sent.len(), received.len(), self.size());
        let checked = (ours == theirs && ours.is_multiple_of(size)).then_some(()).ok_or_else(|| {
            error!(
                Argument,
                "an all-to-all among {size} ranks cannot send {ours} values and receive {theirs}; \
                 give both buffers the same multiple of {size}"
            )
        });
        self.all_to_all_bytes(checked, bytes_of(sent), bytes_of_mut(received))
    }

    /// Sends each member its part, of any length, and gives the part that came from each.
    pub fn all_to_all_parts<T: Pod>(&self, parts: &[impl AsRef<[T]>]) -> Result<Vec<Vec<T>>> {
        let parts: Vec<_> = parts.iter().map(AsRef::as_ref).collect();
        let (given, size) = (parts.len(), self.size());
        let checked = (given == size).then_some(()).ok_or_else(|| {
            error!(
                Argument,
                "an all-to-all among {size} ranks has {given} parts; give one for each"
            )
        });
        self.run(Call::AllToAllParts, checked, async |run, ()| run.all_to_all_parts(&parts).await)
    }

    /// [`all_reduce`](Self::all_reduce) on bytes that hold values of type `element`.
    pub fn all_reduce_bytes(&self, values: &mut [u8], element: Element, op: Op) -> Result<()> {
        self.reduce_to(None, values, element, op)
    }

    /// [`reduce`](Self::reduce) on bytes that hold values of type `element`.
    pub fn reduce_bytes(
        &self,
        root: usize,
        values: &mut [u8],
        element: Element,
        op: Op,
    ) -> Result<()> {
        self.reduce_to(Some(root), values, element, op)
    }

    /// [`scan`](Self::scan) on bytes that hold values of type `element`.
    pub fn scan_bytes(&self, values: &mut [u8], element: Element, op: Op) -> Result<()> {
        self.scan_as(Call::Scan, values, element, op)
    }

    /// [`exclusive_scan`](Self::exclusive_scan) on bytes that hold values of type `element`.
    pub fn exclusive_scan_bytes(&self, values: &mut [u8], element: Element, op: Op) -> Result<()> {
        self.scan_as(Call::ExclusiveScan, values, element, op)
    }
}

/// These are not generic, so that a program compiles each algorithm once at most.
impl Group {
    fn broadcast_bytes(&self, root: usize, values: &mut [u8]) -> Result<()> {
        let checked = self.check_member(root);
        self.run(Call::Broadcast, checked, async |run, ()| run.broadcast(root, values).await)
    }

    fn gather_bytes(&self, root: Option<usize>, ours: &[u8], all: &mut [u8]) -> Result<()> {
        let (part, room, size) = (ours.len(), all.len(), self.size());
        let checked = match root {
            Some(root) if root != self.rank() => self.check_member(root),
            _ if part.checked_mul(size) == Some(room) => Ok(()),
            _ => Err(error!(
                Argument,
                "cannot gather {part} bytes from each of {size} ranks into {room}; give a buffer \
                 of just that length"
            )),
        };
        let call = if root.is_some() { Call::Gather } else { Call::AllGather };
        self.run(call, checked, async |run, ()| run.gather(root, ours, all).await)
    }

    fn gather_parts_bytes(&self, ours: &[u8], bounds: &[usize], all: &mut [u8]) -> Result<()> {
        let (rank, size, part, room) = (self.rank(), self.size(), ours.len(), all.len());
        let fits = bounds.len() == size + 1
            && (bounds[rank + 1] - bounds[rank], bounds[size]) == (part, room);
        let checked = fits.then_some(()).ok_or_else(|| {
            error!(
                Argument,
                "the counts do not fit a part of {part} bytes and a buffer of {room}; give one for \
                 each of {size} ranks, which add up to the buffer's length"
            )
        });
        let call = Call::AllGatherPartsInto;
        self.run(call, checked, async |run, ()| run.gather_parts(ours, bounds, all).await)
    }

    fn all_to_all_bytes(
        &self,
        checked: Result<()>,
        sent: &[u8],
        received: &mut [u8],
    ) -> Result<()> {
        self.run(Call::AllToAll, checked, async |run, ()| run.all_to_all(sent, received).await)
    }

    fn reduce_to(
        &self,
        root: Option<usize>,
        values: &mut [u8],
        element: Element,
        op: Op,
    ) -> Result<()> {
        let fold = self.check_member(root.unwrap_or(0)).and(Fold::new(element, op, values.len()));
        let call = if root.is_some() { Call::Reduce } else { Call::AllReduce };
        self.run(call, fold, async |run, fold| run.reduce(root, fold, values).await)
    }

    fn scan_as(&self, call: Call, values: &mut [u8], element: Element, op: Op) -> Result<()> {
        let (fold, is_inclusive) =
            (Fold::new(element, op, values.len()), matches!(call, Call::Scan));
        self.run(call, fold, async |run, fold| run.scan(fold, values, is_inclusive).await)
    }

    /// The way in for all of them. `checked` is what has come of this member's arguments.
    #[inline(always)]
    fn run<Checked, T>(
        &self,
        call: Call,
        checked: Result<Checked>,
        algorithm: impl AsyncFnOnce(&mut Run<'_>, Checked) -> Result<T>,
    ) -> Result<T> {
        let mut turn = self.take_turn()?;
        self.0.control.record_call(call);
        let link = Link { control: &self.0.control, call, blocks: true };
        let run = &mut Run::new(link, &self.0.board, &mut turn.buffers);
        match checked {
            Ok(checked) => finish(algorithm(run, checked)),
            Err(error) => finish(run.refuse(error)),
        }
    }
}
