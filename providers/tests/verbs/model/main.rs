//! The `verbs` provider on the model of an adapter: what also runs on SoftRoCE, and what only an
//! adapter's habits and the model's counts can show.

mod adapters;
#[path = "../../contexts/mod.rs"]
mod contexts;
mod counts;
#[path = "../failures.rs"]
mod failures;
#[path = "../frames.rs"]
mod frames;
mod machine;
#[path = "../operations.rs"]
mod operations;
mod rails;
#[path = "../rank.rs"]
mod rank;
mod strictness;
#[path = "../threads.rs"]
mod threads;
