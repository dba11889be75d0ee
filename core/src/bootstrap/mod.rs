//! How ranks find each other before they can talk.

mod placement;
mod pmi;

use std::env;

pub(crate) use self::placement::Placement;
use crate::Result;
use crate::error::error;

/// What a launcher or a runtime offers: a rank, and a slow way to exchange bytes.
///
/// See [`World::init_with`](crate::World::init_with).
pub trait Bootstrap: Send + Sync {
    /// This process's number, from zero.
    fn rank(&self) -> usize;

    /// How many processes there are.
    fn size(&self) -> usize;

    /// Every rank's bytes, in rank order. Their lengths may differ, and be zero. Collective.
    fn all_gather(&self, ours: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// Drives whatever other ranks may be waiting for outside Farside, without blocking.
    ///
    /// Any of the program's threads calls it now and then while it waits inside Farside. It may
    /// call [`World::serve`](crate::World::serve), and nothing else of Farside's.
    fn idle(&self) {}

    /// The last call: waits for every rank to get here.
    fn finalize(&self) -> Result<()> {
        self.all_gather(&[]).map(drop)
    }
}

/// Refuses a numbering that cannot be, and gives the rank and the size.
pub(crate) fn numbering(bootstrap: &dyn Bootstrap) -> Result<(usize, usize)> {
    let (rank, size) = (bootstrap.rank(), bootstrap.size());
    if rank < size && u32::try_from(size).is_ok() {
        return Ok((rank, size));
    }
    Err(error!(Launcher, "the bootstrap says rank {rank} of {size}; number the ranks from zero"))
}

/// An all-gather whose answer is checked.
pub(crate) fn all_gather(bootstrap: &dyn Bootstrap, ours: &[u8]) -> Result<Vec<Vec<u8>>> {
    let everyones = bootstrap.all_gather(ours)?;
    if everyones.len() == bootstrap.size() && everyones[bootstrap.rank()] == ours {
        return Ok(everyones);
    }
    Err(error!(Launcher, "the bootstrap's all-gather is wrong; give each rank's bytes, in order"))
}

/// The launcher that started this process, if any did.
pub(crate) fn from_environment() -> Result<Box<dyn Bootstrap>> {
    if env::var_os("PMI_FD").is_some() {
        return Ok(Box::new(pmi::Pmi::from_environment()?));
    }
    // Each process of such a job would otherwise think itself the whole world.
    let is_set = |name: &&str| env::var_os(name).is_some();
    match ["PMI_RANK", "PMI_ID", "PMIX_RANK"].into_iter().find(is_set) {
        Some(name) => Err(error!(
            Launcher,
            "{name} is set but PMI_FD is not; start the program with `farside run`, or another \
             launcher that speaks PMI-1 on a descriptor"
        )),
        None => Ok(Box::new(Alone)),
    }
}

/// A world of one.
struct Alone;

impl Bootstrap for Alone {
    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        1
    }

    fn all_gather(&self, ours: &[u8]) -> Result<Vec<Vec<u8>>> {
        Ok(vec![ours.to_vec()])
    }
}
