//! InfiniBand and RoCE through libibverbs: one reliable connection to each rank that is used.
//!
//! The adapter serves writes, reads and atomics without the target's CPU. Frames are sends into a
//! receive queue that all connections share, and one completion queue reports everything.
//! A connection is made on first use, by a handshake in datagrams that any thread can serve.
//! A context has queues and connections of its own, and shares the domain and the handshakes.

mod completion_queue;
mod datagrams;
mod device;
mod endpoint;
mod frames;
mod handshake;
mod library;
mod locality;
mod memory;
mod port;
mod queue_pair;
mod request;
mod self_test;
mod send_queues;
mod switchboard;
#[doc(hidden)]
pub mod sys;
mod tag;
mod watchdog;

pub use device::devices;
pub use endpoint::Verbs;
