//! What the cases share: a record of wrong results, and shorthands.

use std::fmt::Debug;
use std::ops::Deref;
use std::panic::Location;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use bytemuck::Pod;
use farside::raw::Window;
use farside::{ErrorKind, Hints, Result, World};

/// How long a case waits for something that should happen by itself before it calls that wrong.
const PATIENCE: Duration = Duration::from_secs(30);

/// The world, and this rank's first complaint. A case goes on after a wrong result, so that the
/// ranks stay in step.
pub(crate) struct Check {
    world: World,
    complaint: OnceLock<String>,
}

impl Deref for Check {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Check {
    pub(crate) fn new(world: &World) -> Self {
        Self { world: world.clone(), complaint: OnceLock::new() }
    }

    pub(crate) fn into_complaint(self) -> String {
        self.complaint.into_inner().unwrap_or_default()
    }

    #[track_caller]
    pub(crate) fn complain(&self, what: impl FnOnce() -> String) {
        let place = Location::caller();
        self.complaint
            .get_or_init(|| format!("\n      rank {} at {place}: {}", self.rank(), what()));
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
            if started.elapsed() > PATIENCE {
                return self.complain(|| format!("nothing happened in {PATIENCE:?}"));
            }
            std::hint::spin_loop();
        }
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

    /// A window of `count` zeroed elements, addressed by element.
    pub(crate) fn window<T>(&self, count: usize) -> Result<Window> {
        Window::allocate(self, count * size_of::<T>(), size_of::<T>(), &Hints::default())
    }
}

/// Bytes that differ from place to place and from seed to seed.
pub(crate) fn pattern(seed: usize, bytes: usize) -> Vec<u8> {
    let word =
        |at: usize| ((at as u64 + 1) ^ ((seed as u64) << 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let words: Vec<u64> = (0..bytes.div_ceil(8)).map(word).collect();
    bytemuck::cast_slice(&words)[..bytes].to_vec()
}

/// Shorthands on a window of the raw API. The cases keep every buffer alive and untouched until
/// they have flushed, which is what the unsafe calls ask.
pub(crate) trait Shorthands {
    fn own<T: Pod>(&self) -> Vec<T>;
    fn load(&self, word: usize) -> u64;
    fn store<T: Pod>(&self, values: &[T]);
    fn send<T: Pod>(&self, values: &[T], target: usize, at: usize) -> Result<()>;
    fn fetch<T: Pod>(&self, into: &mut [T], target: usize, at: usize) -> Result<()>;
    fn add(&self, operand: u64, earlier: &mut u64, target: usize, at: usize) -> Result<()>;
    fn swap_if(&self, expected: u64, new: u64, target: usize, at: usize) -> Result<u64>;
}

impl Shorthands for Window {
    /// This rank's memory, by plain loads.
    fn own<T: Pod>(&self) -> Vec<T> {
        let bytes = self.bytes(self.group().rank()).expect("our own rank exists");
        // SAFETY: this is the window's memory, which nobody writes when a case reads it whole.
        bytemuck::pod_collect_to_vec(unsafe { std::slice::from_raw_parts(self.base(), bytes) })
    }

    /// A word of this rank's memory that others may be writing.
    fn load(&self, word: usize) -> u64 {
        // SAFETY: the cases name words inside their windows.
        let word =
            unsafe { std::sync::atomic::AtomicU64::from_ptr(self.base().cast::<u64>().add(word)) };
        // Acquire pairs with the fence that ends the writer's flush.
        word.load(std::sync::atomic::Ordering::Acquire)
    }

    fn store<T: Pod>(&self, values: &[T]) {
        // SAFETY: the cases store no more than their windows hold, while nobody else uses them.
        unsafe { self.base().copy_from(values.as_ptr().cast(), size_of_val(values)) };
    }

    fn send<T: Pod>(&self, values: &[T], target: usize, at: usize) -> Result<()> {
        // SAFETY: see the trait.
        unsafe { self.put(values.as_ptr().cast(), size_of_val(values), target, at) }
    }

    fn fetch<T: Pod>(&self, into: &mut [T], target: usize, at: usize) -> Result<()> {
        // SAFETY: see the trait.
        unsafe { self.get(into.as_mut_ptr().cast(), size_of_val(into), target, at) }
    }

    fn add(&self, operand: u64, earlier: &mut u64, target: usize, at: usize) -> Result<()> {
        // SAFETY: see the trait.
        unsafe { self.fetch_add(operand, earlier, target, at) }
    }

    /// Waits for the earlier value.
    fn swap_if(&self, expected: u64, new: u64, target: usize, at: usize) -> Result<u64> {
        let mut earlier = !expected;
        // SAFETY: the flush ends the loan of `earlier`.
        unsafe { self.compare_swap(expected, new, &raw mut earlier, target, at) }?;
        self.flush_local(target)?;
        Ok(earlier)
    }
}
