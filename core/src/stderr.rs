//! The few lines that Farside prints itself.

use std::io::Write;

/// In one write, so that the ranks' output cannot split it.
pub(crate) fn tell(line: &str) {
    // With stderr closed there is nobody left to tell.
    let _ = std::io::stderr().write_all(line.as_bytes());
}
