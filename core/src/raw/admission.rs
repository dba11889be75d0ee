//! Letting a target into an epoch.

use std::sync::atomic::Ordering;

use farside_sync::lock::Lock;
use farside_sync::pscw;

use super::Window;
use super::epoch::{Access, Standing, no_epoch};
use crate::Result;
use crate::engine::Call;

/// So many looks take about as long as holding one operation back would.
const LOOKS_FOR_NEIGHBOUR: u32 = 16;

/// Inside a node a post or a complete is often on its way, and a bare loop sees it soonest.
#[inline(always)]
pub(super) fn look_out_for(has_come: impl Fn() -> bool) {
    (0..LOOKS_FOR_NEIGHBOUR).take_while(|_| !has_come()).for_each(|_| std::hint::spin_loop());
}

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
    /// Look only while it is late in this epoch, which another thread may be closing.
    InPassing,
    Wait,
}

impl Window {
    /// Lets a target into the epoch that is open, unless it is late.
    #[inline(always)]
    pub(super) fn admit(&self, rank: usize) -> Result<Admission> {
        if self.is_in_at_once(rank) {
            Ok(Admission::In)
        } else {
            self.admit_with(rank, Patience::None)
        }
    }

    #[inline(always)]
    pub(super) fn is_in_at_once(&self, rank: usize) -> bool {
        self.admitted(rank).is_some() || self.admit_at_once(rank).is_some()
    }

    /// Lets a target in if it is known to have arrived, and nothing is held back for it.
    #[inline(never)]
    fn admit_at_once(&self, rank: usize) -> Option<()> {
        let target = self.targets.get(rank)?;
        let is_posted =
            || pscw::is_posted(&self.shared.control, rank, target.starts.load(Ordering::Relaxed));
        if self.is_plain_node && target.standing() == Standing::Started {
            look_out_for(is_posted);
        }
        let mut epoch = self.epochs.current.lock_as_owner()?;
        match (&mut epoch.access, target.standing()) {
            (Access::Fence { is_used, opening: None }, Standing::Outside) => *is_used = true,
            (Access::Start, Standing::Started) if is_posted() => {}
            _ => return None,
        }
        self.let_in(&mut epoch, target);
        Some(())
    }

    /// The same, but always looks whether it has arrived.
    pub(super) fn try_admit(&self, rank: usize) -> Result<Admission> {
        self.admit_with(rank, Patience::Look)
    }

    /// Sends what is held back for targets that have arrived by now. It needs no epoch.
    pub(super) fn admit_arrivals(&self) -> Result<()> {
        if self.is_passive() {
            return Ok(());
        }
        for rank in self.late_targets() {
            if self.admit_with(rank, Patience::InPassing)? == Admission::In {
                self.send_off_operations()?;
            }
        }
        Ok(())
    }

    /// The same as [`admit`](Self::admit), but waits for it.
    #[inline]
    pub(crate) fn await_target(&self, rank: usize) -> Result<()> {
        if self.admitted(rank).is_some() {
            return Ok(());
        }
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
        let (mut has_arrived, mut first_gate) = (false, None);
        loop {
            let mut epoch = self.epochs.current.lock();
            if self.admitted(rank).is_some() {
                return Ok(Admission::In);
            }
            let (access, standing) = (epoch.access, target.standing());
            if patience == Patience::InPassing {
                let gate = self.epochs.gate.load(Ordering::Relaxed);
                if standing != Standing::Late || gate != *first_gate.get_or_insert(gate) {
                    return Ok(Admission::Late);
                }
            }
            if let Access::Fence { is_used, .. } = &mut epoch.access {
                *is_used = true;
            }
            match (access, standing) {
                (_, Standing::Busy) => {
                    drop(epoch);
                    let what =
                        || format!("another thread, which waits for rank {}", target.site.peer());
                    self.engine.wait_for(what, || {
                        Ok((target.standing() != Standing::Busy).then_some(()))
                    })?;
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
                        epoch = self.epochs.current.lock();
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
                    epoch = self.epochs.current.lock();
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
                    Patience::None | Patience::Look | Patience::InPassing => {
                        opening.arrival(control, rank)?
                    }
                    Patience::Wait => Some(opening.await_arrival(control, rank)?),
                };
                agreement
                    .map_or(Ok(false), |a| control.check_agreement(a, Call::Fence).map(|()| true))
            }
            (_, Patience::Wait) => pscw::await_post(control, rank, starts).map(|()| true),
            _ => Ok(pscw::is_posted(control, rank, starts)),
        })
    }
}
