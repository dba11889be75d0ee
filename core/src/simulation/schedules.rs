//! Right answers under many seeds, and the same run from the same seed.

use farside_providers::sim::{self, Conditions};

use super::{Rank, run};
use crate::raw::{Assert, Window};
use crate::{Hints, LockKind, Result};

const TURNS: usize = 4;

/// Every rank raises a counter by get and put under a lock, and another by fetch-add.
fn count(rank: &Rank) -> Result<()> {
    let window = Window::allocate(&rank.world, 16, 8, &Hints::default())?;
    for _ in 0..TURNS {
        let (mut seen, mut earlier) = (0_u64, 0);
        window.lock(LockKind::Exclusive, 0, Assert::NONE)?;
        // SAFETY: each buffer is left alone until the flush or the unlock.
        unsafe {
            window.get((&raw mut seen).cast(), 8, 0, 0)?;
            window.flush(0)?;
            seen += 1;
            window.put((&raw const seen).cast(), 8, 0, 0)?;
            window.fetch_add(1, &raw mut earlier, 0, 1)?;
        }
        window.unlock(0)?;
        assert_eq!(earlier + 1, seen);
    }
    rank.world.barrier()?;
    let total = if rank.world.rank() == 0 { TURNS * rank.world.size() } else { 0 };
    // SAFETY: the window holds that much, and no rank runs meanwhile.
    assert_eq!(unsafe { window.base().cast::<[usize; 2]>().read() }, [total; 2]);
    window.free()
}

#[test]
fn a_lock_excludes_under_any_seed() {
    for seed in 0..10 {
        run(5, Conditions::adapter(seed), count);
        run(5, Conditions::software(seed), count);
    }
}

#[test]
fn a_seed_replays_its_run() {
    let course = |seed| {
        run(5, Conditions::adapter(seed), |rank| count(rank).map(|()| (sim::now(), rank.traffic())))
    };
    assert_eq!(course(1), course(1));
    assert_ne!(course(1), course(2));
}
