//! A communicator of the host's, as a way for the ranks to find each other.

use std::ffi::c_int;

use farside::raw::Bootstrap;
use farside::{Error, ErrorKind};

use super::{Code, Handle, host};
use crate::fault::{Result, fault};

/// What the first round of an all-gather carries: a length, and bytes enough for most.
const SHORT_BYTES: usize = 32;

pub(crate) struct Communicator {
    handle: Handle,
    rank: usize,
    size: usize,
}

impl Communicator {
    /// # Safety
    /// The handle must stay valid for as long as this is used.
    pub(crate) unsafe fn new(handle: Handle) -> Result<Self> {
        let host = host();
        if handle.is_null(host.abi.comm_null) {
            return Err(fault!(Comm, "the communicator is null; give one that this rank is in"));
        }
        let (mut is_inter, mut rank, mut size) = (0, 0, 0);
        // SAFETY: the same contract.
        unsafe {
            (host.Comm_test_inter)(handle, &mut is_inter).check("read a communicator")?;
            (host.Comm_rank)(handle, &mut rank).check("read a communicator")?;
            (host.Comm_size)(handle, &mut size).check("read a communicator")?;
        }
        if is_inter != 0 {
            return Err(fault!(Comm, "this is an intercommunicator; merge it first"));
        }
        Ok(Self { handle, rank: rank as usize, size: size as usize })
    }

    /// Every rank's `block`, cut or padded to the length that all give.
    fn all_gather_blocks(&self, mut block: Vec<u8>, bytes: usize) -> farside::Result<Vec<u8>> {
        block.resize(bytes, 0);
        let mut all = vec![0; bytes * self.size];
        let (byte, count) = (host().abi.byte, bytes as c_int);
        // SAFETY: the buffers have those lengths.
        let code = unsafe {
            (host().Allgather)(
                block.as_ptr(),
                count,
                byte,
                all.as_mut_ptr(),
                count,
                byte,
                self.handle,
            )
        };
        if code == Code::SUCCESS {
            return Ok(all);
        }
        let message =
            format!("MPI_Allgather failed with code {}; check that MPI works alone", code.0);
        Err(Error::new(ErrorKind::Launcher, message))
    }
}

impl Bootstrap for Communicator {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn all_gather(&self, ours: &[u8]) -> farside::Result<Vec<Vec<u8>>> {
        let block = [&(ours.len() as u32).to_ne_bytes(), ours].concat();
        let end = |block: &[u8]| {
            4 + u32::from_ne_bytes([block[0], block[1], block[2], block[3]]) as usize
        };
        let mut all = self.all_gather_blocks(block.clone(), SHORT_BYTES)?;
        let bytes = all.chunks(SHORT_BYTES).map(end).fold(SHORT_BYTES, usize::max);
        if bytes > SHORT_BYTES {
            all = self.all_gather_blocks(block, bytes)?;
        }
        Ok(all.chunks(bytes).map(|block| block[4..end(block)].to_vec()).collect())
    }

    /// Looks for a message that never comes, which makes every host drive all of its own.
    fn idle(&self) {
        let (abi, mut is_found) = (&host().abi, 0);
        let no_status = std::ptr::without_provenance_mut(abi.status_ignore);
        // SAFETY: the handle is valid, and a thread that is inside an MPI call may make another.
        let _ =
            unsafe { (host().Iprobe)(abi.any_source, 0, self.handle, &mut is_found, no_status) };
    }
}
