//! The compound values. None has hidden padding, so storing one leaves no byte undefined.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Sub};

/// Floating-point numbers.
pub(super) trait Real:
    Copy + PartialOrd + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self>
{
}

impl<T: Copy + PartialOrd + Add<Output = T> + Sub<Output = T> + Mul<Output = T>> Real for T {}

#[repr(C)]
pub(super) struct Complex<T> {
    real: T,
    imaginary: T,
}

impl<T: Real> Mul for Complex<T> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self {
            real: self.real * other.real - self.imaginary * other.imaginary,
            imaginary: self.real * other.imaginary + self.imaginary * other.real,
        }
    }
}

/// What minloc and maxloc work on.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub(super) struct Pair<V, I> {
    value: V,
    index: I,
}

impl<V: Copy + PartialOrd, I: Copy + PartialOrd> Pair<V, I> {
    #[inline(always)]
    pub fn value(self) -> V {
        self.value
    }

    #[inline(always)]
    pub fn wins_tie_with(self, other: Self) -> bool {
        let (index, other_index) = (self.index, other.index);
        self.value() == other.value() && index < other_index
    }
}

/// An `i16` and the padding that C puts between it and an `i32`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct PaddedI16 {
    value: i16,
    _padding: [u8; 2],
}

impl PartialEq for PaddedI16 {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl PartialOrd for PaddedI16 {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.value.partial_cmp(&other.value)
    }
}
