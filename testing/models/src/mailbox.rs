//! The mailbox, which has two slots here so that three frames make it wrap around.

use std::alloc::{Layout, alloc_zeroed};
use std::cell::Cell;

use crate::checked::{explore, wait};
// The real fastbox looks for it here.
pub(crate) use crate::real_mailbox::Apart;
use crate::real_mailbox::Mailbox;

fn empty() -> Box<Mailbox> {
    // SAFETY: zeroed memory of this layout is a mailbox.
    unsafe { Box::from_raw(alloc_zeroed(Layout::new::<Mailbox>()).cast()) }
}

/// Only thread 0 calls it.
fn pop(mailbox: &Mailbox, head: &mut u64) -> Option<Vec<u8>> {
    let mut taken = None;
    // SAFETY: there is one receiver.
    unsafe { mailbox.pop(head, |frame| taken = Some(frame.to_vec())) };
    taken
}

#[test]
fn frames_arrive_whole_and_in_order() {
    const FRAMES: [&[&[u8]]; 3] = [&[], &[&[1], &[1, 1]], &[&[2, 2, 2]]];
    explore(3, 2, empty, |mailbox, thread| {
        for frame in FRAMES[thread] {
            wait(|| mailbox.push(frame).then_some(()));
        }
        if thread == 0 {
            let mut head = 0;
            let mut frames = [(); 3].map(|()| wait(|| pop(mailbox, &mut head)));
            // It is stable, and so keeps each sender's order.
            frames.sort_by_key(|frame| frame[0]);
            assert_eq!(frames[..], FRAMES.concat());
        }
    });
}

/// The receiver sleeps whenever it finds nothing, so a lost wake-up keeps it from ending.
#[test]
fn no_frame_is_slept_through() {
    for (senders, preemptions) in [(1, 4), (2, 2)] {
        let shared = || (empty(), Cell::new(0), loom::sync::Notify::new());
        explore(1 + senders, preemptions, shared, move |(mailbox, rings, doorbell), thread| {
            if thread > 0 {
                assert!(mailbox.push(&[1]));
                if mailbox.needs_waking() {
                    rings.set(rings.get() + 1);
                    doorbell.notify();
                }
                return;
            }
            let (mut head, mut frames) = (0, 0);
            while frames < senders {
                mailbox.fall_asleep();
                match pop(mailbox, &mut head) {
                    Some(_) => frames += 1,
                    None => loop {
                        // It may also return for no reason, which would hide the loss.
                        doorbell.wait();
                        if rings.take() > 0 {
                            break;
                        }
                    },
                }
            }
        });
    }
}
