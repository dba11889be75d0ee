//! Tries an adapter's atomics on this process's own memory, since some answer in the wrong byte
//! order whatever they claim.

use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use super::completion_queue::CompletionQueue;
use super::memory::Buffers;
use super::queue_pair::{Blueprint, End};
use super::request::Operation;
use super::send_queues::SendQueues;
use super::sys;
use super::tag::Tag;
use crate::{Access, Atomic, Error, Fault, Patience, Result};

/// Enough for two retransmissions.
const PATIENCE: Duration = Duration::from_secs(10);

/// Whether the adapter's atomics agree with the processor's integers.
pub fn atomics_are_right(blueprint: &Blueprint, end: &End) -> Result<bool> {
    let adapter = &blueprint.domain.adapter;
    let (word, sink) = (0, 1);
    let words = Buffers::<8>::new(&blueprint.domain, 2, Access::Remote)?;
    // A queue of its own, so that a failure leaves nothing in the endpoint's.
    let completions = CompletionQueue::new(adapter, 2)?;
    let pair =
        Blueprint { completions: completions.handle.as_ptr(), ..blueprint.clone() }.create()?;
    if !pair.connect(adapter, [end; 2], pair.number(), Patience::default().timeout)? {
        return Ok(false);
    }
    let mut queues = SendQueues::new(1, &adapter.operations());
    queues.by_peer[0].open(pair.as_ptr(), 1);

    let verdict = judge(|before, atomic| {
        let operation = Operation::Atomic(atomic, words.local(sink, 8), words.remote(word));
        // SAFETY: nothing is in flight, and the pair is dropped before the words.
        let _ = unsafe {
            words.fill(word, &before.to_ne_bytes());
            queues.post(0, operation, sys::IBV_SEND_SIGNALED)
        }?;
        queues.by_peer[0].complete(await_completion(&completions)?);
        // SAFETY: the words are aligned, and the adapter has finished with them.
        Ok([sink, word].map(|word| unsafe { words.start_of(word).cast::<u64>().read_volatile() }))
    });
    // A rank's atomics on its own window take this way too, so a failure rules them out.
    let cause = match verdict {
        Ok(true) => return Ok(true),
        Ok(false) => "they give wrong values, as in another byte order".to_owned(),
        Err(error) => error.to_string(),
    };
    tracing::warn!(device = adapter.name, cause, "processors will do this adapter's atomics");
    Ok(false)
}

fn await_completion(completions: &CompletionQueue) -> Result<Tag> {
    let (started, mut room) = (Instant::now(), MaybeUninit::uninit());
    loop {
        let is_late = started.elapsed() > PATIENCE;
        match completions.poll(&mut room)? {
            Some(done) if done.status == sys::IBV_WC_SUCCESS => {
                return Ok(Tag(done.wr_id));
            }
            Some(failed) => return Err(Error::new(Fault::System, completions.status_of(failed))),
            None if is_late => return Err(Error::new(Fault::System, "it does not answer itself")),
            None => std::thread::yield_now(),
        }
    }
}

/// `apply` updates a word that holds the given value, and tells what it fetched and what it left.
fn judge(mut apply: impl FnMut(u64, Atomic) -> Result<[u64; 2]>) -> Result<bool> {
    // No value reads the same backwards, and the sum carries from one byte to the next.
    let (before, operand) = (0x0102_0304_0506_07f8, 0x1020_3040_5060_7080);
    let swap = Atomic::CompareSwap { expected: before, new: operand };
    Ok(apply(before, Atomic::FetchAdd(operand))? == [before, before + operand]
        && apply(before, swap)? == [before, operand])
}

#[cfg(test)]
mod tests {
    use super::*;

    type Order = fn(u64) -> u64;

    /// Judges an adapter that sees memory in one byte order, and writes its answer in another.
    fn passes(memory: Order, answer: Order) -> bool {
        let apply = |before, atomic| {
            let seen = memory(before);
            let left = match atomic {
                Atomic::FetchAdd(addend) => seen.wrapping_add(addend),
                Atomic::CompareSwap { expected, new } if seen == expected => new,
                Atomic::CompareSwap { .. } => seen,
            };
            Ok([answer(seen), memory(left)])
        };
        judge(apply).unwrap()
    }

    #[test]
    fn only_the_processors_byte_order_passes() {
        let (same, swapped): (Order, Order) = (|value| value, u64::swap_bytes);
        assert!(passes(same, same));
        assert!(!passes(same, swapped));
        assert!(!passes(swapped, same));
        assert!(!passes(swapped, swapped));
    }
}
