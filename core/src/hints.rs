//! What a program promises about a window, or asks of it.

/// What a program promises about a window, or asks of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hints {}
