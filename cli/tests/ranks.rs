//! `farside::testing`, used as a library's own tests would use it.

use std::panic::catch_unwind;
use std::time::Duration;

use farside::testing::Ranks;
use farside::{Hints, LockKind, Provider, Window, World};

type Verdict = Result<(), Box<dyn std::error::Error>>;

fn ring(world: &World) -> Verdict {
    let (rank, size) = (world.rank(), world.size());
    let mut window = Window::<usize>::allocate(world, 1, &Hints::default())?;
    window.fence(|epoch| epoch.put_value(rank, ((rank + 1) % size, 0)))?;
    assert_eq!(window.local()?, [(rank + size - 1) % size]);
    Ok(())
}

#[test]
fn one_test_runs_several_jobs() {
    for count in [1, 2, 5] {
        Ranks::new(count).run(|world| {
            assert_eq!((world.size(), world.provider()), (count, &Provider::Shm));
            ring(world)
        });
    }
}

#[test]
fn nodes_use_the_loopback_interface() {
    Ranks::new(3).per_node(2).run(|world| {
        assert_eq!(world.provider().to_string(), "tcp");
        assert_eq!(world.split_by_node()?.size(), [2, 2, 1][world.rank()]);
        ring(world)
    });
}

/// The others wait in a barrier while rank 1 does `deed`.
fn with_culprit(ranks: Ranks, deed: fn(&World) -> Verdict) {
    ranks.run(|world| {
        if world.rank() == 1 {
            deed(world)?;
        }
        Ok(world.barrier()?)
    });
}

#[test]
#[should_panic = "rank 1 has panicked: not my day"]
fn a_panic_fails_the_test() {
    with_culprit(Ranks::new(3), |_| panic!("not my day"));
}

#[test]
#[should_panic = "rank 1 has failed: not my day"]
fn an_error_fails_the_test() {
    with_culprit(Ranks::new(3), |_| Err("not my day".into()));
}

#[test]
#[should_panic = "rank 1 has died (signal: 9"]
fn a_death_fails_the_test() {
    // SAFETY: it ends this process.
    with_culprit(Ranks::new(3), |_| unreachable!("{}", unsafe { libc::raise(libc::SIGKILL) }));
}

#[test]
#[should_panic = "rank 1 has exited in the middle of the test"]
fn an_early_exit_is_no_pass() {
    with_culprit(Ranks::new(2), |_| std::process::exit(0));
}

#[test]
#[should_panic = "ranks 0, 1 had not finished after 1s"]
fn a_hang_fails_the_test() {
    with_culprit(Ranks::new(2).timeout(Duration::from_secs(1)), |_| {
        loop {
            std::thread::park();
        }
    });
}

#[test]
#[should_panic = "rank 0 has failed: an epoch is open"]
fn a_lock_that_stays_held_fails_the_test() {
    Ranks::new(2).run(|world| {
        let window = Window::<u8>::allocate(world, 1, &Hints::default())?.into_passive()?;
        if world.rank() == 0 {
            std::mem::forget(Box::leak(Box::new(window)).lock(LockKind::Exclusive, 1)?);
        }
        Ok(())
    });
}

#[test]
#[should_panic = "has not come to this call"]
fn a_thread_that_names_no_test_is_no_pass() {
    let thread = std::thread::Builder::new().name("helper".into());
    let ended = thread.spawn(|| Ranks::new(2).run(ring)).unwrap().join();
    ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

#[test]
fn impossible_jobs_are_refused() {
    for ranks in [Ranks::new(0), Ranks::new(257), Ranks::new(2).per_node(0)] {
        assert!(catch_unwind(|| ranks.run(ring)).is_err(), "{ranks:?}");
    }
}
