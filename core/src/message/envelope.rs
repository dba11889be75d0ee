//! An active message as it travels: an envelope, the arguments and the payload, each in whole words.

use bytemuck::{Contiguous, Pod, Zeroable};

pub(crate) const ARGUMENT_BYTES_MAX: usize = 1 << 10;
pub(crate) const PAYLOAD_BYTES_MAX: usize = 64 << 10;
const ENVELOPE_WORDS: usize = size_of::<Envelope>() / 8;
pub(super) const MESSAGE_WORDS_MAX: usize =
    ENVELOPE_WORDS + (ARGUMENT_BYTES_MAX + PAYLOAD_BYTES_MAX) / 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Contiguous)]
#[repr(u8)]
pub(crate) enum Kind {
    /// For a handler, with no reply.
    OneWay,
    /// For a handler, whose reply is awaited.
    Request,
    /// The reply to the oldest request that has none.
    Reply,
    /// In place of that reply, the text of its handler's failure.
    Refusal,
    /// The text of a failure for which no reply is awaited.
    Failure,
    /// Asks to hear when all before it have been handled.
    Flush,
    /// They have.
    Flushed,
}

/// Whom a message is for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Label {
    pub(crate) messenger: u32,
    /// The sender's rank in the messenger's group.
    pub(crate) source: u32,
    pub(crate) handler: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Envelope {
    messenger: u32,
    source: u32,
    handler: u16,
    argument_bytes: u16,
    /// The kind is in the lowest byte, and the payload's length above it.
    kind_and_payload_bytes: u32,
}

impl Envelope {
    #[inline(always)]
    fn at_start_of(words: &[u64]) -> Option<Self> {
        words.first_chunk::<ENVELOPE_WORDS>().copied().map(bytemuck::cast)
    }

    #[inline(always)]
    fn lengths(&self) -> [usize; 2] {
        [self.argument_bytes.into(), self.kind_and_payload_bytes as usize >> 8]
    }

    #[inline(always)]
    fn message_words(&self) -> usize {
        let [argument_bytes, payload_bytes] = self.lengths();
        ENVELOPE_WORDS + argument_bytes.div_ceil(8) + payload_bytes.div_ceil(8)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub(crate) kind: Kind,
    pub(crate) label: Label,
    pub(crate) arguments: &'a [u8],
    pub(crate) payload: &'a [u8],
}

impl<'a> Message<'a> {
    /// One that is for no handler.
    #[inline(always)]
    pub(crate) fn of_engine(kind: Kind, messenger: u32, payload: &'a [u8]) -> Self {
        Self { kind, label: Label { messenger, ..Label::default() }, arguments: &[], payload }
    }

    /// Its parts must be within their limits.
    #[inline(always)]
    fn envelope(&self) -> Envelope {
        let Label { messenger, source, handler } = self.label;
        Envelope {
            messenger,
            source,
            handler,
            argument_bytes: self.arguments.len() as u16,
            kind_and_payload_bytes: (self.payload.len() as u32) << 8 | self.kind as u32,
        }
    }

    /// How many words it travels in.
    #[inline(always)]
    pub(super) fn words(&self) -> usize {
        ENVELOPE_WORDS + self.arguments.len().div_ceil(8) + self.payload.len().div_ceil(8)
    }

    /// Appends it, and says in how many words.
    #[inline(always)]
    pub(super) fn write(&self, words: &mut Vec<u64>) -> usize {
        words.extend_from_slice(&bytemuck::cast::<_, [u64; ENVELOPE_WORDS]>(self.envelope()));
        append_padded(words, self.arguments);
        append_padded(words, self.payload);
        self.words()
    }

    /// Splits one off the front of `words`, if they begin with a whole one that makes sense.
    #[inline(always)]
    pub(crate) fn take(words: &mut &'a [u64]) -> Option<Self> {
        let envelope = Envelope::at_start_of(words)?;
        let kind = Kind::from_integer(envelope.kind_and_payload_bytes as u8)?;
        let body = &words.split_off(..envelope.message_words())?[ENVELOPE_WORDS..];
        let [argument_bytes, payload_bytes] = envelope.lengths();
        let (arguments, payload) = body.split_at(argument_bytes.div_ceil(8));
        let Envelope { messenger, source, handler, .. } = envelope;
        Some(Self {
            kind,
            label: Label { messenger, source, handler },
            arguments: &bytemuck::cast_slice(arguments)[..argument_bytes],
            payload: &bytemuck::cast_slice(payload)[..payload_bytes],
        })
    }
}

/// Whether `words` begin with all of a message.
#[inline(always)]
pub(super) fn is_whole(words: &[u64]) -> bool {
    Envelope::at_start_of(words).is_some_and(|it| it.message_words() <= words.len())
}

/// Appends bytes of any alignment, and fills the last word with zeroes.
#[inline(always)]
pub(crate) fn append_padded(words: &mut Vec<u64>, bytes: &[u8]) {
    if bytes.is_empty() {
        return;
    }
    match bytemuck::try_cast_slice(bytes) {
        Ok(whole) => words.extend_from_slice(whole),
        Err(_) => append_uneven(words, bytes),
    }
}

#[inline(never)]
fn append_uneven(words: &mut Vec<u64>, bytes: &[u8]) {
    let (whole, rest) = bytes.as_chunks();
    words.extend(whole.iter().copied().map(u64::from_ne_bytes));
    if !rest.is_empty() {
        let mut last = [0; 8];
        last[..rest.len()].copy_from_slice(rest);
        words.push(u64::from_ne_bytes(last));
    }
}
