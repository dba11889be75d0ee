//! Farside's providers: each moves bytes between processes and states what it can do, behind the
//! one [`Transport`] trait. None knows of windows or epochs.
//!
//! This crate is a part of `farside`, and its API may change in any release.

mod address_book;
mod affinity;
mod any;
mod capabilities;
mod config;
pub mod copy;

mod error;
pub mod fabric;
mod locality;
mod peer_table;
mod peer_timeout;
mod random;
pub mod shm;
pub mod tcp;
mod transport;
pub mod verbs;

pub use address_book::AddressBook;
pub use affinity::allowed_cpus;
pub use any::{AnyTransport, DynTransport};
pub use capabilities::{Capabilities, Completion, Offload, Order, Registration, Rma};
pub use config::{Config, Device, PathSettings};
pub use error::{Error, Fault, Result};
pub use peer_table::PeerTable;
pub use peer_timeout::PeerTimeout;
pub use transport::{
    ADDRESS_BYTES_MAX, Access, Atomic, Connector, Events, Local, Post, Region, Remote, Sleep,
    Ticket, Transport, Wake,
};
