//! Attaching and detaching memory, and finding what others have attached.

use super::Window;
use super::exposed::Exposed;
use super::handle::is_marked;
use super::make::check_memory;
use crate::agent::wire::{Record, kind};
use crate::agent::{ANSWER_BYTES, Answer, Copies, Directory, InUse, Listing, Region, malformed};
use crate::engine::name_ranks;
use crate::error::error;
use crate::piece::Piece;
use crate::site::Site;
use crate::{Address, Error, Result};

#[cold]
pub(super) fn not_attached(start: *const u8) -> Error {
    error!(Argument, "no attachment starts at {start:p}; give the start that was attached")
}

impl Window {
    /// Adds memory to this rank's part of a dynamic window, and returns its address. It must not
    /// overlap what is attached already. Not collective.
    ///
    /// # Safety
    /// As for [`create`](Self::create), until `detach` or `free` has succeeded.
    pub unsafe fn attach(&self, start: *mut u8, bytes: usize) -> Result<Address> {
        let _span = tracing::debug_span!("attach", bytes).entered();
        let directory = self.directory("attach")?;
        check_memory((bytes > 0).then_some(start), bytes)?;
        // SAFETY: the same contract.
        let exposed = unsafe {
            Exposed::new(self.shared.control.engine(), start, bytes, self.model(), self.spans_nodes)
        }?;
        if !directory.attach(start.addr(), exposed.card) {
            return Err(error!(
                Argument,
                "the {bytes} bytes at {start:p} overlap memory that is attached; detach that first"
            ));
        }
        self.shared.exposed.lock().insert(start.addr(), exposed);
        Ok(Address::of(start))
    }

    /// Takes back the memory that was attached from `start`. When it returns, operations that were
    /// under way are complete, and later ones get an error. Origins need make no call for that.
    pub fn detach(&self, start: *const u8) -> Result<()> {
        let _span = tracing::debug_span!("detach").entered();
        let (directory, address) = (self.directory("detach")?, start.addr());
        let (control, engine) = (&self.shared.control, self.engine.first());
        let everyone =
            (0..self.targets.len()).map(|rank| (control.peer(rank), control.name_at(rank)));
        let (askers, handle) =
            directory.begin_detach(address, everyone).ok_or_else(|| not_attached(start))?;
        let name = control.name_at(self.group.rank());
        for &(peer, window) in &askers {
            if peer == engine.rank {
                engine.agent.revoke(window, (peer, name), address, handle);
            } else {
                let record = Record::new(kind::REVOKE, window, address, name.into());
                engine.notify(peer, record, &handle.to_ne_bytes(), false)?;
            }
        }
        let mut exposed = None;
        let what =
            || format!("{} to let go of detached memory", name_ranks(askers.iter().map(|a| a.0)));
        engine.wait_for(what, || {
            // Under one lock, or another thread's new attachment here could be taken for ours.
            let mut all = self.shared.exposed.lock();
            Ok(directory.finish_detach(address).then(|| exposed = all.remove(&address)))
        })?;
        exposed.iter().flat_map(|own| &own.mirror).for_each(|mirror| mirror.refresh());
        Ok(())
    }

    pub(super) fn copies(&self) -> &Copies {
        self.copies.as_deref().expect("the window is dynamic")
    }

    pub(super) fn directory(&self, action: &str) -> Result<&Directory> {
        let refusal = || error!(Argument, "cannot {action} here; only a dynamic window allows it");
        self.shared.directory.as_deref().ok_or_else(refusal)
    }

    /// Shows `visit` each stretch of `piece` that lies in one region, with that region. The offsets
    /// of the pieces it sees count from the region's start.
    #[inline]
    pub(super) fn for_each_region(
        &self,
        rank: usize,
        piece: &Piece,
        mut visit: impl FnMut(&Region, &Piece) -> Result<()>,
    ) -> Result<()> {
        if piece.count == 1
            && !is_marked(piece.offset)
            && let Some(region) = self.copies().find(self.group.peer(rank), piece.offset)
            && let offset = piece.offset - region.address
            && piece.bytes <= region.site.bytes - offset
        {
            return visit(&region, &Piece { offset, ..*piece });
        }
        self.for_each_region_slowly(rank, piece, visit)
    }

    /// For all but one block in a region that is known.
    #[inline(never)]
    fn for_each_region_slowly(
        &self,
        rank: usize,
        piece: &Piece,
        mut visit: impl FnMut(&Region, &Piece) -> Result<()>,
    ) -> Result<()> {
        if is_marked(piece.offset) {
            let (region, part) = self.marked_region(rank, piece)?;
            return visit(&region, &part);
        }
        if let Some((low, bytes)) = piece.span()
            && let Some(region) = self.region_around(rank, low)?
            && bytes <= region.site.bytes - (low - region.address)
        {
            return visit(&region, &Piece { offset: piece.offset - region.address, ..*piece });
        }
        // A refusal must come before any of it is carried out.
        piece.blocks().try_for_each(|block| self.cut(rank, &block, |_, _| Ok(())))?;
        piece.blocks().try_for_each(|block| self.cut(rank, &block, &mut visit))
    }

    /// Cuts one block where it passes from a region to the next.
    fn cut(
        &self,
        rank: usize,
        block: &Piece,
        mut visit: impl FnMut(&Region, &Piece) -> Result<()>,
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
            let bytes = (block.bytes - done).min(region.site.bytes - offset);
            if !bytes.is_multiple_of(block.grain_bytes()) {
                return Err(refusal(
                    "is in an attachment that ends inside an element",
                    "attach it whole",
                ));
            }
            visit(&region, &Piece { offset, ..block.part(0, 1, done, bytes) })?;
            done += bytes;
        }
        Ok(())
    }

    pub(super) fn region_around(&self, rank: usize, address: usize) -> Result<Option<InUse<'_>>> {
        let (copies, peer) = (self.copies(), self.group.peer(rank));
        loop {
            if let Some(region) = copies.find(peer, address) {
                return Ok(Some(region));
            }
            let look_up = copies.begin_look_up(peer);
            let Some(listing) = self.look_up(rank, address)? else {
                return Ok(None);
            };
            look_up.remember(self.open_region(peer, listing)?);
        }
    }

    pub(super) fn open_region(&self, peer: usize, listing: Listing) -> Result<Region> {
        let (Listing { address, serial, card }, engine) = (listing, &self.engine);
        let (site, _mapping) = Site::open(&card, peer, engine.route_to(peer), &engine.segments)?;
        Ok(Region { address, serial, site, _mapping })
    }

    #[cold]
    fn look_up(&self, rank: usize, address: usize) -> Result<Answer> {
        let (engine, control, peer) = (&self.engine, &self.shared.control, self.group.peer(rank));
        let name = control.name_at(self.group.rank());
        if peer == engine.rank {
            return Ok(self.directory("look up")?.look_up(address, (peer, name)));
        }
        let record = Record::new(kind::LOOK_UP, control.name_at(rank), address, name.into());
        let answer = engine.ask::<ANSWER_BYTES>(engine.lane_to(peer), peer, record)?;
        postcard::from_bytes(&answer).map_err(|_| malformed(peer))
    }
}
