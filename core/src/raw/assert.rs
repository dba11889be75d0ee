//! What a program may promise when it synchronises.

use std::ops::BitOr;

/// Promises that let a synchronising call do less. Combine them with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Assert(u8);

impl Assert {
    /// No promise.
    pub const NONE: Self = Self(0);
    /// No conflicting lock is held or will be asked for meanwhile, so none need be taken.
    pub const NO_CHECK: Self = Self(1);
    /// The fence opens no epoch. If one rank says so, all must.
    pub const NO_SUCCEED: Self = Self(2);

    pub(super) fn has(self, promise: Self) -> bool {
        self.0 & promise.0 != 0
    }
}

impl BitOr for Assert {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
