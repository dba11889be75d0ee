//! Keys and tokens that an outsider cannot guess.

use crate::{Error, Fault, Result};

pub(crate) fn key() -> Result<u64> {
    getrandom::u64()
        .map_err(|cause| Error::new(Fault::System, format!("cannot draw a random key: {cause}")))
}
