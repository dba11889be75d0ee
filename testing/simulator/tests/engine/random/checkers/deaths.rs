//! Nothing fails unless a rank dies. Then every survivor soon gets an error that names it.
//!
//! Each rank's last call waits for all the others, so one that misses a death is stuck.

use farside_simulator::{self as sim, DEATH_NEWS_TICKS_MAX};

use farside::{ErrorKind, Result};

pub(crate) struct Deaths {
    /// The rank and the tick.
    death: Option<(usize, u64)>,
    running: usize,
}

impl Deaths {
    pub(crate) fn new(ranks: usize) -> Self {
        Self { death: None, running: ranks }
    }

    pub(crate) fn expect(&mut self, rank: usize, tick: u64) {
        self.death = Some((rank, tick));
    }

    /// `later` is the outcome of one more call that waits, after an error.
    pub(crate) fn ended(&mut self, rank: usize, outcome: &Result<()>, later: Option<Result<()>>) {
        self.running -= 1;
        let Some((dead, tick)) = self.death.filter(|death| death.1 <= sim::ticks()) else {
            return assert!(outcome.is_ok(), "deaths: none, but rank {rank} got {outcome:?}");
        };
        if rank == dead {
            return;
        }
        let late_ticks = sim::ticks() - tick;
        assert!(late_ticks <= DEATH_NEWS_TICKS_MAX, "deaths: rank {rank} took {late_ticks} ticks");
        if let Some(later) = later {
            let kinds = [outcome, &later].map(|got| got.as_ref().err().map(|error| error.kind()));
            let lost = Some(ErrorKind::PeerLost { rank: dead });
            assert_eq!(kinds, [lost; 2], "deaths: rank {rank} got {outcome:?}, then {later:?}");
        }
    }

    pub(crate) fn have_survivors_ended(&self) -> bool {
        self.running <= 1
    }
}
