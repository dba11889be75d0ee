//! What each operation does to one value.

use std::ops;

use super::values::Pair;

/// An operation on values of `T`.
pub(super) trait Rule<T> {
    /// Whether the result is always one of the two values.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    const SELECTS: bool;

    /// The target's new value.
    fn combine(target: T, operand: T) -> T;
}

/// Defines a rule for each `Name for Type, where T: [bounds] => |target, operand| new`.
macro_rules! rules {
    (selects: $selects:literal;
    $($name:ident for $value:ty, where $($parameter:ident: [$($bound:tt)+]),+
        => |$target:ident, $operand:ident| $result:expr;)+) => {$(
        pub(super) struct $name;

        impl<$($parameter: $($bound)+),+> Rule<$value> for $name {
            const SELECTS: bool = $selects;

            #[inline(always)]
            fn combine($target: $value, $operand: $value) -> $value {
                $result
            }
        }
    )+};
}

rules! {
    selects: false;
    Sum for T, where T: [ops::Add<Output = T>] => |a, b| a + b;
    Product for T, where T: [ops::Mul<Output = T>] => |a, b| a * b;
    LogicalAnd for T, where T: [Integer] => |a, b| (a.is_true() & b.is_true()).into();
    LogicalOr for T, where T: [Integer] => |a, b| (a.is_true() | b.is_true()).into();
    LogicalXor for T, where T: [Integer] => |a, b| (a.is_true() ^ b.is_true()).into();
    BitAnd for T, where T: [Integer] => |a, b| a & b;
    BitOr for T, where T: [Integer] => |a, b| a | b;
    BitXor for T, where T: [Integer] => |a, b| a ^ b;
}

rules! {
    selects: true;
    Min for T, where T: [PartialOrd] => |a, b| if b < a { b } else { a };
    Max for T, where T: [PartialOrd] => |a, b| if b > a { b } else { a };
    MinLoc for Pair<V, I>, where V: [Copy + PartialOrd], I: [Copy + PartialOrd]
        => |a, b| if b.is_less_than(a) { b } else { a };
    MaxLoc for Pair<V, I>, where V: [Copy + PartialOrd], I: [Copy + PartialOrd]
        => |a, b| if b.is_greater_than(a) { b } else { a };
}

/// An unsigned integer. Only min and max care about the sign, so these serve the signed too.
pub(super) trait Integer:
    PartialOrd
    + From<bool>
    + ops::BitAnd<Output = Self>
    + ops::BitOr<Output = Self>
    + ops::BitXor<Output = Self>
{
    #[inline(always)]
    fn is_true(&self) -> bool {
        *self != false.into()
    }
}

impl Integer for u8 {}
impl Integer for u16 {}
impl Integer for u32 {}
impl Integer for u64 {}
impl Integer for u128 {}
