//! Peers that are lost, and memory that is gone.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use farside_providers::{Fault, Post, Transport, Wake};

use crate::rank::{Rank, assert_error, job, on, strangers};
use crate::{contexts, threads};

/// Takes half a minute, which is how long an adapter retries.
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
    aborted.verbs.deregister(aborted.region);
}

/// Takes as long.
#[test]
fn a_lost_context_is_reported_as_its_rank() {
    contexts::the_loss_of_a_context_names_its_rank(threads::job());
}

/// Takes half a minute, which is how long a handshake is repeated.
#[test]
fn an_endpoint_of_another_job_stays_silent_and_is_reported_lost() {
    let [mut stranger, bystander] = strangers(&["rxe0"]);
    bystander.serve_in_background();
    // As if its queue pair's number had been ours in an earlier job. An address starts with a
    // token, of which the adapter checks only the first four bytes.
    let mut stale = bystander.verbs.address();
    stale[8] ^= 1;
    stranger.verbs.connect(&[stranger.verbs.address(), stale]).unwrap();
    let started = Instant::now();
    let phrases = ["rank 1", "not answered in 30 s", "FARSIDE_DEVICE"];
    assert_error(&stranger.failure_to_reach(1), Fault::PeerLost(1), &phrases);
    assert!(started.elapsed() >= Duration::from_secs(30));
}

#[test]
fn a_deregistered_region_refuses_writes() {
    let [mut origin, mut target] = job();
    let word = target.region.remote;
    target.verbs.deregister(target.region);
    let _ = origin.put(1, 1, word);
    assert_error(&origin.poll_until_failure(), Fault::System, &["rank 1", "released"]);
    assert_eq!(target.words[0].load(SeqCst), 0);
}

#[test]
fn an_unconnected_endpoint_is_busy_and_refuses_a_bad_address() {
    let mut rank = Rank::open(&on("rxe0"));
    assert_eq!(rank.put(0, 1, rank.region.remote), Post::Busy);
    assert_error(&rank.verbs.connect(&[vec![1]]).unwrap_err(), Fault::System, &["rank 0"]);
}
