//! One-sided communication over RDMA and shared memory.
//!
//! The processes of a job, its *ranks*, expose memory in *windows*. Inside an *epoch* an *origin*
//! puts to, gets from and atomically updates the window of a *target*, which takes no part.
//!
//! [`World::init`] joins the job, and [`raw::Window`] offers the operations.

mod address;
mod agent;
mod agreement;
mod bootstrap;
mod copy;
mod engine;
mod error;
mod group;
mod hints;
mod layout;
mod link;
mod owner_lock;
mod piece;
mod provider;
pub mod raw;
mod reduce;
mod settings;
mod site;
mod world;

pub use address::Address;
pub use error::{Error, ErrorKind, Result};
pub use group::Group;
pub use hints::{AccumulateOps, AccumulateOrdering, Hints, MemoryModel};
pub use provider::{Device, Provider, survey};
pub use raw::passive::LockKind;
pub use raw::window::Flavour;
pub use reduce::Op;
pub use world::World;
