//! A long wait says once what it is for, and a short one says nothing.

mod support;

use std::thread::sleep;
use std::time::Duration;

use farside::raw::{Assert, Window};
use farside::{Hints, LockKind, Result, World};
use support::{Run, is_rank, this_test_on_ranks};

/// Rank 1 keeps rank 0 waiting in five ways.
fn dawdle() -> Result<()> {
    let world = World::init()?;
    let mut window = Window::allocate(&world, 8, 8, &Hints::default())?;
    window.set_counters(1)?;
    let (is_late, none) = (world.rank() == 1, Assert::NONE);
    let pause = || sleep(Duration::from_millis(if is_late { 1500 } else { 0 }));

    pause();
    window.fence(Assert::NO_SUCCEED)?;
    if is_late {
        window.lock(LockKind::Exclusive, 1, none)?;
        world.barrier()?;
        pause();
        window.unlock(1)?;
        pause();
        window.post(&[0], none).and_then(|()| window.wait())?;
        pause();
        window.start(&[0], none)?;
        // SAFETY: there is no data.
        unsafe { window.put_notify(&0, 0, 0, 0, 0) }.and_then(|()| window.complete())?;
        pause();
        window.lock_all(none)?;
        // SAFETY: as above.
        unsafe { window.put_notify(&0, 0, 0, 0, 0) }.and_then(|()| window.unlock_all())?;
    } else {
        world.barrier()?;
        window.lock(LockKind::Shared, 1, none).and_then(|()| window.unlock(1))?;
        window.start(&[1], none).and_then(|()| window.complete())?;
        window.post(&[1], none).and_then(|()| window.wait())?;
        window.counter(0)?.wait(2)?;
    }
    window.free()
}

/// What rank 0 says that it has waited for.
fn told(limit: &str) -> Vec<String> {
    let outcome =
        this_test_on_ranks("-n 2", &[]).env("FARSIDE_STUCK_AFTER", limit).run().succeeds();
    let ours = outcome.stderr.lines().filter(|line| line.starts_with("farside: rank 0 has"));
    ours.map(|line| line.split_once(" s for ").expect("a cause").1.to_owned()).collect()
}

#[test]
fn a_short_wait_says_nothing() -> Result<()> {
    if is_rank() {
        return dawdle();
    }
    assert_eq!(told("1 min"), [""; 0]);
    Ok(())
}

#[test]
fn each_long_wait_explains_itself_once() -> Result<()> {
    if is_rank() {
        return dawdle();
    }
    let soon = told("100ms");
    // A slow machine may add others.
    for cause in [
        "rank 1 in the collective call LastFence",
        "the lock of rank 1",
        "rank 1 to post",
        "a complete from rank 1",
        "any rank to notify its counter 0",
    ] {
        assert_eq!(soon.iter().filter(|&told| told == cause).count(), 1, "{cause} in {soon:?}");
    }
    Ok(())
}
