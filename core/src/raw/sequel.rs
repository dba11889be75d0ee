//! What follows data to its target and must not overtake it: notifications, signals, and the writes
//! after a call of `order`.

use std::sync::atomic::{Ordering, fence};

use super::Window;
use super::route::Manner;
use crate::engine::{Actor, Lane};
use crate::link::Lead;
use crate::piece::{Action, Piece, Side};
use crate::reduce::{Element, Op};
use crate::{Result, Signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sequel {
    /// Raises a counter that the target has.
    Raise(usize, Lead),
    /// Updates the word at this offset, behind a put.
    Signal(usize, Signal),
    Order,
}

impl Sequel {
    pub(super) fn raise(counter: usize, behind: Action) -> Self {
        Self::Raise(counter, if behind == Action::Put { Lead::Writes } else { Lead::All })
    }
}

impl Window {
    /// Keeps this rank's puts and accumulates on `target` so far ahead of its later puts,
    /// accumulates, signals and notifications there: whoever sees one of those sees all of these.
    ///
    /// It completes nothing, and waits only for what could be overtaken otherwise.
    #[inline]
    pub fn order(&self, target: usize) -> Result<()> {
        if self.admitted(target).is_none() {
            self.check_covers(target)?;
            if self.is_late(target)? {
                return self.follow_late(target, Sequel::Order, 0);
            }
        }
        self.follow(target, Sequel::Order)
    }

    /// Like [`order`](Self::order), for each target by itself. It says nothing of a write to one
    /// target and a later write to another: that takes a flush.
    pub fn order_all(&self) -> Result<()> {
        if !self.is_passive() {
            self.check_open()?;
            self.late_targets().into_iter().try_for_each(|rank| self.order(rank))?;
        }
        if self.uses_links {
            self.expect_order();
            self.engine.order_all()?;
        }
        release();
        Ok(())
    }

    /// Carries out a sequel on a target for which nothing is held back.
    #[inline]
    pub(super) fn follow(&self, rank: usize, sequel: Sequel) -> Result<()> {
        match sequel {
            Sequel::Raise(counter, lead) => self.raise(rank, counter, lead),
            Sequel::Signal(offset, signal) => self.signal(rank, offset, signal),
            Sequel::Order => {
                self.expect_order();
                self.order_before(rank, Lead::All, None)
            }
        }
    }

    #[inline]
    fn expect_order(&self) {
        // Read first, so that threads do not take turns at owning the cache line.
        if !self.epochs.expects_order.load(Ordering::Relaxed) {
            self.epochs.expects_order.store(true, Ordering::Relaxed);
        }
    }

    /// Keeps what was issued ahead of the next frame on `frame_lane`, or else of any later write.
    #[inline]
    fn order_before(&self, rank: usize, lead: Lead, frame_lane: Option<Lane>) -> Result<()> {
        let (target, engine) = (&self.targets[rank], &self.engine);
        for &lane in target.lanes() {
            if frame_lane == Some(lane) {
                engine.order_before_frame(lane, target.site.peer(), lead)?;
            } else {
                engine.order(lane, target.site.peer(), lead)?;
            }
        }
        release();
        Ok(())
    }

    /// A notification takes the way that its data may have taken.
    #[inline]
    fn raise(&self, rank: usize, counter: usize, lead: Lead) -> Result<()> {
        let counters = self.counters.as_ref().expect("the counter has been checked");
        let (target, engine) = (&self.targets[rank], &self.engine);
        let (peer, lane) = (target.site.peer(), engine.lane_to(target.site.peer()));
        let has_frames = || engine.drive(lane, |link| Ok(Some(link.has_unconfirmed_frames(peer))));
        let is_for_agent = (lane == Lane::Network && self.actor == Actor::Cpu)
            || (target.lanes().contains(&lane) && has_frames()?);
        self.order_before(rank, lead, is_for_agent.then_some(lane))?;
        match lane {
            _ if is_for_agent => {
                engine.raise_by_agent(lane, peer, counters.for_processors(rank, counter))
            }
            Lane::Network => engine.raise_by_adapter(peer, counters.for_adapter(rank, counter)),
            Lane::Node => counters.raise_on_this_node(rank, counter),
        }
    }

    fn signal(&self, rank: usize, offset: usize, signal: Signal) -> Result<()> {
        let (action, value, lead) = match signal {
            // Nor may it overtake an earlier sum.
            Signal::Set(value) => (Action::Put, value, Lead::All),
            Signal::Add(value) => (Action::Update(Element::U64, Op::Sum), value, Lead::Writes),
        };
        let origin = Side::at((&raw const value).cast());
        let piece = Piece { offset, ..Piece::block(action, 8, origin, Side::NONE) };
        self.check_word(rank, offset)?;
        self.for_each_site(rank, &piece, |site, address, piece| {
            let lane = self.engine.lane_to(site.peer());
            self.order_before(rank, lead, self.frames_signal(site, action).then_some(lane))?;
            let manner = Manner { is_signal: true, ..Manner::default() };
            // SAFETY: the word lies in the site, and so short an origin is copied at once.
            unsafe { self.route(rank, site, address, piece, manner) }?;
            self.targets[rank]
                .lanes()
                .iter()
                .try_for_each(|&lane| self.engine.send_off(lane, site.peer()))
        })
    }
}

#[inline(always)]
fn release() {
    // Pairs with the Acquire by which the target reads a counter or a signal: stores to mapped
    // memory stay ahead of later ones.
    fence(Ordering::Release);
}
