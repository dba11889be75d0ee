//! Which members of a group are on which node, and so who meets whom in a collective call.

use std::sync::Arc;

use farside_sync::schedule::Schedule;
use rustc_hash::FxHashMap;

use crate::worker::Worker;

/// A group's nodes are numbered in the order of their first members, which are their *leaders*.
pub(crate) struct Placement {
    table: Table,
    /// This member's node, and its place among the members there.
    pub(crate) node: usize,
    pub(crate) place: usize,
    members: usize,
    pub(crate) schedule: Schedule,
}

enum Table {
    /// The members are the job's ranks in their order, so the node's table serves.
    Job(Arc<Worker>),
    /// The members by node, and where each node's begin and the last one's end.
    Own { members: Box<[u32]>, starts: Box<[u32]> },
}

impl Table {
    fn new(worker: &Worker, peers: &[u32]) -> Self {
        let mut leaders = FxHashMap::default();
        let lead = |(&peer, member)| {
            (*leaders.entry(worker.node_of(peer as usize)).or_insert(member), member)
        };
        let mut all: Vec<(u32, u32)> = peers.iter().zip(0..).map(lead).collect();
        all.sort_unstable();
        let starts = all.iter().zip(0..).filter(|((leader, member), _)| leader == member);
        let starts = starts.map(|(_, start)| start).chain([all.len() as u32]).collect();
        Self::Own { members: all.iter().map(|&(_, member)| member).collect(), starts }
    }

    #[inline]
    fn nodes(&self) -> usize {
        match self {
            Self::Job(worker) => worker.nodes().count(),
            Self::Own { starts, .. } => starts.len() - 1,
        }
    }

    #[inline]
    fn members_on(&self, node: usize) -> &[u32] {
        match self {
            Self::Job(worker) => worker.nodes().ranks_on(node),
            Self::Own { members, starts } => {
                &members[starts[node] as usize..starts[node + 1] as usize]
            }
        }
    }

    fn find(&self, member: usize) -> (usize, usize) {
        let on = |node| Some((node, self.members_on(node).binary_search(&(member as u32)).ok()?));
        match self {
            Self::Job(worker) => on(worker.nodes().node_of(member)),
            Self::Own { .. } => (0..self.nodes()).find_map(on),
        }
        .expect("every member is on a node")
    }
}

impl Placement {
    /// For the member `rank` among those with these ranks in the world.
    pub(super) fn new(worker: &Arc<Worker>, rank: usize, peers: &[u32]) -> Self {
        let is_job = peers.iter().copied().eq(0..worker.size() as u32);
        let table = if is_job { Table::Job(worker.clone()) } else { Table::new(worker, peers) };
        let ((node, place), members) = (table.find(rank), peers.len());
        let leader = |node| table.members_on(node)[0] as usize;
        let schedule = match table.nodes() {
            1 => Schedule::flat(rank, members),
            nodes => Schedule::new((place, table.members_on(node)), (node, nodes), leader),
        };
        Self { table, node, place, members, schedule }
    }

    #[inline]
    pub(crate) fn nodes(&self) -> usize {
        self.table.nodes()
    }

    /// In rising order.
    #[inline]
    pub(crate) fn members_on(&self, node: usize) -> &[u32] {
        self.table.members_on(node)
    }

    /// The members on this node.
    pub(crate) fn neighbours(&self) -> &[u32] {
        self.members_on(self.node)
    }

    /// A member's node, and its place there.
    pub(crate) fn find(&self, member: usize) -> (usize, usize) {
        self.table.find(member)
    }

    /// All members, node after node.
    pub(crate) fn by_node(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes()).flat_map(|node| self.members_on(node)).map(|&member| member as usize)
    }

    /// Whether that is also the order of their ranks.
    pub(crate) fn is_in_blocks(&self) -> bool {
        let is_run = |run: &[u32]| (run[run.len() - 1] - run[0]) as usize == run.len() - 1;
        (0..self.nodes()).all(|node| is_run(self.members_on(node)))
    }

    /// Whether any two members are on one node.
    #[inline]
    pub(crate) fn shares_nodes(&self) -> bool {
        self.nodes() < self.members
    }

    /// This member's party in a barrier, and the number of parties. They are the nodes, but in a
    /// group on one node each member is its own, which takes the fewest steps.
    #[inline]
    pub(crate) fn parties(&self) -> (usize, usize) {
        match self.nodes() {
            1 => (self.place, self.members),
            nodes => (self.node, nodes),
        }
    }

    /// This member's parent and children in a tree of all: a binomial one of the leaders, with one
    /// of its node's members below each.
    pub(super) fn tree(&self) -> (Option<usize>, impl Iterator<Item = usize>) {
        let leader = |node| self.members_on(node)[0] as usize;
        let neighbour = |place: usize| self.neighbours()[place] as usize;
        let above = |own: usize| own.checked_ilog2().map(|round| own - (1 << round));
        let below = |own: usize, size: usize| {
            let steps = (0..usize::BITS - 1).map(|round| 1 << round).filter(move |&it| it > own);
            steps.map(move |step| own + step).take_while(move |&it| it < size)
        };
        let parent = above(self.place).map(neighbour).or_else(|| above(self.node).map(leader));
        let far = below(self.node, if self.place == 0 { self.nodes() } else { 0 }).map(leader);
        (parent, far.chain(below(self.place, self.neighbours().len()).map(neighbour)))
    }

    /// The members of each party in the order in which this one hears of them: its own, and then
    /// backwards round the ring.
    #[inline]
    pub(crate) fn as_heard(&self) -> impl Iterator<Item = &[u32]> {
        let (own, parties) = self.parties();
        let flat = (self.nodes() == 1).then(|| self.members_on(0));
        let party = move |party: usize| match flat {
            Some(members) => std::slice::from_ref(&members[party]),
            None => self.members_on(party),
        };
        (0..own + 1).rev().chain((own + 1..parties).rev()).map(party)
    }

    /// Visits all members in that order, each with its place in it.
    #[inline(always)]
    pub(crate) fn for_each_heard(&self, mut visit: impl FnMut(usize, usize)) {
        let mut index = 0;
        self.as_heard().for_each(|party| {
            for &member in party {
                visit(index, member as usize);
                index += 1;
            }
        });
    }

    /// Copies parts of `bytes` each from the order of hearing into that of the ranks.
    #[inline]
    pub(crate) fn sort(&self, heard: &[u8], bytes: usize, sorted: &mut [u8]) {
        self.for_each_heard(|index, member| {
            let part = &heard[index * bytes..][..bytes];
            sorted[member * bytes..][..bytes].copy_from_slice(part);
        });
    }
}
