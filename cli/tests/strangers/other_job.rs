//! Strangers that speak libfabric: another job, which takes our port for one of its own ranks'.
//!
//! Each waits for the rank's libfabric to accept or refuse what it sent, and so has reached it.

use std::ffi::{c_int, c_void};
use std::time::{Duration, Instant};
use std::{env, mem, ptr, thread};

use farside_providers::Config;
use farside_providers::fabric::sys::*;
use farside_providers::fabric::{Endpoint, QueueShape};

use crate::ports::Ports;
use crate::{LIMIT, OF_LIBFABRIC, survives};

const FRAME_BYTES_MAX: usize = 16 << 10;
const DELIVERED: u64 = FI_COMPLETION | FI_DELIVERY_COMPLETE;

/// A bare endpoint, since Farside's own would refuse to send some of this.
struct Stranger {
    endpoint: Endpoint,
    rank: fi_addr_t,
}

impl Stranger {
    fn to(ports: &Ports) -> Self {
        let config = Config { ranks: 1, loopback_suffices: true, ..Config::default() };
        let (provider, shape) =
            (env::var("FARSIDE_PROVIDER").unwrap(), QueueShape { entries: 8, sleeps: false });
        let mut endpoint =
            Endpoint::open(provider.trim_start_matches("fabric:"), &config, shape).unwrap();
        // Its own `sockaddr_in`, with another port.
        let mut address = endpoint.address().to_vec();
        address[2..4].copy_from_slice(&ports.libfabric.unwrap().to_be_bytes());
        Self { rank: endpoint.resolve(&address).unwrap(), endpoint }
    }

    fn send(&self, message: &[u8]) -> Result<(), c_int> {
        let endpoint = self.endpoint.as_ptr();
        self.complete(message, |msg_iov, context| {
            let (desc, addr) = (ptr::null_mut(), self.rank);
            let post = fi_msg { msg_iov, desc, iov_count: 1, addr, context, data: 0 };
            // SAFETY: the endpoint is open, and the message and its context outlive the send.
            unsafe { (*(*endpoint).msg).sendmsg.unwrap()(endpoint, &post, DELIVERED) }
        })
    }

    /// Writes zeroes to the first word of the region that has this key.
    fn write(&self, key: u64) -> Result<(), c_int> {
        let endpoint = self.endpoint.as_ptr();
        self.complete(&[0; 8], |msg_iov, context| {
            let post = fi_msg_rma {
                msg_iov,
                desc: ptr::null_mut(),
                iov_count: 1,
                addr: self.rank,
                rma_iov: &fi_rma_iov { addr: 0, len: 8, key },
                rma_iov_count: 1,
                context,
                data: 0,
            };
            // SAFETY: the endpoint is open, and the source and its context outlive the write.
            unsafe { (*(*endpoint).rma).writemsg.unwrap()(endpoint, &post, DELIVERED) }
        })
    }

    /// Repeats `post` until libfabric takes it, and returns the error code of its completion.
    fn complete(
        &self,
        bytes: &[u8],
        post: impl Fn(&iovec, *mut c_void) -> isize,
    ) -> Result<(), c_int> {
        let source = iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let (mut context, mut is_posted, start) = ([0_u64; 8], false, Instant::now());
        while start.elapsed() < LIMIT {
            if !is_posted {
                let status = post(&source, context.as_mut_ptr().cast()) as c_int;
                assert!(status == 0 || status == -FI_EAGAIN, "cannot post: {status}");
                is_posted = status == 0;
            }
            if let Some(outcome) = self.poll() {
                assert!(is_posted, "cannot connect: {outcome:?}");
                return outcome;
            }
            thread::sleep(Duration::from_micros(100));
        }
        panic!("the rank does not answer; posted: {is_posted}");
    }

    fn poll(&self) -> Option<Result<(), c_int>> {
        let queue = self.endpoint.queue();
        // SAFETY: the queue is open and has entries of this format, for which zeroes are valid.
        unsafe {
            let (mut entry, mut failure): (fi_cq_msg_entry, fi_cq_err_entry) = mem::zeroed();
            match (*(*queue).ops).read.unwrap()(queue, (&raw mut entry).cast(), 1) as c_int {
                1 => Some(Ok(())),
                status if status == -FI_EAGAIN => None,
                _ => {
                    assert_eq!((*(*queue).ops).readerr.unwrap()(queue, &mut failure, 0), 1);
                    Some(Err(failure.err))
                }
            }
        }
    }
}

/// As `core/src/message/wire.rs` has it: rank 0 puts zeroes in the first word of `window`.
fn put_frame(window: u64) -> Vec<u8> {
    let header = [0x5ec2e7, 0x0101 << 48, 0];
    let record = [window << 32 | 1, 0, 0, 8 << 32 | 1 << 16 | 8];
    header.into_iter().chain(record).chain([0]).flat_map(u64::to_le_bytes).collect()
}

#[test]
#[ignore = "needs libfabric"]
fn frames_with_another_secret() {
    survives(OF_LIBFABRIC, |ports| {
        let stranger = Stranger::to(ports);
        // A window's name is a multiple of eight, and a job's first has a small one.
        let whole = (0..64).map(|line| put_frame(8 * line));
        let cut_short = [0, 1, 23, 40].map(|bytes| put_frame(0)[..bytes].to_vec());
        whole.chain(cut_short).for_each(|frame| stranger.send(&frame).unwrap());
        stranger
    });
}

#[test]
#[ignore = "needs libfabric"]
fn writes_with_guessed_keys() {
    // libfabric's `tcp` hangs up on each.
    let guess = |ports: &Ports, key| {
        let stranger = Stranger::to(ports);
        stranger.send(&put_frame(0)).unwrap();
        stranger.write(key).unwrap_err();
        stranger
    };
    survives(OF_LIBFABRIC, |ports| [0, 1, 2].map(|key| guess(ports, key)));
}

fn survives_a_message_of(bytes: usize) {
    survives(OF_LIBFABRIC, |ports| {
        let stranger = Stranger::to(ports);
        stranger.send(&put_frame(0)).unwrap();
        // Some providers tell the sender that it was cut short, and some do not.
        let _ = stranger.send(&vec![0xff; bytes]);
        stranger
    });
}

#[test]
#[ignore = "needs libfabric"]
fn a_message_one_byte_longer_than_any_frame() {
    survives_a_message_of(FRAME_BYTES_MAX + 1);
}

/// rxm sends this one in segments.
#[test]
#[ignore = "needs libfabric"]
fn a_message_of_four_frames() {
    survives_a_message_of(4 * FRAME_BYTES_MAX);
}

/// And lets the receiver fetch this one.
#[test]
#[ignore = "needs libfabric"]
fn a_message_of_a_megabyte() {
    survives_a_message_of(1 << 20);
}
