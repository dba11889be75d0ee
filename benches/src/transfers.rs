//! Puts and gets: a burst of messages, each to a place of its own, and then a flush.

use anyhow::Result;
use farside::World;
use farside::raw::Window;

use crate::buffer::Buffer;
use crate::fixture::Fixture;
use crate::pattern::Pattern;
use crate::timing::{Plan, Timing};
use crate::{ORIGIN, TARGET};

pub fn put(world: &World, plan: &Plan) -> Result<Option<Timing>> {
    let pattern = Pattern::new(plan.size, ORIGIN);
    if world.rank() == TARGET {
        let fixture = Fixture::new(world, plan.bytes(), |memory| pattern.inverse().fill(memory))?;
        return fixture.finish(|memory| pattern.check(memory)).map(|()| None);
    }
    let source = Buffer::filled(plan.bytes(), pattern)?;
    let fixture = Fixture::new(world, 0, |_| {})?;
    let (window, from, size) = (&fixture.window, source.as_ptr(), plan.size);
    let timing = time_bursts(plan, window, TARGET, move |offset| {
        // SAFETY: the message lies within `source`, which is untouched until after the flush.
        unsafe { window.put(from.add(offset), size, TARGET, offset) }
    })?;
    fixture.finish(|_| Ok(())).map(|()| Some(timing))
}

pub fn get(world: &World, plan: &Plan) -> Result<Option<Timing>> {
    let pattern = Pattern::new(plan.size, TARGET);
    if world.rank() == TARGET {
        let fixture = Fixture::new(world, plan.bytes(), |memory| pattern.fill(memory))?;
        return fixture.finish(|_| Ok(())).map(|()| None);
    }
    let mut destination = Buffer::filled(plan.bytes(), pattern.inverse())?;
    let fixture = Fixture::new(world, 0, |_| {})?;
    let (window, to, size) = (&fixture.window, destination.as_mut_ptr(), plan.size);
    let timing = time_bursts(plan, window, TARGET, move |offset| {
        // SAFETY: the message lies within `destination`, which is untouched until after the flush.
        unsafe { window.get(to.add(offset), size, TARGET, offset) }
    })?;
    fixture.finish(|_| pattern.check(&destination)).map(|()| Some(timing))
}

/// Both ranks put at once. The mean is the slower one's.
pub fn put_both_ways(world: &World, plan: &Plan) -> Result<Option<Timing>> {
    let peer = 1 - world.rank();
    let incoming = Pattern::new(plan.size, peer);
    let source = Buffer::filled(plan.bytes(), Pattern::new(plan.size, world.rank()))?;
    let fixture = Fixture::new(world, plan.bytes(), |memory| incoming.inverse().fill(memory))?;
    let (window, from, size) = (&fixture.window, source.as_ptr(), plan.size);
    // SAFETY: the message lies within `source`, which is untouched until after the flush.
    let put = move |offset| unsafe { window.put(from.add(offset), size, peer, offset) };

    // Warm up apart, so that the timed loops start together.
    let warmup = Plan { warmup: 0, iterations: plan.warmup, percentiles: false, ..*plan };
    time_bursts(&warmup, window, peer, put)?;
    world.barrier()?;
    let timing = time_bursts(&Plan { warmup: 0, ..*plan }, window, peer, put)?;
    fixture.finish(|memory| incoming.check(memory))?;

    let means = world.all_gather(&timing.mean)?;
    Ok(Some(Timing { mean: timing.mean.max(means[peer]), ..timing }))
}

/// Times `transfer`, which moves the message at an offset, in bursts that each end in a flush.
fn time_bursts(
    plan: &Plan,
    window: &Window,
    target: usize,
    transfer: impl Fn(usize) -> farside::Result<()>,
) -> Result<Timing> {
    let Plan { size, burst, .. } = *plan;
    if burst == 1 {
        // An inner loop of one would be a visible part of a few nanoseconds.
        return plan.run(move || {
            transfer(0)?;
            window.flush(target)
        });
    }
    plan.run(move || {
        for message in 0..burst {
            transfer(message * size)?;
        }
        window.flush(target)
    })
}
