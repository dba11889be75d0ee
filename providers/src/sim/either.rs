//! What a test build of the engine holds in place of [`crate::Endpoint`].
//!
//! A variant there would reach every binary that is built beside the tests, since cargo unifies
//! features.

use super::Sim;
use crate::Transport;
use crate::endpoint::forward_transport;

/// A simulated endpoint or a real one.
pub enum Endpoint {
    /// On a simulated network.
    Sim(Sim),
    /// Of any other provider.
    Real(Box<crate::Endpoint>),
}

impl Endpoint {
    /// The simulated endpoint, if it plays an adapter.
    pub fn as_adapter(&mut self) -> Option<&mut impl Transport> {
        match self {
            Self::Sim(sim) if !sim.capabilities().needs_target_progress => Some(sim),
            _ => None,
        }
    }
}

impl From<crate::Endpoint> for Endpoint {
    fn from(real: crate::Endpoint) -> Self {
        Self::Real(Box::new(real))
    }
}

macro_rules! either {
    (wrap $endpoint:expr, $inner:ident => $call:expr) => {
        match $endpoint {
            Endpoint::Sim($inner) => $call.map(Endpoint::Sim),
            Endpoint::Real($inner) => $call.map(Endpoint::from),
        }
    };
    ($endpoint:expr, $inner:ident => $call:expr) => {
        match $endpoint {
            Endpoint::Sim($inner) => $call,
            Endpoint::Real($inner) => $call,
        }
    };
}

forward_transport!(Endpoint, either);
