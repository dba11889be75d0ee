//! Random updates to a table that is spread over all ranks, from several threads of each. Every
//! thread takes a context, and so has queues of its own.
//!
//! `farside run -n 2 --no-bind target/release/examples/gups`

use std::iter::repeat_with;
use std::thread;
use std::time::Instant;

use anyhow::ensure;
use clap::{Parser, value_parser};
use farside::{Hints, Op, Provider, Window, World};

/// Adds to random words of a distributed table, checks every word, and prints the rate of updates.
#[derive(Parser)]
struct Arguments {
    /// Words of the table at each rank
    #[arg(long, default_value_t = 1 << 20, value_parser = value_parser!(u32).range(1..))]
    words: u32,

    /// Threads of each rank
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u32).range(1..=256))]
    threads: u32,

    /// Updates by each thread [default: 500000 on shared memory, 100000 on a network]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    updates: Option<u32>,
}

fn main() -> anyhow::Result<()> {
    let Arguments { words, threads, updates } = Arguments::parse();
    let world = World::init()?;
    let (rank, size) = (world.rank(), world.size());
    let updates =
        updates.unwrap_or(if *world.provider() == Provider::Shm { 500_000 } else { 100_000 });
    let (words, threads, updates) = (words as usize, threads as usize, updates as usize);

    // What a thread of the job adds, and where. Any rank can repeat it.
    let updates_of = |thread: usize| {
        let mut random = fastrand::Rng::with_seed(thread as u64);
        repeat_with(move || (random.u64(1..), (random.usize(..size), random.usize(..words))))
            .take(updates)
    };

    let window = Window::<u64>::allocate(&world, words, &Hints::default())?.into_passive()?;
    let all = window.lock_all()?;
    let work = |thread| {
        let context = all.context()?;
        for (amount, word) in updates_of(thread) {
            context.accumulate_value(amount, word, Op::Sum)?;
        }
        context.finish()
    };
    let start = Instant::now();
    thread::scope(|scope| {
        let ours = rank * threads..(rank + 1) * threads;
        let workers: Vec<_> = ours.map(|thread| scope.spawn(move || work(thread))).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("no worker panics"))
    })?;
    all.unlock()?;
    // This waits for all ranks, and then each has its part to itself.
    let window = window.into_active()?;
    let seconds = start.elapsed().as_secs_f64();

    let mut expected = vec![0_u64; words];
    for (amount, (owner, index)) in (0..size * threads).flat_map(updates_of) {
        if owner == rank {
            expected[index] = expected[index].wrapping_add(amount);
        }
    }
    let wrong = window.local()?.iter().zip(&expected).filter(|(found, sum)| found != sum).count();
    ensure!(wrong == 0, "wrong result in {wrong} words of rank {rank}");
    window.free()?;

    if rank == 0 {
        let updates = size * threads * updates;
        println!("{updates} updates are right: {:.0} updates/s", updates as f64 / seconds);
    }
    Ok(())
}
