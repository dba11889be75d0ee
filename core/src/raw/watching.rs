//! Keeping this rank's operations moving while it watches for other ranks'.

use super::Window;
use crate::Result;

impl Window {
    /// Sends what other ranks may be waiting for, and serves them once.
    pub(super) fn poll_for_news(&self) -> Result<()> {
        self.keep_sending()?;
        self.engine.first().poll_in_passing()
    }

    /// Before a wait for another rank's operation, which may be the answer to one of ours.
    #[inline]
    pub(super) fn send_off_operations(&self) -> Result<()> {
        if self.uses_links { self.engine.send_off_all() } else { Ok(()) }
    }

    /// News may answer what is held back. And it arrives on the first engine, but a context's own
    /// frames must keep moving too.
    #[inline]
    pub(super) fn keep_sending(&self) -> Result<()> {
        self.admit_arrivals()?;
        if !std::ptr::eq(self.engine.first(), &*self.engine) {
            self.engine.send_off_all()?;
            self.engine.poll_as_waiter()?;
        }
        Ok(())
    }
}
