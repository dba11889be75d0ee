//! A panic in the host runtime's idle hook takes away memory that another rank is about to use.

mod support;

use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs, process, thread};

use farside::raw::{Assert, Bootstrap, Window};
use farside::{Hints, LockKind, Result, World};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use support::{Run, is_rank, this_test_on_ranks};

const DIRECTORY: &str = "IDLE_HOOK_DIRECTORY";
const TCP: &str = "-n 2 --ranks-per-node 1 --provider tcp";

/// What the next calls of the hook do, last first.
static ON_IDLE: Mutex<Vec<fn()>> = Mutex::new(Vec::new());
static GATHERS: AtomicUsize = AtomicUsize::new(0);

fn until<T>(look: impl Fn() -> Option<T>) -> T {
    loop {
        match look() {
            Some(found) => return found,
            None => thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// A runtime of two ranks that talk through files.
struct Runtime;

impl Bootstrap for Runtime {
    fn rank(&self) -> usize {
        env::var("PMI_RANK").unwrap().parse().unwrap()
    }

    fn size(&self) -> usize {
        2
    }

    fn all_gather(&self, ours: &[u8]) -> Result<Vec<Vec<u8>>> {
        let (directory, number) =
            (PathBuf::from(env::var_os(DIRECTORY).unwrap()), GATHERS.fetch_add(1, Relaxed));
        let file = |rank: usize| directory.join(format!("{number}-{rank}"));
        let draft = file(self.rank()).with_extension("draft");
        fs::write(&draft, ours).and_then(|()| fs::rename(&draft, file(self.rank()))).unwrap();
        Ok((0..2).map(|rank| until(|| fs::read(file(rank)).ok())).collect())
    }

    fn idle(&self) {
        let next = ON_IDLE.lock().unwrap().pop();
        next.inspect(|action| action());
    }
}

fn on_idle(actions: &[fn()]) {
    ON_IDLE.lock().unwrap().extend(actions.iter().rev());
}

fn panic() {
    resume_unwind(Box::new(()));
}

/// Waits for the other rank without Farside.
fn meet() {
    Runtime.all_gather(&[]).unwrap();
}

/// Runs the calling test on two ranks of that runtime.
fn launch(options: &str) -> Result<()> {
    let name = format!("{}-{}", thread::current().name().unwrap(), process::id());
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::create_dir_all(&directory).unwrap();
    let outcome = this_test_on_ranks(options, &[]).env(DIRECTORY, &directory).run();
    fs::remove_dir_all(directory).unwrap();
    outcome.succeeds();
    Ok(())
}

/// Returns once every thread of the process has stopped.
fn stop(pid: Pid) {
    kill(pid, Signal::SIGSTOP).unwrap();
    for task in fs::read_dir(format!("/proc/{pid}/task")).unwrap() {
        let stat = task.unwrap().path().join("stat");
        until(|| fs::read_to_string(&stat).map_or(true, |it| it.contains(") T ")).then_some(()));
    }
}

/// Covers the frames that the panic has left, and gives the answer time to come.
#[inline(never)]
fn guard_the_stack(world: &World, target: Pid) {
    let canary = [0xa5_u8; 256 << 10];
    black_box(&canary);
    kill(target, Signal::SIGCONT).unwrap();
    for _ in 0..100 {
        _ = world.serve();
        thread::sleep(Duration::from_millis(2));
    }
    assert!(black_box(&canary).iter().all(|&byte| byte == 0xa5), "a dead frame was written");
}

/// Rank 0 makes a call that needs an answer from rank 1, which is stopped until the hook has
/// panicked. The call gets a dynamic window, and an address that rank 1 has attached.
fn writes_to_no_dead_frame(options: &str, call: fn(&Window, usize) -> Result<()>) -> Result<()> {
    if !is_rank() {
        return launch(options);
    }
    // SAFETY: the files deliver what they are given.
    let world = unsafe { World::init_with(Runtime) }?;
    let window = Window::dynamic(&world, &Hints::default())?;
    // SAFETY: the word is never freed.
    let address = unsafe { window.attach(Box::into_raw(Box::new(0_u64)).cast(), 8) }?;
    let [address, pid] = world.all_gather(&[address.displacement(), process::id() as usize])?[1];
    Runtime.all_gather(&[])?;
    if world.rank() == 0 {
        let target = Pid::from_raw(pid as i32);
        stop(target);
        on_idle(&[panic]);
        assert!(catch_unwind(AssertUnwindSafe(|| call(&window, address))).is_err());
        guard_the_stack(&world, target);
        let failure = world.barrier().unwrap_err().to_string();
        assert!(failure.contains("the idle hook has panicked"), "{failure}");
    }
    Runtime.all_gather(&[]).map(drop)
}

fn look_up(window: &Window, address: usize) -> Result<()> {
    window.lock(LockKind::Shared, 1, Assert::NO_CHECK)?;
    // SAFETY: so short an origin is copied.
    unsafe { window.put([1].as_ptr(), 1, 1, address) }
}

#[test]
fn in_the_wait_for_a_lock() -> Result<()> {
    writes_to_no_dead_frame(TCP, |window, _| window.lock(LockKind::Exclusive, 1, Assert::NONE))
}

#[test]
fn in_a_look_up_on_another_node() -> Result<()> {
    writes_to_no_dead_frame(TCP, look_up)
}

#[test]
fn in_a_look_up_on_this_node() -> Result<()> {
    writes_to_no_dead_frame("-n 2", look_up)
}

/// The hooks hold the reader back until the root has left the call and reused its buffer.
#[test]
fn in_a_broadcast_that_a_neighbour_has_yet_to_read() -> Result<()> {
    if !is_rank() {
        return launch("-n 2");
    }
    // SAFETY: the files deliver what they are given.
    let world = unsafe { World::init_with(Runtime) }?;
    let (mut values, meet_twice) = (vec![1_u8; 128 << 10], || (0..2).for_each(|_| meet()));
    world.broadcast(0, &mut values)?;
    if world.rank() == 0 {
        on_idle(&[meet_twice, panic]);
        assert!(catch_unwind(AssertUnwindSafe(|| world.broadcast(0, &mut values))).is_err());
        black_box(&mut values).fill(2);
        meet();
    } else {
        meet();
        on_idle(&[meet_twice]);
        assert!(world.broadcast(0, &mut values).is_err(), "it has received {}", values[0]);
    }
    Runtime.all_gather(&[]).map(drop)
}
