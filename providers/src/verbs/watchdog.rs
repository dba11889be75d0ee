//! Gives a peer up where the device never would.
//!
//! SoftRoCE counts every lost packet of a message against its retries, however far the message has
//! come. So it is told to retry for ever, and a queue that completes nothing is noticed here.

use std::time::Instant;

use super::send_queues::SendQueue;
use crate::patience::Silence;
use crate::{Patience, Ticket};

const POLLS_PER_LOOK: u32 = 256;

#[derive(Default)]
pub struct Watchdog {
    /// None if the device gives up by itself.
    patience: Option<Patience>,
    empty_polls: u32,
    /// For each queue that awaits a completion, its last one.
    stalls: Vec<Option<(Ticket, Silence)>>,
}

impl Watchdog {
    pub fn new(patience: Option<Patience>) -> Self {
        Self { patience, empty_polls: 0, stalls: Vec::new() }
    }

    pub fn for_context(&self) -> Self {
        Self::new(self.patience.clone())
    }

    /// Notes a poll that found nothing, and says whether it is time for a look.
    #[inline(always)]
    pub fn is_due(&mut self) -> bool {
        self.empty_polls = self.empty_polls.wrapping_add(1);
        self.empty_polls.is_multiple_of(POLLS_PER_LOOK)
    }

    /// The rank of a queue that has been stalled for too long.
    pub fn look(
        &mut self,
        queues: &[SendQueue],
        rank_of: impl Fn(usize) -> usize,
    ) -> Option<usize> {
        let (patience, now) = (self.patience.as_ref()?, Instant::now());
        self.stalls.resize(queues.len(), None);
        queues.iter().zip(&mut self.stalls).enumerate().find_map(|(peer, (queue, stall))| {
            stall.take_if(|(last, _)| *last != queue.completed());
            let (_, silence) = queue
                .awaits_completion()
                .then(|| stall.get_or_insert((queue.completed(), Silence::since(now))))?;
            Some(rank_of(peer)).filter(|&rank| patience.has_run_out(rank, silence, now))
        })
    }
}
