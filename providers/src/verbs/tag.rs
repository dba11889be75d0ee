//! What a work request carries through the adapter, to be recognised by its completion.

/// From the top: four flags, the peer (28 bits), a frame's buffer (16), and how many requests
/// complete with this one (16). Or else the first flag, and the address of a receive's record.
///
/// With no flag set, the upper half is the peer. So one comparison finds the plain case.
#[derive(Clone, Copy)]
pub struct Tag(pub u64);

const RECEIVE: u64 = 1 << 63;
const STRIPE: u64 = 1 << 62;
const OTHER_RAIL: u64 = 1 << 61;
const HOLDS_BUFFER: u64 = 1 << 60;

impl Tag {
    pub fn of_peer(peer: usize) -> Self {
        Self((peer as u64) << 32)
    }

    pub fn of_stripe(peer: usize) -> Self {
        Self(Self::of_peer(peer).0 | STRIPE)
    }

    pub fn of_receive<T>(record: &T) -> Self {
        Self(std::ptr::from_ref(record) as u64 | RECEIVE)
    }

    /// Notes whether it completes on the rail that is not primary.
    pub fn on_other_rail(self, is_so: bool) -> Self {
        Self(self.0 | if is_so { OTHER_RAIL } else { 0 })
    }

    /// Notes the frame's buffer, if any, that the adapter holds until the completion.
    pub fn holding(self, buffer: Option<u16>) -> Self {
        Self(self.0 | buffer.map_or(0, |buffer| HOLDS_BUFFER | u64::from(buffer) << 16))
    }

    pub fn completing(self, requests: u16) -> Self {
        Self(self.0 >> 16 << 16 | u64::from(requests))
    }

    /// The peer, or a number above every peer's if a flag is set.
    #[inline(always)]
    pub fn plain_peer(self) -> usize {
        (self.0 >> 32) as usize
    }

    pub fn peer(self) -> usize {
        Self(self.0 % HOLDS_BUFFER).plain_peer()
    }

    #[inline(always)]
    pub fn requests(self) -> u64 {
        (self.0 as u16).into()
    }

    pub fn buffer(self) -> Option<u16> {
        (self.0 & HOLDS_BUFFER != 0).then_some((self.0 >> 16) as u16)
    }

    pub fn is_stripe(self) -> bool {
        self.0 & STRIPE != 0
    }

    pub fn is_on_other_rail(self) -> bool {
        self.0 & OTHER_RAIL != 0
    }

    pub fn is_receive(self) -> bool {
        self.0 & RECEIVE != 0
    }

    pub fn receive<T>(self) -> *const T {
        (self.0 ^ RECEIVE) as *const T
    }
}
