//! Tells a rank that is stopped from one that cannot be reached, when a provider gets no answer.
//!
//! The kernel accepts a call to a rank's listener, but only a process that runs hangs up on nonsense.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use parking_lot::Mutex;

use super::line::MESSAGE_BYTES;

const CONNECTING: Duration = Duration::from_secs(2);
/// A rank that takes longer is as good as stopped.
const HANGING_UP: Duration = Duration::from_millis(500);

/// The calls that are still open. Making new ones would fill a stopped rank's backlog.
#[derive(Default)]
pub(super) struct Probes(Mutex<HashMap<SocketAddr, TcpStream>>);

impl Probes {
    pub(super) fn is_suspended(&self, listener: SocketAddr) -> bool {
        let mut open = self.0.lock();
        let call = open.remove(&listener).filter(is_unanswered);
        let call = call.or_else(|| call_on(listener).ok().filter(is_unanswered));
        // Should it be cut off later, the lifelines will tell.
        let call = call.filter(|call| call.set_nonblocking(true).is_ok());
        call.map(|call| open.insert(listener, call)).is_some()
    }

    pub(super) fn close(&self) {
        self.0.lock().clear();
    }
}

fn call_on(listener: SocketAddr) -> io::Result<TcpStream> {
    let mut call = TcpStream::connect_timeout(&listener, CONNECTING)?;
    call.set_read_timeout(Some(HANGING_UP))?;
    call.write_all(&[0; MESSAGE_BYTES]).map(|()| call)
}

/// A signal may cut the wait short, which only puts the verdict off until the next look.
fn is_unanswered(mut call: &TcpStream) -> bool {
    let is_silence = |kind| matches!(kind, ErrorKind::WouldBlock | ErrorKind::Interrupted);
    call.read(&mut [0]).is_err_and(|cause| is_silence(cause.kind()))
}
