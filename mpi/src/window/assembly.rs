//! Gathering a communicator's ranks for a new window, and learning whether all can make it.

use std::sync::OnceLock;

use farside::raw::Bootstrap;
use farside::{Group, World};

use crate::fault::{Fault, Result};
use crate::host::{Code, Communicator};

/// Adds each rank's code to the one all-gather that assembling takes.
struct RollCall {
    comm: Communicator,
    ours: Code,
    first_failure: OnceLock<(usize, Code)>,
}

impl Bootstrap for RollCall {
    fn rank(&self) -> usize {
        self.comm.rank()
    }

    fn size(&self) -> usize {
        self.comm.size()
    }

    fn all_gather(&self, ours: &[u8]) -> farside::Result<Vec<Vec<u8>>> {
        let mut all = self.comm.all_gather(&[ours, &self.ours.0.to_ne_bytes()].concat())?;
        for (rank, theirs) in all.iter_mut().enumerate() {
            let (rest, &code) = theirs.split_last_chunk().expect("each rank has added one");
            if Code(i32::from_ne_bytes(code)) != Code::SUCCESS {
                self.first_failure.get_or_init(|| (rank, Code(i32::from_ne_bytes(code))));
            }
            theirs.truncate(rest.len());
        }
        Ok(all)
    }
}

/// Fails on every member if `ours` has on any, so that none is left waiting.
///
/// # Safety
/// As for [`World::assemble`].
pub(super) unsafe fn assemble<T>(
    world: &World,
    comm: Communicator,
    ours: Result<T>,
) -> Result<(Group, T)> {
    let code = ours.as_ref().map_or_else(Fault::code, |_| Code::SUCCESS);
    let roll = RollCall { comm, ours: code, first_failure: OnceLock::new() };
    // SAFETY: the same contract.
    let (members, value) = (unsafe { world.assemble(&roll) }?, ours?);
    roll.first_failure.get().map_or(Ok((members, value)), |&(rank, code)| {
        Err(Fault::with_code(
            code,
            format_args!("rank {rank} could not make the window; see its error"),
        ))
    })
}
