//! 64-bit atomics: each adds one to a word at the target.

use anyhow::Result;
use farside::World;

use crate::TARGET;
use crate::fixture::{Fixture, Verdict};
use crate::timing::{Plan, Timing};

/// The word's first value. Its bytes all differ, so that a wrong byte order shows.
const START: u64 = 0x0123_4567_89ab_cdef;

pub fn fetch_add(world: &World, plan: &Plan) -> Result<Option<Timing>> {
    count_up(world, plan, |fixture, fetched| {
        fixture.time(
            plan,
            #[inline(always)]
            move |window, _, displacement| {
                // SAFETY: `fetched` is untouched until the iteration ends.
                unsafe { window.fetch_add_u64(1, fetched, TARGET, displacement) }
            },
        )
    })
}

/// Each swap expects what the one before stored, so the final count shows that all succeeded.
pub fn compare_swap(world: &World, plan: &Plan) -> Result<Option<Timing>> {
    count_up(world, plan, |fixture, fetched| {
        let mut count = START;
        fixture.time(
            plan,
            #[inline(always)]
            move |window, _, displacement| {
                count += 1;
                // SAFETY: `fetched` is untouched until the iteration ends.
                unsafe {
                    window.compare_and_swap_u64(count - 1, count, fetched, TARGET, displacement)
                }
            },
        )
    })
}

/// Runs `time_loop` at the origin, then checks the target's word and the last value fetched.
fn count_up(
    world: &World,
    plan: &Plan,
    time_loop: impl FnOnce(&Fixture, *mut u64) -> Result<Timing>,
) -> Result<Option<Timing>> {
    let end = START.wrapping_add(plan.all_iterations());
    if world.rank() == TARGET {
        let fill = |word: &mut [u8]| word.copy_from_slice(&START.to_ne_bytes());
        return Fixture::new(world, plan.style, 8, fill)?.serve(plan, |word| check_word(word, end));
    }
    let mut fetched = 0;
    let fixture = Fixture::new(world, plan.style, 0, |_| {})?;
    let timing = time_loop(&fixture, &raw mut fetched)?;
    fixture.finish(|_| check_word(&fetched.to_ne_bytes(), end - 1)).map(|()| Some(timing))
}

fn check_word(word: &[u8], expected: u64) -> Verdict {
    match u64::from_ne_bytes(word.try_into().expect("a word has 8 bytes")) {
        found if found == expected => Ok(()),
        found => Err(format!("the count is {found:#x}, not {expected:#x}")),
    }
}
