//! The ranks that run a case, and signals between them.

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};

use farside::raw::{Assert, Window};
use farside::{Group, Hints, Result, World};

/// The fewest ranks that every case can run on. A team has up to twice as many, less one.
const TEAM_RANKS: usize = 4;

/// How many teams a job has.
pub(crate) fn count(ranks: usize) -> usize {
    (ranks / TEAM_RANKS).max(1)
}

/// Deals each node's ranks out in twos, so that teams use both shared memory and the network.
/// `places` gives each rank's node, and its number there.
fn team_of(rank: usize, places: &[[usize; 2]]) -> u32 {
    let turn = |&[node, number]: &[usize; 2]| (number / 2, node, number);
    let before = places.iter().filter(|place| turn(place) < turn(&places[rank])).count();
    (before / TEAM_RANKS).min(count(places.len()) - 1) as u32
}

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
    /// This rank's team, and that part of it which is on this node.
    pub(crate) fn and_its_node(world: &World, neighbours: &Group) -> Result<(Self, Self)> {
        let places = world.all_gather(&[neighbours.world_rank(0)?, neighbours.rank()])?;
        let team =
            world.split(Some(team_of(world.rank(), &places)), 0)?.expect("a colour was given");
        let node = team.split_by_node()?;
        Ok((Self::of(&team, node.size() == team.size())?, Self::of(&node, true)?))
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

#[cfg(test)]
mod tests {
    use super::team_of;

    #[test]
    fn teams_have_four_ranks_or_more_from_two_nodes_or_more() {
        let teams = |ranks: usize, ranks_per_node: usize| {
            let places: Vec<_> =
                (0..ranks).map(|r| [r / ranks_per_node, r % ranks_per_node]).collect();
            (0..ranks).map(|rank| team_of(rank, &places)).collect::<Vec<_>>()
        };
        assert_eq!(teams(7, 2), [0; 7]);
        assert_eq!(teams(8, 4), [0, 0, 1, 1, 0, 0, 1, 1]);
        assert_eq!(teams(9, 1), [0, 0, 0, 0, 1, 1, 1, 1, 1]);
    }
}
