//! One judge for each invariant. They hear what the players do and look at memory directly, but
//! know nothing of the library's state. Each complaint starts with its checker's name.

pub(crate) mod atomicity;
mod deaths;
pub(crate) mod epochs;
pub(crate) mod locks;
pub(crate) mod news;
pub(crate) mod order;
pub(crate) mod refusals;
pub(crate) mod visibility;

use farside_simulator::Conditions;

/// Those that remember anything.
pub(crate) struct Checkers {
    pub(crate) atomicity: atomicity::Atomicity,
    pub(crate) deaths: deaths::Deaths,
    pub(crate) epochs: epochs::Epochs,
    pub(crate) locks: locks::Locks,
    pub(crate) news: news::News,
    pub(crate) visibility: visibility::Visibility,
}

impl Checkers {
    pub(crate) fn new(ranks: usize, conditions: &Conditions) -> Self {
        Self {
            atomicity: Default::default(),
            deaths: deaths::Deaths::new(ranks),
            epochs: epochs::Epochs::new(ranks),
            locks: locks::Locks::new(ranks, conditions),
            news: news::News::new(ranks),
            visibility: Default::default(),
        }
    }
}
