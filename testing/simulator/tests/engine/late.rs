//! Operations that are deferred for a target which changes its attachments before it arrives.

use farside_simulator::Conditions;

use super::run;
use farside::raw::{Assert, Handle, Window};
use farside::{ErrorKind, Hints};

#[test]
fn a_refusal_stops_its_own_notification_and_no_other() {
    run(2, Conditions::adapter(0), |rank| {
        let mut window = Window::dynamic(&rank.world, &Hints::default())?;
        window.set_counters(2)?;
        let mut word = 0_u64;
        let start = (&raw mut word).cast();
        // SAFETY: the word outlasts the window.
        let address =
            rank.world.all_gather(&unsafe { window.attach(start, 8) }?)?[1].displacement();
        let handle: Handle = rank.world.all_gather(&window.handle(start)?)?[1];
        if rank.world.rank() == 0 {
            window.fence(Assert::NO_PRECEDE)?;
            let (by_handle, [stale, right]) = (window.resolve(&handle, 0, 8)?.1, [[1], [2]]);
            // SAFETY: so short an origin is copied.
            unsafe {
                window.put_notify(stale.as_ptr(), 1, 1, by_handle, 0)?;
                window.put_notify(right.as_ptr(), 1, 1, address + 1, 1)?;
            }
            rank.meet()?;
            assert_eq!(window.fence(Assert::NO_SUCCEED).unwrap_err().kind(), ErrorKind::Range);
        } else {
            rank.meet()?;
            window.detach(start)?;
            // SAFETY: as above.
            unsafe { window.attach(start, 8) }?;
            window.fence(Assert::NO_PRECEDE)?;
            window.fence(Assert::NO_SUCCEED)?;
            assert_eq!([window.counter(0)?.value()?, window.counter(1)?.value()?], [0, 1]);
            assert_eq!(word.to_ne_bytes(), [0, 2, 0, 0, 0, 0, 0, 0]);
        }
        window.free()
    });
}

#[test]
fn a_context_does_not_wait_for_the_late_targets_of_others() {
    run(2, Conditions::adapter(0), |rank| {
        let window = Window::allocate(&rank.world, 1, 1, &Hints::default())?;
        if rank.world.rank() == 0 {
            window.start(&[1], Assert::NONE)?;
            // SAFETY: so short an origin is copied.
            unsafe { window.put(&7, 1, 1, 0) }?;
            window.context()?.finish()?;
            rank.meet()?;
            window.complete()?;
        } else {
            rank.meet()?;
            window.post(&[0], Assert::NONE)?;
            window.wait()?;
            // SAFETY: the window holds that much, and the epoch is over.
            assert_eq!(unsafe { window.base().read() }, 7);
        }
        window.free()
    });
}
