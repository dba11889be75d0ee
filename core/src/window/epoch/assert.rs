//! What a program may promise when it synchronises.

use std::ops::BitOr;

/// Promises that let a synchronising call do less. Combine them with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Assert(u8);

impl Assert {
    /// No promise.
    pub const NONE: Self = Self(0);
    /// For a lock: no conflicting one is held or will be asked for meanwhile, so none is taken.
    /// For post and start: the post is known to come first.
    pub const NO_CHECK: Self = Self(1);
    /// The fence opens no epoch. If one rank says so, all must.
    pub const NO_SUCCEED: Self = Self(2);
    /// The fence closes no epoch, and so waits for nobody. If one rank says so, all must.
    pub const NO_PRECEDE: Self = Self(4);
    /// This rank has not stored to its memory since it last synchronised.
    pub const NO_STORE: Self = Self(8);
    /// Nobody will put or accumulate to this rank in the coming epoch.
    pub const NO_PUT: Self = Self(16);

    #[inline]
    pub(crate) fn has(self, promise: Self) -> bool {
        self.0 & promise.0 != 0
    }
}

impl BitOr for Assert {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
