//! All-to-all exchanges.
//!
//! Between nodes, short parts go through the leaders, so that each pair of nodes has one message.
//! Long ones go straight to their members, where a leader would only add copies.

use bytemuck::Pod;

use super::gather::running_sums;
use super::ring::Ring;
use super::{Board, Buffers, Run};
use crate::Result;
use crate::data::reduce::{Element, Fold, Op};
use crate::group::control::{Rule, Terms};

/// Up to this length, a leader copies a part faster than a member could send it.
const BUNDLED_BYTES_MAX: usize = 512;
const COUNT_BYTES: usize = size_of::<usize>();

impl Run<'_> {
    /// Both buffers have a part of one length for each member.
    pub(crate) async fn all_to_all(&mut self, sent: &[u8], received: &mut [u8]) -> Result<()> {
        let (placement, row) = (self.placement, sent.len());
        let (terms, bytes) = (Terms::new(0, row), row / self.size());
        let table = row.saturating_mul(self.size());
        // A meeting brings everyone all the parts, which pays only while they are few.
        if row == 0 || (bytes <= BUNDLED_BYTES_MAX && self.is_short(table, table)) {
            self.meet(terms, Rule::Gather { has_lengths: false }, sent).await?;
            let own = self.rank() * bytes;
            placement.for_each_heard(|index, member| {
                let part = &self.buffers.cargo[index * row + own..][..bytes];
                received[member * bytes..][..bytes].copy_from_slice(part);
            });
            return Ok(());
        }
        let board = self.begin(terms).await?;
        if bytes <= BUNDLED_BYTES_MAX && placement.nodes() > 1 && placement.shares_nodes() {
            return self.all_to_all_by_node(board, sent, received).await;
        }
        let part = |member| member * bytes..(member + 1) * bytes;
        self.all_to_all_directly(board, (|to| &sent[part(to)], bytes), received, |all, from| {
            &mut all[part(from)]
        })
        .await
    }

    /// The same for parts of any lengths, which the receivers need not know.
    pub(crate) async fn all_to_all_parts<T: Pod>(&mut self, sent: &[&[T]]) -> Result<Vec<Vec<T>>> {
        let longest = sent.iter().map(|part| size_of_val(*part)).max().unwrap_or(0);
        let (terms, fold) = (Terms::new(0, size_of::<T>()), Fold::new(Element::U64, Op::Max, 8)?);
        self.meet(terms, Rule::Fold(fold), &longest.to_ne_bytes()).await?;
        let longest: usize = bytemuck::pod_read_unaligned(&self.buffers.cargo);

        // Short parts travel behind their counts, padded to one length.
        let is_padded = COUNT_BYTES + longest <= BUNDLED_BYTES_MAX;
        let slot_bytes = COUNT_BYTES + if is_padded { longest } else { 0 };
        let [mut ours, mut theirs] = [(); 2].map(|()| vec![0; slot_bytes * sent.len()]);
        for (slot, part) in ours.chunks_mut(slot_bytes).zip(sent) {
            let (count, room) = slot.split_at_mut(COUNT_BYTES);
            count.copy_from_slice(&part.len().to_ne_bytes());
            if is_padded {
                room[..size_of_val(*part)].copy_from_slice(bytemuck::cast_slice(part));
            }
        }
        self.all_to_all(&ours, &mut theirs).await?;
        let unpack = |slot: &[u8]| {
            let (count, room) = slot.split_at(COUNT_BYTES);
            let mut part = bytemuck::zeroed_vec::<T>(bytemuck::pod_read_unaligned(count));
            if is_padded {
                let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut part);
                bytes.copy_from_slice(&room[..bytes.len()]);
            }
            part
        };
        let mut received: Vec<_> = theirs.chunks(slot_bytes).map(unpack).collect();
        if !is_padded {
            let (board, sent) = (self.board().await?, |to: usize| bytemuck::cast_slice(sent[to]));
            self.all_to_all_directly(board, (sent, longest), &mut received, |all, from| {
                bytemuck::cast_slice_mut(&mut all[from])
            })
            .await?;
        }
        Ok(received)
    }

    async fn all_to_all_directly<'s, R: ?Sized>(
        &self,
        board: &Board,
        (sent, longest): (impl Fn(usize) -> &'s [u8], usize),
        received: &mut R,
        part: impl Fn(&mut R, usize) -> &mut [u8],
    ) -> Result<()> {
        let (link, rank, neighbours) = (self.link, self.rank(), self.placement.neighbours());
        let member = |place: usize| neighbours[place] as usize;
        part(received, rank).copy_from_slice(sent(rank));
        board
            .all_to_all(link, (|to| sent(member(to)), longest), received, |all, from| {
                part(all, member(from))
            })
            .await?;
        if self.placement.nodes() == 1 {
            return Ok(());
        }
        let is_far = |member: usize| neighbours.binary_search(&(member as u32)).is_err();
        let sent = |to| if is_far(to) { sent(to) } else { &[] };
        Ring::of_all(link)
            .all_to_all(
                sent,
                received,
                |all, from| if is_far(from) { part(all, from) } else { &mut [] },
            )
            .await
    }

    async fn all_to_all_by_node(
        &mut self,
        board: &Board,
        sent: &[u8],
        received: &mut [u8],
    ) -> Result<()> {
        let (link, placement, row) = (self.link, self.placement, sent.len());
        let (bytes, rows) = (row / self.size(), placement.neighbours().len());
        let (table, lengths) = (rows * row, |place| if place > 0 { row } else { 0 });
        if placement.place > 0 {
            board.share(link, sent, lengths, |_, _, _| ()).await?;
            return board.scatter(link, (0, table), placement.place * row, received).await;
        }
        let Buffers { scratch, bounds, .. } = &mut *self.buffers;
        let (front, back) = scratch.take(2 * table).split_at_mut(table);
        front[..row].copy_from_slice(sent);
        let take = |place: usize, offset: usize, piece: &[u8]| {
            front[place * row + offset..][..piece.len()].copy_from_slice(piece);
        };
        board.share(link, &[], lengths, take).await?;

        // A bundle has a run of parts for each receiver, in the order of their senders.
        let cell = |place: usize, member: usize| place * row + member * bytes;
        let leaving = placement.by_node().flat_map(|to| (0..rows).map(move |from| cell(from, to)));
        for (part, cell) in back.chunks_mut(bytes).zip(leaving) {
            part.copy_from_slice(&front[cell..][..bytes]);
        }
        let parties = (0..placement.nodes()).map(|node| placement.members_on(node));
        bounds.clear();
        bounds.extend(running_sums(0, parties.clone().map(|it| it.len() * rows * bytes)));
        let bundle = |node: usize| bounds[node]..bounds[node + 1];
        front[bundle(placement.node)].copy_from_slice(&back[bundle(placement.node)]);
        Ring::of_leaders(link)
            .all_to_all(|to| &back[bundle(to)], front, |all, from| &mut all[bundle(from)])
            .await?;
        let runs = parties.flat_map(|party| (0..rows).map(move |to| (to, party)));
        let arriving =
            runs.flat_map(|(to, party)| party.iter().map(move |&it| cell(to, it as usize)));
        for (part, cell) in front.chunks(bytes).zip(arriving) {
            back[cell..][..bytes].copy_from_slice(part);
        }
        received.copy_from_slice(&back[..row]);
        board.scatter(link, (0, table), 0, back).await
    }
}
