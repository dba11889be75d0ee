//! The ranks that run a case, and signals between them.

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};

use farside::raw::{Assert, Window};
use farside::{Group, Hints, Result, World};

/// A group whose members can signal each other. The receiver makes no call for that, so a case
/// can prove that something happened while a rank stayed outside the library.
pub(crate) struct Team {
    /// Word `r` counts the signals from rank `r`.
    flags: Window,
    sent: Vec<AtomicU64>,
    taken: Vec<AtomicU64>,
    pub(crate) is_one_node: bool,
}

impl Deref for Team {
    type Target = Group;

    fn deref(&self) -> &Group {
        self.flags.group()
    }
}

impl Team {
    pub(crate) fn world_and_node(world: &World) -> Result<(Self, Self)> {
        Ok((Self::of(world, world.provider() == "shm")?, Self::of(&world.split_by_node()?, true)?))
    }

    fn of(group: &Group, is_one_node: bool) -> Result<Self> {
        let flags = Window::allocate(group, 8 * group.size(), 8, &Hints::default())?;
        flags.lock_all(Assert::NO_CHECK)?;
        let zeros = || (0..group.size()).map(|_| AtomicU64::new(0)).collect();
        Ok(Self { flags, sent: zeros(), taken: zeros(), is_one_node })
    }

    pub(crate) fn disband(self) -> Result<()> {
        self.flags.unlock_all()?;
        self.flags.free()
    }

    pub(crate) fn signal(&self, target: usize) -> Result<()> {
        let count = self.sent[target].fetch_add(1, Ordering::Relaxed) + 1;
        // SAFETY: `count` outlives the flush.
        unsafe { self.flags.put((&raw const count).cast(), 8, target, self.rank()) }?;
        self.flags.flush(target)
    }

    /// Takes the next signal from `origin`, if it has come.
    pub(crate) fn take_signal(&self, origin: usize) -> bool {
        let taken = &self.taken[origin];
        // SAFETY: the window is aligned and has a word for each rank, as `taken` has.
        let flag = unsafe { AtomicU64::from_ptr(self.flags.base().cast::<u64>().add(origin)) };
        // Acquire pairs with the fence that ends the origin's flush.
        let has_come = flag.load(Ordering::Acquire) > taken.load(Ordering::Relaxed);
        taken.fetch_add(has_come.into(), Ordering::Relaxed);
        has_come
    }
}
