//! Bursts of puts from two threads with a context each, against the same from one.

use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use anyhow::Result;
use farside::raw::Window;
use farside::{Provider, Signal, World};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::buffer::{Buffer, PAGE_BYTES};
use crate::fixture::Fixture;
use crate::pattern::Pattern;
use crate::timing::{Plan, Timing};
use crate::{ORIGIN, TARGET};

/// How long the target sleeps between looks at whether the origin has finished.
const NAP: Duration = Duration::from_millis(10);

/// The timing is of one burst: the time for all, over the bursts of both threads.
pub fn put_rate(world: &World, plan: &Plan) -> Result<Option<Timing>> {
    let (one, two) = (put_from(1, world, plan)?, put_from(2, world, plan)?);
    Ok(one.zip(two).map(|(one, two)| Timing { baseline: Some(one.mean), ..two }))
}

fn put_from(threads: usize, world: &World, plan: &Plan) -> Result<Option<Timing>> {
    // The first page holds the signal that ends the row. Each thread then has pages of its own.
    let place = |thread| PAGE_BYTES + thread * plan.bytes().next_multiple_of(PAGE_BYTES);
    let part = |thread| place(thread)..place(thread) + plan.bytes();
    let pattern = |thread| Pattern::new(plan.size, ORIGIN + thread);

    if world.rank() == TARGET {
        let fixture = Fixture::new(world, plan.style, place(threads), |memory| {
            (0..threads).for_each(|at| pattern(at).inverse().fill(&mut memory[part(at)]));
        })?;
        // A wait inside Farside would spin on a core that a thread needs. A network needs it to.
        while *world.provider() == Provider::Shm
            && fixture.window.fetch_signal(fixture.own_start)? == 0
        {
            thread::sleep(NAP);
        }
        let check =
            |memory: &[u8]| (0..threads).try_for_each(|at| pattern(at).check(&memory[part(at)]));
        return fixture.finish(check).map(|()| None);
    }

    let sources = (0..threads).map(|thread| Buffer::filled(plan.bytes(), pattern(thread)));
    let sources = sources.collect::<Result<Vec<_>>>()?;
    let fixture = Fixture::new(world, plan.style, 0, |_| {})?;
    let team = Team { window: &fixture.window, plan, unready: AtomicUsize::new(threads) };
    let shifts = thread::scope(|scope| {
        let start = |(thread, source): (usize, _)| {
            let (team, displacement) = (&team, fixture.peer_start + place(thread));
            scope.spawn(move || team.work(thread, source, displacement))
        };
        let workers: Vec<_> = sources.iter().enumerate().map(start).collect();
        let shifts = workers.into_iter().map(|worker| worker.join().expect("no worker panics"));
        shifts.collect::<Result<Vec<_>>>()
    })?;
    let end = fixture.peer_start;
    // SAFETY: it has no data.
    unsafe { fixture.window.put_signal(ptr::dangling(), 0, TARGET, end, end, Signal::Set(1)) }?;
    fixture.finish(|_| Ok(()))?;

    // From the first start to the last end, so that threads which take turns gain nothing.
    let start = shifts.iter().map(|shift| shift.start).min().expect("there is a thread");
    let end = shifts.iter().map(|shift| shift.end).max().expect("there is a thread");
    let timing = Timing { mean: plan.mean_of(end - start), ..shifts[0].timing };
    Ok(Some(timing.divided_by(threads as f64)))
}

/// What the origin's threads share.
struct Team<'a> {
    window: &'a Window,
    plan: &'a Plan,
    unready: AtomicUsize,
}

/// One thread's timed loop.
struct Shift {
    start: Instant,
    end: Instant,
    timing: Timing,
}

impl Team<'_> {
    fn work(&self, thread: usize, source: &Buffer, displacement: usize) -> Result<Shift> {
        if thread > 0 {
            leave_the_first_core();
        }
        let (plan, from) = (*self.plan, source.as_ptr());
        let time = |window: &Window, plan: Plan| {
            let Plan { size, burst, .. } = plan;
            plan.run(move || {
                for message in 0..burst {
                    let offset = message * size;
                    // SAFETY: the message lies within `source`, which outlasts the context.
                    unsafe { window.put(from.add(offset), size, TARGET, displacement + offset) }?;
                }
                window.flush(TARGET)
            })
        };
        let warmup = Plan { warmup: 0, iterations: plan.warmup, percentiles: false, ..plan };
        let context = self.window.context().map_err(anyhow::Error::from);
        let context = context.and_then(|context| time(&context, warmup).map(|_| context));
        // Also after a failure, or the other thread would wait for ever.
        self.await_the_others();
        let (context, start) = (context?, Instant::now());
        let timing = time(&context, Plan { warmup: 0, ..plan })?;
        Ok(Shift { start, end: Instant::now(), timing })
    }

    /// It does not sleep, since waking would take a visible part of a row.
    fn await_the_others(&self) {
        // Relaxed: this only aligns the loops in time, and publishes nothing.
        self.unready.fetch_sub(1, Ordering::Relaxed);
        while self.unready.load(Ordering::Relaxed) > 0 {
            thread::yield_now();
        }
    }
}

/// If the rank is bound to one core, moves this thread to the launcher's others.
fn leave_the_first_core() {
    let cpus = |process| {
        let mask = sched_getaffinity(process).unwrap_or_default();
        (0..CpuSet::count()).filter(move |&cpu| mask.is_set(cpu) == Ok(true))
    };
    let this_thread = Pid::from_raw(0);
    let [bound] = cpus(this_thread).collect::<Vec<_>>()[..] else { return };
    let mut others = CpuSet::new();
    let moved = (cpus(Pid::parent()).filter(|&cpu| cpu != bound))
        .try_for_each(|cpu| others.set(cpu))
        .and_then(|()| sched_setaffinity(this_thread, &others));
    if moved.is_err() {
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            eprintln!("farside: context_rate's threads share one core; give rank {ORIGIN} two");
        });
    }
}
