//! Which ranks are on which node.

use std::slice;

/// The job's ranks, divided into nodes. Those are numbered in the order of their lowest ranks.
///
/// Its words lie in the node's shared memory. They are each rank's node, the ranks in the order of
/// their nodes, the number of nodes, and then where each node's ranks begin and the last one's end.
pub(crate) struct Nodes {
    words: *mut u32,
    ranks: usize,
}

impl Nodes {
    pub(super) fn words(ranks: usize) -> usize {
        3 * ranks + 2
    }

    /// # Safety
    /// So many [`words`](Self::words) outlive it. They are zeroes until one rank fills them.
    pub(super) unsafe fn at(words: *mut u32, ranks: usize) -> Self {
        Self { words, ranks }
    }

    /// `leaders` has, for each rank, the lowest rank of its node.
    ///
    /// # Safety
    /// No rank uses the words meanwhile.
    pub(super) unsafe fn fill(&self, leaders: impl Iterator<Item = u32>) {
        // SAFETY: the same contract.
        let words = unsafe { slice::from_raw_parts_mut(self.words, Self::words(self.ranks)) };
        let (node_of, rest) = words.split_at_mut(self.ranks);
        let (by_node, [count, starts @ ..]) = rest.split_at_mut(self.ranks) else { unreachable!() };
        for (rank, leader) in leaders.map(|leader| leader as usize).enumerate() {
            node_of[rank] = if leader == rank { *count } else { node_of[leader] };
            *count += u32::from(leader == rank);
            starts[node_of[rank] as usize] += 1;
        }
        // Each node's end, from which its ranks are placed backwards.
        (1..=*count as usize).for_each(|node| starts[node] += starts[node - 1]);
        for (rank, &node) in node_of.iter().enumerate().rev() {
            starts[node as usize] -= 1;
            by_node[starts[node as usize] as usize] = rank as u32;
        }
    }

    #[inline(always)]
    fn all(&self) -> &[u32] {
        // SAFETY: they are live, and have been filled for good.
        unsafe { slice::from_raw_parts(self.words, Self::words(self.ranks)) }
    }

    pub(crate) fn count(&self) -> usize {
        self.all()[2 * self.ranks] as usize
    }

    #[inline]
    pub(crate) fn node_of(&self, rank: usize) -> usize {
        self.all()[..self.ranks][rank] as usize
    }

    /// In rising order. The first is the node's *leader*.
    #[inline]
    pub(crate) fn ranks_on(&self, node: usize) -> &[u32] {
        let starts = &self.all()[2 * self.ranks + 1..][..=self.count()];
        &self.all()[self.ranks..][starts[node] as usize..starts[node + 1] as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scattered_ranks_are_grouped_in_the_order_of_their_leaders() {
        for (leaders, expected) in [
            (&[0, 1, 0, 3, 1, 0][..], &[&[0, 2, 5][..], &[1, 4], &[3]][..]),
            (&[0, 1], &[&[0], &[1]]),
            (&[0], &[&[0]]),
        ] {
            let mut words = vec![0; Nodes::words(leaders.len())];
            // SAFETY: the words outlive it, and only it uses them.
            let nodes = unsafe { Nodes::at(words.as_mut_ptr(), leaders.len()) };
            // SAFETY: as above.
            unsafe { nodes.fill(leaders.iter().copied()) };
            assert_eq!(Vec::from_iter((0..nodes.count()).map(|it| nodes.ranks_on(it))), expected);
            for rank in 0..leaders.len() {
                assert!(expected[nodes.node_of(rank)].contains(&(rank as u32)));
            }
        }
    }
}
