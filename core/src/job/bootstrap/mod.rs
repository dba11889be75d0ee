//! How ranks find each other before they can talk.

mod foreign;
mod interface;
pub(crate) mod launcher;
pub(crate) mod nodes;
mod placement;
mod pmi;
mod pmix;
mod version;

pub use self::interface::Bootstrap;
pub(crate) use self::interface::{Launcher, all_gather, numbering};
pub(crate) use self::placement::Placement;
pub(crate) use self::pmix::make_way_for_open_mpi;
pub(crate) use self::version::first_all_gather;
