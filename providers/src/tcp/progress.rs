//! Moves bytes through the sockets that have any to give or room to take them.
//!
//! An answer most likely comes from the peer that was last sent to, and a request from the one that
//! was last heard. Trying that socket before asking epoll saves such a message a system call.

use std::io;

use nix::sys::epoll::{EpollEvent, EpollFlags, EpollTimeout};

use super::Tcp;
use super::connections::Slot;
use super::listener::CALLERS;
use crate::{Error, Events, Result};

/// The most sockets that one poll serves.
const BATCH: usize = 16;
/// Epoll is asked at least this often, however busy one socket is, and if there is no other.
pub(super) const POLLS_PER_LOOK: u32 = 16;

impl Tcp {
    /// Out of line, so that polling another provider does not pay for its registers.
    #[inline(never)]
    pub(super) fn make_progress(&mut self, events: &mut impl Events) -> Result<bool> {
        while let Some(slot) = self.held.pop() {
            self.transmit(slot).or_else(|cause| self.end(slot, cause, events).map(|()| false))?;
        }
        let has_news = self.serve(self.recent, events)?;
        self.polls += 1;
        if self.polls < POLLS_PER_LOOK && (has_news || self.slots.len() == 1) {
            return Ok(has_news);
        }
        self.look(events).map(|has_more| has_news || has_more)
    }

    fn look(&mut self, events: &mut impl Events) -> Result<bool> {
        self.polls = 0;
        self.look_for_silence()?;
        let mut ready = [EpollEvent::empty(); BATCH];
        let count = self.epoll.wait(&mut ready, EpollTimeout::ZERO);
        let count = count.map_err(|cause| Error::system("poll the connections", cause.into()))?;
        for event in &ready[..count] {
            if event.data() == CALLERS {
                self.answer_calls()?;
            } else {
                self.recent = event.data() as usize;
                self.serve(self.recent, events)?;
            }
        }
        Ok(count > 0)
    }

    /// Receives and then sends, and says whether any byte has moved.
    #[inline]
    fn serve(&mut self, slot: usize, events: &mut impl Events) -> Result<bool> {
        let Some(Slot::Linked(link)) = self.slots.get_mut(slot) else { return Ok(false) };
        let received = link.receive(&self.regions, events);
        let moved = received.and_then(|has_received| Ok(has_received | self.transmit(slot)?));
        moved.or_else(|cause| self.end(slot, cause, events).map(|()| true))
    }

    /// Sends what the socket takes, and has epoll announce room for the rest.
    #[inline]
    pub(super) fn transmit(&mut self, slot: usize) -> io::Result<bool> {
        let Slot::Linked(link) = &mut self.slots[slot] else { return Ok(false) };
        let has_sent = link.outgoing.transmit(&link.socket, &self.regions)?;
        if link.is_blocked == link.outgoing.is_empty() {
            link.is_blocked = !link.is_blocked;
            let mut interest = EpollFlags::EPOLLIN;
            interest.set(EpollFlags::EPOLLOUT, link.is_blocked);
            self.epoll.modify(&link.socket, &mut EpollEvent::new(interest, slot as u64))?;
        }
        Ok(has_sent)
    }
}
