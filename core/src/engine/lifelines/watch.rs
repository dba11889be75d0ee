//! The thread that sleeps on the lifelines. Until a rank is lost, it touches no link.

use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::line::{Line, News};
use super::{Lifelines, State};
use crate::engine::idle::{for_reading, poll, sleep_on};
use crate::engine::loss::Loss;

/// Callers that have not said who they are. One more replaces the oldest.
const STRANGERS_MAX: usize = 32;
/// After a failure to accept, as for lack of descriptors.
const PAUSE: Duration = Duration::from_millis(100);
/// A notice can overtake what the lost rank sent last, which may still end a call here. That call
/// may have a better error to give: one that all ranks met, and that rank has exited on.
const LAST_ARRIVALS: Duration = Duration::from_secs(1);

/// False if `halt` has cut it short.
fn pause(halt: &UnixStream, length: Duration) -> bool {
    !sleep_on([halt.as_raw_fd()], Some(length))
}

impl Lifelines {
    /// Returns the first loss, which it has passed on, or nothing once `halt` is readable.
    pub(super) fn watch(&self, halt: &UnixStream) -> Option<Loss> {
        let mut can_accept = true;
        loop {
            let state = self.state.lock();
            let listener = state.listener.as_ref().filter(|_| can_accept);
            let others = [halt.as_raw_fd(), listener.map_or(-1, AsRawFd::as_raw_fd)];
            let lines = state.lines.iter().map(Line::interest);
            let mut watched: Vec<_> = others.map(for_reading).into_iter().chain(lines).collect();
            // No other thread adds or removes a line meanwhile.
            drop(state);
            poll(&mut watched, (!can_accept).then_some(PAUSE));
            if watched[0].revents != 0 {
                return None;
            }

            let mut state = self.state.lock();
            let (mut events, mut loss) = (watched[others.len()..].iter(), None);
            state.lines.retain_mut(|line| {
                let is_ready = events.next().is_some_and(|event| event.revents != 0);
                match if is_ready { line.advance(&self.terms) } else { News::None } {
                    News::None => {}
                    News::Useless => return false,
                    News::Lost(lost) => loss = loss.or(Some(lost)),
                }
                true
            });
            can_accept = watched[1].revents == 0 || self.accept(&mut state);
            drop(state);
            self.changed.notify_all();
            if let Some(loss) = loss {
                self.spread(loss);
                return pause(halt, LAST_ARRIVALS).then_some(loss);
            }
        }
    }

    /// Takes one caller, so that a flood of them holds up no line. False if it cannot.
    fn accept(&self, State { listener, lines, .. }: &mut State) -> bool {
        let Some(listener) = listener else { return false };
        match listener.accept().and_then(|(stream, _)| Line::answer(stream, &self.terms)) {
            Ok(line) => lines.push(line),
            Err(cause) => return cause.kind() == ErrorKind::WouldBlock,
        }
        let strangers: Vec<_> = (0..lines.len()).filter(|&at| lines[at].peer.is_none()).collect();
        if strangers.len() > STRANGERS_MAX {
            lines.remove(strangers[0]);
        }
        true
    }
}
