//! Registered space that stands in for a caller's buffer, and what is left to do when the
//! operation that uses it completes.

use farside_providers::copy::copy;
use farside_providers::{Access, Local, Region, Ticket, Transport};

use super::Endpoint;
use crate::Result;

/// Each chore has this much space of its own.
pub(crate) const SMALL_BYTES: usize = 64;
pub(super) const BOUNCE_BYTES: usize = 16 << 10;
const CHORES: usize = 256;
const BOUNCE_BUFFERS: usize = 32;
/// Registrations for single operations pin memory, so few may be alive at once.
const REGIONS_MAX: usize = 4;
const NONE: u16 = u16::MAX;

#[repr(C, align(4096))]
#[derive(Clone, Copy, bytemuck::Zeroable)]
struct Space {
    bounce: [[u8; BOUNCE_BYTES]; BOUNCE_BUFFERS],
    small: [[u8; SMALL_BYTES]; CHORES],
}

/// What to do when an operation completes.
struct Chore {
    ticket: Ticket,
    next: u16,
    bounce: u16,
    /// Where the staged bytes go, unless it is null.
    sink: *mut u8,
    bytes: usize,
    region: Option<Region>,
}

/// One peer's chores, oldest first.
#[derive(Clone)]
pub(super) struct Chores {
    first: u16,
    last: u16,
}

impl Default for Chores {
    fn default() -> Self {
        Self { first: NONE, last: NONE }
    }
}

impl Chores {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.first == NONE
    }
}

/// Free space for the next operation. It is taken only by [`Staging::commit`].
#[derive(Clone, Copy)]
pub(super) struct Stage {
    pub(super) local: Local,
    is_bounce: bool,
}

pub(super) struct Staging {
    /// Never freed: the endpoint may write to it for as long as the process lives.
    space: *mut Space,
    descriptor: usize,
    chores: Box<[Chore]>,
    free_chores: Vec<u16>,
    free_bounces: Vec<u16>,
    live_regions: usize,
    spent_regions: Vec<Region>,
}

#[cfg(test)]
impl Drop for Staging {
    fn drop(&mut self) {
        // SAFETY: it came from a box, which is dropped only once a simulated network has stopped.
        crate::leak::keep_for_ever(unsafe { Box::from_raw(self.space) });
    }
}

impl Staging {
    pub(super) fn new(endpoint: &mut Endpoint) -> Result<Self> {
        let mut space = bytemuck::try_zeroed_box::<Space>()
            .map_err(|()| farside_providers::Error::no_memory("bounce buffers"))?;
        let mut descriptor = 0;
        if endpoint.capabilities().registration().covers_local_buffers() {
            let start = (&raw mut *space).cast();
            // SAFETY: once registered, the space is never freed.
            let region = unsafe { endpoint.register(start, size_of::<Space>(), Access::Local) };
            descriptor = region?.descriptor;
        }
        let idle = |_| Chore {
            ticket: 0,
            next: NONE,
            bounce: NONE,
            sink: std::ptr::null_mut(),
            bytes: 0,
            region: None,
        };
        Ok(Self {
            space: Box::into_raw(space),
            descriptor,
            chores: (0..CHORES).map(idle).collect(),
            free_chores: (0..CHORES as u16).collect(),
            free_bounces: (0..BOUNCE_BUFFERS as u16).collect(),
            live_regions: 0,
            spent_regions: Vec::with_capacity(REGIONS_MAX),
        })
    }

    #[inline]
    fn space_of(&self, chore: u16, bounce: u16) -> *mut u8 {
        // SAFETY: the space is alive, and no reference to it is made.
        unsafe {
            match bounce {
                NONE => (&raw mut (*self.space).small[chore as usize]).cast(),
                _ => (&raw mut (*self.space).bounce[bounce as usize]).cast(),
            }
        }
    }

    /// Space for as many of `bytes` as one buffer holds, unless all is in use.
    #[inline]
    pub(super) fn offer(&self, bytes: usize) -> Option<Stage> {
        let is_bounce = bytes > SMALL_BYTES;
        let bounce = if is_bounce { *self.free_bounces.last()? } else { NONE };
        let start = self.space_of(*self.free_chores.last()?, bounce);
        let local = Local { start, bytes: bytes.min(BOUNCE_BYTES), descriptor: self.descriptor };
        Some(Stage { local, is_bounce })
    }

    /// Takes the space last offered. On completion its bytes are copied to `sink`, if not null.
    #[inline]
    pub(super) fn commit(
        &mut self,
        chores: &mut Chores,
        ticket: Ticket,
        stage: Stage,
        sink: *mut u8,
    ) {
        let bounce = if stage.is_bounce { self.free_bounces.pop() } else { None };
        let chore = self.enqueue(chores, ticket);
        (chore.bounce, chore.sink, chore.bytes) = (bounce.unwrap_or(NONE), sink, stage.local.bytes);
    }

    pub(super) fn can_adopt_region(&self) -> bool {
        self.live_regions < REGIONS_MAX && !self.free_chores.is_empty()
    }

    /// Deregisters `region` when the operation completes.
    pub(super) fn adopt_region(&mut self, chores: &mut Chores, ticket: Ticket, region: Region) {
        self.live_regions += 1;
        let chore = self.enqueue(chores, ticket);
        (chore.bounce, chore.sink, chore.region) = (NONE, std::ptr::null_mut(), Some(region));
    }

    #[inline]
    fn enqueue(&mut self, chores: &mut Chores, ticket: Ticket) -> &mut Chore {
        let index = self.free_chores.pop().expect("a chore was on offer");
        if chores.is_empty() {
            chores.first = index;
        } else {
            self.chores[chores.last as usize].next = index;
        }
        chores.last = index;
        let chore = &mut self.chores[index as usize];
        (chore.ticket, chore.next) = (ticket, NONE);
        chore
    }

    /// Does the chores that are due. True means that `deregister_spent` has work.
    #[inline(never)]
    pub(super) fn finish(&mut self, chores: &mut Chores, through: Ticket) -> bool {
        while let Some(chore) = self.chores.get(chores.first as usize) {
            if chore.ticket > through {
                break;
            }
            let (index, bounce) = (chores.first, chore.bounce);
            if !chore.sink.is_null() {
                // SAFETY: the sink is lent to us until this moment.
                unsafe { copy(self.space_of(index, bounce), chore.sink, chore.bytes) };
            }
            chores.first = chore.next;
            if let Some(region) = self.chores[index as usize].region.take() {
                self.spent_regions.push(region);
            }
            if bounce != NONE {
                self.free_bounces.push(bounce);
            }
            self.free_chores.push(index);
        }
        !self.spent_regions.is_empty()
    }

    pub(super) fn deregister_spent(&mut self, endpoint: &mut Endpoint) {
        self.live_regions -= self.spent_regions.len();
        self.spent_regions.drain(..).for_each(|region| endpoint.deregister(region));
    }
}
