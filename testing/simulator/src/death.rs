//! Killing a rank, and telling the others.

use crate::Network;
use crate::network::{Message, State};

/// Every endpoint learns of a death within so many ticks, each at a time of its own.
pub const DEATH_NEWS_TICKS_MAX: u64 = 60;

#[derive(Clone, Copy)]
pub(super) struct Death {
    rank: usize,
    tick: u64,
}

impl Network {
    /// Kills `rank` at the start of a tick that is yet to come. A job has one death at most.
    ///
    /// What it has in flight is lost, and it gets no turn while any other rank runs. Then it goes
    /// on with endpoints that have failed, so that it lets go of what it holds.
    pub fn kill(&self, rank: usize, tick: u64) {
        self.with(|state| {
            assert!(state.death.is_none() && tick > state.tick, "that death cannot happen");
            state.death = Some(Death { rank, tick });
        });
    }
}

impl State {
    pub(super) fn dead_rank(&self) -> Option<usize> {
        self.death.filter(|death| death.tick <= self.tick).map(|death| death.rank)
    }

    pub(super) fn strike_if_due(&mut self) {
        let Some(Death { rank, .. }) = self.death.filter(|death| death.tick == self.tick) else {
            return;
        };
        for port in 0..self.ports.len() {
            if self.ports[port].rank == rank {
                self.abort(port);
                self.ports[port].lost = Some(rank);
            } else {
                let tick = self.tick + self.random.u64(1..=DEATH_NEWS_TICKS_MAX);
                self.dispatch(tick, port, Message::Death(rank));
            }
        }
    }
}
