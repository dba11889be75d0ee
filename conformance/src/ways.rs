//! Writes that take different routes, and what each leaves behind.

use std::ops::Deref;

use farside::raw::{Element, Layout, Shape, Window};
use farside::{Op, Result};

use crate::fixture::{Fixture, source};

/// More than a frame or a bounce buffer holds.
pub(crate) const WORDS: usize = 2100;

/// Blocks with gaps of their own size. The last ends with the last of [`WORDS`] words.
///
/// Values must stay small: as doubles they are then subnormal, and add up as integers do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Way {
    blocks: usize,
    block_words: usize,
    /// `None` for a put.
    update: Option<(Element, Op)>,
}

/// One for each route.
pub(crate) const ROUTES: &[Way] = WAYS.split_at(7).0;

pub(crate) const WAYS: &[Way] = &[
    Way::put(1, 1),
    Way::put(1, 100),
    Way::put(1, WORDS),
    Way::put(20, 1),
    Way::put(1, 1).by(Element::U64, Op::Sum),
    Way::put(1, 2).by(Element::I64, Op::Max),
    Way::put(1, 100).by(Element::F64, Op::Sum),
    Way::put(3, 200),
    Way::put(3, 1).by(Element::I64, Op::Sum),
    Way::put(20, 2).by(Element::F64, Op::Replace),
    Way::put(1, WORDS).by(Element::F64, Op::Sum),
];

impl Way {
    const fn put(blocks: usize, block_words: usize) -> Self {
        Self { blocks, block_words, update: None }
    }

    const fn by(self, element: Element, op: Op) -> Self {
        Self { update: Some((element, op)), ..self }
    }

    fn first_word(self) -> usize {
        WORDS - (2 * self.blocks - 1) * self.block_words
    }

    /// Writes `value` to each of its words. The result is the origin buffer, to be kept until the
    /// operation completes.
    pub(crate) fn write(
        self,
        window: &Fixture<impl Deref<Target = Window>>,
        target: usize,
        value: u64,
        counter: Option<usize>,
    ) -> Result<Vec<u64>> {
        let (values, block_bytes) =
            (vec![value; self.blocks * self.block_words], 8 * self.block_words);
        let layout = Layout::strided(self.blocks, block_bytes, 2 * block_bytes as isize)?;
        let place = window.place(target, self.first_word(), Shape::of(&layout, 1));
        let place = counter.map_or(place, |counter| place.notifying(counter));
        let origin = source(&values, Shape::contiguous(size_of_val(&values[..])));
        // SAFETY: the caller keeps the values.
        unsafe {
            match self.update {
                None => window.put_shaped(origin, place),
                Some((element, op)) => window.accumulate(origin, place, element, op),
            }
        }?;
        Ok(values)
    }

    /// Does to `model` what [`write`](Self::write) does to its target.
    pub(crate) fn apply(self, model: &mut [u64], value: u64) {
        let blocks = model[self.first_word()..WORDS].chunks_mut(self.block_words).step_by(2);
        for word in blocks.flatten() {
            *word = match self.update {
                Some((_, Op::Sum)) => *word + value,
                Some((_, Op::Max)) => value.max(*word),
                _ => value,
            };
        }
    }
}

/// The calls that complete operations at their origin.
#[derive(Clone, Copy, Debug)]
pub(crate) enum LocalCompletion {
    Flush,
    FlushAll,
    Request,
}

impl LocalCompletion {
    pub(crate) const ALL: [Self; 3] = [Self::Flush, Self::FlushAll, Self::Request];

    pub(crate) fn on(self, window: &Window, target: usize) -> Result<()> {
        match self {
            Self::Flush => window.flush_local(target),
            Self::FlushAll => window.flush_local_all(),
            Self::Request => window.wait_request(window.request(target)?),
        }
    }
}
