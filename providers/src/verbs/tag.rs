//! What a work request carries through the adapter, to be recognised by its completion.

use crate::Ticket;

/// From the top: the peer (32 bits), a frame buffer (16) and the low bits of the ticket (16).
#[derive(Clone, Copy)]
pub struct Tag(pub u64);

impl Tag {
    /// Stands for the peer of a receive, which could be anyone. No rank is this high.
    const ANY_PEER: usize = u32::MAX as usize;

    pub fn of_peer(peer: usize) -> Self {
        Self((peer as u64) << 32)
    }

    #[inline]
    pub fn with_ticket(self, ticket: Ticket) -> Self {
        Self(self.0 | u64::from(ticket as u16))
    }

    pub fn of_receive(buffer: u16) -> Self {
        Self::of_peer(Self::ANY_PEER).holding(Some(buffer))
    }

    /// Notes the frame buffer, if any, that the adapter holds until the completion.
    #[inline]
    pub fn holding(self, buffer: Option<u16>) -> Self {
        Self(self.0 | buffer.map_or(0, |buffer| u64::from(buffer + 1) << 16))
    }

    #[inline]
    pub fn peer(self) -> usize {
        (self.0 >> 32) as usize
    }

    pub fn is_receive(self) -> bool {
        self.peer() == Self::ANY_PEER
    }

    #[inline]
    pub fn buffer(self) -> Option<u16> {
        ((self.0 >> 16) as u16).checked_sub(1)
    }

    /// The whole ticket, given an earlier one of the same queue. No queue is 65,536 deep.
    #[inline]
    pub fn ticket_after(self, earlier: Ticket) -> Ticket {
        earlier + Ticket::from((self.0 as u16).wrapping_sub(earlier as u16))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_survive_a_ticket_that_wraps() {
        for buffer in [None, Some(0), Some(95)] {
            let tag = Tag::of_peer(70_000).with_ticket(0x5_0003).holding(buffer);
            assert_eq!((tag.peer(), tag.buffer(), tag.is_receive()), (70_000, buffer, false));
            assert_eq!(tag.ticket_after(0x4_fff0), 0x5_0003);
        }
    }
}
