//! Dynamic windows, to which each rank attaches memory by itself.

mod attach;
pub(crate) mod handle;
mod look_up;
