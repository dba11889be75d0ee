//! Telling the members that one will not make the calls that they may wait for.

use std::sync::atomic::Ordering;
use std::time::Duration;

use farside_sync::{Word, Words};

use super::Control;
use crate::Result;
use crate::error::error;

impl Control {
    /// Breaks it on every member, since this one will not make the calls that they may wait for.
    #[cold]
    pub(crate) fn abandon(&self) {
        if !self.is_broken.swap(true, Ordering::Relaxed) {
            // A failure of the job ends their waits too.
            let _ = (0..self.members())
                .try_for_each(|it| self.store(it, Word::ABANDONED, self.rank() as u64 + 1));
        }
    }

    /// An error if a member has abandoned it.
    #[inline]
    pub(crate) fn check_members(&self) -> Result<()> {
        match self.own(Word::ABANDONED) {
            0 => Ok(()),
            member => self.note_abandonment(member as usize - 1),
        }
    }

    /// Most panics end their rank, which should then be reported as lost. So this gives it time to.
    #[cold]
    fn note_abandonment(&self, member: usize) -> Result<()> {
        const GRACE: Duration = Duration::from_secs(1);
        let now = self.worker().clock().now();
        let is_early = now < *self.abandoned_at.get_or_init(|| now) + GRACE;
        if is_early && !self.is_broken.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.job().departure.check_for_loss()?;
        self.set_broken();
        let rank = self.peer(if member < self.members() { member } else { 0 });
        Err(error!(
            Mismatch,
            "rank {rank} has left an epoch or a collective call on this window or group by a panic or \
             a drop; see its output for why, and make a new one"
        ))
    }
}
