//! The types that atomic operations understand.

use bytemuck::{Pod, Zeroable};
use num_complex::Complex;

use crate::raw;

mod sealed {
    pub trait Sealed {}
}

/// A type that can be accumulated: an integer, a float, a [`Complex`] or a [`Pair`].
///
/// | Type | [`Op`](crate::Op)s besides `Replace` and `NoOp` |
/// |---|---|
/// | integers | `Sum`, `Product`, `Min`, `Max`, and the logical and bitwise ones |
/// | floats | `Sum`, `Product`, `Min`, `Max` |
/// | complex numbers | `Sum`, `Product` |
/// | pairs | `MinLoc`, `MaxLoc` |
pub trait Element: Pod + sealed::Sealed {
    /// Its name in the raw API.
    const RAW: raw::Element;
}

/// A type that can be [compared and swapped](crate::Access::compare_and_swap).
pub trait Integer: Element {}

/// A value and where it was found, for `MinLoc` and `MaxLoc`. Of equal values the lower index wins.
///
/// An `i32` index goes with an `i32`, `i64`, `f32` or `f64` value, and a float index with a value
/// of its own type.
///
/// ```
/// # use farside::{Hints, Op, Pair, Window, World};
/// # let world = World::init()?;
/// let mut window = Window::from_owned(&world, [Pair::new(f64::MAX, -1)], &Hints::default())?;
/// let ours = Pair::new(2.5, world.rank() as i32);
/// window.fence(|epoch| epoch.accumulate_value(ours, (0, 0), Op::MinLoc))?;
/// assert_eq!(window.fence(|epoch| epoch.get_value((0, 0)))?.index(), 0);
/// # Ok::<(), farside::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Pair<V, I = i32> {
    value: V,
    index: I,
}

impl<V: Copy, I: Copy> Pair<V, I> {
    /// Pairs them.
    pub const fn new(value: V, index: I) -> Self {
        Self { value, index }
    }

    /// What is compared.
    pub const fn value(self) -> V {
        self.value
    }

    /// Where the value was found.
    pub const fn index(self) -> I {
        self.index
    }
}

macro_rules! elements {
    ($($rust:ty: $raw:ident),+) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const RAW: raw::Element = raw::Element::$raw;
        }
    )+};
}

macro_rules! integers {
    ($($rust:ty: $raw:ident),+) => {$(
        elements!($rust: $raw);
        impl Integer for $rust {}
    )+};
}

// Every supported machine has 64-bit pointers.
integers!(i8: I8, i16: I16, i32: I32, i64: I64, i128: I128, isize: I64);
integers!(u8: U8, u16: U16, u32: U32, u64: U64, u128: U128, usize: U64);
elements!(f32: F32, f64: F64, Complex<f32>: ComplexF32, Complex<f64>: ComplexF64);
elements!(Pair<i32>: I32I32, Pair<i64>: I64I32, Pair<f32>: F32I32, Pair<f64>: F64I32);
elements!(Pair<f32, f32>: F32F32, Pair<f64, f64>: F64F64);
