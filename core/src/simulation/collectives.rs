//! The exchanges inside collective calls, at sizes on both sides of a power of two.

use farside_providers::sim::Conditions;

use super::{Rank, run};
use crate::engine::Call;
use crate::error::error;
use crate::raw::Window;
use crate::{Hints, Result};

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
        let collective = world.collective(Call::Barrier)?;
        assert_eq!(collective.confirm(Ok(world.rank()))?, world.rank());
        for odd in 0..world.size() {
            let ours = if world.rank() == odd { Err(error!(System, "refused")) } else { Ok(()) };
            let blame = if world.size() > 1 { format!("rank {odd}: ") } else { String::new() };
            assert_eq!(collective.confirm(ours).unwrap_err().to_string(), blame + "refused");
        }
        Ok(())
    });
}

#[test]
fn a_window_is_released_only_once_all_have_dropped_it() {
    at_each_size(|Rank { world, .. }| {
        let allocate = || Window::allocate(world, 8, 8, &Hints::default());
        let before = world.engine().control_bytes();
        let kept = Some(allocate()?).filter(|_| world.rank() == world.size() / 2);
        let with_one = world.engine().control_bytes();
        allocate()?.free()?;
        assert!(before < with_one && with_one == world.engine().control_bytes());
        drop(kept);
        allocate()?.free()?;
        assert_eq!(world.engine().control_bytes(), before);
        Ok(())
    });
}
