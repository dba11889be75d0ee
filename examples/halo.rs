//! A stencil on a grid that is cut into strips of columns, one a rank. At each step neighbours
//! swap their edge columns, and synchronise with nobody else.
//!
//! `farside run -n 4 target/release/examples/halo`

use std::ops::Range;

use farside::{Hints, Layout, Result, Window, World};

const ROWS: usize = 4;
const COLUMNS: usize = 6;
const STEPS: usize = 5;

fn main() -> Result<()> {
    let world = World::init()?;
    let (rank, size) = (world.rank(), world.size());
    let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);
    let neighbours = if left == right { vec![left] } else { vec![left, right] };

    // Each row of the halo holds the cell to the left of our strip, and the one to its right.
    let mut halo = Window::<u64>::allocate(&world, ROWS * 2, &Hints::default())?;
    let (strip_column, halo_column) =
        (Layout::strided(ROWS, 1, COLUMNS)?, Layout::strided(ROWS, 1, 2)?);

    let ours = rank * COLUMNS..(rank + 1) * COLUMNS;
    let mut strip: Vec<u64> = (0..ROWS).flat_map(|row| initial(row, ours.clone())).collect();
    for _ in 0..STEPS {
        halo.post(&neighbours, |exposure| {
            exposure.start(&neighbours, |access| {
                access.put((&strip, &strip_column), (left, 1, &halo_column))?;
                access.put((&strip[COLUMNS - 1..], &strip_column), (right, 0, &halo_column))
            })
        })?;
        for (row, ends) in strip.chunks_mut(COLUMNS).zip(halo.local()?.chunks(2)) {
            step(ends[0], ends[1], row);
        }
    }

    // The same steps on whole rows, which need no communication.
    for (row, cells) in strip.chunks(COLUMNS).enumerate() {
        let mut whole = initial(row, 0..size * COLUMNS);
        for _ in 0..STEPS {
            step(whole[whole.len() - 1], whole[0], &mut whole);
        }
        assert_eq!(cells, &whole[ours.clone()]);
    }
    world.in_turn(|| println!("rank {rank}: {STEPS} steps are right"))?;
    halo.free()
}

fn initial(row: usize, columns: Range<usize>) -> Vec<u64> {
    columns.map(|column| (1000 * row + column * column) as u64).collect()
}

/// Adds to each cell its two neighbours in the row.
fn step(before: u64, after: u64, row: &mut [u64]) {
    let padded = [&[before], &*row, &[after]].concat();
    for (cell, three) in row.iter_mut().zip(padded.windows(3)) {
        *cell = three.iter().sum();
    }
}
