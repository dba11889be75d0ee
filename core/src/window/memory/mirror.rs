//! The separate memory model: a private copy for loads and stores, beside the public one.

use farside_providers::copy::copy;
use parking_lot::Mutex;

/// The copies are compared this much at a time, and byte by byte only where they differ.
const STEP_BYTES: usize = 1024;

pub(in crate::window) struct Mirror {
    private: *mut u8,
    public: *mut u8,
    /// What both copies held when they last agreed. It tells which of them has changed a byte.
    agreed: Mutex<*mut [u8]>,
}

// SAFETY: the pointers lead to a window's memory, which threads share anyway.
unsafe impl Send for Mirror {}
// SAFETY: as above.
unsafe impl Sync for Mirror {}

impl Mirror {
    /// # Safety
    /// The three copies must stay valid for as long as this is used. The last two must be zeroes,
    /// and `agreed` be this one's alone.
    pub(in crate::window) unsafe fn new(
        private: *mut u8,
        public: *mut u8,
        agreed: *mut u8,
        bytes: usize,
    ) -> Self {
        let agreed = Mutex::new(std::ptr::slice_from_raw_parts_mut(agreed, bytes));
        let mirror = Self { private, public, agreed };
        mirror.publish();
        mirror
    }

    /// Shows the owner's stores to origins.
    pub(in crate::window) fn publish(&self) {
        self.carry_changes(self.private, self.public);
    }

    /// Shows origins' updates to the owner.
    pub(in crate::window) fn refresh(&self) {
        self.carry_changes(self.public, self.private);
    }

    /// Bytes that `from` has not changed are left alone, since `to` may have.
    fn carry_changes(&self, from: *mut u8, to: *mut u8) {
        let mut snapshot = [0; STEP_BYTES];
        let mut turn = self.agreed.lock();
        // SAFETY: it is valid, and only the holder of the lock uses it.
        let agreed = unsafe { &mut **turn };
        for (agreed, start) in agreed.chunks_mut(STEP_BYTES).zip((0..).step_by(STEP_BYTES)) {
            let now = &mut snapshot[..agreed.len()];
            // SAFETY: the step lies within the copy.
            unsafe { copy(from.add(start), now.as_mut_ptr(), now.len()) };
            if now == agreed {
                continue;
            }
            for at in (0..now.len()).filter(|&at| now[at] != agreed[at]) {
                // SAFETY: the byte lies within the copy.
                unsafe { copy(&now[at], to.add(start + at), 1) };
            }
            agreed.copy_from_slice(now);
        }
    }
}
