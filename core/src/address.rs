//! Addresses in dynamic windows.

use bytemuck::{Pod, Zeroable};

/// A place in some rank's dynamic window. It is plain data, which any rank may store, send and
/// calculate with.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct Address(u64);

impl Address {
    /// No memory is ever attached here.
    pub const NULL: Self = Self(0);

    /// The address of memory of this process.
    pub fn of<T: ?Sized>(pointer: *const T) -> Self {
        Self(pointer.addr() as u64)
    }

    /// The address that many bytes further on, or back.
    #[must_use]
    pub fn byte_offset(self, bytes: isize) -> Self {
        Self(self.0.wrapping_add_signed(bytes as i64))
    }

    /// How many bytes this lies after `earlier`, an address at the same rank.
    pub fn byte_offset_from(self, earlier: Self) -> isize {
        self.0.wrapping_sub(earlier.0) as isize
    }

    /// What the operations of a raw dynamic window take.
    pub fn displacement(self) -> usize {
        self.0 as usize
    }
}
