//! Layouts, reductions, and the fragments that operations are cut into. Nothing here communicates.

mod element_lock;
mod fragment;
pub(crate) mod layout;
pub(crate) mod reduce;

pub(crate) use self::element_lock::ElementLock;
pub(crate) use self::fragment::{
    Blocks, Fragment, LOCKED_BYTES_MAX, Operation, compare_swap, fetch_add,
};
