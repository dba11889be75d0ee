//! Turns each rank's outcome of a set-up step into one outcome that all share.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::error;
use crate::{Error, Result};

/// Gives every rank's value in rank order or, on every rank alike, the first rank's error.
pub(crate) fn agree<T: Serialize + DeserializeOwned, Bytes: AsRef<[u8]>>(
    outcome: Result<T>,
    all_gather: impl FnOnce(&[u8]) -> Result<Vec<Bytes>>,
) -> Result<Vec<T>> {
    let ours = postcard::to_stdvec(&outcome).expect("plain data serialises");
    let everyones = all_gather(&ours)?;
    if everyones.iter().all(|theirs| theirs.as_ref() == ours) {
        // An error that all ranks met is no one rank's.
        outcome?;
    }
    let decode = |(rank, bytes): (usize, &[u8])| match postcard::from_bytes::<Result<T>>(bytes) {
        Ok(outcome) => outcome.map_err(|e| Error::new(e.kind(), format!("rank {rank}: {e}"))),
        Err(_) => Err(error!(
            Mismatch,
            "cannot understand rank {rank}; run the same version of Farside on every rank"
        )),
    };
    everyones.iter().map(AsRef::as_ref).enumerate().map(decode).collect()
}

/// Keeps the first half of this rank's outcome, and agrees on the second.
pub(crate) fn exchange<Kept, Told: Serialize + DeserializeOwned, Bytes: AsRef<[u8]>>(
    outcome: Result<(Kept, Told)>,
    all_gather: impl FnOnce(&[u8]) -> Result<Vec<Bytes>>,
) -> Result<(Kept, Vec<Told>)> {
    let (kept, told) = match outcome {
        Ok((kept, told)) => (Some(kept), Ok(told)),
        Err(error) => (None, Err(error)),
    };
    let everyones = agree(told, all_gather)?;
    Ok((kept.expect("our own outcome was among those agreed on"), everyones))
}
