//! Who holds an endpoint's lock: never a thread that runs the program's subscriber, and in a context
//! its present thread, at no cost.

mod support;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::{Barrier, Mutex, mpsc};
use std::time::Duration;
use std::{env, process, thread};

use farside::{Access, Hints, Layout, LockKind, Op, Result, Window, World};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use support::{Run, is_rank, network, this_test_on_ranks};
use tracing::span::{Attributes, Id};
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// Runs `rank` on both ranks of a job, on one node and on two.
fn on_one_node_and_two(rank: fn(&World) -> Result<()>) -> Result<()> {
    if is_rank() {
        return rank(&World::init()?);
    }
    this_test_on_ranks("-n 2", &[]).run().succeeds();
    this_test_on_ranks("-n 2 --ranks-per-node 1", &[]).envs(network()).run().succeeds();
    Ok(())
}

/// Not mapped by neighbours, so that every operation takes an endpoint.
fn on_the_heap(world: &World, elements: usize) -> Result<Window<u32>> {
    Window::from_owned(world, vec![0; elements], &Hints::default())
}

thread_local!(static IS_PROBING: Cell<bool> = const { Cell::new(false) });
static SEEN: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());

/// A subscriber that blocks until another thread has used the endpoint, and then uses it too.
struct Probe(&'static (dyn Fn() + Sync));

impl Probe {
    fn run(&self, metadata: &'static Metadata<'static>) {
        if IS_PROBING.replace(true) {
            return;
        }
        SEEN.lock().unwrap().insert(metadata.name());
        let (call, (done, is_done)) = (self.0, mpsc::channel());
        thread::spawn(move || {
            IS_PROBING.set(true);
            call();
            done.send(())
        });
        if is_done.recv_timeout(Duration::from_secs(30)).is_err() {
            eprintln!("`{}` is logged under an endpoint's lock", metadata.name());
            process::abort();
        }
        call();
        IS_PROBING.set(false);
    }
}

impl<S: Subscriber> Layer<S> for Probe {
    fn on_new_span(&self, span: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        self.run(span.metadata());
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        self.run(event.metadata());
    }
}

fn use_every_route(access: &Access<u32>, target: usize) -> Result<()> {
    let (long, mut fetched, gaps) = (vec![1; 1 << 18], [0; 3], Layout::strided(3, 1, 2)?);
    access.scope(|inner| {
        inner.put(&long, (target, 0))?;
        inner.get(&mut fetched, (target, 0, &gaps))?;
        inner.accumulate_value(1, (target, 0), Op::Sum)?;
        inner.flush(target)
    })
}

#[test]
fn a_subscriber_may_call_farside_and_block() -> Result<()> {
    on_one_node_and_two(|world| {
        let other = 1 - world.rank();
        let probed = Box::leak(Box::new(on_the_heap(world, 1)?.into_passive()?));
        let all = &*Box::leak(Box::new(probed.lock_all()?));
        let call = move || _ = all.fetch_and_op(1, (other, 0), Op::Sum).unwrap();
        let probe = Probe(Box::leak(Box::new(call)));
        tracing::subscriber::with_default(tracing_subscriber::registry().with(probe), || {
            let mut window = on_the_heap(world, 1 << 18)?;
            window.fence(|epoch| use_every_route(epoch, other))?;
            window.post(&[other], |it| it.start(&[other], |it| use_every_route(it, other)))?;
            let window = window.into_passive()?;
            use_every_route(&*window.lock(LockKind::Exclusive, other)?.context()?, other)?;
            window.free()
        })?;
        let seen = SEEN.lock().unwrap();
        assert!(seen.is_superset(&["fence", "lock", "open_context"].into()), "{seen:?}");
        world.barrier()
    })
}

/// A lock that is biased towards another thread is taken from it by a `membarrier` call.
fn forbid_membarrier_to_this_thread() {
    let (rules, architecture) = ([(libc::SYS_membarrier, vec![])], env::consts::ARCH);
    let (allow, kill) = (SeccompAction::Allow, SeccompAction::KillProcess);
    let filter = SeccompFilter::new(rules.into(), allow, kill, architecture.try_into().unwrap());
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

#[test]
fn a_pooled_context_is_biased_towards_its_next_thread() -> Result<()> {
    on_one_node_and_two(|world| {
        let window = on_the_heap(world, 1)?.into_passive()?;
        let (all, word, turns) = (window.lock_all()?, (1, 0), Barrier::new(2));
        // A context's thread also serves the rank's own endpoints. So no request comes to this rank,
        // and the first thread takes those from the main one.
        if world.rank() == 1 {
            return all.unlock().and_then(|()| window.free());
        }
        let add = || all.context()?.fetch_and_op(1, word, Op::Sum);
        let earlier = thread::scope(|threads| {
            // It stays alive, or the second could inherit its identity.
            let first =
                threads.spawn(|| (world.progress().and(add()), turns.wait(), turns.wait()).0);
            let second = threads.spawn(|| {
                turns.wait();
                forbid_membarrier_to_this_thread();
                (add(), turns.wait()).0
            });
            [first, second].map(|thread| thread.join().unwrap().unwrap())
        });
        assert_eq!(earlier, [0, 1]);
        all.unlock()?;
        window.free()
    })
}
