//! Gives the ranks their turns.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use crate::Network;

const TICK: Duration = Duration::from_micros(10);
/// A job that takes longer counts as stuck.
const TICKS_MAX: u32 = 20_000;
const STACK_BYTES: usize = 512 << 10;

#[derive(Clone, Copy)]
struct Turn {
    rank: usize,
    yielder: *const Yielder<(), ()>,
}

thread_local! {
    static TURN: Cell<Option<Turn>> = const { Cell::new(None) };
    static TICKS: Cell<u32> = const { Cell::new(0) };
}

/// The rank whose own code this thread is running. None inside the simulator, so that an allocator
/// can tell whose memory it hands out.
pub fn running_rank() -> Option<usize> {
    TURN.get().map(|turn| turn.rank)
}

/// The simulated time, if the caller is a simulated rank.
pub fn now() -> Option<Duration> {
    TURN.get().map(|_| TICK * TICKS.get())
}

/// The number of the present tick in this thread's job, from one.
pub fn ticks() -> u64 {
    TICKS.get().into()
}

/// Returns in the next tick. False, at once, if the caller is no simulated rank.
pub fn pass_turn() -> bool {
    let Some(Turn { yielder, .. }) = TURN.get() else { return false };
    // SAFETY: a turn is set only while its coroutine runs, and the yielder lives on that stack.
    as_simulator(|| unsafe { &*yielder }.suspend(()));
    true
}

pub(super) fn as_simulator<T>(work: impl FnOnce() -> T) -> T {
    let turn = TURN.take();
    let outcome = work();
    TURN.set(turn);
    outcome
}

impl Network {
    /// Runs `program` on every rank, and gives what each returned.
    ///
    /// # Panics
    /// If a rank does, or the job is stuck. It prints the conditions that replay this.
    pub fn run<T>(&self, program: impl Fn(usize) -> T) -> Vec<T> {
        self.run_threads(1, |rank, _| program(rank))
    }

    /// The same with so many coroutines for each rank, which `program` is told apart by a number. The
    /// outcomes are in the order of those numbers, and then of the ranks.
    pub fn run_threads<T>(&self, threads: usize, program: impl Fn(usize, usize) -> T) -> Vec<T> {
        catch_unwind(AssertUnwindSafe(|| self.take_turns(threads, &program))).unwrap_or_else(
            |panic| {
                TURN.set(None);
                eprintln!("{} simulated ranks failed under {:?}", self.ranks(), self.conditions());
                resume_unwind(panic)
            },
        )
    }

    fn take_turns<T>(&self, threads: usize, program: &impl Fn(usize, usize) -> T) -> Vec<T> {
        let ranks = self.ranks();
        let start = |number| {
            let rank = number % ranks;
            let stack = DefaultStack::new(STACK_BYTES).expect("there is room for a stack");
            let body = move |yielder: &Yielder<(), ()>, ()| {
                TURN.set(Some(Turn { rank, yielder }));
                let outcome = program(rank, number / ranks);
                TURN.set(None);
                outcome
            };
            // SAFETY: no coroutine is resumed or unwound after this function has ended.
            (number, unsafe { Coroutine::with_stack_unchecked(stack, body) })
        };
        // Leaked by a panic: a rank that was unwound would wait for the others in its destructors.
        let mut running = ManuallyDrop::new((0..threads * ranks).map(start).collect::<Vec<_>>());
        let mut outcomes: Vec<_> = running.iter().map(|_| None).collect();
        for tick in 1..=TICKS_MAX {
            TICKS.set(tick);
            let dead = self.with(|state| {
                state.tick();
                state.random.shuffle(&mut running);
                state.dead_rank().filter(|&dead| running.iter().any(|it| it.0 % ranks != dead))
            });
            running.retain_mut(|(number, coroutine)| {
                if dead == Some(*number % ranks) {
                    return true;
                }
                if let CoroutineResult::Return(outcome) = coroutine.resume(()) {
                    outcomes[*number] = Some(outcome);
                }
                !coroutine.done()
            });
            if running.is_empty() {
                drop(ManuallyDrop::into_inner(running));
                return outcomes.into_iter().flatten().collect();
            }
        }
        let (stuck, one) = (running.len(), running[0].0 % ranks);
        panic!("{stuck} coroutines are stuck after {TICKS_MAX} ticks, rank {one} among them");
    }
}
