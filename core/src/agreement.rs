//! Turns each rank's outcome of a set-up step into one outcome that all share.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::error;
use crate::{Error, Result};

/// Gives every rank's value in rank order or, on every rank alike, the first rank's error.
pub(crate) fn agree<T: Serialize + DeserializeOwned>(
    outcome: Result<T>,
    all_gather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>>,
) -> Result<Vec<T>> {
    exchange(outcome.map(|told| ((), told)), all_gather).map(|((), everyones)| everyones)
}

/// Keeps the first half of this rank's outcome, and agrees on the second.
pub(crate) fn exchange<Kept, Told: Serialize + DeserializeOwned, Bytes: AsRef<[u8]>>(
    outcome: Result<(Kept, Told)>,
    all_gather: impl FnOnce(&[u8]) -> Result<Vec<Bytes>>,
) -> Result<(Kept, Vec<Told>)> {
    let ours = encode(&outcome);
    settle(outcome, &ours, &all_gather(&ours)?)
}

/// What the other ranks learn of an outcome.
pub(crate) fn encode<Kept, Told: Serialize>(outcome: &Result<(Kept, Told)>) -> Vec<u8> {
    postcard::to_stdvec(&outcome.as_ref().map(|(_, told)| told)).expect("plain data serialises")
}

/// The rest of [`exchange`], once every rank's encoded outcome is known.
pub(crate) fn settle<Kept, Told: DeserializeOwned>(
    outcome: Result<(Kept, Told)>,
    ours: &[u8],
    everyones: &[impl AsRef<[u8]>],
) -> Result<(Kept, Vec<Told>)> {
    let outcome = match outcome {
        // An error that all ranks met is no one rank's.
        Err(error) if everyones.iter().all(|theirs| theirs.as_ref() == ours) => return Err(error),
        outcome => outcome,
    };
    let mut values = Vec::with_capacity(everyones.len());
    for (rank, bytes) in everyones.iter().enumerate() {
        let theirs: Result<Told> = postcard::from_bytes(bytes.as_ref()).map_err(|_| {
            error!(
                Mismatch,
                "cannot understand rank {rank}; run the same version of Farside on every rank"
            )
        })?;
        values.push(theirs.map_err(|e| Error::new(e.kind(), format!("rank {rank}: {e}")))?);
    }
    outcome.map(|(kept, _)| (kept, values))
}
