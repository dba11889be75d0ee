//! Opening an epoch waits only for ranks that one holds pointers into, and yet nothing lands before
//! its target has opened.

use farside_simulator as sim;

use crate::random::memory::Memory;
use farside::Result;

pub(crate) fn opens(call: impl FnOnce() -> Result<()>) -> Result<()> {
    let before = sim::ticks();
    call()?;
    assert_eq!(sim::ticks(), before, "epochs: an opening call has waited");
    Ok(())
}

pub(crate) struct Epochs {
    /// By rank, its memory when it last sealed it.
    sealed: Vec<Vec<u8>>,
    /// By rank, the last epoch in which it has made a call that may wait for a late target.
    waiting: Vec<usize>,
    /// By rank, the last epoch that it has begun to open.
    opened: Vec<usize>,
}

impl Epochs {
    pub(crate) fn new(ranks: usize) -> Self {
        Self { sealed: vec![Vec::new(); ranks], waiting: vec![0; ranks], opened: vec![0; ranks] }
    }

    pub(crate) fn seal(&mut self, memory: &Memory, rank: usize) {
        memory.peek(rank, 0..memory.bytes(), |bytes| bytes.clone_into(&mut self.sealed[rank]));
    }

    pub(crate) fn unseal(&self, memory: &Memory, rank: usize) {
        let is_untouched = memory.peek(rank, 0..memory.bytes(), |now| now == self.sealed[rank]);
        assert!(is_untouched, "epochs: an operation has landed before rank {rank} opened");
    }

    pub(crate) fn begins_to_open(&mut self, rank: usize, epoch: usize) {
        self.opened[rank] = epoch;
    }

    /// The moment from which a rank may load and store `target`'s memory.
    pub(crate) fn may_load(&self, target: usize, epoch: usize) {
        assert!(
            self.opened[target] >= epoch,
            "epochs: a load could come before rank {target} opened"
        );
    }

    pub(crate) fn may_wait(&mut self, rank: usize, epoch: usize) {
        self.waiting[rank] = epoch;
    }

    /// If an operation waited for a late target, this would never come true, and the job be stuck.
    pub(crate) fn all_wait_for(&self, laggard: usize, epoch: usize) -> bool {
        self.waiting.iter().enumerate().all(|(rank, &last)| rank == laggard || last >= epoch)
    }
}
