//! Which operations in flight to one peer a new one must not overtake.
//!
//! Two calls create such hazards. `order` puts everything so far ahead of every later write. A local
//! flush puts each write so far ahead of later accesses to the same bytes. The fast path records no
//! addresses, so the first local flush has to count every byte as written. From then until a remote
//! flush, writes take the general path and are logged, and only real overlaps are ordered.

use std::collections::VecDeque;
use std::ops::Range;

use farside_providers::Ticket;

use super::point::{FlushPoint, Via};

/// About as many small writes as are in flight during one round trip.
const LOGGED_MAX: usize = 32;

struct Write {
    /// As addresses at the peer.
    bytes: Range<usize>,
    via: Via,
    point: FlushPoint,
}

#[derive(Default)]
pub(super) struct Hazards {
    /// What `order` has put ahead of every later write.
    pub(super) ordered: FlushPoint,
    /// The last ticket that no later operation can overtake any more.
    pub(super) passed: Ticket,
    pub(super) is_logging: bool,
    locally_complete: FlushPoint,
    /// Writes up to here may have gone to any address.
    unlogged: FlushPoint,
    log: VecDeque<Write>,
}

impl Hazards {
    /// Notes a local flush of everything up to `latest`.
    pub(super) fn complete_locally(&mut self, latest: FlushPoint) {
        self.locally_complete = latest;
        if !std::mem::replace(&mut self.is_logging, true) {
            self.unlogged = latest;
            self.log.clear();
        }
    }

    /// What must stay ahead of an access to `bytes`.
    pub(super) fn ahead_of(&self, via: Via, bytes: &Range<usize>) -> FlushPoint {
        let overlaps =
            |write: &&Write| write.bytes.start < bytes.end && bytes.start < write.bytes.end;
        // Frames keep their order, and so do atomics on one word.
        let may_pass = |write: &&Write| write.via != via || via == Via::Write;
        let writes = self.log.iter().filter(overlaps).filter(may_pass);
        let point = writes.fold(self.unlogged, |point, write| point.max(write.point));
        let point = point.min(self.locally_complete);
        if via == Via::Read { point } else { point.max(self.ordered) }
    }

    pub(super) fn log(&mut self, via: Via, bytes: Range<usize>, point: FlushPoint) {
        if let Some(last) = self.log.back_mut()
            && last.via == via
            && (last.point == point || last.bytes.end == bytes.start)
        {
            last.bytes = last.bytes.start.min(bytes.start)..last.bytes.end.max(bytes.end);
            last.point = point;
            return;
        }
        if self.log.len() == LOGGED_MAX {
            let oldest = self.log.pop_front().expect("it is full");
            self.unlogged = self.unlogged.max(oldest.point);
        }
        self.log.push_back(Write { bytes, via, point });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticket(ticket: Ticket) -> FlushPoint {
        FlushPoint { ticket, ..FlushPoint::default() }
    }

    #[test]
    fn only_an_overlap_with_what_is_locally_complete_is_a_hazard() {
        let mut hazards = Hazards::default();
        hazards.complete_locally(ticket(1));
        hazards.log(Via::Write, 16..24, ticket(2));
        assert_eq!(hazards.ahead_of(Via::Read, &(16..24)), ticket(1));
        hazards.complete_locally(ticket(2));
        let ahead = [8..16, 23..40, 24..32].map(|bytes| hazards.ahead_of(Via::Read, &bytes));
        assert_eq!(ahead, [1, 2, 1].map(ticket));
    }

    #[test]
    fn a_write_that_leaves_the_log_counts_for_every_address() {
        let mut hazards = Hazards::default();
        hazards.complete_locally(ticket(1));
        for number in 2..=2 + LOGGED_MAX {
            hazards.log(Via::Write, 16 * number..16 * number + 8, ticket(number as u64));
        }
        hazards.complete_locally(ticket(100));
        assert_eq!(hazards.ahead_of(Via::Write, &(0..1)), ticket(2));
    }
}
