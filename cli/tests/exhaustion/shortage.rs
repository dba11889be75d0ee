//! One rank, the victim, runs out of something. All get the same error, and carry on.

use std::fs::File;
use std::os::fd::AsRawFd;

use farside::MemoryModel::{self, Separate, Unified};
use farside::raw::{Allocation, Assert, COUNTERS_MAX, Registration, Window};
use farside::{Buffer, Error, ErrorKind, Flavour, Group, Hints, Provider, Result, World};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use self::Thing::*;
use crate::support::{Run, is_rank};
use crate::usage::status_bytes;
use crate::{job, job_on_softroce, number, placements};

const MIB: u64 = 1 << 20;
/// More than the 64 MiB that `malloc` has reserved for a thread.
const LARGE: u64 = 72 * MIB;
/// More than a chunk of Farside's allocator.
const SMALL: u64 = 4 * MIB;

#[derive(Clone, Copy, Debug)]
enum Thing {
    Allocate(MemoryModel),
    Shared,
    Create(MemoryModel),
    Dynamic,
    Counters,
    // The victim makes the rest alone.
    Attach(MemoryModel),
    Context,
    Zeroed,
    Register,
}

/// What the victim takes from shared memory of its own.
const SEGMENTS: [Thing; 4] = [Allocate(Separate), Create(Separate), Attach(Separate), Zeroed];

struct Trial {
    world: World,
    node: Group,
    victim: usize,
    /// The victim's memory. Other ranks bring a word.
    memory: Vec<u8>,
    /// Windows from before the shortage, each with the next rank's displacement.
    earlier: Vec<(Window, usize)>,
    resource: Option<Resource>,
    attempts: u64,
}

/// Runs `body` in jobs on one node and on two, with a victim that leads its node and one that does not.
fn on_each_victim(resource: Option<Resource>, bytes: u64, body: fn(&mut Trial)) {
    if is_rank() {
        return Trial::run(resource, bytes, body);
    }
    for options in placements("-n 3") {
        for victim in ["0", "1"] {
            job(options).env("VICTIM", victim).run().succeeds();
        }
    }
}

impl Trial {
    fn run(resource: Option<Resource>, bytes: u64, body: fn(&mut Self)) {
        let (world, victim) = (World::init().unwrap(), number("VICTIM").unwrap());
        let memory = vec![0; if world.rank() == victim { bytes as usize } else { 8 }];
        let earlier = vec![(Window::allocate(&world, 8, 1, &Hints::default()).unwrap(), 0)];
        let node = world.split_by_node().unwrap();
        let mut trial = Self { world, node, victim, memory, earlier, resource, attempts: 0 };
        // This opens the connections.
        trial.use_earlier_windows().unwrap();
        body(&mut trial);
        let limit = trial.limit(0);
        trial.earlier.drain(..).for_each(|(window, _)| window.free().unwrap());
        drop(limit);
    }

    fn is_victim(&self) -> bool {
        self.world.rank() == self.victim
    }

    fn next(&self) -> usize {
        (self.world.rank() + 1) % self.world.size()
    }

    /// On one node, the first of these windows starts the background thread.
    fn add_private_windows(&mut self) {
        let (hints, word) = (Hints::default(), || Box::into_raw(Box::new(0_u64)).cast());
        // SAFETY: the word is never freed.
        let created = unsafe { Window::create(&self.world, word(), 8, 1, &hints) }.unwrap();
        let dynamic = Window::dynamic(&self.world, &hints).unwrap();
        // SAFETY: nor is this one.
        let address = unsafe { dynamic.attach(word(), 8) }.unwrap();
        let theirs = self.world.all_gather(&address).unwrap()[self.next()].displacement();
        self.earlier.extend([(created, 0), (dynamic, theirs)]);
    }

    fn use_earlier_windows(&mut self) -> Result<()> {
        self.attempts += 1;
        for (window, at) in &self.earlier {
            let mut before = 0;
            window.lock_all(Assert::NONE)?;
            // SAFETY: both words outlive the epoch.
            unsafe {
                window.put((&raw const self.attempts).cast(), 8, self.next(), *at)?;
                window.flush(self.next())?;
                window.fetch_add_u64(1, &raw mut before, self.next(), *at)?;
            }
            window.unlock_all()?;
            assert_eq!(before, self.attempts);
        }
        self.world.barrier()
    }

    /// Leaves the victim this much more of the resource.
    fn limit(&self, room: u64) -> Option<Limit> {
        let resource = self.resource.filter(|_| self.is_victim())?;
        let used = match resource {
            Resource::RLIMIT_AS => status_bytes("VmSize"),
            Resource::RLIMIT_DATA => status_bytes("VmData") + MIB,
            Resource::RLIMIT_MEMLOCK => status_bytes("VmPin"),
            Resource::RLIMIT_NOFILE => File::open("/dev/null").unwrap().as_raw_fd() as u64,
            _ => 0,
        };
        let (soft, hard) = getrlimit(resource).unwrap();
        setrlimit(resource, used + room, hard).unwrap();
        Some(Limit { resource, soft, hard })
    }

    /// Makes the thing and gives it back. `host` is a dynamic window in its model.
    fn make(&mut self, thing: Thing, host: Option<&Window>) -> Result<()> {
        let (start, bytes) = (self.memory.as_mut_ptr(), self.memory.len());
        let (world, hints) = (&self.world, |model| Hints::default().model(model));
        // SAFETY: the memory outlives all that is made of it here.
        unsafe {
            match thing {
                Allocate(model) => Window::allocate(world, bytes, 1, &hints(model))?.free(),
                Shared => Window::allocate_shared(&self.node, bytes, 1, &hints(Unified))?.free(),
                Create(model) => Window::create(world, start, bytes, 1, &hints(model))?.free(),
                Dynamic => Window::dynamic(world, &hints(Unified))?.free(),
                Counters => self.earlier[0].0.set_counters(COUNTERS_MAX),
                _ if !self.is_victim() => Ok(()),
                Attach(_) => {
                    host.unwrap().attach(start, bytes).and_then(|_| host.unwrap().detach(start))
                }
                Context => {
                    let is_dynamic = |window: &&Window| window.flavour() == Flavour::Dynamic;
                    let mut windows = self.earlier.iter().map(|(window, _)| window);
                    windows.find(is_dynamic).unwrap().context()?.finish()
                }
                Zeroed => Buffer::<u8>::zeroed(world, bytes).map(drop),
                Register => Registration::new(world, start, bytes).map(drop),
            }
        }
    }

    /// The victim's error, having checked that all who took part got the same, that the others got
    /// none, and that earlier windows work while the shortage lasts.
    fn attempt(&mut self, thing: Thing, room: u64) -> Option<String> {
        let host = match thing {
            Attach(model) => {
                Some(Window::dynamic(&self.world, &Hints::default().model(model)).unwrap())
            }
            _ => None,
        };
        let limit = self.limit(room);
        let outcome = self.make(thing, host.as_ref());
        self.use_earlier_windows().unwrap();
        drop(limit);
        host.map(Window::free).transpose().unwrap();

        let words =
            outcome.as_ref().err().map(|error: &Error| format!("{error:?}")).unwrap_or_default();
        let victims =
            self.world.all_gather_bytes(words.as_bytes()).unwrap().swap_remove(self.victim);
        let victims = String::from_utf8(victims).unwrap();
        let takes_part = match thing {
            Allocate(_) | Create(_) | Dynamic | Counters => true,
            Shared => {
                (0..self.node.size()).any(|at| self.node.world_rank(at).unwrap() == self.victim)
            }
            Attach(_) | Context | Zeroed | Register => self.is_victim(),
        };
        assert_eq!(words, if takes_part { &victims } else { "" }, "{thing:?}");
        let is_pinning = self.resource == Some(Resource::RLIMIT_MEMLOCK);
        let kind = if is_pinning { ErrorKind::LockedMemory } else { ErrorKind::Exhausted };
        assert!(outcome.err().is_none_or(|error| error.kind() == kind), "{thing:?}: {words}");
        Some(victims).filter(|error| !error.is_empty())
    }

    #[track_caller]
    fn refuses(&mut self, things: &[Thing], room: u64, cause: &str) {
        for &thing in things {
            let error = self.attempt(thing, room);
            assert!(
                error.as_ref().is_some_and(|error| error.contains(cause)),
                "{thing:?}: {error:?}"
            );
        }
    }

    #[track_caller]
    fn grants(&mut self, things: &[Thing], room: u64) {
        for &thing in things {
            assert_eq!(self.attempt(thing, room), None, "{thing:?}");
        }
    }

    /// A context takes its resources in many steps, so this lets one after the other fail.
    #[track_caller]
    fn refuses_a_context_until_it_fits(&mut self, rooms: impl IntoIterator<Item = u64>) {
        let refusals = rooms.into_iter().position(|room| self.attempt(Context, room).is_none());
        assert!(refusals.is_some_and(|refusals| refusals > 0), "{refusals:?}");
    }

    /// Only the first rank of a node makes the segment of an allocated window.
    #[track_caller]
    fn refuses_a_leader(&mut self, cause: &str) {
        match self.victim {
            0 => self.refuses(&[Allocate(Unified), Shared], 0, cause),
            _ => self.grants(&[Allocate(Unified), Shared], 0),
        }
    }
}

/// Lifts the limit when it drops.
struct Limit {
    resource: Resource,
    soft: u64,
    hard: u64,
}

impl Drop for Limit {
    fn drop(&mut self) {
        setrlimit(self.resource, self.soft, self.hard).unwrap();
    }
}

#[test]
fn of_address_space() {
    on_each_victim(Some(Resource::RLIMIT_AS), LARGE, |trial| {
        if *trial.world.provider() == Provider::Shm {
            trial.refuses(&[Create(Unified), Dynamic], MIB, "start a thread");
        }
        trial.add_private_windows();
        trial.refuses(&[Allocate(Unified), Shared], MIB, "map shared memory");
        trial.refuses(&SEGMENTS, MIB, "map shared memory");
        // The separate model needs a public copy, and then a third to compare the two with.
        trial.refuses(&[Allocate(Separate)], 2 * LARGE + MIB, "map shared memory");
        trial.refuses(&[Create(Separate), Attach(Separate)], LARGE + MIB, "map shared memory");
        trial.grants(&[Create(Unified), Dynamic, Attach(Unified), Counters, Register], MIB);
        // Aligning them for huge pages takes 2 MiB.
        trial.grants(&[Allocate(Unified), Shared], LARGE + 3 * MIB);
        trial.refuses_a_context_until_it_fits((0..64).map(|step| step * step * MIB / 8));
    });
}

/// A large group maps a neighbour's memory only inside an epoch, whose end that neighbour waits for.
#[test]
fn of_address_space_at_a_first_touch_fails_the_job() {
    if !is_rank() {
        let mut job = job("-n 3 --provider tcp --ranks-per-node 2");
        job.envs([("VICTIM", "0"), ("FARSIDE_EAGER_MEMBERS", "0")]);
        job.run().says("map shared memory").says("rank 0 has failed");
        return;
    }
    Trial::run(Some(Resource::RLIMIT_AS), 8, |trial| {
        let (world, bytes) = (&trial.world, LARGE as usize);
        let memory = Allocation::new(world, bytes, 16).unwrap();
        // SAFETY: the process ends before the memory goes.
        let window = unsafe { Window::create(world, memory.start(), bytes, 1, &Hints::default()) };
        let (window, limit) = (window.unwrap(), trial.limit(MIB));
        let outcome = match world.rank() {
            0 => window.start(&[1], Assert::NONE).and_then(|()| window.complete()),
            1 => window.post(&[0], Assert::NONE).and_then(|()| window.wait()),
            _ => world.barrier(),
        };
        drop(limit);
        eprintln!("{}", outcome.unwrap_err());
        // The victim would wait here with the others.
        world.barrier().unwrap_err();
        std::process::exit(0)
    });
}

#[test]
fn of_private_memory() {
    on_each_victim(Some(Resource::RLIMIT_DATA), LARGE, |trial| {
        trial.add_private_windows();
        trial.grants(&SEGMENTS, 0);
        trial.grants(&[Allocate(Unified), Shared, Create(Unified), Dynamic, Counters], 0);
    });
}

#[test]
fn of_descriptors() {
    on_each_victim(Some(Resource::RLIMIT_NOFILE), LARGE, |trial| {
        if *trial.world.provider() == Provider::Shm {
            trial.refuses(&[Create(Unified), Dynamic], 0, "ulimit -n");
        }
        trial.add_private_windows();
        // A large segment needs one for a moment, to ask how much memory is left.
        trial.refuses(&SEGMENTS, 0, "ulimit -n");
        trial.refuses(&[Allocate(Unified), Shared], 0, "ulimit -n");
        trial.grants(&[Create(Unified), Dynamic, Attach(Unified), Counters, Register], 0);
        trial.refuses_a_context_until_it_fits(0..64);
    });
}

#[test]
fn of_shared_memory() {
    on_each_victim(Some(Resource::RLIMIT_FSIZE), SMALL, |trial| {
        trial.add_private_windows();
        trial.refuses(&SEGMENTS, 0, "ulimit -f");
        trial.refuses_a_leader("ulimit -f");
        trial.grants(&[Create(Unified), Dynamic, Attach(Unified), Counters, Register], 0);
        // What has been freed does not count, and a refusal uses up none of the 512 contexts.
        trial.grants(&[Allocate(Unified); 8], 4 * SMALL);
        if trial.is_victim() {
            let _limit = trial.limit(0);
            assert!((0..600).all(|_| trial.make(Context, None).is_err()));
        }
        trial.refuses_a_context_until_it_fits([0, MIB]);
    });
}

#[test]
fn of_control_words() {
    on_each_victim(Some(Resource::RLIMIT_FSIZE), 8, |trial| {
        trial.add_private_windows();
        let alone = trial.world.split(trial.is_victim().then_some(0), 0).unwrap();
        let make = || Window::dynamic(alone.as_ref()?, &Hints::default()).ok();
        let limit = trial.limit(0);
        let hoard: Vec<_> = std::iter::from_fn(make).collect();
        drop(limit);
        let things = [Create(Unified), Dynamic, Counters];
        trial.refuses(&things, 0, "ulimit -f");
        hoard.into_iter().for_each(|window| window.free().unwrap());
        trial.grants(&things, 0);
    });
}

#[test]
#[ignore = "needs the emulated machine"]
fn of_locked_memory() {
    if !is_rank() {
        job_on_softroce().env("VICTIM", "1").run().succeeds();
        return;
    }
    Trial::run(Some(Resource::RLIMIT_MEMLOCK), SMALL, |trial| {
        trial.add_private_windows();
        // The first frames pin their buffers.
        trial.use_earlier_windows().unwrap();
        let things = [Allocate(Unified), Create(Unified), Attach(Unified), Register];
        trial.refuses(&things, MIB, "ulimit -l");
        trial.refuses(&SEGMENTS, MIB, "ulimit -l");
        trial.grants(&[Shared, Dynamic, Counters], 0);
        trial.grants(&things, SMALL + MIB);
        trial.refuses_a_context_until_it_fits([0, MIB]);
    });
}
