//! Shared memory, for the ranks of one node.
//!
//! Memory that Farside allocates comes from [`Segments`], and peers map it: reaching it takes a
//! plain copy and no endpoint. The [`Shm`] endpoint serves the rest: frames, and memory that
//! peers cannot map.

mod batch;
mod budget;
mod courier;
mod endpoint;
mod fork;
mod free_list;
mod hatch;
mod kernel;
mod limits;
mod loan;
mod mailbox;
mod mapping;
mod peer;
mod segment;
mod segments;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use budget::Reservation;
pub use endpoint::Shm;
pub use fork::is_forked_child;
pub use free_list::FreeList;
pub use mapping::{Mapping, page_bytes};
pub use segment::{Extent, Segment};
pub use segments::Segments;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
