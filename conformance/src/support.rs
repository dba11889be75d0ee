//! What a case is given: its ranks, its kind of window, and a record of wrong results.

use std::fmt::Debug;
use std::ops::Deref;
use std::panic::Location;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use farside::{ErrorKind, Result};

use crate::fixture::{Fixture, Spare};
use crate::team::Team;
use crate::variants::{self, Variant};

/// How long a case waits for something that should happen by itself before it calls that wrong.
const TIMEOUT: Duration = Duration::from_secs(30);

/// One run of a case, and this rank's first complaint. A case goes on after a wrong result, so
/// that the ranks stay in step.
pub(crate) struct Check<'a> {
    team: &'a Team,
    pub(crate) variant: &'static Variant,
    stack: AtomicPtr<Spare>,
    subject: Mutex<String>,
    complaint: OnceLock<String>,
}

impl Deref for Check<'_> {
    type Target = Team;

    fn deref(&self) -> &Team {
        self.team
    }
}

impl<'a> Check<'a> {
    pub(crate) fn new(team: &'a Team, variant: &'static Variant, stack: *mut Spare) -> Self {
        let (subject, complaint) = Default::default();
        Self { team, variant, stack: stack.into(), subject, complaint }
    }

    /// A window of this run's variant with `count` zeroed elements, addressed by element.
    pub(crate) fn window<T>(&self, count: usize) -> Result<Fixture> {
        Fixture::new(self, self, count * size_of::<T>(), size_of::<T>(), &self.variant.hints())
    }

    /// Memory on the stack that outlives the case.
    pub(crate) fn stack(&self) -> *mut Spare {
        self.stack.load(Ordering::Relaxed)
    }

    /// Says what the case is trying now, for a complaint or an error to name.
    pub(crate) fn trying(&self, subject: impl Debug) {
        *self.subject.lock().expect("no case panics") = format!(", {subject:?}");
    }

    pub(crate) fn context(&self) -> String {
        let subject = self.subject.lock().expect("no case panics");
        format!("rank {} ({}{subject})", self.rank(), self.variant.name)
    }

    pub(crate) fn into_complaint(self) -> String {
        self.complaint.into_inner().unwrap_or_default()
    }

    #[track_caller]
    pub(crate) fn complain(&self, what: impl FnOnce() -> String) {
        let place = Location::caller();
        self.complaint.get_or_init(|| format!("\n      {} at {place}: {}", self.context(), what()));
    }

    #[track_caller]
    pub(crate) fn equal<T: PartialEq + Debug>(&self, got: T, right: T) {
        if got != right {
            self.complain(|| format!("got {got:?}, not {right:?}"));
        }
    }

    /// Like `equal`, but names only the first difference.
    #[track_caller]
    pub(crate) fn same<T: PartialEq + Debug>(&self, got: &[T], right: &[T]) {
        self.equal(got.len(), right.len());
        if got != right
            && let Some((at, (a, b))) = got.iter().zip(right).enumerate().find(|(_, (a, b))| a != b)
        {
            self.complain(|| format!("element {at} of {} is {a:?}, not {b:?}", got.len()));
        }
    }

    /// The call must fail in this way, and its message must go on from the cause to a cure.
    #[track_caller]
    pub(crate) fn refused<T>(&self, outcome: Result<T>, kind: ErrorKind) {
        match outcome {
            Err(error) if error.kind() == kind && error.to_string().contains("; ") => {}
            Err(error) => self.complain(|| format!("got {error:?}, not {kind:?} with a cure")),
            Ok(_) => self.complain(|| format!("the call succeeded instead of {kind:?}")),
        }
    }

    /// Stays outside the library until `has_happened`.
    #[track_caller]
    pub(crate) fn compute_until(&self, mut has_happened: impl FnMut() -> bool) {
        let started = Instant::now();
        while !has_happened() {
            if started.elapsed() > TIMEOUT {
                return self.complain(|| format!("nothing happened in {TIMEOUT:?}"));
            }
            std::hint::spin_loop();
        }
    }

    /// Sleeps outside the library until `origin` signals.
    #[track_caller]
    pub(crate) fn await_signal(&self, origin: usize) {
        self.sleep_until(|| self.take_signal(origin));
    }

    /// Like `compute_until`, but leaves the core to others.
    #[track_caller]
    pub(crate) fn sleep_until(&self, mut has_happened: impl FnMut() -> bool) {
        self.compute_until(|| {
            std::thread::sleep(Duration::from_micros(100));
            has_happened()
        });
    }

    /// The whole number that this variable holds on the first rank, or zero.
    pub(crate) fn setting(&self, variable: &str) -> Result<u64> {
        let given = std::env::var(variable).ok().filter(|it| !it.trim().is_empty());
        let mut number = [given.map_or(0, |given| {
            given.trim().parse().unwrap_or_else(|_| {
                self.complain(|| format!("{variable} is {given:?}; set it to a whole number"));
                0
            })
        })];
        self.broadcast(0, &mut number).map(|()| number[0])
    }

    /// All of `full` on the plain variant and a twentieth on the others, to keep the suite quick.
    pub(crate) fn repeats(&self, full: usize) -> usize {
        if variants::plain(self.variant) { full } else { full.div_ceil(20) }
    }

    /// Runs `round` until every rank has run it `rounds_min` times, so that ranks on a fast route
    /// contend with those on a slow one to the end. Gives the number of rounds of all together.
    pub(crate) fn contend(
        &self,
        rounds_min: usize,
        mut round: impl FnMut() -> Result<()>,
    ) -> Result<u64> {
        self.barrier()?;
        (0..rounds_min).try_for_each(|_| round())?;
        (0..self.size()).try_for_each(|rank| self.signal(rank))?;
        let (mut rounds, finished) = (rounds_min as u64, Instant::now());
        for rank in 0..self.size() {
            while !self.take_signal(rank) {
                round()?;
                rounds += 1;
                // The ranks that are behind may need this core, and a loop of compare-swaps over a
                // slow link needs a pause as long as its round trip.
                std::thread::sleep(Duration::from_micros(20) + finished.elapsed() / 20);
            }
        }
        Ok(self.all_gather(&rounds)?.iter().sum())
    }

    /// Runs `work` on that many threads at once, each with its number.
    pub(crate) fn on_threads(
        &self,
        threads: usize,
        work: impl Fn(usize) -> Result<()> + Sync,
    ) -> Result<()> {
        let work = &work;
        std::thread::scope(|scope| {
            let threads = Vec::from_iter((0..threads).map(|n| scope.spawn(move || work(n))));
            threads.into_iter().try_for_each(|thread| thread.join().expect("no case panics"))
        })
    }

    pub(crate) fn everyone(&self) -> Vec<usize> {
        (0..self.size()).collect()
    }

    pub(crate) fn next(&self) -> usize {
        (self.rank() + 1) % self.size()
    }

    pub(crate) fn previous(&self) -> usize {
        (self.rank() + self.size() - 1) % self.size()
    }

    pub(crate) fn last(&self) -> usize {
        self.size() - 1
    }
}

/// Long enough for other ranks to have run ahead, or gone to sleep in a wait.
pub(crate) fn dawdle() {
    std::thread::sleep(Duration::from_millis(10));
}

/// Bytes that differ from place to place and from seed to seed.
pub(crate) fn pattern(seed: usize, bytes: usize) -> Vec<u8> {
    let word =
        |at: usize| ((at as u64 + 1) ^ ((seed as u64) << 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let words: Vec<u64> = (0..bytes.div_ceil(8)).map(word).collect();
    bytemuck::cast_slice(&words)[..bytes].to_vec()
}
