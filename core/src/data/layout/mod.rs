//! Which bytes an operation touches, and in what order.

mod blocks;
#[cfg(test)]
mod fuzz;
mod run;
mod shape;
mod strips;
#[cfg(test)]
mod tests;
mod tree;

pub use blocks::Layout;
pub use shape::Shape;
pub(crate) use strips::{Strip, strips};
