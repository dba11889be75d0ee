//! Notices a stalled queue where the device never would.
//!
//! SoftRoCE counts every lost packet of a message against its retries, however far the message has
//! come. So it is told to retry for ever, and a queue that completes nothing is noticed here.

use std::time::{Duration, Instant};

use crate::Ticket;

const LOOK_INTERVAL: Duration = Duration::from_millis(500);

pub struct Watchdog {
    looked: Instant,
    /// For each queue that has requests in flight, the last to complete, and when that was seen.
    stalls: Vec<Option<(Ticket, Instant)>>,
}

impl Watchdog {
    pub fn new() -> Self {
        Self { looked: Instant::now(), stalls: Vec::new() }
    }

    /// Now and then, reports each peer that has completed nothing since the last look, and since
    /// when. `queues` has each peer's last complete ticket, unless nothing is in flight there.
    pub fn look(
        &mut self,
        queues: impl ExactSizeIterator<Item = Option<Ticket>>,
        mut report: impl FnMut(usize, Instant),
    ) {
        let now = Instant::now();
        if now - self.looked < LOOK_INTERVAL {
            return;
        }
        self.looked = now;
        self.stalls.resize(queues.len(), None);
        for (peer, (completed, stall)) in queues.zip(&mut self.stalls).enumerate() {
            match *stall {
                Some((last, since)) if Some(last) == completed => report(peer, since),
                _ => *stall = completed.map(|ticket| (ticket, now)),
            }
        }
    }
}
