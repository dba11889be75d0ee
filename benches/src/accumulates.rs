//! Sums of `f64`. All the values are whole numbers, so that every sum is exact.

use anyhow::Result;
use farside::raw::{self, Element, Place, Shape};
use farside::{Op, World};

use crate::TARGET;
use crate::buffer::Buffer;
use crate::fixture::{Fixture, Verdict};
use crate::timing::{Plan, Timing};

pub fn accumulate(world: &World, plan: &Plan) -> Result<Option<Timing>> {
    if world.rank() == TARGET {
        return receive_sums(world, plan);
    }
    let mut operands = operands(plan.size)?;
    let (from, shape) = (operands.as_mut_ptr(), Shape::contiguous(plan.size));
    let fixture = Fixture::new(world, plan.style, 0, |_| {})?;
    let timing = fixture.time(plan, move |window, _, displacement| {
        let (from, to) = (raw::Buffer::new(from, shape), Place::new(TARGET, displacement, shape));
        // SAFETY: `operands` is untouched until the iteration has ended.
        unsafe { window.accumulate(from, to, Element::F64, Op::Sum) }
    })?;
    fixture.finish(|_| Ok(())).map(|()| Some(timing))
}

pub fn get_accumulate(world: &World, plan: &Plan) -> Result<Option<Timing>> {
    if world.rank() == TARGET {
        return receive_sums(world, plan);
    }
    let (mut operands, mut fetched) = (operands(plan.size)?, Buffer::zeroed(plan.size)?);
    let (from, back) = (operands.as_mut_ptr(), fetched.as_mut_ptr());
    let shape = Shape::contiguous(plan.size);
    let fixture = Fixture::new(world, plan.style, 0, |_| {})?;
    let timing = fixture.time(plan, move |window, _, displacement| {
        let (from, back) = (raw::Buffer::new(from, shape), raw::Buffer::new(back, shape));
        let to = Place::new(TARGET, displacement, shape);
        // SAFETY: `operands` and `fetched` are untouched until the iteration has ended.
        unsafe { window.get_accumulate(from, back, to, Element::F64, Op::Sum) }
    })?;
    fixture.finish(|_| check_sums(&fetched, plan.all_iterations() - 1)).map(|()| Some(timing))
}

fn receive_sums(world: &World, plan: &Plan) -> Result<Option<Timing>> {
    let fixture = Fixture::new(world, plan.style, plan.size, |sums| fill(sums, |at| sum(at, 0)))?;
    fixture.serve(plan, |sums| check_sums(sums, plan.all_iterations()))
}

fn operands(bytes: usize) -> Result<Buffer> {
    let mut operands = Buffer::zeroed(bytes)?;
    fill(&mut operands, operand);
    Ok(operands)
}

/// The period is prime, so that a piece that is misplaced by a power of two shows.
fn operand(index: usize) -> f64 {
    (1 + index % 251) as f64
}

/// What the target holds at `index` after some additions. Never zero.
fn sum(index: usize, additions: u64) -> f64 {
    (1 + index) as f64 + additions as f64 * operand(index)
}

fn fill(bytes: &mut [u8], value: impl Fn(usize) -> f64) {
    for (index, element) in bytes.as_chunks_mut().0.iter_mut().enumerate() {
        *element = value(index).to_ne_bytes();
    }
}

fn check_sums(bytes: &[u8], additions: u64) -> Verdict {
    for (index, &element) in bytes.as_chunks().0.iter().enumerate() {
        let (found, expected) = (f64::from_ne_bytes(element), sum(index, additions));
        if found != expected {
            return Err(format!("element {index} is {found}, not {expected}"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_addition_is_found() {
        let sums = [1.0 + 10.0, 2.0 + 20.0, 3.0 + 27.0].map(f64::to_ne_bytes).concat();
        assert_eq!(check_sums(&sums[..16], 10), Ok(()));
        assert_eq!(check_sums(&sums, 10).unwrap_err(), "element 2 is 30, not 33");
    }
}
