//! A model of an RDMA adapter: a strict stand-in for `libibverbs.so.1` that needs no root, no
//! network and no rdma-core. It does what real adapters may do and SoftRoCE does not, aborts with
//! a line that begins `libibverbs model:` on what the manual pages forbid, and counts.
//!
//! # Use
//!
//! Add this crate to a test's dev-dependencies, and cargo builds the library with the test. A
//! [`Network`] joins the processes of a job, each of which is a [`Machine`] with its own adapters:
//!
//! ```no_run
//! # use farside_libibverbs::{Machine, Network};
//! # let mut job = std::process::Command::new("farside");
//! // In the test. The network must outlive the job.
//! let network = Network::new();
//! job.envs(network.variables("ports=a late=20")).env("FARSIDE_PROVIDER", "verbs");
//!
//! // In a rank, once it has connected to its peer.
//! let machine = Machine::current();
//! machine.reset_counts();
//! // … operations and a flush …
//! assert_eq!(machine.counts().round_trips, 1);
//! ```
//!
//! A test of the provider alone calls [`Machine::new`] before it opens an endpoint. By hand, set
//! `LD_PRELOAD` to `target/debug/deps/libfarside_libibverbs.so`, `VERBS_MODEL_NETWORK` to the path
//! of a new file, and `VERBS_MODEL` to the settings.
//!
//! # Settings
//!
//! Words of the form `name=value`. Every behaviour is on by default, and `0` turns a switch off.
//!
//! | Setting | Default | Meaning |
//! |---|---|---|
//! | `seed` | 0 | All choices are drawn from it. The scheduling of processes is not |
//! | `ports` | `ab-` | A device `model0`, `model1`, … for each character. A letter names its InfiniBand network, a capital its RoCE network, and `-` is a port that is down |
//! | `late` | random | A request completes at the Nth poll after the next. `0` is prompt |
//! | `reorder` | 1 | Data is placed out of order: see below |
//! | `posted` | 1 | With several ports up, a write's last bytes may still be in the target's adapter when it completes. Any later access through that adapter pushes them out |
//! | `fetches` | 16 | The reads and atomics that a queue pair may have outstanding |
//! | `torn` | 1 | An atomic may pause between its load and its store, and a failed compare-swap stores too. Even at `0`, atomics exclude only those of the same adapter |
//! | `inline` | 92 | The inline size granted. Asking for more than twice as much fails |
//! | `srq` | 0 | Whether there are shared receive queues |
//! | `events` | 1 | Harmless asynchronous events come. [`Machine::unplug`] causes a harmful one |
//! | `pinned` | 1 | Using a registration whose pages have been replaced aborts |
//! | `lockstep` | 0 | For counting round trips: see below |
//!
//! # Order
//!
//! On one queue pair, a write is in memory before a later send or atomic takes effect, nothing
//! passes a send, and a fenced request and all behind it wait for earlier reads and atomics.
//! Completions come in order. Anything else may be reordered, and so may the bytes of one write.
//! That is what InfiniBand's table of work request ordering and the notes to NVIDIA's "Out-of-Order
//! Data Placement" leave for certain.
//!
//! The origin's process carries out a request, in a poll or on a thread that stands for the
//! adapter, and the kernel copies to and from the target. So the target may be stopped, unless it
//! is stopped in the middle of a transfer of its own through the same adapter.
//!
//! # Round trips
//!
//! Each machine has a logical clock. A request leaves at its machine's time, or when a fence or the
//! limit on fetches lets it, arrives half a trip later, and completes after a whole one. Polling a
//! completion or a receive advances the clock, and so does a write or an atomic that lands, since
//! the processor may be watching for it. [`Counts::round_trips`] is the clock's advance since the
//! reset. Ranks that reset their counts must do so equally often.
//!
//! What happens to come early counts as awaited. So count with `late=20` or more, which lets a
//! burst leave before its first completion comes. Where several ranks send at once, add
//! `lockstep=1`: data then lands only when its target has polled in vain for a while, or after
//! some tens of milliseconds.
//!
//! Under callgrind, the model's own instructions are those of `model_post_send` and
//! `model_poll_cq`.

#![allow(clippy::missing_safety_doc, reason = "each verb has the contract of its manual page")]

mod client;
mod completions;
mod devices;
mod machine;
mod memory;
mod network;
mod pinning;
mod queue_pairs;
mod receives;
mod requests;
mod settings;
#[allow(dead_code)]
#[path = "../../../providers/src/verbs/sys.rs"]
mod sys;
mod wire;

pub use client::{Counts, Machine, Network};

/// Ends the process unless the caller has kept a rule.
macro_rules! require {
    ($condition:expr, $($rule:tt)+) => {
        if !$condition {
            $crate::refuse(format_args!($($rule)+))
        }
    };
}
use require;

fn refuse(what: impl std::fmt::Display) -> ! {
    // In one piece, since several ranks may say it at once.
    let line = format!("libibverbs model: {what}\n");
    eprint!("{line}");
    std::process::abort()
}

/// How a verb that returns an object fails.
fn fail<T>(error: libc::c_int) -> *mut T {
    // SAFETY: every thread has an `errno`.
    unsafe { *libc::__errno_location() = error };
    std::ptr::null_mut()
}
