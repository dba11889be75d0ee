//! Peers that are lost, and memory that is gone.

use std::sync::atomic::Ordering::SeqCst;

use farside_providers::{Fault, Post, Transport, Wake};

use crate::machine::usual_devices;
use crate::rank::{Rank, assert_error, job, on};
use crate::{contexts, threads};

/// Takes as long as the adapter retries.
#[test]
fn an_aborted_endpoint_is_untouched_and_reported_lost() {
    let [mut survivor, mut aborted] = job();
    survivor.words[0].store(1, SeqCst);
    // The survivor's buffers run out, which holds this read back until after the abort.
    (0..70).for_each(|_| assert!(aborted.verbs.send(0, b"filler", Wake::IfFree).unwrap()));
    let sink = aborted.local(1);
    // SAFETY: the words are leaked.
    let _ = unsafe { aborted.verbs.read(0, sink, survivor.region.remote) }.unwrap();
    aborted.verbs.abort();

    let _ = survivor.put(1, 1, aborted.region.remote);
    assert_error(&survivor.poll_until_failure(), Fault::PeerLost(1), &["rank 1", "died"]);
    assert!(aborted.words.iter().all(|word| word.load(SeqCst) == 0));
}

/// Takes as long.
#[test]
fn a_lost_context_is_reported_as_its_rank() {
    contexts::the_loss_of_a_context_names_its_rank(threads::job());
}

#[test]
fn a_deregistered_region_refuses_writes() {
    let [mut origin, mut target] = job();
    let word = target.region.remote;
    target.verbs.deregister(target.regions.remove(0));
    let _ = origin.put(1, 1, word);
    assert_error(&origin.poll_until_failure(), Fault::System, &["rank 1", "released"]);
    assert_eq!(target.words[0].load(SeqCst), 0);
}

#[test]
fn an_unconnected_endpoint_is_busy_and_refuses_a_bad_address() {
    let mut rank = Rank::open(&on(usual_devices()[0]));
    assert_eq!(rank.put(0, 1, rank.region.remote), Post::Busy);
    assert_error(&rank.verbs.connect(&[vec![1]]).unwrap_err(), Fault::System, &["rank 0"]);
}
