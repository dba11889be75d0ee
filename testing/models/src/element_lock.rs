//! The lock around the processors' accumulates.

use crate::checked::sync::atomic::AtomicU64;
use crate::checked::{Data, explore};
use crate::real_element_lock::ElementLock;

/// What the lock needs of its crate, to report a holder's death.
#[derive(Debug)]
pub struct Error;
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub enum ErrorKind {
    PeerLost { rank: usize },
}

impl Error {
    pub fn new(ErrorKind::PeerLost { rank }: ErrorKind, message: String) -> Self {
        panic!("rank {rank} lives, and yet: {message}")
    }
}

#[test]
fn updates_exclude_each_other() {
    explore(2, 4, <(AtomicU64, Data)>::default, |(word, data), rank| {
        let lock = ElementLock { word, badge: ElementLock::badge(rank) };
        for _ in 0..2 {
            lock.acquire().unwrap();
            data.increment();
            lock.release();
        }
    });
}
