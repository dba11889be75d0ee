//! One element, on which a processor's updates would race with its adapter's.

use farside_simulator::{self as sim, Conditions};

use super::run;
use farside::Hints;
use farside::raw::{Assert, Window};

const RANKS: usize = 3;
const ADDS: u64 = 40;

/// Random programmes seldom bring the two together in one tick.
#[test]
fn the_owner_and_remote_origins_lose_no_add() {
    for seed in 0..10 {
        let fetched = run(RANKS, Conditions::adapter(seed), |rank| {
            let window = Window::allocate(&rank.world, 8, 1, &Hints::default())?;
            window.lock_all(Assert::NO_CHECK)?;
            let mut fetched = vec![0; ADDS as usize];
            for earlier in &mut fetched {
                // SAFETY: the flush ends the loan.
                unsafe { window.fetch_add_u64(1, earlier, 0, 0) }.and_then(|()| window.flush(0))?;
                sim::pass_turn();
            }
            window.unlock_all()?;
            window.free().map(|()| fetched)
        });
        let mut fetched = fetched.concat();
        fetched.sort_unstable();
        assert_eq!(fetched, Vec::from_iter(0..RANKS as u64 * ADDS), "seed {seed}");
    }
}
