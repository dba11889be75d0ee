//! Notices that a region's pages are no longer those that were registered.
//!
//! An adapter would go on using the old pages. A pipe can hold on to pages as an adapter does, but
//! only to a few. So a region keeps a sample of up to 16 of its pages in one, and a transfer that
//! covers a sample aborts if the bytes at that address differ from those of the page that is held.
//! A fork, after which a write may copy a page, ends the watch on the regions made before it.

use std::io::{self, PipeReader, Read};
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;

use crate::network::{Host, Region};
use crate::require;

const SAMPLES_MAX: u64 = 16;
const SAMPLE_BYTES: usize = 64;
const PAGE_BYTES: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Samples {
    pipe: i32,
    forks: u32,
}

fn addresses(start: u64, bytes: u64) -> impl Iterator<Item = u64> {
    let first = start.next_multiple_of(SAMPLE_BYTES as u64);
    let step = bytes.div_ceil(SAMPLES_MAX).next_multiple_of(PAGE_BYTES);
    (first..(start + bytes).saturating_sub(SAMPLE_BYTES as u64 - 1)).step_by(step as usize)
}

/// Faults the sampled pages in as a write would, and says whether all could be written.
pub fn touch(start: u64, bytes: u64) -> bool {
    let add_nothing = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 0, libc::FUTEX_OP_CMP_EQ, 0);
    let operation = libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel checks the address, and its atomic addition of zero changes nothing.
    addresses(start, bytes).all(|word| unsafe {
        libc::syscall(libc::SYS_futex, &0_u32, operation, 0, 0_usize, word, add_nothing) >= 0
    })
}

/// The pipe must stay open for as long as the region is live.
pub fn hold(host: &Host, start: u64, bytes: u64) -> io::Result<(Samples, PipeReader)> {
    let (reader, writer) = io::pipe()?;
    let sample = |address| libc::iovec { iov_base: address as _, iov_len: SAMPLE_BYTES };
    let samples = Vec::from_iter(addresses(start, bytes).map(sample));
    // SAFETY: the kernel checks the addresses.
    let held = unsafe {
        libc::vmsplice(writer.as_raw_fd(), samples.as_ptr(), samples.len(), libc::SPLICE_F_NONBLOCK)
    };
    if held < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok((Samples { pipe: reader.as_raw_fd(), forks: host.forks.load(SeqCst) }, reader))
}

/// Checks the samples among the `bytes` from `start` that a transfer has just read or written.
pub fn check(host: &Host, region: &Region, start: u64, bytes: u64) {
    let Some(samples) = region.samples.filter(|it| it.forks == host.forks.load(SeqCst)) else {
        return;
    };
    let is_covered = |address| start <= address && address + SAMPLE_BYTES as u64 <= start + bytes;
    let all = addresses(region.start, region.bytes).enumerate();
    let mut covered = all.filter(|&(_, address)| is_covered(address)).peekable();
    if covered.peek().is_none() {
        return;
    }
    let Ok(pipe) = host.open_pipe(samples.pipe) else { return };
    let peek = || {
        let (mut reader, writer) = io::pipe().ok()?;
        let mut held = vec![0; SAMPLES_MAX as usize * SAMPLE_BYTES];
        // SAFETY: the call takes no pointer.
        let bytes = unsafe {
            libc::tee(pipe.as_raw_fd(), writer.as_raw_fd(), held.len(), libc::SPLICE_F_NONBLOCK)
        };
        held.truncate(bytes.try_into().ok()?);
        reader.read_exact(&mut held).ok().map(|()| held)
    };
    let Some(held) = peek() else { return };
    for (index, address) in covered {
        let Some(old) = held.chunks(SAMPLE_BYTES).nth(index) else { return };
        let differs = || {
            let mut present = [0; SAMPLE_BYTES];
            host.load(address, &mut present) && present != old
        };
        // A processor may be changing the page, but then the page that is held changes too.
        let is_still = || peek().is_some_and(|it| it.chunks(SAMPLE_BYTES).nth(index) == Some(old));
        require!(
            !(0..64).all(|_| differs() && is_still()),
            "a stale registration: the page at {address:#x} of process {} is not the one that was \
             registered",
            host.pid
        );
    }
}
