//! A hash table that is spread over all ranks. Any rank adds to any key, and claims a slot for a new
//! one by compare-and-swap. The slot's owner takes no part.
//!
//! `farside run -n 4 target/release/examples/hash_table`

use std::hash::BuildHasher;
use std::time::Instant;

use anyhow::ensure;
use clap::{Parser, value_parser};
use farside::{Access, Hints, Op, Provider, Result, Window, World};
use rustc_hash::FxBuildHasher;

/// The key of a slot that nobody has claimed.
const EMPTY: u64 = 0;

/// Fills a distributed hash table, checks every entry, and prints the rate of insertions.
#[derive(Parser)]
struct Arguments {
    /// Keys for each rank [default: 500000 on shared memory, 5000 on a network]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    keys: Option<u32>,
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let world = World::init()?;
    let (rank, size) = (world.rank(), world.size());
    let keys =
        arguments.keys.unwrap_or(if *world.provider() == Provider::Shm { 500_000 } else { 5_000 });
    let keys_of = |rank: usize| (1..=u64::from(keys)).map(move |key| (rank as u64) << 32 | key);

    // At most half of the slots fill up, so every search ends.
    let slots_per_rank = (2 * keys as usize).next_power_of_two();
    let window = Window::<u64>::allocate(&world, 2 * slots_per_rank, &Hints::default())?;
    let mut window = window.into_passive()?;
    let all = window.lock_all()?;
    let table = Table { access: &all, ranks: size, slots_per_rank };

    // Two ranks race to insert each key.
    let start = Instant::now();
    for (ours, theirs) in keys_of(rank).zip(keys_of((rank + 1) % size)) {
        table.add(ours, ours)?;
        table.add(theirs, theirs)?;
    }
    all.flush_all()?;
    world.barrier()?;
    let seconds = start.elapsed().as_secs_f64();

    for key in keys_of(rank) {
        let found = table.get(key)?;
        ensure!(found == Some(2 * key), "wrong result: key {key} has {found:?}, not twice itself");
    }
    all.unlock()?;
    let claimed = window.lock_local()?.iter().step_by(2).filter(|&&key| key != EMPTY).count();
    let (claimed, keys) = (world.all_gather(&claimed)?.iter().sum::<usize>(), size * keys as usize);
    ensure!(claimed == keys, "wrong result: {keys} keys have claimed {claimed} slots");
    window.free()?;

    if rank == 0 {
        println!("{keys} keys are right: {:.0} insertions/s", 2.0 * keys as f64 / seconds);
    }
    Ok(())
}

/// Open addressing with linear probing. A slot is two elements: a key, then its value.
struct Table<'a> {
    access: &'a Access<'static, u64>,
    ranks: usize,
    slots_per_rank: usize,
}

impl Table<'_> {
    /// Adds `amount` to the value of `key`, which starts at zero. A flush completes it.
    fn add(&self, key: u64, amount: u64) -> Result<()> {
        for (rank, index) in self.slots_for(key) {
            let holder = self.access.compare_and_swap(EMPTY, key, (rank, index))?;
            if holder == EMPTY || holder == key {
                return self.access.accumulate_value(amount, (rank, index + 1), Op::Sum);
            }
        }
        panic!("the table is full");
    }

    /// Its reads are atomic, so others may be adding meanwhile.
    fn get(&self, key: u64) -> Result<Option<u64>> {
        for (rank, index) in self.slots_for(key) {
            match self.access.fetch_value((rank, index))? {
                EMPTY => break,
                holder if holder == key => {
                    return self.access.fetch_value((rank, index + 1)).map(Some);
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// Every slot, as a rank and an index, in the order in which `key` tries them.
    fn slots_for(&self, key: u64) -> impl Iterator<Item = (usize, usize)> {
        let slots = self.ranks * self.slots_per_rank;
        let home = FxBuildHasher.hash_one(key) as usize % slots;
        let locate = |slot| (slot / self.slots_per_rank, 2 * (slot % self.slots_per_rank));
        (home..slots).chain(0..home).map(locate)
    }
}
