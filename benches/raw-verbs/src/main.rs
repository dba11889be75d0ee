//! The floor for Farside's verbs provider: one prebuilt work request, posted and polled for,
//! between two queue pairs of one process.

mod link;

use std::io;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use rdma_sys::{ibv_send_flags, ibv_send_wr, ibv_sge, ibv_wr_opcode};

use link::{INLINE_BYTES_MAX, Link, Memory, zeroed};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Operation {
    /// RDMA write, inline where it fits
    Put,
    /// RDMA read
    Get,
    /// Fetch-add of 8 bytes
    Fop,
    /// Compare-swap of 8 bytes
    Cas,
}

/// Latency of hand-written verbs, each operation followed by polling for its completion
#[derive(Parser)]
struct Options {
    #[arg(value_enum, default_value = "put")]
    operation: Operation,
    /// Sizes of put and get in bytes, doubling
    #[arg(short = 'm', value_name = "MIN:MAX", default_value = "1:1048576", value_parser = sizes)]
    sizes: (u32, u32),
    /// Timed iterations
    #[arg(short, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    iterations: u32,
    /// Untimed iterations before them
    #[arg(short = 'x', default_value_t = 100)]
    warm_up: u32,
    /// The RDMA device, whose first port is used [default: the first]
    #[arg(short)]
    device: Option<String>,
    /// Keep a second thread asleep, as Farside does. In such a process glibc spends more
    /// instructions on a system call, and SoftRoCE's driver makes one for each post
    #[arg(long)]
    idle_thread: bool,
}

fn sizes(text: &str) -> Result<(u32, u32), &'static str> {
    text.split_once(':')
        .and_then(|(min, max)| Some((min.parse().ok()?, max.parse().ok()?)))
        .filter(|&(min, max)| 0 < min && min <= max)
        .ok_or("expected MIN:MAX, with 0 < MIN <= MAX")
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("raw-verbs: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> io::Result<()> {
    let (min, max) = match options.operation {
        Operation::Put | Operation::Get => options.sizes,
        Operation::Fop | Operation::Cas => (8, 8),
    };
    if options.idle_thread {
        std::thread::spawn(|| std::thread::sleep(std::time::Duration::MAX));
    }
    let link = Link::open(options.device.as_deref())?;
    let (mut origin, mut target) = (link.allocate(max)?, link.allocate(max)?);
    println!("# Raw verbs {:?} Latency Test", options.operation);
    println!("{:<10}{:>20}", "# Size", "Latency (us)");
    let doubling = std::iter::successors(Some(min), |bytes| bytes.checked_mul(2));
    for bytes in doubling.take_while(|&bytes| bytes <= max) {
        let latency_us = measure(&link, options, bytes, &mut origin, &mut target)?;
        println!("{bytes:<10}{latency_us:>20.2}");
    }
    Ok(())
}

/// The mean latency in microseconds, if the right data moved.
fn measure(
    link: &Link,
    options: &Options,
    bytes: u32,
    origin: &mut Memory,
    target: &mut Memory,
) -> io::Result<f64> {
    let pattern: Vec<u8> = (0..bytes).map(|index| (index % 251 + 1) as u8).collect();
    origin.bytes().fill(0);
    target.bytes().fill(0);
    match options.operation {
        Operation::Put => origin.bytes()[..pattern.len()].copy_from_slice(&pattern),
        Operation::Get => target.bytes()[..pattern.len()].copy_from_slice(&pattern),
        Operation::Fop | Operation::Cas => origin.bytes().fill(0xff),
    }

    let mut segment = ibv_sge { addr: origin.address(), length: bytes, lkey: origin.local_key };
    let mut request = request(options.operation, &mut segment, target);
    // SAFETY: the request names `segment` and the two memories, which are ours to lend.
    let mut repeat = |times| unsafe { link.post_and_poll(&mut request, times) };
    repeat(options.warm_up)?;
    let start = Instant::now();
    repeat(options.iterations)?;
    let elapsed = start.elapsed();

    let total = u64::from(options.warm_up) + u64::from(options.iterations);
    let words =
        |origin: u64, target: u64| (origin.to_ne_bytes().into(), target.to_ne_bytes().into());
    let (at_origin, at_target) = match options.operation {
        Operation::Put | Operation::Get => (pattern.clone(), pattern),
        Operation::Fop => words(total - 1, total),
        // Only the first one finds the zero that it looks for.
        Operation::Cas => words(u64::from(total > 1), 1),
    };
    if !origin.bytes().starts_with(&at_origin) || !target.bytes().starts_with(&at_target) {
        return Err(io::Error::other(format!("wrong data after operations of {bytes} bytes")));
    }
    Ok(elapsed.as_secs_f64() * 1e6 / f64::from(options.iterations))
}

fn request(operation: Operation, segment: &mut ibv_sge, target: &Memory) -> ibv_send_wr {
    let mut flags = ibv_send_flags::IBV_SEND_SIGNALED;
    if operation == Operation::Put && segment.length <= INLINE_BYTES_MAX {
        flags |= ibv_send_flags::IBV_SEND_INLINE;
    }
    let mut request = ibv_send_wr { sg_list: segment, num_sge: 1, send_flags: flags.0, ..zeroed() };
    let (remote_addr, rkey) = (target.address(), target.remote_key);
    let rdma = rdma_sys::wr_t { rdma: rdma_sys::rdma_t { remote_addr, rkey } };
    let atomic = |compare_add, swap| rdma_sys::wr_t {
        atomic: rdma_sys::atomic_t { remote_addr, compare_add, swap, rkey },
    };
    (request.opcode, request.wr) = match operation {
        Operation::Put => (ibv_wr_opcode::IBV_WR_RDMA_WRITE, rdma),
        Operation::Get => (ibv_wr_opcode::IBV_WR_RDMA_READ, rdma),
        Operation::Fop => (ibv_wr_opcode::IBV_WR_ATOMIC_FETCH_AND_ADD, atomic(1, 0)),
        Operation::Cas => (ibv_wr_opcode::IBV_WR_ATOMIC_CMP_AND_SWP, atomic(0, 1)),
    };
    request
}
