//! The floors: `put_latency`'s loop with Farside taken out.

mod fabric;

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::{env, fs, ptr};

use anyhow::{Context, Result};
use farside::{Provider, World};
use farside_providers::Config;

use self::fabric::RawFabric;
use crate::buffer::Buffer;
use crate::fixture::Fixture;
use crate::pattern::Pattern;
use crate::timing::{Plan, Timing};
use crate::{ORIGIN, TARGET};

pub fn store(world: &World, plan: &Plan) -> Result<Option<Timing>> {
    in_shared_memory(world, plan, |from, to| {
        let (word, to) = (u64::from_ne_bytes(from.try_into()?), to.cast::<u64>());
        plan.run(move || {
            // SAFETY: `to` is a window's base, so it is aligned, and has room for the message.
            unsafe { to.write_volatile(word) };
            publish()
        })
    })
}

pub fn memcpy(world: &World, plan: &Plan) -> Result<Option<Timing>> {
    in_shared_memory(world, plan, |from, to| {
        plan.run(move || {
            // SAFETY: `to` has room for the message, and lies apart from the heap.
            unsafe { ptr::copy_nonoverlapping(from.as_ptr(), to, from.len()) };
            publish()
        })
    })
}

/// What a flush comes down to on shared memory.
#[inline(always)]
fn publish() -> Result<(), Infallible> {
    fence(Ordering::SeqCst);
    Ok(())
}

/// Gives `time_loop` a message, and a place for it in the kind of memory that a put goes to.
fn in_shared_memory(
    world: &World,
    plan: &Plan,
    time_loop: impl FnOnce(&[u8], *mut u8) -> Result<Timing>,
) -> Result<Option<Timing>> {
    if world.rank() == TARGET {
        return Fixture::new(world, plan.style, 0, |_| {})?.finish(|_| Ok(())).map(|()| None);
    }
    let pattern = Pattern::new(plan.size, ORIGIN);
    let source = Buffer::filled(plan.size, pattern)?;
    let fixture =
        Fixture::new(world, plan.style, plan.size, |memory| pattern.inverse().fill(memory))?;
    let timing = time_loop(&source, fixture.window.base())?;
    fixture.finish(|memory| pattern.check(memory)).map(|()| Some(timing))
}

pub fn fabric(world: &World, plan: &Plan) -> Result<Option<Timing>> {
    let (size, pattern) = (plan.size, Pattern::new(plan.size, ORIGIN));
    let mut raw = connect_raw_fabric(world, size)?;
    pattern.fill(&mut raw.source()[..size]);
    pattern.inverse().fill(&mut raw.target()[..size]);
    // The window holds only a flag, by which the origin tells the target to stop polling.
    let fixture = Fixture::new(world, plan.style, size_of::<u64>(), |flag| flag.fill(0))?;

    if world.rank() == TARGET {
        // SAFETY: the window's base is aligned, and the flag is not used after the window is freed.
        let stop = unsafe { AtomicU64::from_ptr(fixture.window.base().cast()) };
        while stop.load(Ordering::Acquire) == 0 {
            raw.progress()?;
        }
        return fixture.finish(|_| pattern.check(&raw.target()[..size])).map(|()| None);
    }
    let timing = plan.run(|| raw.put_and_wait(size))?;
    static RAISED: u8 = 1;
    // SAFETY: a static outlives any operation.
    unsafe { fixture.window.put(&RAISED, 1, TARGET, 0) }?;
    fixture.window.flush(TARGET)?;
    fixture.finish(|_| Ok(())).map(|()| Some(timing))
}

/// Opens a second pair of endpoints, on the provider and the device that Farside is using.
fn connect_raw_fabric(world: &World, bytes: usize) -> Result<RawFabric> {
    let provider =
        libfabric_name(&world.provider().to_string()).context("the provider is not libfabric's")?;
    let machines = world.all_gather_bytes(&network_identity()?)?;
    let device = env::var("FARSIDE_DEVICE").unwrap_or_default();
    let config = Config {
        rank: world.rank(),
        ranks: world.size(),
        device: Some(device.trim().to_owned()).filter(|device| !device.is_empty()),
        loopback_suffices: machines[ORIGIN] == machines[TARGET],
        ..Config::default()
    };
    let mut raw = RawFabric::open(&provider, &config, bytes)?;
    raw.connect(&world.all_gather_bytes(&raw.card())?[1 - world.rank()])?;
    Ok(raw)
}

/// The same in two processes exactly when they share a loopback interface.
fn network_identity() -> Result<Vec<u8>> {
    let boot = fs::read("/proc/sys/kernel/random/boot_id")?;
    let namespace = fs::read_link("/proc/self/ns/net")?;
    Ok([&boot, namespace.as_os_str().as_encoded_bytes()].concat())
}

/// Whether both ranks have libfabric's `tcp`. Collective.
pub fn has_fabric_tcp(world: &World) -> Result<bool> {
    let is_here = farside_providers::fabric::devices("tcp").is_ok();
    Ok(!world.all_gather(&u8::from(is_here))?.contains(&0))
}

/// libfabric's name for a Farside provider, if it has one for the same network.
pub fn libfabric_name(provider: &str) -> Option<String> {
    match provider.parse().ok()? {
        Provider::Shm | Provider::Verbs => None,
        Provider::Fabric(name) => Some(name),
        other => Some(other.to_string()),
    }
}
