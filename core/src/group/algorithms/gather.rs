//! Broadcasts and gathers.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::ring::Ring;
use super::{Board, Buffers, Run};
use crate::Result;
use crate::group::control::{Rule, Terms, take_part};

/// Only the root's cargo has any bytes.
const FROM_ROOT: Rule<'_> = Rule::Merge(&|known, news| {
    if known.is_empty() {
        known.extend_from_slice(news);
    }
});

impl Run<'_> {
    pub(crate) async fn broadcast(&mut self, root: usize, values: &mut [u8]) -> Result<()> {
        let (link, placement, bytes) = (self.link, self.placement, values.len());
        let (terms, is_root) = (Terms::new(root, bytes), root == self.rank());
        if self.is_short(bytes, bytes) {
            self.meet(terms, FROM_ROOT, if is_root { values } else { &[] }).await?;
            if !is_root {
                values.copy_from_slice(&self.buffers.cargo);
            }
            return Ok(());
        }
        let (board, (node, place)) = (self.begin(terms).await?, placement.find(root));
        if node == placement.node {
            board.scatter(link, (place, bytes), 0, values).await?;
        }
        if placement.place == 0 {
            Ring::of_leaders(link).broadcast(node, values).await?;
        }
        if node != placement.node {
            board.scatter(link, (0, bytes), 0, values).await?;
        }
        Ok(())
    }

    /// Joins parts of one length at `root`, or with none everywhere. Elsewhere `all` is empty.
    pub(crate) async fn gather(
        &mut self,
        root: Option<usize>,
        ours: &[u8],
        all: &mut [u8],
    ) -> Result<()> {
        let (terms, bytes) = (Terms::new(root.unwrap_or(0), ours.len()), ours.len());
        let total = bytes.saturating_mul(self.size());
        if !self.is_short(total, total) {
            let board = self.begin(terms).await?;
            return self.gather_long(board, root, ours, all, |member| member * bytes).await;
        }
        self.meet(terms, Rule::Gather { has_lengths: false }, ours).await?;
        if !all.is_empty() {
            self.placement.sort(&self.buffers.cargo, bytes, all);
        }
        Ok(())
    }

    /// Joins parts of different lengths everywhere. `bounds` says where each begins in `all`, and
    /// where the last ends.
    pub(crate) async fn gather_parts(
        &mut self,
        ours: &[u8],
        bounds: &[usize],
        all: &mut [u8],
    ) -> Result<()> {
        let terms = Terms { bytes: FxBuildHasher.hash_one(bounds), ..Terms::default() };
        if !self.is_short(all.len(), all.len()) {
            let board = self.begin(terms).await?;
            return self.gather_long(board, None, ours, all, |member| bounds[member]).await;
        }
        let cargo = postcard::to_stdvec(ours).expect("bytes serialise");
        self.meet(terms, Rule::Gather { has_lengths: true }, &cargo).await?;
        let mut rest = &self.buffers.cargo[..];
        self.placement.for_each_heard(|_, member| {
            all[bounds[member]..bounds[member + 1]].copy_from_slice(take_part(&mut rest));
        });
        Ok(())
    }

    /// The same, where no member knows the others' lengths.
    pub(crate) async fn all_gather_parts(&mut self, ours: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut lengths = vec![0_usize; self.size()];
        self.gather(None, &ours.len().to_ne_bytes(), bytemuck::cast_slice_mut(&mut lengths))
            .await?;
        let bounds = Vec::from_iter(running_sums(0, lengths.into_iter()));
        let mut all = vec![0; bounds[self.size()]];
        self.gather_parts(ours, &bounds, &mut all).await?;
        Ok(bounds.windows(2).map(|part| all[part[0]..part[1]].to_vec()).collect())
    }

    /// `start` says where each member's part begins in `all`, and where the last ends.
    async fn gather_long(
        &mut self,
        board: &Board,
        root: Option<usize>,
        ours: &[u8],
        all: &mut [u8],
        start: impl Fn(usize) -> usize,
    ) -> Result<()> {
        let (link, placement, total) = (self.link, self.placement, start(self.size()));
        let (nodes, neighbours) = (placement.nodes(), placement.neighbours());
        let length = |member: &u32| start(*member as usize + 1) - start(*member as usize);
        let Buffers { scratch, bounds, .. } = &mut *self.buffers;
        let node_bytes = |node| placement.members_on(node).iter().map(length).sum();
        bounds.clear();
        bounds.extend(running_sums(0, (0..nodes).map(node_bytes)));
        bounds.extend(running_sums(bounds[placement.node], neighbours.iter().map(length)));
        let (by_node, by_place) = bounds.split_at(nodes + 1);

        // The parts travel in the order of the nodes.
        let (keeps, is_leader) = (!all.is_empty(), nodes > 1 && placement.place == 0);
        let is_sorted = keeps && placement.is_in_blocks();
        let joined = match is_sorted {
            true => &mut *all,
            false => scratch.take(if keeps || is_leader { total } else { 0 }),
        };
        let collects = if nodes > 1 { is_leader } else { keeps };
        let mut take = |place: usize, offset: usize, piece: &[u8]| {
            if collects {
                joined[by_place[place] + offset..][..piece.len()].copy_from_slice(piece);
            }
        };
        take(placement.place, 0, ours);
        board.share(link, ours, |place| length(&neighbours[place]), take).await?;
        let root = root.map(|root| placement.find(root));
        let (ring, bound) = (Ring::of_leaders(link), |node: usize| by_node[node]);
        match root {
            _ if !is_leader => {}
            Some((node, _)) => ring.gather(node, joined, bound).await?,
            None => ring.all_gather(joined, bound, None).await?,
        }
        if nodes > 1 && root.is_none_or(|(node, place)| node == placement.node && place > 0) {
            board.scatter(link, (0, total), 0, joined).await?;
        }
        if keeps && !is_sorted {
            let mut rest = &*scratch.take(total);
            for part in placement.by_node().map(|member| start(member)..start(member + 1)) {
                all[part.clone()].copy_from_slice(rest.split_off(..part.len()).expect("all came"));
            }
        }
        Ok(())
    }
}

/// Where each of these lengths begins, counting from `first`, and where the last ends.
pub(crate) fn running_sums(
    first: usize,
    lengths: impl Iterator<Item = usize>,
) -> impl Iterator<Item = usize> {
    let add = |sum: &mut usize, length| Some(std::mem::replace(sum, sum.saturating_add(length)));
    lengths.chain([0]).scan(first, add)
}
