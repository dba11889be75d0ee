//! Gathering a communicator's ranks for a new window, and learning whether all can make it.

use std::sync::OnceLock;

use farside::raw::Bootstrap;
use farside::{Group, World};

use crate::fault::{Fault, Result};
use crate::host::{Code, Communicator};

/// Reasons to leave a window to the host: a rank's, or those that stand when all have been heard.
#[derive(Clone, Copy)]
pub(super) struct Vote {
    /// It stands if any rank says so.
    pub(super) needs_host: bool,
    /// It stands if all do, since every rank of a session's communicator has a session open.
    pub(super) may_be_in_session: bool,
}

/// A rank's code, and then its vote.
type Answer = [u8; 6];

/// Adds each rank's answer to the one all-gather that assembling takes.
struct WithAnswers {
    comm: Communicator,
    ours: Answer,
    answers: OnceLock<Vec<Answer>>,
}

impl Bootstrap for WithAnswers {
    fn rank(&self) -> usize {
        self.comm.rank()
    }

    fn size(&self) -> usize {
        self.comm.size()
    }

    fn all_gather(&self, ours: &[u8]) -> farside::Result<Vec<Vec<u8>>> {
        let mut all = self.comm.all_gather(&[ours, &self.ours].concat())?;
        let take_answer = |theirs: &mut Vec<u8>| {
            let (rest, &answer) = theirs.split_last_chunk().expect("each rank has added one");
            theirs.truncate(rest.len());
            answer
        };
        self.answers.get_or_init(|| all.iter_mut().map(take_answer).collect());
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
    mut vote: Vote,
) -> Result<(Group, T, Vote)> {
    let [a, b, c, d] = ours.as_ref().map_or_else(Fault::code, |_| Code::SUCCESS).0.to_ne_bytes();
    let answer = [a, b, c, d, vote.needs_host.into(), vote.may_be_in_session.into()];
    let bootstrap = WithAnswers { comm, ours: answer, answers: OnceLock::new() };
    // SAFETY: the same contract.
    let (members, value) = (unsafe { world.assemble(&bootstrap) }?, ours?);
    let answers = bootstrap.answers.into_inner().unwrap_or_default();
    for (rank, [code @ .., needs_host, may_be_in_session]) in answers.into_iter().enumerate() {
        let code = Code(i32::from_ne_bytes(code));
        if code != Code::SUCCESS {
            let message = format!("rank {rank} could not make the window; see its error");
            return Err(Fault::with_code(code, message));
        }
        vote.needs_host |= needs_host != 0;
        vote.may_be_in_session &= may_be_in_session != 0;
    }
    Ok((members, value, vote))
}
