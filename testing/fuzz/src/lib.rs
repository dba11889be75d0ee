//! Feeds a fuzz target: from a fixed seed under `cargo test`, and from libFuzzer under `fuzz/run`.
//!
//! A target is a unit test beside its parser, so it reaches private items and no crate exports
//! anything for it.

#[cfg(feature = "libfuzzer")]
mod guided;

use arbitrary::{Arbitrary, Unstructured};

const SEEDED_BYTES_MAX: usize = 1024;

/// Runs `target` on `seeded_inputs` inputs, or on as many as libFuzzer likes.
pub fn fuzz(seeded_inputs: u64, mut target: impl FnMut(&mut Input<'_>)) {
    let mut run = |bytes: &[u8]| target(&mut Input(Unstructured::new(bytes)));
    #[cfg(feature = "libfuzzer")]
    guided::run_if_asked(&mut run);
    for seed in 0..seeded_inputs {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = vec![0; random.usize(..=SEEDED_BYTES_MAX)];
        random.fill(&mut bytes);
        run(&bytes);
    }
}

/// A source of choices. Once it is spent, each is the first that it could be.
pub struct Input<'a>(Unstructured<'a>);

impl<'a> Input<'a> {
    /// Whether every byte has been used.
    pub fn is_spent(&self) -> bool {
        self.0.is_empty()
    }

    /// Any value of a plain type.
    pub fn any<T: Arbitrary<'a> + Default>(&mut self) -> T {
        self.0.arbitrary().unwrap_or_default()
    }

    /// A number below `end`, which is not zero.
    pub fn below(&mut self, end: usize) -> usize {
        self.0.int_in_range(0..=end - 1).unwrap_or_default()
    }

    /// True for about one choice in sixteen.
    pub fn rarely(&mut self) -> bool {
        self.below(16) == 15
    }

    /// One of the options.
    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    /// Mostly a number below `usual_end`. Otherwise one near a power of two or its negative, where
    /// sums and products overflow, or any at all.
    pub fn number(&mut self, usual_end: usize) -> usize {
        if !self.rarely() {
            return self.below(usual_end);
        }
        let near = (1_usize << self.below(64)).wrapping_add_signed(self.any::<i8>().into());
        match self.below(3) {
            0 => near,
            1 => near.wrapping_neg(),
            _ => self.any(),
        }
    }

    /// Like [`number`](Self::number), but a third of the usual ones are negative.
    pub fn distance(&mut self, usual_end: usize) -> isize {
        self.number(usual_end + usual_end / 2).wrapping_sub(usual_end / 2) as isize
    }

    /// Now and then cuts a well-formed message short, changes it, extends it or replaces it. Says
    /// whether it did.
    pub fn spoil(&mut self, message: &mut Vec<u8>) -> bool {
        if !self.rarely() {
            return false;
        }
        let at = self.below(message.len() + 1);
        let noise: Vec<u8> = (0..self.below(80)).map(|_| self.any()).collect();
        match self.below(5) {
            0 => message.truncate(at),
            1 => message[at..].iter_mut().zip(noise).for_each(|(byte, noise)| *byte ^= noise),
            2 => drop(message.splice(at..at, noise)),
            3 => drop(message.splice(at..at, vec![self.any(); self.below(8192)])),
            _ => *message = noise,
        }
        true
    }
}
