//! A wavefront: each cell of a grid is the sum of the one above it and the one to its left. The grid
//! is cut into strips of columns, one a rank, so a rank can start a row as soon as its neighbour
//! has sent that row's last cell. The far corner of one sweep seeds the next.
//!
//! `farside run -n 4 target/release/examples/stencil`, and again with `--flags` to compare.

use std::time::Instant;

use anyhow::ensure;
use clap::{Parser, value_parser};
use farside::{Access, Hints, Provider, Result, Window, World};

/// Sweeps a grid in a pipeline of ranks, checks the result, and prints the rate of rows.
#[derive(Parser)]
struct Arguments {
    /// Rows of the grid, each with a counter of its own
    #[arg(long, default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u32).range(1..=farside::raw::COUNTERS_MAX as i64))]
    rows: u32,

    /// Columns of the grid, which the ranks share out
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    columns: u32,

    /// Sweeps over the grid [default: 1000 on shared memory, 5 on a network]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    sweeps: Option<u32>,

    /// Send by put, flush, flag and flush, in place of one notified put
    #[arg(long)]
    flags: bool,
}

fn main() -> anyhow::Result<()> {
    let Arguments { rows, columns, sweeps, flags } = Arguments::parse();
    let world = World::init()?;
    let (rank, size) = (world.rank(), world.size());
    let (rows, columns) = (rows as usize, columns as usize);
    let sweeps =
        u64::from(sweeps.unwrap_or(if *world.provider() == Provider::Shm { 1000 } else { 5 }));

    let mut window = Window::<u64>::allocate(&world, 2 * rows, &Hints::default())?;
    window.set_counters(rows)?;
    let window = window.into_passive()?;
    let all = window.lock_all()?;
    let ring = Ring { access: &all, rank, next: (rank + 1) % size, flags };

    // Only the latest row is kept. A wrong cell anywhere would leave its mark on it.
    let ours = columns * rank / size..columns * (rank + 1) / size;
    let mut strip = vec![1; ours.len()];
    let mut corner = 1;
    let start = Instant::now();
    for sweep in 1..=sweeps {
        for row in 0..rows {
            let left = if rank == 0 { corner ^ row as u64 } else { ring.receive(row, sweep)? };
            let last = step(left, &mut strip);
            if rank < size - 1 || row == rows - 1 {
                ring.send(last, row, sweep)?;
            }
        }
        // The corner also shows that every mailbox has been read, and may be filled again.
        if rank == 0 {
            corner = ring.receive(rows - 1, sweep)?;
        }
    }
    let seconds = start.elapsed().as_secs_f64();
    all.unlock()?;

    // The same sweeps on whole rows, which need no communication.
    let mut whole = vec![1; columns];
    (0..sweeps)
        .fold(1, |corner, _| (0..rows).fold(0, |_, row| step(corner ^ row as u64, &mut whole)));
    ensure!(strip == whole[ours.clone()], "wrong result in columns {ours:?}");
    window.free()?;

    if rank == 0 {
        let rows = sweeps * rows as u64;
        println!("{rows} rows are right: {:.0} rows/s", rows as f64 / seconds);
    }
    Ok(())
}

/// Turns a row into the one below it, given the cell to the left of that. Returns its last cell.
fn step(mut left: u64, row: &mut [u64]) -> u64 {
    for cell in row {
        left = left.wrapping_add(*cell);
        *cell = left;
    }
    left
}

/// Each rank has a mailbox for each row: a cell, and a counter or a flag that says of which sweep.
///
/// One counter for all rows would not do, since a row may overtake the one before it.
struct Ring<'a> {
    access: &'a Access<'static, u64>,
    rank: usize,
    next: usize,
    flags: bool,
}

impl Ring<'_> {
    fn send(&self, cell: u64, row: usize, sweep: u64) -> Result<()> {
        let Self { access, next, .. } = *self;
        if !self.flags {
            return access.put_value_notify(cell, (next, 2 * row), row);
        }
        access.put_value(cell, (next, 2 * row))?;
        access.flush(next)?;
        access.put_value(sweep, (next, 2 * row + 1))?;
        access.flush(next)
    }

    fn receive(&self, row: usize, sweep: u64) -> Result<u64> {
        let Self { access, rank, .. } = *self;
        if self.flags {
            access.wait_until((rank, 2 * row + 1), |flag| flag == sweep)?;
        } else {
            access.counter(row)?.wait(sweep)?;
        }
        access.get_value((rank, 2 * row))
    }
}
