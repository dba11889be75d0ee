//! Making a group by a call of its own members alone.
//!
//! They gather each other's blocks by Bruck's algorithm, in a stream of the parent's that is named
//! after the list of members. So several can form at once, and beside calls on the parent.

use std::hash::BuildHasher;
use std::time::Duration;

use farside_profile::{Cause, Reason};
use farside_sync::Words;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::control::{Call, Control, Link, Members, Tag};
use super::{Group, Origin};
use crate::Result;
use crate::error::error;
use crate::job::block::Block;

/// No block lies here.
const FAILED: u32 = 0;
/// After so long, a member asks the one that it waits for to say if it leaves the job instead.
const PATIENCE: Duration = Duration::from_secs(1);

impl Group {
    /// The group of these members, numbered in this order. Collective among those only, which must
    /// all give the same list: members with different lists wait for each other.
    pub fn subgroup(&self, members: &[usize]) -> Result<Group> {
        let (job, size) = (self.job(), members.len());
        job.worker.check_not_in_handler("make a collective call")?;
        self.0.control.check_health()?;
        members.iter().try_for_each(|&member| self.check_member(member))?;
        let place = members.iter().position(|&member| member == self.rank());
        let Some(rank) = place.filter(|_| FxHashSet::from_iter(members).len() == size) else {
            return Err(error!(
                Argument,
                "the list of a subgroup's members lacks this rank or names one twice; name each once"
            ));
        };
        // Beyond the tags that have names.
        let tag = FxBuildHasher.hash_one(members) | 1 << 63;
        if !self.0.forming.lock().insert(tag) {
            return Err(error!(Mismatch, "this subgroup is being formed; form one at a time"));
        }
        scopeguard::defer! { self.0.forming.lock().remove(&tag); }
        let block = Block::allocate(job, size);
        let ours = block.as_ref().map_or(FAILED, Block::name);
        // Others may have their group by now. Only a failure of the job keeps them from signalling
        // to this block, and from waiting for this member.
        let offsets =
            self.gather_among(members, Tag(tag), rank, ours).map_err(|it| job.worker.fail(it))?;
        let (block, peers) = (block?, members.iter().map(|&member| self.peer(member) as u32));
        if let Some(failed) = offsets.iter().position(|&offset| offset == FAILED) {
            let rank = self.peer(members[failed]);
            return Err(error!(Exhausted, "rank {rank} has no room for another group; free some"));
        }
        let members = Members::new(job, rank, peers.collect());
        let control = Control::new(block, members, offsets.into_iter().collect(), None);
        let group = Self::new(control, Origin::Subgroup);
        group.observe_call().map(|()| group)
    }

    /// A value from each of `members`, of which this one is at `rank`.
    fn gather_among(
        &self,
        members: &[usize],
        tag: Tag,
        rank: usize,
        ours: u32,
    ) -> Result<Vec<u32>> {
        let (control, size) = (&*self.0.control, members.len());
        let link = Link { control, call: Call::Split, blocks: true };
        let (mut known, mut distance) = (vec![ours; size], 1);
        while distance < size {
            let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
            let (sent, news) = known.split_at_mut(distance);
            let count = distance.min(news.len());
            link.send(members[to], tag, bytemuck::cast_slice(&sent[..count]))?;
            let mut sink = bytemuck::cast_slice_mut(&mut news[..count]);
            let (sender, departure) = (self.peer(members[from]), &self.job().departure);
            let mut watch_at = Some(control.now() + PATIENCE);
            let attempt = || {
                if watch_at.take_if(|&mut due| control.now() >= due).is_some() {
                    departure.watch(sender)?;
                }
                Ok(link.fill(members[from], tag, &mut sink).then_some(()))
            };
            control.wait_for(
                (
                    || format!("rank {sender} to form the same subgroup"),
                    || Cause::in_call("subgroup", Reason::Collective, Some(sender)),
                ),
                departure.unless_deserted(Some(sender), attempt),
            )?;
            distance *= 2;
        }
        known.reverse();
        known.rotate_right(rank + 1);
        Ok(known)
    }
}
