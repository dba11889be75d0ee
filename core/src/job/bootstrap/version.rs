//! The line that opens a rank's messages at start-up, and is compared before anything else is decoded.

use crate::Result;
use crate::error::error;

/// Goes up with every change to what ranks send each other or read in each other's memory.
const PROTOCOL: u32 = 8;
/// How much of another version's line an error quotes.
const QUOTED_BYTES_MAX: usize = 64;

/// Every version must keep this much: its first message starts with a line of text that names it.
pub(crate) fn line() -> String {
    format!("Farside {} (protocol {PROTOCOL})\n", env!("CARGO_PKG_VERSION"))
}

/// The rest of a message that the rank `here` has from `rank`, if both are of one version.
pub(crate) fn check(message: &[u8], here: usize, rank: usize) -> Result<&[u8]> {
    let line = line();
    message.strip_prefix(line.as_bytes()).ok_or_else(|| {
        let theirs = message.iter().take_while(|&&byte| byte != b'\n');
        let theirs: Vec<_> = theirs.copied().take(QUOTED_BYTES_MAX).collect();
        error!(
            Mismatch,
            "rank {here} has {} but rank {rank} has {}; use the same version on every rank",
            line.trim_end(),
            theirs.escape_ascii()
        )
    })
}
