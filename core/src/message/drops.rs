//! News of dropped windows and groups, on its way from the responder to the job.

use std::collections::VecDeque;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub(crate) struct Drops {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// What this rank calls the window or group, and the kind of the record.
    news: VecDeque<(u32, u8)>,
    is_closed: bool,
}

impl Drops {
    pub(crate) fn note(&self, name: u32, kind: u8) {
        self.state.lock().news.push_back((name, kind));
        self.changed.notify_one();
    }

    /// The oldest news, unless this has been closed.
    pub(crate) fn take(&self) -> Option<(u32, u8)> {
        let mut state = self.state.lock();
        if state.is_closed { None } else { state.news.pop_front() }
    }

    /// Sleeps until there is news. False means that this has been closed.
    pub(crate) fn wait(&self) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.news.is_empty() && !state.is_closed);
        !state.is_closed
    }

    pub(crate) fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_one();
    }
}
