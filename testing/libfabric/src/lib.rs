//! A stand-in for `libfabric.so.1`, which holds its caller to the rules of real providers.
//!
//! It joins the processes of one machine, and needs neither libfabric nor a network. It delays,
//! reorders and refuses as far as the rules in `provider` allow. A breach of them aborts the
//! process. Entries of the method tables that Farside does not call are null, and each endpoint
//! prints what it counted as it closes. `exports.c` gives the functions libfabric's names.
//!
//! | Variable | Effect |
//! |---|---|
//! | `STRICT_FABRIC=NAME` | offers only `efa`, `cxi`, `opx`, `psm3` or `tcp`, rather than all |
//! | `STRICT_FABRIC_SEED=N` | chooses the delays and the refusals |
//! | `STRICT_FABRIC_NICS=N` | the number of devices, rather than one |
//! | `STRICT_FABRIC_VERSION=2` | claims to be libfabric 2.0, rather than 1.18 |
//! | `STRICT_FABRIC_ATOMICS=0` | offers no atomics |
//! | `STRICT_FABRIC_KEYS=client` | `cxi` leaves the choice of keys, of 32 bits, to its caller |
//! | `STRICT_FABRIC_FAULT=KIND` | `unreachable` fails every operation; `internal`, the provider |
//! | `FI_EFA_USE_DEVICE_RDMA=0` | as on EFA: writes are emulated, and so land only once |
//! | `FI_CXI_MR_MATCH_EVENTS=1` | as on Slingshot: a target must poll |
//!
//! # Safety
//!
//! Each `unsafe` function is a part of one of libfabric's calls, and relies on its caller to pass
//! valid pointers as that call's manual page asks.

#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc, reason = "said once, above")]

/// Aborts the process unless the caller has kept a rule.
macro_rules! require {
    ($condition:expr, $breach:expr) => {
        if !$condition {
            $crate::breach($breach)
        }
    };
}

/// A pointer to a method table that has only these entries.
macro_rules! methods {
    ($table:ident { $($method:ident: $function:expr),* $(,)? }) => {{
        // SAFETY: a table is words and optional functions.
        const EMPTY: $table = unsafe { std::mem::zeroed() };
        static TABLE: $table =
            $table { size: size_of::<$table>(), $($method: Some($function),)* ..EMPTY };
        (&raw const TABLE).cast_mut()
    }};
}

mod domain;
mod info;
mod memory;
mod objects;
mod port;
mod post;
mod progress;
mod provider;
#[path = "../../../providers/src/fabric/sys.rs"]
pub mod sys;

use std::io::Write;
use std::{env, io, process};

pub use info::{strict_dupinfo, strict_freeinfo, strict_getinfo};
pub use objects::strict_fabric;

/// In one write, since all ranks share the stream.
fn say(line: &str) {
    _ = io::stderr().write_all(format!("strict libfabric: {line}\n").as_bytes());
}

fn breach(rule: &str) -> ! {
    say(&format!("breach: {rule}"));
    process::abort()
}

fn is_set(variable: &str, value: &str) -> bool {
    env::var(variable).is_ok_and(|it| it == value)
}

fn number(variable: &str) -> Option<u64> {
    env::var(variable).ok().map(|it| it.parse().expect(variable))
}
