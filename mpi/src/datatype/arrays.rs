//! The constructors that select part of an array of several dimensions.

use farside::Result;
use farside::raw::Layout;

use super::contents::{Arguments, Numbers};
use super::derived::times;
use crate::host::{Distribution, host, meaning};

pub(super) fn subarray(mut arguments: Arguments<'_>, old: &Layout) -> Result<Layout> {
    let axes = arguments.integer();
    let [sizes, lengths, starts] = [(); 3].map(|()| arguments.counts(axes));
    let mut corner = 0_isize;
    let selected = select(old, &sizes, arguments.integer(), |axis, inner, stride| {
        corner = corner.saturating_add(times(starts[axis], stride));
        inner.repeated(lengths[axis] as usize, stride)
    })?;
    Layout::concat([(corner, &selected)])
}

pub(super) fn darray(mut arguments: Arguments<'_>, old: &Layout) -> Result<Layout> {
    let abi = &host().abi;
    let [_, rank, axes] = [(); 3].map(|()| arguments.integer());
    let sizes = arguments.counts(axes);
    let [distributions, parameters, grid] = [(); 3].map(|()| arguments.integers(axes));
    let order = arguments.integer();
    select(old, &sizes, order, |axis, inner, stride| {
        let distribution = meaning(&abi.distributions, distributions[axis] as _);
        // The hosts share an undistributed axis out in blocks, but only in C's order.
        let is_whole =
            distribution == Some(Distribution::None) && order == abi.order_fortran.into();
        let (size, ranks) = (sizes[axis], if is_whole { 1 } else { grid[axis] });
        // The grid of ranks is row-major in either order.
        let place = rank / grid[axis + 1..].iter().product::<i64>() % ranks;
        let is_default = parameters[axis] == abi.default_distribution.into();
        let block = match distribution {
            Some(Distribution::Block | Distribution::Cyclic) if !is_default => parameters[axis],
            Some(Distribution::Cyclic) => 1,
            _ => (size + ranks - 1) / ranks,
        };
        // Every distribution deals blocks out in turn, and the last may be short.
        let (first, period) = (place * block, (ranks * block).max(1));
        let whole_blocks = (size - first - block + period).max(0) / period;
        let last = first + whole_blocks * period;
        let whole = inner.repeated(block as usize, stride)?;
        let whole = whole.repeated(whole_blocks as usize, times(period, stride))?;
        let short = inner.repeated((size - last).max(0) as usize, stride)?;
        Layout::concat([(times(first, stride), &whole), (times(last, stride), &short)])
    })
}

/// From the fastest axis out, has `along` pick copies of what is inside, which lie a stride apart.
fn select(
    old: &Layout,
    sizes: &Numbers,
    order: i64,
    mut along: impl FnMut(usize, &Layout, isize) -> Result<Layout>,
) -> Result<Layout> {
    let is_fortran = order == host().abi.order_fortran.into();
    let (mut layout, mut stride) = (old.clone(), old.extent());
    for step in 0..sizes.len() {
        let axis = if is_fortran { step } else { sizes.len() - 1 - step };
        layout = along(axis, &layout, stride)?;
        stride = times(sizes[axis], stride);
    }
    Ok(layout)
}
