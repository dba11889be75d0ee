//! The memory orderings of [`Words`](crate::Words) in shared memory. The engine and the models in
//! `models/` both take them from here, so the models check what runs.

use std::sync::atomic::Ordering;

/// Of a read. Pairs with each of the updates below.
pub const LOAD: Ordering = Ordering::Acquire;
/// Pairs with [`LOAD`].
pub const STORE: Ordering = Ordering::Release;
/// Pairs with [`LOAD`] and [`FETCH_ADD`].
pub const ADD: Ordering = Ordering::Release;
/// Pairs with [`LOAD`], [`ADD`] and itself.
pub const FETCH_ADD: Ordering = Ordering::AcqRel;
