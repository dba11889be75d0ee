//! The exchanges inside collective calls, at sizes on both sides of a power of two.

use farside_simulator::Conditions;

use super::{Rank, run};
use farside::raw::Window;
use farside::{Hints, Result};

fn at_each_size(program: fn(&Rank) -> Result<()>) {
    for size in [1, 2, 3, 7, 8, 9] {
        run(size, Conditions::adapter(size as u64), program);
    }
}

#[test]
fn an_all_gather_keeps_order_and_lengths() {
    at_each_size(|Rank { world, .. }| {
        let part = |rank: usize| vec![rank as u8; rank % 3 * 5000];
        let expected: Vec<_> = (0..world.size()).map(part).collect();
        assert_eq!(world.all_gather_bytes(&part(world.rank()))?, expected);
        Ok(())
    });
}

#[test]
fn one_ranks_failure_reaches_all() {
    at_each_size(|Rank { world, .. }| {
        for odd in 0..world.size() {
            let unit_bytes = usize::from(world.rank() != odd);
            let error = Window::allocate(world, 8, unit_bytes, &Hints::default()).unwrap_err();
            let blame = if world.size() > 1 { format!("rank {odd}: ") } else { String::new() };
            assert!(
                error.to_string().starts_with(&(blame + "the displacement unit is 0")),
                "{error}"
            );
        }
        Ok(())
    });
}

#[test]
fn a_window_is_released_only_once_all_have_dropped_it() {
    at_each_size(|rank| {
        let world = &rank.world;
        let allocate = || Window::allocate(world, 8, 8, &Hints::default());
        let before = rank.control_bytes();
        let kept = Some(allocate()?).filter(|_| world.rank() == world.size() / 2);
        let with_one = rank.control_bytes();
        allocate()?.free()?;
        assert!(before < with_one && with_one == rank.control_bytes());
        drop(kept);
        allocate()?.free()?;
        assert_eq!(rank.control_bytes(), before);
        Ok(())
    });
}
