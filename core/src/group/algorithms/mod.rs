//! The algorithms of the collective calls.
//!
//! Every call begins with a meeting, which checks that the members agree and carries the data of a
//! short call. Long data then moves inside each node over a [`Board`], and between nodes from leader
//! to leader, by the algorithms of `ring`. Which way is taken, and so the order of a reduction,
//! follows from the arguments and the placement alone.

mod all_to_all;
mod board;
mod gather;
mod reduce;
mod ring;
mod transfer;

use std::sync::OnceLock;

use farside_sync::Words;

pub(super) use self::board::Board;
pub(super) use self::gather::running_sums;
use super::control::{Link, Placement, Rule, Terms};
use crate::Result;
use crate::error::error;

/// The most cargo that a meeting takes through shared memory, where a board is faster for more.
const NODE_CARGO_BYTES_MAX: usize = 2 << 10;
/// The most that it brings a leader over the network, where each further trip costs as much.
const NETWORK_CARGO_BYTES_MAX: usize = 64 << 10;
/// A larger buffer is freed when its call ends.
const KEPT_BYTES_MAX: usize = 1 << 20;

/// What a group keeps from call to call, so that short ones allocate nothing.
#[derive(Default)]
pub(super) struct Buffers {
    cargo: Vec<u8>,
    scratch: Scratch,
    /// Where each node's data begins, and then each neighbour's.
    bounds: Vec<usize>,
}

#[derive(Default)]
struct Scratch(Vec<u8>);

impl Scratch {
    /// So many bytes of any contents. Fresh ones take memory only where they are written.
    fn take(&mut self, bytes: usize) -> &mut [u8] {
        if self.0.len() < bytes {
            self.0 = vec![0; bytes];
        }
        &mut self.0[..bytes]
    }
}

/// One member's part in one collective call.
pub(super) struct Run<'a> {
    link: Link<'a>,
    placement: &'a Placement,
    board: &'a OnceLock<Board>,
    buffers: &'a mut Buffers,
}

impl<'a> Run<'a> {
    #[inline]
    pub(super) fn new(
        link: Link<'a>,
        board: &'a OnceLock<Board>,
        buffers: &'a mut Buffers,
    ) -> Self {
        Self { link, placement: link.control.placement(), board, buffers }
    }

    #[inline]
    fn rank(&self) -> usize {
        self.link.control.rank()
    }

    #[inline]
    fn size(&self) -> usize {
        self.link.control.members()
    }

    /// Whether a meeting can carry a call that moves so much up or down a node's tree, and so much
    /// to each leader.
    #[inline]
    fn is_short(&self, tree_bytes: usize, leader_bytes: usize) -> bool {
        if self.placement.nodes() == 1 {
            return leader_bytes <= NODE_CARGO_BYTES_MAX;
        }
        leader_bytes <= NETWORK_CARGO_BYTES_MAX
            && (tree_bytes <= NODE_CARGO_BYTES_MAX || !self.placement.shares_nodes())
    }

    pub(super) async fn barrier(&mut self) -> Result<()> {
        self.meet(Terms::default(), Rule::NONE, &[]).await
    }

    /// Leaves everyone's cargo in the buffers.
    async fn meet(&mut self, terms: Terms, rule: Rule<'_>, ours: &[u8]) -> Result<()> {
        ours.clone_into(&mut self.buffers.cargo);
        if self.link.meet(terms, rule, &mut self.buffers.cargo).await? {
            return Ok(());
        }
        Box::pin(self.link.settle(Ok(()))).await?;
        Err(error!(
            Mismatch,
            "the ranks gave {:?} different roots, lengths, types or operations; use the same",
            self.link.call
        ))
    }

    /// Takes the place of a call whose arguments are wrong, so that it fails on every member.
    pub(super) async fn refuse<T>(&mut self, error: crate::Error) -> Result<T> {
        self.link.confirm(Err(error)).await
    }

    /// The meeting of a long call.
    async fn begin(&mut self, terms: Terms) -> Result<&'a Board> {
        self.meet(terms, Rule::NONE, &[]).await?;
        self.board().await
    }

    /// The first call that needs the nodes' boards makes them.
    async fn board(&self) -> Result<&'a Board> {
        if let Some(board) = self.board.get() {
            return Ok(board);
        }
        let board = Box::pin(Board::open(self.link)).await?;
        Ok(self.board.get_or_init(|| board))
    }
}

impl Drop for Run<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.buffers.scratch.0.len() > KEPT_BYTES_MAX {
            self.buffers.scratch = Scratch::default();
        }
    }
}
