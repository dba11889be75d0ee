//! One connection: what is posted on it, and what its packets do.
//!
//! Packets take effect in the order of their arrival, and answers leave in that order. So each
//! answer belongs to the oldest operation that has had none.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io;

use socket2::Socket;

use super::incoming::Incoming;
use super::outgoing::Outgoing;
use super::regions::{Regions, Span};
use super::socket;
use super::wire::{FRAME_BYTES_MAX, Header, OPERATIONS_MAX, kind, nonsense};
use crate::copy::copy;
use crate::{Events, Local, Remote, Ticket};

pub(super) struct Link {
    pub socket: Socket,
    /// The rank at the other end, or that whose context is there.
    pub rank: usize,
    /// Our token, until the endpoint that we have called repeats it.
    pub unwelcomed: Option<u64>,
    /// Whether epoll also watches for room in the socket.
    pub is_blocked: bool,
    pub outgoing: Outgoing,
    incoming: Incoming,
    /// The kind of the packet whose payload is arriving, and where the rest of that goes.
    landing: Option<(u32, Span)>,
    /// The operations in flight, oldest first, with the sink of each read.
    awaited: VecDeque<Option<Span>>,
    reads: usize,
    completed: Ticket,
}

impl Link {
    pub fn new(socket: Socket, rank: usize) -> Self {
        Self {
            socket,
            rank,
            unwelcomed: None,
            is_blocked: false,
            outgoing: Outgoing::default(),
            incoming: Incoming::default(),
            landing: None,
            awaited: VecDeque::new(),
            reads: 0,
            completed: 0,
        }
    }

    /// Whether it takes a further post. Answers are always taken, so neither end stops reading.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.outgoing.copied_bytes() < FRAME_BYTES_MAX && self.awaited.len() < OPERATIONS_MAX
    }

    pub fn in_flight(&self) -> usize {
        self.awaited.len()
    }

    pub fn is_reading(&self) -> bool {
        self.reads > 0
    }

    /// # Safety
    /// As for [`Transport::write`](crate::Transport::write). A short source is free on return.
    #[inline]
    pub unsafe fn write(
        &mut self,
        source: Local,
        Remote { address, key }: Remote,
        regions: &Regions,
    ) -> io::Result<Ticket> {
        self.outgoing.begin(Header { address, key, ..Header::new(kind::WRITE, source.bytes) });
        // SAFETY: the same contract, and it has left before its answer comes.
        unsafe { self.outgoing.lend(Span::of(source), regions) }?;
        Ok(self.expect(None))
    }

    /// # Safety
    /// As for [`Transport::read`](crate::Transport::read).
    #[inline]
    pub unsafe fn read(&mut self, sink: Local, Remote { address, key }: Remote) -> Ticket {
        self.outgoing.begin(Header { address, key, ..Header::new(kind::READ, sink.bytes) });
        self.reads += 1;
        self.expect(Some(Span::of(sink)))
    }

    #[inline]
    fn expect(&mut self, sink: Option<Span>) -> Ticket {
        self.awaited.push_back(sink);
        self.completed + self.awaited.len() as Ticket
    }

    /// Receives once, carries out what has come, and says whether that was anything.
    #[inline]
    pub fn receive(&mut self, regions: &Regions, events: &mut impl Events) -> io::Result<bool> {
        if let Some((kind, mut rest)) = self.landing {
            // SAFETY: a region is writable, and so is a sink until its read completes.
            let bytes = unsafe { socket::receive(&self.socket, regions.find(rest)?, rest.bytes) }?;
            rest.advance(bytes);
            self.land(kind, rest, events);
            return Ok(bytes > 0);
        }
        if !self.incoming.fill(&self.socket)? {
            return Ok(false);
        }
        while let Some((header, payload)) = self.incoming.next()? {
            let (address, bytes) = (header.address as usize, header.bytes as usize);
            let named = Span { address, bytes, key: Some(header.key) };
            let mut place = match (header.kind, self.unwelcomed, self.awaited.front()) {
                (kind::FRAME, None, _) => {
                    events.frame(payload);
                    continue;
                }
                (kind::READ, None, _) => {
                    self.outgoing.begin(Header::new(kind::DATA, bytes));
                    // SAFETY: the span has a key.
                    unsafe { self.outgoing.lend(named, regions) }?;
                    continue;
                }
                (kind::WRITTEN, None, Some(None)) if bytes == 0 => {
                    self.complete(events);
                    continue;
                }
                (kind::WELCOME, Some(token), _) if bytes == 0 && header.key == token => {
                    self.unwelcomed = None;
                    continue;
                }
                (kind::WRITE, None, _) => named,
                (kind::DATA, None, Some(&Some(sink))) if sink.bytes == bytes => sink,
                _ => return Err(nonsense()),
            };
            // SAFETY: as above, and the payload is no longer than its place.
            unsafe { copy(payload.as_ptr(), regions.find(place)?, payload.len()) };
            place.advance(payload.len());
            self.land(header.kind, place, events);
        }
        Ok(true)
    }

    /// Notes what a write or a read's data still lacks, and ends it if that is nothing.
    #[inline]
    fn land(&mut self, kind: u32, rest: Span, events: &mut impl Events) {
        self.landing = (rest.bytes > 0).then_some((kind, rest));
        match kind {
            _ if rest.bytes > 0 => {}
            kind::WRITE => self.outgoing.begin(Header::new(kind::WRITTEN, 0)),
            _ => self.complete(events),
        }
    }

    #[inline]
    fn complete(&mut self, events: &mut impl Events) {
        self.reads -= usize::from(self.awaited.pop_front().flatten().is_some());
        self.completed += 1;
        events.completed(self.rank, self.completed);
    }
}
