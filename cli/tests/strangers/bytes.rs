//! Strangers that speak no protocol of ours, such as port scanners. They call at both ports.

use std::io::Write;
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use crate::survives;

const ALL: &[&str] = &["tcp", "fabric:tcp", "sockets"];
/// How long a stranger waits for a listener that has stopped reading. No check depends on it.
const PAUSE: Duration = Duration::from_millis(100);

/// Connects, and sends as much of `bytes` as is taken.
fn say(port: u16, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    stream.set_write_timeout(Some(PAUSE)).unwrap();
    let _refusal = stream.write_all(bytes);
    stream
}

/// Each message comes from one caller that hangs up, and from one that stays.
fn survives_callers_that_say(providers: &[&str], messages: &[Vec<u8>]) {
    let call = |port| {
        messages.iter().for_each(|message| drop(say(port, message)));
        Vec::from_iter(messages.iter().map(|message| say(port, message)))
    };
    survives(providers, |ports| ports.both.map(call));
}

fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut noise);
    noise
}

/// Over both visits, more stay than our listeners hold.
#[test]
#[ignore = "needs libfabric"]
fn silence() {
    survives_callers_that_say(ALL, &vec![Vec::new(); 20]);
}

#[test]
#[ignore = "needs libfabric"]
fn less_than_a_header() {
    survives_callers_that_say(ALL, &[1, 3, 7, 15].map(|bytes| noise(0, bytes)));
}

/// Not on `sockets`, which after garbage now and then stops reading a sound connection.
#[test]
#[ignore = "needs libfabric"]
fn garbage() {
    let request = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec();
    let mut messages = vec![request, vec![0; 4096], vec![0xff; 4096], noise(8, 8 << 20)];
    messages.extend((0..8).map(|seed| noise(seed, 4096)));
    survives_callers_that_say(&["tcp", "fabric:tcp"], &messages);
}
