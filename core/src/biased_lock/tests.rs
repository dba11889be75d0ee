//! The lock between threads that take it from each other.

use super::*;

#[test]
fn the_maker_gets_it_back() {
    let lock = BiasedLock::new(());
    std::thread::scope(|scope| _ = scope.spawn(|| drop(lock.lock())));
    assert!(lock.lock_as_owner().is_none());
    (0..TURNS_TO_OWN).for_each(|_| drop(lock.lock()));
    assert!(lock.lock_as_owner().is_some());
}

#[test]
fn a_visit_keeps_the_bias_and_adopting_moves_it() {
    let mut lock = BiasedLock::new(0);
    std::thread::scope(|scope| _ = scope.spawn(|| lock.visit(|value| *value += 1)));
    assert_eq!(lock.lock_as_owner().map(|value| *value), Some(1));
    let adopt = || {
        lock.adopt();
        lock.lock_as_owner().is_some()
    };
    assert!(std::thread::scope(|scope| scope.spawn(adopt).join().unwrap()));
    assert!(lock.lock_as_owner().is_none());
}

#[test]
fn no_update_is_lost_while_the_owner_is_displaced() {
    for _ in 0..200 {
        let lock = BiasedLock::new(0_u32);
        let count = || {
            for _ in 0..10_000 {
                let mut guard = lock.lock();
                *guard = std::hint::black_box(*guard) + 1;
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(count);
            scope.spawn(|| (0..20).for_each(|_| lock.visit(|value| *value += 1)));
            count();
            count();
        });
        assert_eq!(*lock.lock(), 30_020);
    }
}
