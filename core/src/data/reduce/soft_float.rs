//! The floating-point formats that Rust lacks. They round to nearest, and ties to even.

use std::cmp::Ordering;
use std::marker::PhantomData;
use std::ops::{Add, Mul, Sub};

use rustc_apfloat::{Float, ieee};

pub(super) type Half = SoftFloat<ieee::Half, 2>;
pub(super) type BFloat = SoftFloat<ieee::BFloat, 2>;
pub(super) type Quad = SoftFloat<ieee::Quad, 16>;
#[cfg(target_arch = "x86_64")]
pub(super) type LongDouble = SoftFloat<ieee::X87DoubleExtended, 16>;
#[cfg(target_arch = "aarch64")]
pub(super) type LongDouble = Quad;

/// A number of format `F`, then any padding, which arithmetic leaves alone.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct SoftFloat<F, const BYTES: usize>([u8; BYTES], PhantomData<F>);

impl<F: Float, const BYTES: usize> SoftFloat<F, BYTES> {
    fn get(self) -> F {
        let mut bits = [0; 16];
        bits[..F::BITS / 8].copy_from_slice(&self.0[..F::BITS / 8]);
        F::from_bits(u128::from_le_bytes(bits))
    }

    fn with(mut self, number: F) -> Self {
        self.0[..F::BITS / 8].copy_from_slice(&number.to_bits().to_le_bytes()[..F::BITS / 8]);
        self
    }
}

macro_rules! arithmetic {
    ($($operator:ident::$method:ident),+) => {$(
        impl<F: Float, const BYTES: usize> $operator for SoftFloat<F, BYTES> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.with(self.get().$method(other.get()).value)
            }
        }
    )+};
}

arithmetic!(Add::add, Sub::sub, Mul::mul);

impl<F: Float, const BYTES: usize> PartialEq for SoftFloat<F, BYTES> {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl<F: Float, const BYTES: usize> PartialOrd for SoftFloat<F, BYTES> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.get().partial_cmp(&other.get())
    }
}
