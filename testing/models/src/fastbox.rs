//! The fastbox, through which an origin hands a request to a target that is waiting.

use std::alloc::{Layout, alloc_zeroed};
use std::cell::Cell;

use crate::checked::{explore, wait};
use crate::real_fastbox::{Fastbox, MESSAGE_BYTES};

const ORIGINS: usize = 2;

fn empty() -> Box<Fastbox> {
    // SAFETY: zeroed memory of this layout is a fastbox.
    unsafe { Box::from_raw(alloc_zeroed(Layout::new::<Fastbox>()).cast()) }
}

/// Each origin times out at once. If it gets its request back it has the kernel carry it out,
/// so one that was served all the same would happen twice.
#[test]
fn a_request_is_served_or_withdrawn_but_never_both() {
    let shared = || (empty(), <[Cell<u8>; ORIGINS]>::default());
    explore(1 + ORIGINS, 3, shared, |(fastbox, outcomes), thread| {
        let carry_out = |origin: usize| assert_eq!(outcomes[origin].replace(1), 0);
        let Some(origin) = thread.checked_sub(1) else {
            let mut seen = 0;
            for _ in 0..ORIGINS {
                fastbox.serve(&mut seen, |request, reply| {
                    carry_out(request[0].into());
                    reply[0] = !request[0];
                });
            }
            return;
        };
        let offer = fastbox.offer(|request| request[0] = origin as u8);
        // SAFETY: there is one fastbox.
        let Some(Err(standing)) = offer.map(|offer| unsafe { fastbox.withdraw(offer) }) else {
            return carry_out(origin);
        };
        let mut standing = Some(standing);
        wait(|| {
            let check = |reply: &[u8; MESSAGE_BYTES]| assert_eq!(reply[0], !origin as u8);
            // SAFETY: as above.
            standing = unsafe { fastbox.take_reply(standing.take()?, check) }.err();
            standing.is_none().then_some(())
        });
        assert_eq!(outcomes[origin].get(), 1);
    });
}
