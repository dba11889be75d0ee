//! The mailbox between real threads. `testing/models` tries every schedule.

use super::*;

fn empty() -> Box<Mailbox> {
    let layout = std::alloc::Layout::new::<Mailbox>();
    // SAFETY: zeroed memory of this layout is a mailbox.
    unsafe { Box::from_raw(std::alloc::alloc_zeroed(layout).cast()) }
}

#[test]
fn a_full_mailbox_refuses_until_a_frame_is_taken() {
    let (mailbox, mut head) = (empty(), 0);
    assert!((0..SLOTS).all(|n| mailbox.push(&[n as u8])));
    assert!(!mailbox.push(&[99]));
    // SAFETY: this is the only receiver.
    assert!(unsafe { mailbox.pop(&mut head, |frame| assert_eq!(frame, [0])) });
    assert!(mailbox.push(&[99]));
}

#[test]
fn each_senders_frames_arrive_whole_and_in_order() {
    let (mailbox, mut head, mut next) = (empty(), 0, [0; 3]);
    let frame = |sender: u8, n: usize| [vec![sender], vec![n as u8; n]].concat();
    std::thread::scope(|scope| {
        for sender in 0..3 {
            let mailbox = &mailbox;
            scope.spawn(move || {
                for n in 0..2000 {
                    while !mailbox.push(&frame(sender, n)) {
                        std::thread::yield_now();
                    }
                }
            });
        }
        while next != [2000; 3] {
            let check = |got: &[u8]| {
                assert_eq!(got, frame(got[0], next[got[0] as usize]));
                next[got[0] as usize] += 1;
            };
            // SAFETY: this is the only receiver.
            if !unsafe { mailbox.pop(&mut head, check) } {
                std::thread::yield_now();
            }
        }
    });
}
