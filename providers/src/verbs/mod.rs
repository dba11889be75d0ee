//! InfiniBand and RoCE through libibverbs: one reliable connection to each rank.
//!
//! The adapter serves writes, reads and atomics without the target's CPU. Frames are sends into a
//! receive queue that all connections share, and one completion queue reports everything.

mod completion_queue;
mod device;
mod endpoint;
mod frames;
mod library;
mod memory;
mod port;
mod queue_pair;
mod request;
mod send_queues;
#[doc(hidden)]
pub mod sys;
mod tag;

pub use device::devices;
pub use endpoint::Verbs;
