//! Bursts stay bursts with a local flush after each operation, as counted by the model adapter.

mod support;

use farside::{Access, Hints, Op, Result, Window, World};
use farside_libibverbs::{Counts, Machine, Network};
use support::{Run, is_rank, this_test_on_ranks};

const BURST: usize = 256;

/// Checks that the `cost` of a burst of `issue` is at most an eighth of one for each operation.
fn costs_little(
    issue: fn(&Access<u32>, usize) -> Result<()>,
    cost: fn(Counts) -> u64,
) -> Result<()> {
    if !is_rank() {
        let network = Network::new();
        let mut job = this_test_on_ranks("-n 2 --ranks-per-node 1 --provider verbs", &[]);
        job.envs(network.variables("late=20")).run().succeeds();
        return Ok(());
    }
    let world = World::init()?;
    let window = Window::allocate(&world, 2 * BURST, &Hints::default())?.into_passive()?;
    if world.rank() == 0 {
        let (all, machine) = (window.lock_all()?, Machine::current());
        let burst = |_| {
            machine.reset_counts();
            (0..BURST).try_for_each(|n| issue(&all, n).and_then(|()| all.flush_local(1)))?;
            all.flush(1).map(|()| cost(machine.counts()))
        };
        // The first connects, and the timer cuts a burst whose thread loses its core.
        let costs = (0..10).map(burst).collect::<Result<Vec<_>>>()?;
        assert!(costs.iter().any(|cost| (1..=BURST as u64 / 8).contains(cost)), "{costs:?}");
    }
    window.free()
}

#[test]
fn accumulates_share_their_frames() -> Result<()> {
    costs_little(|all, n| all.accumulate_value(1, (1, n % 7), Op::Sum), |counts| counts.sends)
}

#[test]
fn adjacent_puts_share_their_round_trips() -> Result<()> {
    costs_little(|all, n| all.put_value(1, (1, n)), |counts| counts.round_trips)
}

#[test]
fn scattered_puts_share_their_round_trips() -> Result<()> {
    costs_little(|all, n| all.put_value(1, (1, 2 * n)), |counts| counts.round_trips)
}
