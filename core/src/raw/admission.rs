//! Letting a target into an epoch, and holding operations back until it has arrived.

use std::sync::atomic::Ordering;

use farside_sync::lock::Lock;
use farside_sync::pscw;

use super::Window;
use super::epoch::{Access, Standing, no_epoch};
use super::route::Spread;
use crate::Result;
use crate::copy::copy_strided;
use crate::group::Call;
use crate::link::SMALL_BYTES;
use crate::piece::{Piece, Side};

/// How many pieces wait for late targets before their origin must.
const HELD_BACK_MAX: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Admission {
    In,
    /// It has not reached its fence or post yet.
    Late,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Patience {
    /// Do not use the network to look at a target that was late before.
    None,
    Look,
    Wait,
}

pub(super) struct HeldBack {
    rank: usize,
    piece: Piece,
    spread: Spread,
    /// The origin's blocks, if they are few enough to have been promised back at once.
    copy: Option<[u8; SMALL_BYTES]>,
}

// SAFETY: the piece's buffers are lent to the window, not to a thread.
unsafe impl Send for HeldBack {}

impl Window {
    /// Lets a target into the epoch that is open, unless it is late.
    #[inline]
    pub(super) fn admit(&self, rank: usize) -> Result<Admission> {
        self.admit_with(rank, Patience::None)
    }

    /// The same, but always looks whether it has arrived.
    pub(super) fn try_admit(&self, rank: usize) -> Result<Admission> {
        self.admit_with(rank, Patience::Look)
    }

    /// The same, but waits for it.
    pub(crate) fn await_target(&self, rank: usize) -> Result<()> {
        self.admit_with(rank, Patience::Wait).map(drop)
    }

    #[inline(never)]
    fn admit_with(&self, rank: usize, patience: Patience) -> Result<Admission> {
        self.take_steps(rank, patience).inspect_err(|_| {
            // What is held back can never be sent now, and its owners are about to take it back.
            if self.check_health().is_err() {
                self.drop_held_back();
            }
        })
    }

    fn take_steps(&self, rank: usize, patience: Patience) -> Result<Admission> {
        let target = self.target(rank)?;
        let mut has_arrived = false;
        loop {
            let mut epoch = self.epoch.lock();
            if self.admitted(rank).is_some() {
                return Ok(Admission::In);
            }
            let (access, standing) = (epoch.access, target.standing());
            if let Access::Fence { is_used, .. } = &mut epoch.access {
                *is_used = true;
            }
            match (access, standing) {
                (_, Standing::Busy) => {
                    drop(epoch);
                    self.engine.wait(|| Ok((target.standing() != Standing::Busy).then_some(())))?;
                    continue;
                }
                (Access::None | Access::Locks(_), _) | (Access::Start, Standing::Outside) => {
                    return Err(no_epoch(Some(rank)));
                }
                (Access::LockAll { takes_locks }, _) => {
                    self.check_lockable(rank)?;
                    if takes_locks {
                        target.set_standing(&mut epoch, Standing::Busy);
                        drop(epoch);
                        // It is known to be shared. If this fails, so do the waits for it.
                        let _ = Lock::of(&self.shared.control, rank).shared()?;
                        epoch = self.epoch.lock();
                        target.set_standing(&mut epoch, Standing::Shared);
                        epoch.members.push(rank);
                    }
                }
                (Access::Start | Access::Fence { opening: Some(_), .. }, _) if !has_arrived => {
                    drop(epoch);
                    has_arrived = self.has_arrived(rank, access, standing, patience)?;
                    if has_arrived {
                        continue;
                    }
                    return Ok(Admission::Late);
                }
                (_, Standing::Late) => {
                    target.set_standing(&mut epoch, Standing::Busy);
                    epoch.senders += 1;
                    drop(epoch);
                    self.send_held_back(rank);
                    epoch = self.epoch.lock();
                    epoch.senders -= 1;
                    let is_started = access == Access::Start;
                    target.set_standing(
                        &mut epoch,
                        if is_started { Standing::Started } else { Standing::Outside },
                    );
                }
                _ => {}
            }
            self.let_in(&mut epoch, target);
            return Ok(Admission::In);
        }
    }

    fn has_arrived(
        &self,
        rank: usize,
        access: Access,
        standing: Standing,
        patience: Patience,
    ) -> Result<bool> {
        let (control, target) = (&self.shared.control, &self.targets[rank]);
        let starts = target.starts.load(Ordering::Relaxed);
        let is_remote = self.engine.lane_to(target.site.peer()) == crate::engine::Lane::Network;
        self.check_health().and_then(|()| match (access, patience) {
            (Access::Fence { opening: Some(opening), .. }, _) => {
                let agreement = match patience {
                    Patience::None if standing == Standing::Late && is_remote => None,
                    Patience::None | Patience::Look => opening.arrival(control, rank)?,
                    Patience::Wait => Some(opening.await_arrival(control, rank)?),
                };
                agreement
                    .map_or(Ok(false), |a| control.check_agreement(a, Call::Fence).map(|()| true))
            }
            (_, Patience::Wait) => pscw::await_post(control, rank, starts).map(|()| true),
            _ => Ok(pscw::is_posted(control, rank, starts)),
        })
    }

    /// Keeps a piece for a late target. False means that the target is in after all.
    ///
    /// # Safety
    /// As for `perform`.
    #[cold]
    pub(super) unsafe fn hold_back(
        &self,
        rank: usize,
        piece: &Piece,
        spread: Spread,
    ) -> Result<bool> {
        let target = &self.targets[rank];
        let mut epoch = self.epoch.lock();
        let is_still_late = self.admitted(rank).is_none() && target.standing() != Standing::Busy;
        if !is_still_late || epoch.held_back.len() == HELD_BACK_MAX {
            drop(epoch);
            return self.await_target(rank).map(|()| false);
        }
        let (bytes, Piece { origin, count, .. }) = (piece.origin_block_bytes(), *piece);
        let copy = (1..=SMALL_BYTES).contains(&(bytes * count)).then(|| {
            let mut copy = [0; SMALL_BYTES];
            // SAFETY: the caller vouches for the origin, and its blocks fit.
            unsafe {
                copy_strided(
                    origin.start,
                    origin.stride,
                    copy.as_mut_ptr(),
                    bytes as isize,
                    bytes,
                    count,
                )
            };
            copy
        });
        target.set_standing(&mut epoch, Standing::Late);
        epoch.held_back.push_back(HeldBack { rank, piece: *piece, spread, copy });
        Ok(true)
    }

    /// Carries out what was kept for a target, in order.
    #[cold]
    fn send_held_back(&self, rank: usize) {
        loop {
            let mut epoch = self.epoch.lock();
            let Some(place) = epoch.held_back.iter().position(|held| held.rank == rank) else {
                return;
            };
            let HeldBack { mut piece, spread, copy, .. } =
                epoch.held_back.remove(place).expect("just found");
            drop(epoch);
            if let Some(copy) = &copy {
                piece.origin =
                    Side { start: copy.as_ptr().cast_mut(), stride: piece.bytes as isize };
            }
            // SAFETY: `hold_back` was promised this, and a copy is short enough to be copied again.
            if let Err(error) = unsafe { self.perform(rank, &piece, spread) } {
                self.epoch.lock().late_error.get_or_insert(error);
            }
        }
    }

    /// Waits for every late target, so that nothing is held back any more.
    pub(super) fn await_late_targets(&self) -> Result<()> {
        loop {
            let epoch = self.epoch.lock();
            let (next, senders) = (epoch.held_back.front().map(|held| held.rank), epoch.senders);
            drop(epoch);
            match next {
                Some(rank) => self.await_target(rank)?,
                None if senders > 0 => std::thread::yield_now(),
                None => return Ok(()),
            }
        }
    }

    /// Forgets what is held back, and outwaits any thread that is sending a piece of it.
    pub(super) fn drop_held_back(&self) {
        self.epoch.lock().held_back.clear();
        while self.epoch.lock().senders > 0 {
            std::thread::yield_now();
        }
    }
}
