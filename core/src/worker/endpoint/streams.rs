//! The frames of active messages, which pass the outbox by.

use farside_providers::{Transport, Wake};

use super::Endpoint;
use crate::message::envelope::Message;
use crate::message::stream::{Stream, StreamHeader};
use crate::{Error, Result};

impl Endpoint {
    /// Sends the frames that are due until the transport is busy, and says whether any has left.
    #[inline(always)]
    pub(in crate::worker) fn transmit(
        &mut self,
        peer: usize,
        stream: &mut Stream,
        header: StreamHeader,
    ) -> Result<bool> {
        let send =
            |frame: &[u8]| self.transport.send(peer, frame, Wake::Always).map_err(Error::from);
        stream.transmit(header, self.tracker.frames.frame_bytes, send)
    }

    #[inline(always)]
    pub(in crate::worker) fn expect_send(&mut self, peer: usize) {
        self.transport.as_shm().inspect(|shm| shm.expect_send(peer));
    }

    /// Sends a message that is not in the stream, if it can leave at once. Says whether it has.
    #[inline(always)]
    pub(in crate::worker) fn send_directly(
        &mut self,
        peer: usize,
        stream: &mut Stream,
        header: StreamHeader,
        message: &Message<'_>,
    ) -> Result<bool> {
        Ok(stream
            .send_directly(header, message, |it| self.transport.send(peer, it, Wake::Always))?)
    }
}
