//! Lets a lock's queue of writers drain where ranks share cores.

use farside_sync::Word;
use farside_sync::lock::Lock;

use super::Control;
use crate::Result;

const YIELDS_TO_QUEUE_MAX: usize = 256;

impl Control {
    /// Among too many ranks, a writer that loses its core while it holds a ticket holds up all
    /// behind it, and each of those loses its core in turn. The queue then lasts for as long as they
    /// come back. So a rank that has left it gives way, for as long as the queue moves.
    #[inline]
    pub(crate) fn let_queue_drain(&self, member: usize) -> Result<()> {
        if self.worker().is_oversubscribed() { self.give_way_to_queue(member) } else { Ok(()) }
    }

    #[inline(never)]
    fn give_way_to_queue(&self, member: usize) -> Result<()> {
        if self.countable(member, Word(0)).is_none() {
            return Ok(());
        }
        let (lock, mut first_before) = (Lock::of(self, member), None);
        for _ in 0..YIELDS_TO_QUEUE_MAX {
            let (writers, first) = lock.queue()?;
            // One may well be running on another core.
            if writers <= 1 || first_before.replace(first) == Some(first) {
                break;
            }
            std::thread::yield_now();
        }
        Ok(())
    }
}
