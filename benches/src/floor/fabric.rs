//! The floor under the libfabric provider: one write at a time, straight on the library.
//!
//! It shares the provider's set-up, so that both measure the same libfabric provider on the same
//! device. It has no wait object, keeps no slots and checks nothing but libfabric's status.

use std::ffi::c_void;
use std::ptr::null_mut;

use farside_providers::fabric::sys::*;
use farside_providers::fabric::{Endpoint, QueueShape};
use farside_providers::{Access, Config, Error, Fault, Region, Remote, Result};

const BUSY: isize = -FI_EAGAIN as isize;

/// One side of a pair of raw libfabric endpoints.
pub struct RawFabric {
    // Closes before the memory below is freed.
    endpoint: Endpoint,
    context: Box<fi_context2>,
    source: Vec<u8>,
    target: Vec<u8>,
    source_region: Region,
    target_region: Region,
    peer: fi_addr_t,
    peer_target: Remote,
}

impl RawFabric {
    /// Opens libfabric's `provider`, with a source and a target of `bytes` bytes each.
    pub fn open(provider: &str, config: &Config, bytes: usize) -> Result<Self> {
        let (mut source, mut target) = (vec![0; bytes.max(1)], vec![0; bytes.max(1)]);
        let shape = QueueShape { entries: 16, sleeps: false };
        let mut endpoint = Endpoint::open(provider, config, shape)?;
        // SAFETY: both buffers outlive the endpoint, and never grow.
        let (source_region, target_region) = unsafe {
            (
                endpoint.register(source.as_mut_ptr(), source.len(), Access::Source)?,
                endpoint.register(target.as_mut_ptr(), target.len(), Access::Remote)?,
            )
        };
        Ok(Self {
            endpoint,
            context: Box::new(fi_context2 { internal: [null_mut(); 8] }),
            source,
            target,
            source_region,
            target_region,
            peer: FI_ADDR_UNSPEC,
            peer_target: Remote::default(),
        })
    }

    /// What the other side passes to [`connect`](Self::connect).
    pub fn card(&self) -> Vec<u8> {
        let Remote { address, key } = self.target_region.remote;
        [&address.to_le_bytes(), &key.to_le_bytes(), self.endpoint.address()].concat()
    }

    /// Aims every later put at the owner of `card`.
    pub fn connect(&mut self, card: &[u8]) -> Result<()> {
        let word =
            |at: usize| u64::from_le_bytes(card[at..at + 8].try_into().expect("eight bytes"));
        self.peer_target = Remote { address: word(0), key: word(8) };
        self.peer = self.endpoint.resolve(&card[16..])?;
        Ok(())
    }

    /// What this side's puts send.
    pub fn source(&mut self) -> &mut [u8] {
        &mut self.source
    }

    /// Where the other side's puts land. Look only while it makes none.
    pub fn target(&mut self) -> &mut [u8] {
        &mut self.target
    }

    /// Writes the first `bytes` of the source to the other side, which must be calling
    /// [`progress`](Self::progress), and spins until they have been delivered.
    #[inline]
    pub fn put_and_wait(&mut self, bytes: usize) -> Result<()> {
        assert!(self.peer != FI_ADDR_UNSPEC, "connect first");
        let Remote { address, key } = self.peer_target;
        let message = fi_msg_rma {
            msg_iov: &iovec { iov_base: self.source[..bytes].as_mut_ptr().cast(), iov_len: bytes },
            desc: &mut (self.source_region.descriptor as *mut c_void),
            iov_count: 1,
            addr: self.peer,
            rma_iov: &fi_rma_iov { addr: address, len: bytes, key },
            rma_iov_count: 1,
            context: (&raw mut *self.context).cast(),
            data: 0,
        };
        let endpoint = self.endpoint.as_ptr();
        loop {
            // SAFETY: the endpoint is open, and the source and the context outlive it.
            let status = unsafe {
                let write = (*(*endpoint).rma).writemsg.unwrap_unchecked();
                write(endpoint, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE)
            };
            match status {
                0 => break,
                BUSY => _ = self.progress()?,
                _ => return Err(failure("fi_writemsg", status)),
            }
        }
        while !self.progress()? {}
        Ok(())
    }

    /// Reads the completion queue once, which also serves the other side's puts. True means that
    /// a put of this side's has completed.
    #[inline]
    pub fn progress(&mut self) -> Result<bool> {
        let queue = self.endpoint.queue();
        let mut entry = fi_cq_msg_entry { op_context: null_mut(), flags: 0, len: 0 };
        // SAFETY: the queue is open, and has entries of this format.
        match unsafe { (*(*queue).ops).read.unwrap_unchecked()(queue, (&raw mut entry).cast(), 1) }
        {
            1 => Ok(true),
            BUSY => Ok(false),
            status => Err(failure("fi_cq_read", status)),
        }
    }
}

#[cold]
fn failure(function: &str, status: isize) -> Error {
    let cure = "FI_LOG_LEVEL=warn makes libfabric say more";
    Error::new(Fault::System, format!("{function} failed with status {status}; {cure}"))
}
