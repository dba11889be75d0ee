//! Dynamic windows, to which each rank attaches memory by itself.
//!
//! An origin asks the target's responder for a region on its first access, and keeps the answer
//! (`look_up`). Detaching tells everyone who has asked, and returns when each has dropped its copy
//! and flushed (`attach`).
//!
//! A `handle` holds the same answer under a keyed hash, so that safe code cannot forge an address.
//! Its owner cannot know who has it, and so tells every rank of the detach. Each of them keeps the
//! ranges of handle numbers that are stale.

mod attach;
pub(crate) mod handle;
mod look_up;
