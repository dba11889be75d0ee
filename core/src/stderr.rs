//! The few lines that Farside prints itself.

use std::io::Write;

/// In one write, so that the ranks' output cannot split it.
pub(crate) fn tell(line: &str) {
    // With stderr closed there is nobody left to tell.
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// As `exit` would, if it got that far.
pub(crate) fn flush_c_streams() {
    // SAFETY: null means every stream.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}
