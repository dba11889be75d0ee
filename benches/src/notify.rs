//! A ping-pong by notified puts, against the same by put, flush, flag and flush.

use anyhow::Result;
use farside::World;

use crate::ORIGIN;
use crate::buffer::Buffer;
use crate::fixture::Fixture;
use crate::pattern::Pattern;
use crate::timing::{Plan, Timing};

const COUNTER: usize = 0;
/// Keeps the flag and the two messages on cache lines of their own, as the counter is.
const SPACING_BYTES: usize = 128;

/// The timing is of one way: half a round trip.
pub fn ping_pong(world: &World, plan: &Plan) -> Result<Option<Timing>> {
    let (rank, peer, size) = (world.rank(), 1 - world.rank(), plan.size);
    // The flag comes first. Each version has a place of its own, so that each is checked.
    let places @ [notified_at, flagged_at] =
        [SPACING_BYTES, 2 * SPACING_BYTES + size.next_multiple_of(SPACING_BYTES)];
    let incoming = Pattern::new(size, peer);
    let source = Buffer::filled(size, Pattern::new(size, rank))?;
    let mut fixture = Fixture::new(world, plan.style, flagged_at + size, |memory| {
        places.iter().for_each(|&at| incoming.inverse().fill(&mut memory[at..][..size]));
    })?;
    fixture.set_counters(1)?;

    let (window, ours, theirs) = (&fixture.window, fixture.own_start, fixture.peer_start);
    let (from, counter) = (source.as_ptr(), window.counter(COUNTER)?);
    let notified = round_trips(
        rank,
        // SAFETY: `source` is never written, and outlasts the epoch.
        |_| unsafe { window.put_notify(from, size, peer, theirs + notified_at, COUNTER) },
        |trip| counter.wait(trip),
    );
    let flagged = round_trips(
        rank,
        |trip| {
            // SAFETY: as above.
            unsafe { window.put(from, size, peer, theirs + flagged_at) }?;
            window.flush(peer)?;
            // SAFETY: so few bytes are copied at once.
            unsafe { window.put((&raw const trip).cast(), size_of::<u64>(), peer, theirs) }?;
            window.flush(peer)
        },
        |trip| window.wait_until(ours, |flag| flag == trip),
    );
    let timing = plan.run_against(notified, flagged)?;

    let (notifications, trips) = (counter.value()?, plan.all_iterations());
    fixture.finish(|memory| {
        if notifications != trips {
            return Err(format!("the counter is {notifications}, not {trips}"));
        }
        places.iter().try_for_each(|&at| incoming.check(&memory[at..][..size]))
    })?;
    Ok(Some(timing.divided_by(2.0)))
}

/// This rank's part in the next round trip. Both functions get its number, which starts at 1.
fn round_trips(
    rank: usize,
    send: impl Fn(u64) -> farside::Result<()>,
    receive: impl Fn(u64) -> farside::Result<u64>,
) -> impl FnMut() -> farside::Result<()> {
    let mut trip = 0;
    move || {
        trip += 1;
        if rank == ORIGIN {
            send(trip)?;
            receive(trip).map(drop)
        } else {
            receive(trip)?;
            send(trip)
        }
    }
}
