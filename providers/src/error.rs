//! What can go wrong in a provider.

use std::io;

/// The result of a provider's call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kind of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The provider's library could not be loaded.
    MissingLibrary,
    /// The library offers no such provider, or no device that would serve.
    NoDevice,
    /// The locked-memory limit is too low.
    LockedMemory,
    /// Memory, descriptors or the device's resources ran out.
    Exhausted,
    /// This rank died or cannot be reached.
    PeerLost(usize),
    /// Any other failure of the system or the device.
    System,
}

/// A fault, with a message that names its cause and its cure. One word wide, so that results on
/// the data path stay in registers.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.1)]
pub struct Error(Box<(Fault, String)>);

impl Error {
    /// An error of the given kind.
    #[cold]
    pub fn new(fault: Fault, message: impl Into<String>) -> Self {
        Self(Box::new((fault, message.into())))
    }

    /// The system's refusal of `action`, which reads like "map a segment".
    #[cold]
    pub fn system(action: &str, cause: io::Error) -> Self {
        let (fault, cure) = match cause.raw_os_error() {
            Some(libc::EMFILE | libc::ENFILE) => (Fault::Exhausted, "; raise `ulimit -n`"),
            Some(libc::ENOMEM | libc::ENOSPC) => {
                (Fault::Exhausted, "; free some windows or ask for less memory")
            }
            _ => (Fault::System, ""),
        };
        Self::new(fault, format!("cannot {action}: {cause}{cure}"))
    }

    /// The allocator's refusal of `buffers`, which reads like "bounce buffers".
    #[cold]
    pub fn no_memory(buffers: &str) -> Self {
        Self::system(&format!("allocate {buffers}"), io::Error::from_raw_os_error(libc::ENOMEM))
    }

    /// The loss of `peer`. `cause` reads like "its connection has closed".
    #[cold]
    pub(crate) fn peer_lost(peer: usize, cause: &str) -> Self {
        let cure = "see whether it died, and that FARSIDE_DEVICE names a network that reaches it";
        Self::new(Fault::PeerLost(peer), format!("lost rank {peer}: {cause}; {cure}"))
    }

    /// The refusal of a primary endpoint's address.
    #[cold]
    pub(crate) fn bad_address(address: &[u8]) -> Self {
        let cure = "give every rank the same FARSIDE_PROVIDER, and devices of one address family";
        Self::new(Fault::System, format!("cannot use a peer's address ({address:02x?}); {cure}"))
    }

    /// The refusal of an address that `rank` gave for one of its contexts.
    #[cold]
    pub(crate) fn not_a_context(rank: usize) -> Self {
        let cure = "see that all ranks run the same build, with the same FARSIDE_PROVIDER";
        Self::new(
            Fault::System,
            format!("rank {rank} gave an address that is not of one of its contexts; {cure}"),
        )
    }

    /// The kind of this error.
    pub fn fault(&self) -> Fault {
        self.0.0
    }
}
