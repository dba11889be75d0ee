//! Takes calls, and hands on those that know this endpoint's token.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, SocketAddr};

use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use socket2::{Domain, Socket, Type};

use super::wire::Hello;

/// What epoll calls the listener, and every caller that has yet to greet.
pub(super) const CALLERS: u64 = u64::MAX;
/// Beyond so many silent callers the oldest is dropped. If it was a rank, it calls again.
const SILENT_MAX: usize = 32;
/// The kernel lowers this to its own limit.
const BACKLOG: i32 = i32::MAX;

pub(super) struct Listener {
    socket: Socket,
    token: u64,
    silent: VecDeque<Caller>,
}

struct Caller {
    socket: Socket,
    hello: Hello,
    received_bytes: usize,
}

impl Caller {
    /// Whether all of its greeting has come.
    fn listen(&mut self) -> io::Result<bool> {
        let rest = &mut bytemuck::bytes_of_mut(&mut self.hello)[self.received_bytes..];
        match self.socket.read(rest) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            read => self.received_bytes += read?,
        }
        Ok(self.received_bytes == size_of::<Hello>())
    }
}

impl Listener {
    pub fn open(ip: IpAddr, token: u64, epoll: &Epoll) -> io::Result<(Self, Option<SocketAddr>)> {
        let address = SocketAddr::new(ip, 0);
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, CALLERS))?;
        let address = socket.local_addr()?.as_socket();
        Ok((Self { socket, token, silent: VecDeque::new() }, address))
    }

    /// The callers that have greeted since the last time. Epoll no longer watches them.
    #[cold]
    pub fn serve(&mut self, epoll: &Epoll) -> io::Result<Vec<(Socket, Hello)>> {
        for _ in 0..SILENT_MAX {
            match self.socket.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) {
                Ok((socket, _)) => {
                    epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, CALLERS))?;
                    let hello = bytemuck::Zeroable::zeroed();
                    self.silent.push_back(Caller { socket, hello, received_bytes: 0 });
                }
                Err(error) if is_shortage(&error) => return Err(error),
                // There is none, or it has gone already.
                Err(_) => break,
            }
        }
        let mut greeted = Vec::new();
        for later in (0..self.silent.len()).rev() {
            let mut caller = self.silent.pop_front().expect("just counted");
            let has_greeted = caller.listen();
            if later < SILENT_MAX && matches!(has_greeted, Ok(false)) {
                self.silent.push_back(caller);
                continue;
            }
            epoll.delete(&caller.socket)?;
            if matches!(has_greeted, Ok(true)) && caller.hello.callee == self.token {
                greeted.push((caller.socket, caller.hello));
            }
        }
        Ok(greeted)
    }
}

fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM))
}
