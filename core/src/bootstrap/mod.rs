//! How ranks find each other before they can talk.

mod placement;
mod pmi;

use std::env;

pub(crate) use self::placement::Placement;
use crate::Result;
use crate::error::error;

/// What a launcher offers: a rank, and a slow way to exchange bytes.
pub(crate) trait Bootstrap: Send {
    fn rank(&self) -> usize;

    fn size(&self) -> usize;

    /// Every rank's bytes, in rank order. Their lengths may differ.
    fn all_gather(&mut self, ours: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// Waits for every rank to get here, and takes leave of the launcher.
    fn finalize(&mut self) -> Result<()>;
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

    fn all_gather(&mut self, ours: &[u8]) -> Result<Vec<Vec<u8>>> {
        Ok(vec![ours.to_vec()])
    }

    fn finalize(&mut self) -> Result<()> {
        Ok(())
    }
}
