//! Random layouts, each with the plain list of the elements that it selects.

use farside::Result;
use farside::raw::{Layout, Shape};
use fastrand::Rng;

pub(super) struct Selection {
    /// The selected elements of an area, in the order of transfer.
    elements: Vec<usize>,
    /// The element from which the layout's offsets count.
    base: usize,
    /// None for a contiguous run.
    layout: Option<(Layout, usize)>,
    element_bytes: usize,
}

impl Selection {
    /// Selects `rows × columns` elements of a square area. Neither may exceed half its side.
    pub(super) fn draw(
        rng: &mut Rng,
        [rows, columns]: [usize; 2],
        side: usize,
        element_bytes: usize,
    ) -> Result<Self> {
        let (top, left) = (rng.usize(..=side - rows), rng.usize(..=side - columns));
        let (corner, count) = (top * side + left, rows * columns);
        let block = (0..count).map(|index| corner + index / columns * side + index % columns);
        let (mut elements, row_bytes) = (Vec::from_iter(block), columns * element_bytes);
        let stride_bytes = (side * element_bytes) as isize;
        let (base, layout) = match rng.u8(..6) {
            0 => {
                elements = (corner..corner + count).collect();
                (corner, None)
            }
            1 => (corner, Some((Layout::strided(rows, row_bytes, stride_bytes)?, 1))),
            2 => {
                elements = elements.rchunks(columns).flatten().copied().collect();
                (elements[0], Some((Layout::strided(rows, row_bytes, -stride_bytes)?, 1)))
            }
            3 => (corner, Some((Layout::contiguous(row_bytes)?.with_extent(stride_bytes), rows))),
            4 => {
                let (sizes, starts) = ([side, side], [top, left]);
                (0, Some((Layout::subarray(&sizes, &[rows, columns], &starts, element_bytes)?, 1)))
            }
            _ => {
                elements = (0..side * side).collect();
                rng.shuffle(&mut elements);
                elements.truncate(count);
                let offset =
                    |element| (element as isize - corner as isize) * element_bytes as isize;
                let blocks = elements.iter().map(|&element| (offset(element), element_bytes));
                (corner, Some((Layout::indexed(blocks)?, 1)))
            }
        };
        Ok(Self { elements, base, layout, element_bytes })
    }

    pub(super) fn shape(&self) -> Shape<'_> {
        match &self.layout {
            Some((layout, count)) => Shape::of(layout, *count),
            None => Shape::contiguous(self.elements.len() * self.element_bytes),
        }
    }

    pub(super) fn base_bytes(&self) -> usize {
        self.base * self.element_bytes
    }

    /// The bytes of the area that the transfer's element `index` takes.
    pub(super) fn bytes_of(&self, index: usize) -> std::ops::Range<usize> {
        let start = self.elements[index] * self.element_bytes;
        start..start + self.element_bytes
    }
}
