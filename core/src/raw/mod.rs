//! Windows of bytes, with epochs checked at run time: the face for PGAS runtimes.
//!
//! Ranks, bounds and epochs are checked at the origin, and a call that is refused changes nothing.
//! What is left to the caller is the life of its buffers, which is why the operations are `unsafe`.
//!
//! ```
//! use farside::raw::{Assert, Window};
//! use farside::{Hints, World};
//!
//! let world = World::init()?;
//! let window = Window::allocate(&world, 64, 8, &Hints::default())?;
//! let next = (world.rank() + 1) % world.size();
//! let mut earlier = u64::MAX;
//! window.lock_all(Assert::NONE)?;
//! // SAFETY: `earlier` is left alone until the flush.
//! unsafe { window.fetch_add_u64(1, &raw mut earlier, next, 0) }?;
//! window.flush(next)?;
//! assert_eq!(earlier, 0);
//! window.unlock_all()?;
//! window.free()?;
//! # Ok::<(), farside::Error>(())
//! ```

mod active;
mod admission;
mod allocation;
mod assert;
mod context;
pub(crate) mod counter;
mod dynamic;
mod epoch;
mod exposed;
mod express;
mod flush;
mod handle;
mod held_back;
mod issue;
mod make;
mod mirror;
mod node_memory;
mod operations;
mod own;
pub(crate) mod passive;
mod registration;
mod route;
mod sequel;
mod shaped;
pub(crate) mod signal;
mod watching;
pub(crate) mod window;
mod wish;

pub use allocation::Allocation;
pub use assert::Assert;
pub use context::Context;
pub use counter::COUNTERS_MAX;
pub use flush::Request;
pub use handle::Handle;
pub use registration::Registration;
pub use shaped::{Buffer, Place};
pub use window::{SharedMemory, Window};

pub use crate::bootstrap::Bootstrap;
pub use crate::layout::{Layout, Shape};
pub use crate::reduce::Element;

/// A contiguous origin up to this size is copied before its call returns.
pub(crate) const COPIED_BYTES_MAX: usize = crate::link::SMALL_BYTES;
