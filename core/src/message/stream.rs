//! The active messages to and from one peer: a stream of words each way, cut into frames.
//!
//! A frame may hold many messages, or part of one. It is neither numbered nor confirmed, so a
//! request and its reply are one frame each, and a short one fits a cache line.
//!
//! A sender spends a credit for each word, and gets it back once the receiver has handled that
//! word. So a receiver holds at most [`WINDOW_WORDS`] from one peer. Credits ride on the next frame
//! back, and have a frame of their own only when many are owed.

use bytemuck::{Pod, Zeroable};

use super::envelope::{Kind, MESSAGE_WORDS_MAX, Message, append_padded, is_whole};
use super::wire::FRAME_BYTES_MAX;

pub(crate) const WINDOW_WORDS: usize = (256 << 10) / 8;
const OWED_WORDS_MAX: usize = WINDOW_WORDS / 4;
const HEADER_WORDS: usize = size_of::<StreamHeader>() / 8;
/// What every transport takes.
const FRAME_BYTES_MIN: usize = 4096;

// A sender that lacks the credits for a frame is owed enough to be sent some.
const _: () = assert!(FRAME_BYTES_MAX / 8 + MESSAGE_WORDS_MAX + OWED_WORDS_MAX <= WINDOW_WORDS);

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct StreamHeader {
    /// The complement of the job's secret, which tells this from a frame of records.
    pub(crate) mark: u64,
    pub(crate) source: u32,
    credits: u16,
    /// Non-zero while the sender asks the receiver's program to send no messages to anyone.
    asks_pause: u16,
}

impl StreamHeader {
    pub(crate) fn new(secret: u64, rank: usize) -> Self {
        Self { mark: !secret, source: rank as u32, credits: 0, asks_pause: 0 }
    }
}

pub(crate) struct Stream {
    /// The words from `sent` on have yet to leave. Those before are room for a header.
    outgoing: Vec<u64>,
    sent: usize,
    /// How many of them a frame takes.
    frame_words: usize,
    credits: usize,
    /// Whether the last of them leave even if they do not fill a frame.
    is_closed: bool,
    incoming: Vec<u64>,
    owed: usize,
    /// Whether we ask for a pause, whether the peer has been told so, and whether it asks for one.
    pub(crate) asks_pause: bool,
    has_asked_pause: bool,
    pub(crate) is_paused: bool,
}

impl Stream {
    pub(crate) fn new() -> Self {
        Self {
            outgoing: vec![0; HEADER_WORDS],
            sent: HEADER_WORDS,
            frame_words: FRAME_BYTES_MIN / 8 - HEADER_WORDS,
            credits: WINDOW_WORDS,
            is_closed: false,
            incoming: Vec::new(),
            owed: 0,
            asks_pause: false,
            has_asked_pause: false,
            is_paused: false,
        }
    }

    #[inline(always)]
    pub(crate) fn unsent_words(&self) -> usize {
        self.outgoing.len() - self.sent
    }

    #[inline(always)]
    pub(crate) fn has_full_frame(&self) -> bool {
        self.unsent_words() >= self.frame_words
    }

    /// Appends a message, and says in how many words.
    #[inline(always)]
    pub(crate) fn append(&mut self, message: &Message<'_>) -> usize {
        message.write(&mut self.outgoing)
    }

    /// Has all that has been appended leave, without waiting for more.
    #[inline(always)]
    pub(crate) fn close(&mut self) {
        self.is_closed = self.unsent_words() > 0;
    }

    /// How many words the next frame holds, if one is due.
    #[inline(always)]
    pub(crate) fn next_frame(&self) -> Option<usize> {
        let words = self.unsent_words().min(self.frame_words);
        if words > 0 && (self.is_closed || words == self.frame_words) && words <= self.credits {
            return Some(words);
        }
        (self.owed >= OWED_WORDS_MAX || self.asks_pause != self.has_asked_pause).then_some(0)
    }

    /// Hands the frames that are due to `send` until that is busy, and says whether any has left.
    #[inline(always)]
    pub(crate) fn transmit<E>(
        &mut self,
        header: StreamHeader,
        frame_bytes: usize,
        mut send: impl FnMut(&[u8]) -> Result<bool, E>,
    ) -> Result<bool, E> {
        self.frame_words = frame_bytes / 8 - HEADER_WORDS;
        let mut has_sent = false;
        while let Some(words) = self.next_frame() {
            let header = self.complete(header);
            let frame = &mut self.outgoing[self.sent - HEADER_WORDS..self.sent + words];
            frame[..HEADER_WORDS].copy_from_slice(&header);
            if !send(bytemuck::cast_slice(frame))? {
                break;
            }
            self.note_frame_sent(words);
            (self.sent, has_sent) = (self.sent + words, true);
            self.is_closed &= self.unsent_words() > 0;
        }
        self.forget_sent();
        Ok(has_sent)
    }

    /// Hands a message to `send` as a frame of its own, if it fits one, overtakes nothing and has the
    /// credits. Unless it has left, nothing changes.
    #[inline(always)]
    pub(crate) fn send_directly<E>(
        &mut self,
        header: StreamHeader,
        message: &Message<'_>,
        send: impl FnOnce(&[u8]) -> Result<bool, E>,
    ) -> Result<bool, E> {
        let words = message.words();
        if words > self.frame_words.min(self.credits) || self.outgoing.len() > HEADER_WORDS {
            return Ok(false);
        }
        let header = self.complete(header);
        self.outgoing[..HEADER_WORDS].copy_from_slice(&header);
        message.write(&mut self.outgoing);
        let sent = send(bytemuck::cast_slice(&self.outgoing));
        self.outgoing.truncate(HEADER_WORDS);
        let has_left = sent?;
        if has_left {
            self.note_frame_sent(words);
        }
        Ok(has_left)
    }

    /// Adds what every frame tells the peer.
    #[inline(always)]
    fn complete(&self, header: StreamHeader) -> [u64; HEADER_WORDS] {
        let (credits, asks_pause) = (self.owed as u16, self.asks_pause.into());
        bytemuck::cast(StreamHeader { credits, asks_pause, ..header })
    }

    #[inline(always)]
    fn note_frame_sent(&mut self, words: usize) {
        (self.credits, self.owed) = (self.credits - words, 0);
        self.has_asked_pause = self.asks_pause;
    }

    /// Moves no more words than have left since it last did.
    #[inline(always)]
    fn forget_sent(&mut self) {
        if self.unsent_words() == 0 {
            self.outgoing.truncate(HEADER_WORDS);
            if self.outgoing.capacity() > 2 * WINDOW_WORDS {
                self.outgoing.shrink_to(WINDOW_WORDS);
            }
        } else if self.sent > self.unsent_words() {
            self.outgoing.drain(HEADER_WORDS..self.sent);
        } else {
            return;
        }
        self.sent = HEADER_WORDS;
    }

    /// Takes in a frame's header, unless the frame breaks the rules.
    #[inline(always)]
    pub(crate) fn accept(&mut self, header: &StreamHeader, body: &[u8]) -> Option<()> {
        let credits = self.credits + usize::from(header.credits);
        let held_words = self.owed + self.incoming.len() + body.len() / 8;
        (body.len().is_multiple_of(8) && credits.max(held_words) <= WINDOW_WORDS).then(|| {
            (self.credits, self.is_paused) = (credits, header.asks_pause != 0);
        })
    }

    /// Keeps an accepted frame's body until it is handled.
    #[inline(always)]
    pub(crate) fn keep(&mut self, body: &[u8]) {
        append_padded(&mut self.incoming, body);
    }

    /// In place of that: gives the reply that is all of the body, if nothing is kept before it, and
    /// counts it as handled.
    #[inline(always)]
    pub(crate) fn take_lone_reply<'a>(&mut self, body: &'a [u8]) -> Option<&'a [u8]> {
        let mut rest = bytemuck::try_cast_slice(body).ok().filter(|_| self.incoming.is_empty())?;
        let reply = Message::take(&mut rest).filter(|it| it.kind == Kind::Reply)?;
        rest.is_empty().then(|| {
            self.owed += body.len() / 8;
            reply.payload
        })
    }

    #[inline(always)]
    pub(crate) fn has_message(&self) -> bool {
        is_whole(&self.incoming)
    }

    /// Exchanges what has arrived for an empty buffer, so that it can be handled without the stream.
    #[inline(always)]
    pub(crate) fn take_incoming(&mut self, words: &mut Vec<u64>) {
        words.clear();
        std::mem::swap(&mut self.incoming, words);
    }

    /// Notes that so many of those words have been handled, and takes back the start of a message.
    #[inline(always)]
    pub(crate) fn settle(&mut self, handled_words: usize, rest: &[u64]) -> Option<()> {
        self.owed += handled_words;
        if rest.is_empty() {
            return Some(());
        }
        self.incoming.splice(..0, rest.iter().copied());
        (!is_whole(rest) && rest.len() < MESSAGE_WORDS_MAX).then_some(())
    }
}
