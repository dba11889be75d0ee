//! Atomics lose nothing and keep their order, whichever node they come from.

use farside::Result;
use farside::raw::Assert;

use crate::support::{Check, Shorthands};

crate::cases!(
    fetch_add_hands_out_each_number_once: 1,
    compare_swap_counts_beside_fetch_add: 1,
    all_64_bits_take_part: 1,
);

/// Far more are in flight than a queue holds, and the word's owner joins in.
fn fetch_add_hands_out_each_number_once(check: &Check) -> Result<()> {
    const EACH: usize = 5000;
    let window = check.window::<u64>(1)?;
    let mut numbers = vec![u64::MAX; EACH];
    window.lock_all(Assert::NONE)?;
    numbers.iter_mut().try_for_each(|number| window.add(1, number, 0, 0))?;
    window.unlock_all()?;
    check.equal(numbers.is_sorted(), true);
    let gathered = check.all_gather_bytes(bytemuck::cast_slice(&numbers))?.concat();
    let mut everyones: Vec<u64> = bytemuck::pod_collect_to_vec(&gathered);
    everyones.sort_unstable();
    check.same(&everyones, &Vec::from_iter(0..(EACH * check.size()) as u64));
    window.free()
}

fn compare_swap_counts_beside_fetch_add(check: &Check) -> Result<()> {
    const EACH: u64 = 100;
    let (window, target) = (check.window::<u64>(1)?, check.last());
    window.lock_all(Assert::NONE)?;
    for _ in 0..EACH {
        let mut seen = 0;
        window.add(1, &mut seen, target, 0)?;
        window.flush_local(target)?;
        loop {
            let expected = seen;
            seen = window.swap_if(expected, expected + 1, target, 0)?;
            if seen == expected {
                break;
            }
        }
    }
    window.unlock_all()?;
    check.barrier()?;
    let right = if check.rank() == target { 2 * EACH * check.size() as u64 } else { 0 };
    check.equal(window.load(0), right);
    window.free()
}

/// Would show a swapped byte order, a narrow add, or a compare that ignores bits.
fn all_64_bits_take_part(check: &Check) -> Result<()> {
    const VALUE: u64 = 0x0102_0304_ffff_ffff;
    let (window, target) = (check.window::<u64>(3)?, check.next());
    window.store(&[1, VALUE, 2]);
    check.barrier()?;
    window.lock_all(Assert::NONE)?;
    check.equal(window.swap_if(VALUE ^ (1 << 63), 9, target, 1)?, VALUE);
    let mut earlier = [0; 2];
    window.add(1, &mut earlier[0], target, 1)?;
    window.add(u64::MAX - 1, &mut earlier[1], target, 1)?;
    check.equal(window.swap_if(VALUE - 1, !VALUE, target, 1)?, VALUE - 1);
    check.equal(earlier, [VALUE, VALUE + 1]);
    window.unlock_all()?;
    check.barrier()?;
    check.same(&window.own::<u64>(), &[1, !VALUE, 2]);
    window.free()
}
