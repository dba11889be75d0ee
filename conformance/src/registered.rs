//! Origin buffers that are registered beforehand.

use farside::raw::{Allocation, Assert, Registration};
use farside::{Buffer, ErrorKind, Result, Window, World};

use crate::fixture::Fixture;
use crate::support::{Check, pattern};

crate::cases!(
    transfers_within_and_across_a_registration: 1 on every_flavour,
    registrations_may_overlap_and_end_in_any_order: 1,
    an_allocation_serves_as_an_origin: 1 on every_flavour,
    typed_buffers: 1 on both_models,
);

const BYTES: usize = 20_000;

/// Puts a pattern from `buffer` to the next rank, and gets it back into the same place.
fn there_and_back(check: &Check, window: &Fixture, buffer: &mut [u8], seed: usize) -> Result<()> {
    let right = pattern(seed, buffer.len());
    buffer.copy_from_slice(&right);
    window.lock_all(Assert::NONE)?;
    window.send(buffer, check.next(), 0)?;
    window.flush(check.next())?;
    buffer.fill(0);
    window.fetch(buffer, check.next(), 0)?;
    window.unlock_all().map(|()| check.same(buffer, &right))
}

/// # Safety
/// The memory must outlive the result.
unsafe fn register(memory: &mut [u8]) -> Result<Registration> {
    // SAFETY: the same contract.
    unsafe { Registration::new(&World::init()?, memory.as_mut_ptr(), memory.len()) }
}

fn transfers_within_and_across_a_registration(check: &Check) -> Result<()> {
    let (window, mut memory) = (check.window::<u8>(BYTES)?, vec![0; BYTES]);
    let end = BYTES - 5;
    // SAFETY: the memory is declared first, and so dropped last.
    let _registration = unsafe { register(&mut memory[3..end]) }?;
    for (seed, part) in
        [3..end, 100..101, 9000..end, 2..1000, 9000..end + 1].into_iter().enumerate()
    {
        check.trying(&part);
        there_and_back(check, &window, &mut memory[part], seed)?;
    }
    window.free()
}

fn registrations_may_overlap_and_end_in_any_order(check: &Check) -> Result<()> {
    let window = check.window::<u8>(BYTES)?;
    for turn in 0..3 {
        // New memory, which may well have the address of the last.
        let mut memory = vec![0; BYTES];
        // SAFETY: the registrations end before the memory does.
        let mut live = unsafe {
            vec![register(&mut memory)?, register(&mut memory)?, register(&mut memory[100..9000])?]
        };
        live.rotate_left(turn);
        while live.pop().is_some() {
            there_and_back(check, &window, &mut memory, 10 * turn + live.len())?;
            there_and_back(check, &window, &mut memory[200..8000], 99)?;
        }
    }
    window.free()
}

fn an_allocation_serves_as_an_origin(check: &Check) -> Result<()> {
    let (window, allocation) =
        (check.window::<u8>(BYTES)?, Allocation::new(&World::init()?, BYTES, 8)?);
    // SAFETY: the allocation has that many bytes, and outlives the slice.
    let memory = unsafe { std::slice::from_raw_parts_mut(allocation.start(), BYTES) };
    there_and_back(check, &window, memory, 1)?;
    window.free()
}

fn typed_buffers(check: &Check) -> Result<()> {
    const ELEMENTS: usize = 70_000;
    let (world, next) = (World::init()?, check.next());
    let mut window = Window::allocate(check, ELEMENTS, &check.variant.hints())?;
    let counting = Vec::from_iter(1..=ELEMENTS as u32);
    let mut registered = Buffer::register(&world, counting.clone())?;
    // The allocator gives the same memory again.
    Buffer::<u32>::zeroed(&world, ELEMENTS)?.fill(9);
    let mut allocated = Buffer::<u32>::zeroed(&world, ELEMENTS)?;
    check.same(&allocated, &vec![0; ELEMENTS]);
    window.fence(|epoch| epoch.put(&registered, (next, 0)))?;
    window.fence(|epoch| epoch.get(&mut allocated, (next, 0)))?;
    check.same(&allocated, &counting);
    allocated.reverse();
    window.fence(|epoch| epoch.put(&allocated, (next, 0)))?;
    window.fence(|epoch| epoch.get(&mut registered, (next, 0)))?;
    check.same(&registered, &allocated);

    check.equal(Buffer::<u32>::zeroed(&world, 0)?.len(), 0);
    check.equal(Buffer::register(&world, Box::<[u32]>::default())?.len(), 0);
    // Its size in bytes wraps around to zero.
    check.refused(Buffer::<u32>::zeroed(&world, 1 << 62), ErrorKind::Exhausted);
    window.free()
}
