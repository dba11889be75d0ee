//! Keys and tokens that an outsider cannot guess.

use crate::{Error, Fault, Result};

pub(crate) fn random<const BYTES: usize>() -> Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes)
        .map_err(|cause| Error::new(Fault::System, format!("cannot get entropy: {cause}")))?;
    Ok(bytes)
}

pub(crate) fn key() -> Result<u64> {
    random().map(u64::from_ne_bytes)
}
