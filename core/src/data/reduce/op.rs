//! The operations that an accumulate can apply.

/// How an accumulate combines an element at the target with its operand.
///
/// [`Element::supports`](crate::raw::Element::supports) says which types each is defined for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)] // The numbers travel in frames, and programs can see them: only append.
pub enum Op {
    /// Addition. Integers wrap.
    Sum,
    /// Multiplication. Integers wrap.
    Product,
    /// The lesser. The target stays as it is if either is NaN.
    Min,
    /// The greater. The target stays as it is if either is NaN.
    Max,
    /// 1 if both are non-zero, else 0.
    LogicalAnd,
    /// 1 if either is non-zero, else 0.
    LogicalOr,
    /// 1 if exactly one is non-zero, else 0.
    LogicalXor,
    /// Bitwise and.
    BitAnd,
    /// Bitwise or.
    BitOr,
    /// Bitwise exclusive or.
    BitXor,
    /// The pair with the lesser value; of equal values, the one with the lower index.
    MinLoc,
    /// The pair with the greater value; of equal values, the one with the lower index.
    MaxLoc,
    /// The operand: an atomic write.
    Replace,
    /// The target as it is: an atomic read, for operations that fetch.
    NoOp,
}

impl Op {
    /// Every operation, in the order of declaration.
    pub const ALL: &[Self] = &[
        Self::Sum,
        Self::Product,
        Self::Min,
        Self::Max,
        Self::LogicalAnd,
        Self::LogicalOr,
        Self::LogicalXor,
        Self::BitAnd,
        Self::BitOr,
        Self::BitXor,
        Self::MinLoc,
        Self::MaxLoc,
        Self::Replace,
        Self::NoOp,
    ];

    /// The inverse of `as u8`.
    #[inline]
    pub(crate) fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code)).copied()
    }
}
