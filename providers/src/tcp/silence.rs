//! Gives up a connection on which the other kernel has stopped answering.
//!
//! The kernel's own limit, `TCP_USER_TIMEOUT`, would also end one to a stopped rank whose buffer is
//! full. So the kernel only probes idle connections, and we look at those that are repeating data.

use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use socket2::{Socket, TcpKeepalive};

use super::Tcp;
use super::connections::Slot;
use super::link::Link;
use crate::{Error, PeerTimeout, Result};

/// An outage may begin just before a probe, so the probes alone span the timeout.
const PROBES: u32 = 5;
/// The kernel takes whole seconds, and not very many.
const INTERVAL_SECONDS: (u64, u64) = (1, 3600);

fn interval(timeout: &PeerTimeout) -> Duration {
    let seconds = timeout.duration.as_secs().div_ceil((PROBES - 1).into());
    Duration::from_secs(seconds.clamp(INTERVAL_SECONDS.0, INTERVAL_SECONDS.1))
}

pub(super) fn probe_when_idle(socket: &Socket, timeout: &PeerTimeout) -> io::Result<()> {
    let interval = interval(timeout);
    let probes = TcpKeepalive::new().with_time(interval).with_interval(interval);
    socket.set_tcp_keepalive(&probes.with_retries(PROBES))
}

impl Tcp {
    #[inline]
    pub(super) fn look_for_silence(&mut self) -> Result<()> {
        self.looks = self.looks.wrapping_add(1);
        if self.looks == 0 { self.sweep_if_due() } else { Ok(()) }
    }

    #[cold]
    fn sweep_if_due(&mut self) -> Result<()> {
        let (now, timeout) = (Instant::now(), &self.config.peer_timeout);
        if now < self.last_sweep + interval(timeout) {
            return Ok(());
        }
        self.last_sweep = now;
        // An idle connection was last heard on up to one interval before it had data.
        let limit = timeout.duration + interval(timeout);
        let is_lost = |link: &&Link| {
            let silence = unanswered_for(&link.socket);
            // Asked early too, since the answer comes from what an earlier call has started.
            silence > limit / 2 && !(timeout.is_suspended)(link.rank) && silence > limit
        };
        let mut open = self.slots.iter().filter_map(|slot| match slot {
            Slot::Linked(link) if link.unwelcomed.is_none() => Some(&**link),
            _ => None,
        });
        let Some(&Link { rank, .. }) = open.find(is_lost) else { return Ok(()) };
        Err(Error::peer_lost(rank, &format!("no answer for {:?}", timeout.duration)))
    }
}

/// How long ago the last packet came, if data has been repeated in vain since.
fn unanswered_for(socket: &Socket) -> Duration {
    let mut bytes = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: the room has that length, and stays zeroes if the call fails.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let (socket, room) = (socket.as_raw_fd(), (&raw mut info).cast());
        libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, room, &mut bytes);
        info
    };
    // The kernel notes no acknowledgement while a connection only receives.
    let silent_ms = info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv);
    Duration::from_millis(if info.tcpi_retransmits > 1 { silent_ms.into() } else { 0 })
}
