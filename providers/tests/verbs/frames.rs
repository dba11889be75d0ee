//! Frames: their order, their last moments, and whom they wake.

use std::thread;
use std::time::Duration;

use farside_providers::{Sleep, Transport, Wake};

use crate::contexts::readable;
use crate::rank::job;

#[test]
fn frames_wait_in_order_for_a_receiver_that_is_out_of_buffers() {
    let [mut sender, mut receiver] = job();
    let limits = sender.verbs.capabilities();
    let lengths = [
        1,
        limits.rma.unwrap().inline_bytes_max,
        limits.rma.unwrap().inline_bytes_max + 1,
        limits.frame_bytes_max,
    ];
    let frames = Vec::from_iter((0..400).map(|index| vec![index as u8; lengths[index % 4]]));
    let mut refusals = 0;
    for frame in &frames {
        while !sender.verbs.send(1, frame, Wake::IfFree).unwrap() {
            sender.poll();
            refusals += 1;
            // The receiver stays away for many of the adapter's retries.
            if refusals < 200 {
                thread::sleep(Duration::from_millis(1));
            } else {
                receiver.poll();
            }
        }
    }
    assert!(refusals >= 200, "the sender was never held back");
    while receiver.news.frames.len() < frames.len() {
        receiver.poll();
    }
    assert!(receiver.news.frames == frames);
}

#[test]
fn frames_outlive_a_sender_that_is_dropped() {
    let [mut sender, mut receiver] = job();
    // More than the receiver has buffers for, so some are still queued at the drop.
    (0..70).for_each(|index| assert!(sender.verbs.send(1, &[index], Wake::IfFree).unwrap()));
    thread::scope(|scope| {
        scope.spawn(move || drop(sender));
        while receiver.news.frames.len() < 70 {
            receiver.poll();
        }
    });
}

#[test]
fn only_a_waking_frame_ends_a_sleep() {
    let [mut sleeper, mut waker] = job();
    for round in 0..3 {
        let Sleep::Until(descriptor) = sleeper.verbs.prepare_sleep().unwrap() else { panic!() };
        let post = sleeper.put(1, 1, waker.region.remote);
        sleeper.flush(1, post);
        assert!(waker.verbs.send(0, b"quiet", Wake::IfFree).unwrap());
        while sleeper.news.frames.len() <= 2 * round {
            sleeper.poll();
        }
        assert!(!readable(descriptor, 20));
        assert!(waker.verbs.send(0, b"loud", Wake::Always).unwrap());
        assert!(readable(descriptor, -1));
        while sleeper.verbs.poll(&mut sleeper.news).unwrap() {}
        assert_eq!(sleeper.news.frames[2 * round..], [&b"quiet"[..], b"loud"]);
    }
}
