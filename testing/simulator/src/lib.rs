//! A simulated network, for tests: every rank of a job runs on one thread, as a coroutine.
//!
//! Time passes in *ticks*. In each, the network delivers what is due and every rank has one turn,
//! which lasts until it calls [`pass_turn`]. One seed decides the order of the turns, the delays,
//! the busy answers and every other mishap, so a run can be replayed.
//!
//! `tests/engine` runs Farside itself on it.
//!
//! No rank may block its thread, or pass its turn while it holds a lock that another rank takes.

mod adapter;
mod conditions;
mod death;
mod endpoint;
mod network;
mod operation;
mod order;
mod scheduler;

pub use conditions::Conditions;
pub use death::DEATH_NEWS_TICKS_MAX;
pub use endpoint::Sim;
pub use network::{Network, Traffic};
pub use scheduler::{now, pass_turn, running_rank, ticks};
