//! The fast path to an adapter, for the thread that the network's endpoint is biased towards.
//!
//! False means that nothing has happened, and that the general path must be taken. For safety, each
//! method needs the job to have a network, and what its namesake on [`Endpoint`] needs.

use farside_providers::{Atomic, Remote};

use super::{Endpoint, Scope, Worker};

impl Worker {
    #[inline(always)]
    unsafe fn fast(&self, call: impl FnOnce(&mut Endpoint) -> bool) -> bool {
        // SAFETY: the job has a network.
        let endpoint = unsafe { self.network.as_ref().unwrap_unchecked() };
        endpoint.lock_as_owner().is_some_and(
            #[inline(always)]
            |mut endpoint| call(&mut endpoint),
        )
    }

    #[inline(never)]
    pub(crate) unsafe fn write_fast(
        &self,
        peer: usize,
        source: *const u8,
        bytes: usize,
        target: Remote,
    ) -> bool {
        // SAFETY: the same contract.
        unsafe {
            self.fast(
                #[inline(always)]
                |it| it.write_fast(peer, source, bytes, target),
            )
        }
    }

    #[inline(never)]
    pub(crate) unsafe fn read_fast(
        &self,
        peer: usize,
        sink: *mut u8,
        bytes: usize,
        target: Remote,
    ) -> bool {
        // SAFETY: the same contract.
        unsafe {
            self.fast(
                #[inline(always)]
                |it| it.read_fast(peer, sink, bytes, target),
            )
        }
    }

    #[inline(never)]
    pub(crate) unsafe fn fetch_add_fast(
        &self,
        peer: usize,
        addend: u64,
        result: *mut u8,
        target: Remote,
    ) -> bool {
        // SAFETY: the same contract.
        unsafe {
            self.fast(
                #[inline(always)]
                |it| it.atomic_fast(peer, Atomic::FetchAdd(addend), result, target),
            )
        }
    }

    #[inline(never)]
    pub(crate) unsafe fn compare_swap_fast(
        &self,
        peer: usize,
        [expected, new]: [u64; 2],
        result: *mut u8,
        target: Remote,
    ) -> bool {
        let atomic = Atomic::CompareSwap { expected, new };
        // SAFETY: the same contract.
        unsafe {
            self.fast(
                #[inline(always)]
                |it| it.atomic_fast(peer, atomic, result, target),
            )
        }
    }

    /// `IS_REMOTE` stands for the scope, so that each has code of its own.
    #[inline(never)]
    pub(crate) unsafe fn flush_fast<const IS_REMOTE: bool>(&self, peer: usize) -> bool {
        let scope = if IS_REMOTE { Scope::Remote } else { Scope::Local };
        // SAFETY: the same contract.
        unsafe {
            self.fast(
                #[inline(always)]
                |it| it.flush_fast(peer, scope),
            )
        }
    }
}
