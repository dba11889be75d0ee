//! Making a group without a call on any larger one.

use crate::agreement::exchange;
use crate::bootstrap::{self, Bootstrap};
use crate::engine::{Actor, Block, Control};
use crate::error::error;
use crate::group::Origin;
use crate::{Group, Result, World};

impl World {
    /// The group of just the ranks that `members` connects, numbered as it numbers them.
    /// Collective among those: one all-gather.
    ///
    /// # Safety
    /// The all-gather must deliver what the members gave. Once one of them has dropped the group,
    /// no other may begin a collective call on it.
    pub unsafe fn assemble(&self, members: &dyn Bootstrap) -> Result<Group> {
        let engine = self.engine();
        let (rank, size) = bootstrap::numbering(members)?;
        let own = engine.check_health().and_then(|()| Block::allocate(engine, size)).map(|block| {
            let card = (engine.agent.secret, engine.rank as u32, block.offset());
            (block, card)
        });
        let (block, cards) = exchange(own, |bytes| bootstrap::all_gather(members, bytes))?;
        if cards.iter().any(|&(job, ..)| job != engine.agent.secret) {
            return Err(error!(
                Argument,
                "the members belong to different jobs; start them all with one launch"
            ));
        }
        let peers = cards.iter().map(|&(_, peer, _)| peer).collect();
        let offsets = cards.iter().map(|&(.., offset)| offset).collect();
        Ok(Group::new(Control::new(block, rank, peers, offsets, Actor::Cpu), Origin::Assembled))
    }
}
