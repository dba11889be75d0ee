//! The line that opens a rank's first message, and is compared before anything else is decoded.

use super::Bootstrap;
use crate::Result;
use crate::error::error;

/// Goes up with every change to what ranks send each other or read in each other's memory.
const PROTOCOL: u32 = 6;
/// How much of another version's line an error quotes.
const QUOTED_BYTES_MAX: usize = 64;

/// An all-gather that fails on every rank unless all are of one version.
///
/// Every version must keep this much: its first message starts with a line of text that names it.
pub(crate) fn first_all_gather(bootstrap: &dyn Bootstrap, ours: &[u8]) -> Result<Vec<Vec<u8>>> {
    let line = format!("Farside {} (protocol {PROTOCOL})\n", env!("CARGO_PKG_VERSION"));
    let mut everyones = super::all_gather(bootstrap, &[line.as_bytes(), ours].concat())?;
    if let Some(rank) = everyones.iter().position(|theirs| !theirs.starts_with(line.as_bytes())) {
        let theirs = everyones[rank].iter().take_while(|&&byte| byte != b'\n');
        let theirs: Vec<_> = theirs.copied().take(QUOTED_BYTES_MAX).collect();
        return Err(error!(
            Mismatch,
            "rank {} has {} but rank {rank} has {}; use the same version on every rank",
            bootstrap.rank(),
            line.trim_end(),
            theirs.escape_ascii()
        ));
    }
    everyones.iter_mut().for_each(|theirs| drop(theirs.drain(..line.len())));
    Ok(everyones)
}
