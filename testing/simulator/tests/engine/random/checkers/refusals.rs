//! A wrong rank, bound or epoch is refused at the origin, and changes nothing.

use crate::Rank;
use crate::random::memory::Memory;
use crate::random::script::Misuse;
use farside::{ErrorKind, Result};

/// `may_ask` says that the origin may have to ask the target for its bounds.
pub(crate) fn check(
    rank: &Rank,
    misuse: Misuse,
    may_ask: bool,
    call: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let expected = match misuse {
        Misuse::NoSuchRank => ErrorKind::Rank,
        Misuse::PastTheEnd | Misuse::Detached => ErrorKind::Range,
        Misuse::NoEpoch => ErrorKind::Epoch,
    };
    let (before, outcome) = (rank.traffic(), call());
    match outcome.as_ref().map_err(|error| error.kind()) {
        Err(ErrorKind::PeerLost { .. }) => return outcome,
        kind => assert_eq!(kind, Err(expected), "refusals: {misuse:?}"),
    }
    if !may_ask || expected != ErrorKind::Range {
        assert_eq!(rank.traffic(), before, "refusals: {misuse:?} has sent something");
    }
    Ok(())
}

/// Once every operation on `rank` is complete.
pub(crate) fn check_canary(memory: &Memory, rank: usize) {
    let is_zero = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0);
    let is_intact = memory.peek(rank, memory.canary()..memory.bytes(), is_zero);
    assert!(is_intact, "refusals: a refused put has reached rank {rank}");
}
