//! Puts and gets: a burst of messages, each to a place of its own.

use anyhow::Result;
use farside::World;
use farside::raw::Window;

use crate::buffer::Buffer;
use crate::epochs::Role;
use crate::fixture::Fixture;
use crate::pattern::Pattern;
use crate::timing::{Plan, Timing};
use crate::{ORIGIN, TARGET};

pub fn put(world: &World, plan: &Plan) -> Result<Option<Timing>> {
    let pattern = Pattern::new(plan.size, ORIGIN);
    if world.rank() == TARGET {
        let fill = |memory: &mut _| pattern.inverse().fill(memory);
        let fixture = Fixture::new(world, plan.style, plan.bytes(), fill)?;
        return fixture.serve(plan, |memory| pattern.check(memory));
    }
    let source = Buffer::filled(plan.bytes(), pattern)?;
    let fixture = Fixture::new(world, plan.style, 0, |_| {})?;
    let (from, size) = (source.as_ptr(), plan.size);
    let timing = fixture.time(plan, move |window, offset, displacement| {
        // SAFETY: the message lies within `source`, which is untouched until the iteration ends.
        unsafe { window.put(from.add(offset), size, TARGET, displacement) }
    })?;
    fixture.finish(|_| Ok(())).map(|()| Some(timing))
}

pub fn get(world: &World, plan: &Plan) -> Result<Option<Timing>> {
    let pattern = Pattern::new(plan.size, TARGET);
    if world.rank() == TARGET {
        let fixture = Fixture::new(world, plan.style, plan.bytes(), |memory| pattern.fill(memory))?;
        return fixture.serve(plan, |_| Ok(()));
    }
    let mut results = Buffer::filled(plan.bytes(), pattern.inverse())?;
    let fixture = Fixture::new(world, plan.style, 0, |_| {})?;
    let (to, size) = (results.as_mut_ptr(), plan.size);
    let timing = fixture.time(plan, move |window, offset, displacement| {
        // SAFETY: the message lies within `results`, which is untouched until the iteration ends.
        unsafe { window.get(to.add(offset), size, TARGET, displacement) }
    })?;
    fixture.finish(|_| pattern.check(&results)).map(|()| Some(timing))
}

/// Both ranks put at once. The mean is the slower one's.
pub fn put_both_ways(world: &World, plan: &Plan) -> Result<Option<Timing>> {
    let peer = 1 - world.rank();
    let incoming = Pattern::new(plan.size, peer);
    let source = Buffer::filled(plan.bytes(), Pattern::new(plan.size, world.rank()))?;
    let fill = |memory: &mut _| incoming.inverse().fill(memory);
    let fixture = Fixture::new(world, plan.style, plan.bytes(), fill)?;
    let (from, size) = (source.as_ptr(), plan.size);
    let put = move |window: &Window, offset, displacement| {
        // SAFETY: the message lies within `source`, which is untouched until the iteration ends.
        unsafe { window.put(from.add(offset), size, peer, displacement) }
    };
    let time = |plan| fixture.time_as(Role::Both, move || peer, &plan, put);

    // Warm up apart, so that the timed loops start together.
    time(Plan { warmup: 0, iterations: plan.warmup, percentiles: false, ..*plan })?;
    world.barrier()?;
    let timing = time(Plan { warmup: 0, ..*plan })?;
    fixture.finish(|memory| incoming.check(memory))?;

    let means = world.all_gather(&timing.mean)?;
    Ok(Some(Timing { mean: timing.mean.max(means[peer]), ..timing }))
}
