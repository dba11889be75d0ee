//! What is complete is in memory, where anyone's load sees it with no further call.

use crate::random::memory::{Memory, Versions};

/// The moment that `origin`'s flush, unlock or fence returns.
pub(crate) fn check_complete(memory: &Memory, target: usize, origin: usize, issued: &Versions) {
    for (slot, &version) in issued.iter().enumerate() {
        assert_eq!(
            memory.versions(target, origin, slot),
            (version, version),
            "visibility: rank {origin} has completed its write to slot {slot} at rank {target}"
        );
    }
}

pub(crate) fn check_fetched(target: usize, fetched: &[u8], version: u8) {
    let odd = fetched.iter().find(|&&byte| byte != version);
    assert_eq!(odd, None, "visibility: a get from rank {target} missed version {version}");
}

struct Write {
    target: usize,
    epoch: usize,
    origin: usize,
    slot: usize,
    version: u8,
}

/// The writes that their targets have yet to load.
#[derive(Default)]
pub(crate) struct Visibility(Vec<Write>);

impl Visibility {
    pub(crate) fn written(
        &mut self,
        target: usize,
        epoch: usize,
        origin: usize,
        slot: usize,
        version: u8,
    ) {
        self.0.push(Write { target, epoch, origin, slot, version });
    }

    /// The moment that `target` learns that an epoch is over: by a fence, a wait or a barrier.
    pub(crate) fn load(&mut self, memory: &Memory, target: usize, epoch: usize) {
        let is_due = |write: &mut Write| write.target == target && write.epoch <= epoch;
        for Write { origin, slot, version, .. } in self.0.extract_if(.., is_due) {
            let (oldest, _) = memory.versions(target, origin, slot);
            assert!(
                oldest >= version,
                "visibility: rank {target} loads version {oldest} of rank {origin}'s slot {slot}, \
                 after the epoch of version {version}"
            );
        }
    }
}
