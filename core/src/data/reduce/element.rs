//! The types that an accumulate can work on.

/// The type of the elements of an accumulate. They need no alignment.
///
/// Pairs are a value and then an index, laid out as in C but without trailing padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)] // The numbers travel in frames, and programs can see them: only append.
pub enum Element {
    /// `i8`.
    I8,
    /// `i16`.
    I16,
    /// `i32`.
    I32,
    /// `i64`.
    I64,
    /// `i128`.
    I128,
    /// `u8`.
    U8,
    /// `u16`.
    U16,
    /// `u32`.
    U32,
    /// `u64`.
    U64,
    /// `u128`.
    U128,
    /// A byte, true unless it is zero.
    Bool,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// C's `long double`, in 16 bytes: x87 extended precision on x86-64, binary128 on AArch64.
    LongDouble,
    /// Two `f32`: the real part, then the imaginary.
    ComplexF32,
    /// Two `f64`: the real part, then the imaginary.
    ComplexF64,
    /// Two `long double`: the real part, then the imaginary.
    ComplexLongDouble,
    /// An `f32` value and an `i32` index.
    F32I32,
    /// An `f64` value and an `i32` index, in 12 bytes.
    F64I32,
    /// A `long double` value and an `i32` index, in 20 bytes.
    LongDoubleI32,
    /// An `i16` value, two bytes that no accumulate writes, and an `i32` index.
    I16I32,
    /// An `i32` value and an `i32` index.
    I32I32,
    /// An `i64` value and an `i32` index, in 12 bytes.
    I64I32,
    /// An `f32` value and an `f32` index.
    F32F32,
    /// An `f64` value and an `f64` index.
    F64F64,
    /// IEEE binary16.
    F16,
    /// bfloat16: the upper half of an `f32`.
    BF16,
    /// IEEE binary128.
    F128,
    /// Two binary16: the real part, then the imaginary.
    ComplexF16,
    /// Two binary128: the real part, then the imaginary.
    ComplexF128,
}

impl Element {
    /// Every type, in the order of declaration.
    pub const ALL: &[Self] = &[
        Self::I8,
        Self::I16,
        Self::I32,
        Self::I64,
        Self::I128,
        Self::U8,
        Self::U16,
        Self::U32,
        Self::U64,
        Self::U128,
        Self::Bool,
        Self::F32,
        Self::F64,
        Self::LongDouble,
        Self::ComplexF32,
        Self::ComplexF64,
        Self::ComplexLongDouble,
        Self::F32I32,
        Self::F64I32,
        Self::LongDoubleI32,
        Self::I16I32,
        Self::I32I32,
        Self::I64I32,
        Self::F32F32,
        Self::F64F64,
        Self::F16,
        Self::BF16,
        Self::F128,
        Self::ComplexF16,
        Self::ComplexF128,
    ];

    /// The inverse of `as u8`.
    #[inline]
    pub(crate) fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code)).copied()
    }

    /// The size of one element.
    #[inline]
    pub const fn bytes(self) -> usize {
        use Element::*;
        match self {
            I8 | U8 | Bool => 1,
            I16 | U16 | F16 | BF16 => 2,
            I32 | U32 | F32 | ComplexF16 => 4,
            I64 | U64 | F64 | ComplexF32 | F32I32 | I16I32 | I32I32 | F32F32 => 8,
            F64I32 | I64I32 => 12,
            I128 | U128 | F128 | LongDouble | ComplexF64 | F64F64 => 16,
            LongDoubleI32 => 20,
            ComplexLongDouble | ComplexF128 => 32,
        }
    }

    /// Whether compare-and-swap is defined for this type.
    #[inline]
    pub(crate) const fn is_integer_or_bool(self) -> bool {
        use Element::*;
        matches!(self, I8 | I16 | I32 | I64 | I128 | U8 | U16 | U32 | U64 | U128 | Bool)
    }
}
