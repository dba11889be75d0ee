//! Barrier, all-gather and fence.

use farside::Result;
use farside::raw::Assert;

use crate::support::{Check, Shorthands, pattern};

crate::cases!(all_gather_keeps_rank_order: 1, barrier_holds_everyone: 1, fences_separate_epochs: 1);

fn all_gather_keeps_rank_order(check: &Check) -> Result<()> {
    check.same(&check.all_gather(&check.rank())?, &Vec::from_iter(0..check.size()));
    for scale in [0, 1, 300_000] {
        let of = |rank| pattern(rank, rank * scale);
        let gathered = check.all_gather_bytes(&of(check.rank()))?;
        check.equal(gathered.len(), check.size());
        gathered.iter().enumerate().for_each(|(rank, bytes)| check.same(bytes, &of(rank)));
    }
    Ok(())
}

fn barrier_holds_everyone(check: &Check) -> Result<()> {
    let window = check.window::<u64>(check.size())?;
    window.lock_all(Assert::NONE)?;
    for round in 1..=50_u64 {
        (0..check.size()).try_for_each(|target| window.send(&[round], target, check.rank()))?;
        window.flush_all()?;
        check.barrier()?;
        check.same(&window.own::<u64>(), &vec![round; check.size()]);
        check.barrier()?;
    }
    window.unlock_all()?;
    window.free()
}

fn fences_separate_epochs(check: &Check) -> Result<()> {
    let window = check.window::<u64>(2)?;
    window.fence(Assert::NONE)?;
    for round in 0..50 {
        let of = |rank| (100 * round + rank + 1) as u64;
        let (slot, mut fetched) = (round % 2, [0]);
        window.send(&[of(check.rank())], check.next(), slot)?;
        window.fence(Assert::NONE)?;
        check.equal(window.load(slot), of(check.previous()));
        window.fetch(&mut fetched, check.next(), slot)?;
        window.fence(Assert::NONE)?;
        check.equal(fetched, [of(check.rank())]);
    }
    window.free()
}
