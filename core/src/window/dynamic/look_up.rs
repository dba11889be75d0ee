//! Finding what others have attached.
//!
//! The first access to a region needs the target's processor, unless the origin has a handle.

use super::handle::is_marked;
use crate::Result;
use crate::data::Fragment;
use crate::error::error;
use crate::message::wire::{Record, kind};
use crate::message::{
    ANSWER_BYTES, Answer, CachedRegion, Directory, InUse, Listing, RegionCache, TargetRegion,
    malformed,
};
use crate::window::Window;

impl Window {
    pub(super) fn regions(&self) -> &RegionCache {
        self.regions.as_deref().expect("the window is dynamic")
    }

    pub(super) fn directory(&self, action: &str) -> Result<&Directory> {
        let refusal = || error!(Argument, "cannot {action} here; only a dynamic window allows it");
        self.shared.directory.as_deref().ok_or_else(refusal)
    }

    /// Shows `visit` each stretch of `fragment` that lies in one region, with that region and what its
    /// responder calls its start. Any window but a dynamic one has one region a rank. The offsets
    /// of the fragments it sees count from the region's start.
    #[inline]
    pub(in crate::window) fn for_each_region(
        &self,
        rank: usize,
        fragment: &Fragment,
        mut visit: impl FnMut(&TargetRegion, usize, &Fragment) -> Result<()>,
    ) -> Result<()> {
        if self.regions.is_none() {
            return visit(&self.targets[rank].region, 0, fragment);
        }
        if fragment.count == 1
            && !is_marked(fragment.offset)
            && let Some(region) = self.regions().find(self.group.peer(rank), fragment.offset)
            && let offset = fragment.offset - region.address
            && fragment.bytes <= region.target.bytes - offset
        {
            return visit(&region.target, region.address, &Fragment { offset, ..*fragment });
        }
        self.for_each_region_general(rank, fragment, visit)
    }

    /// For all but one block in a region that is known.
    #[inline(never)]
    fn for_each_region_general(
        &self,
        rank: usize,
        fragment: &Fragment,
        mut visit: impl FnMut(&TargetRegion, usize, &Fragment) -> Result<()>,
    ) -> Result<()> {
        if is_marked(fragment.offset) {
            let (region, part) = self.marked_region(rank, fragment)?;
            return visit(&region.target, region.address, &part);
        }
        if let Some((low, bytes)) = fragment.span()
            && let Some(region) = self.region_around(rank, low)?
            && bytes <= region.target.bytes - (low - region.address)
        {
            return visit(
                &region.target,
                region.address,
                &Fragment { offset: fragment.offset - region.address, ..*fragment },
            );
        }
        // A refusal must come before any of it is carried out.
        fragment.blocks().try_for_each(|block| self.cut(rank, &block, |_, _, _| Ok(())))?;
        fragment.blocks().try_for_each(|block| self.cut(rank, &block, &mut visit))
    }

    /// Cuts one block where it passes from a region to the next.
    fn cut(
        &self,
        rank: usize,
        block: &Fragment,
        mut visit: impl FnMut(&TargetRegion, usize, &Fragment) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        while done < block.bytes {
            let address = block.offset + done;
            let refusal = |problem, cure| {
                error!(Range, "address {address:#x} of rank {rank} {problem}; {cure}")
            };
            let region = self.region_around(rank, address)?.ok_or_else(|| {
                refusal("is not attached", "attach it before the access, and detach it after")
            })?;
            let offset = address - region.address;
            let bytes = (block.bytes - done).min(region.target.bytes - offset);
            if !bytes.is_multiple_of(block.grain_bytes()) {
                return Err(refusal(
                    "is in an attachment that ends inside an element",
                    "attach it whole",
                ));
            }
            visit(
                &region.target,
                region.address,
                &Fragment { offset, ..block.part(0, 1, done, bytes) },
            )?;
            done += bytes;
        }
        Ok(())
    }

    pub(super) fn region_around(&self, rank: usize, address: usize) -> Result<Option<InUse<'_>>> {
        let (cache, peer) = (self.regions(), self.group.peer(rank));
        loop {
            if let Some(region) = cache.find(peer, address) {
                return Ok(Some(region));
            }
            let look_up = cache.begin_look_up(peer);
            let Some(listing) = self.look_up(rank, address)? else {
                return Ok(None);
            };
            look_up.remember(self.open_region(peer, listing)?);
        }
    }

    pub(super) fn open_region(&self, peer: usize, listing: Listing) -> Result<CachedRegion> {
        let (Listing { address, serial, info }, job) = (listing, self.group.job());
        let (target, _mapping) =
            TargetRegion::open(&info, peer, job.locality_of(peer), &job.segments)?;
        Ok(CachedRegion { address, serial, target, _mapping })
    }

    #[cold]
    fn look_up(&self, rank: usize, address: usize) -> Result<Answer> {
        let (worker, control, peer) = (&self.worker, &self.shared.control, self.group.peer(rank));
        let name = control.name_at(self.group.rank());
        if peer == worker.rank() {
            return Ok(self.directory("look up")?.look_up(address, (peer, name)));
        }
        let record = Record::new(kind::LOOK_UP, control.name_at(rank), address, name.into());
        let answer = worker.ask::<ANSWER_BYTES>(peer, record)?;
        postcard::from_bytes(&answer).map_err(|_| malformed(peer))
    }
}
