//! Finds where this process listens.

use std::fs;
use std::net::Ipv4Addr;
use std::os::fd::RawFd;
use std::path::Path;

/// The provider's and the keepalive connections', on 127.0.0.1.
pub struct Ports {
    pub both: [u16; 2],
    pub libfabric: Option<u16>,
}

impl Ports {
    pub fn of_this_rank() -> Self {
        let both: [_; 2] = listeners().try_into().expect("a rank has two listeners");
        // Rust's sockets close on `exec`, and libfabric's do not.
        // SAFETY: it takes no pointer.
        let is_inherited = |socket| unsafe { libc::fcntl(socket, libc::F_GETFD) == 0 };
        let libfabric = both.into_iter().find_map(|it| is_inherited(it.0).then_some(it.1));
        Self { both: both.map(|(_, port)| port), libfabric }
    }
}

fn listeners() -> Vec<(RawFd, u16)> {
    const LISTENING: &str = "0A";
    let table = fs::read_to_string("/proc/self/net/tcp").unwrap();
    let rows = table.lines().skip(1).map(|line| Vec::from_iter(line.split_whitespace()));
    let listener = |row: Vec<&str>| {
        let socket = descriptor_of(row[9])?;
        let (ip, port) = row[1].split_once(':').unwrap();
        let ip = Ipv4Addr::from(u32::from_str_radix(ip, 16).unwrap().to_ne_bytes());
        assert_eq!(ip, Ipv4Addr::LOCALHOST);
        Some((socket, u16::from_str_radix(port, 16).unwrap()))
    };
    let mut listeners: Vec<_> =
        rows.filter(|row| row[3] == LISTENING).filter_map(listener).collect();
    // The table can repeat a row while other sockets come and go.
    listeners.sort_unstable();
    listeners.dedup();
    listeners
}

/// None if the socket is another process's.
fn descriptor_of(inode: &str) -> Option<RawFd> {
    let name = format!("socket:[{inode}]");
    let mut entries = fs::read_dir("/proc/self/fd").unwrap().flatten();
    let entry =
        entries.find(|entry| fs::read_link(entry.path()).is_ok_and(|to| to == Path::new(&name)))?;
    entry.file_name().to_str()?.parse().ok()
}
