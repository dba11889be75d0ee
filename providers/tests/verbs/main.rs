//! What only the provider's own interface can show. Runs inside `ci/softroce/with-softroce`, and
//! across the link of `rxe-pair` if that has been set up. `model/` runs most of it on the model too.

mod connections;
#[path = "../contexts/mod.rs"]
mod contexts;
mod failures;
mod frames;
mod machine;
mod operations;
mod rank;
mod settings;
mod threads;
