//! Contexts, which give threads queues of their own.

use std::sync::atomic::Ordering::SeqCst;

use farside_providers::verbs::Verbs;
use farside_providers::{Config, Fault, Transport, Wake};

use crate::contexts::{self, Job};
use crate::machine::usual_devices;
use crate::rank::{self, assert_error, on};

pub fn job_on(devices: [&str; 2]) -> Job<Verbs> {
    let open = |rank| Verbs::open(&Config { rank, ranks: 2, ..on(devices[rank]) }).unwrap();
    let job = Job::new([0, 1].map(open));
    job.firsts.iter().for_each(|first| rank::serve_in_background(&first.endpoint));
    job
}

pub fn job() -> Job<Verbs> {
    job_on(usual_devices())
}

#[test]
fn a_context_reaches_every_rank_unannounced() {
    contexts::every_operation_reaches_every_rank_unannounced(job());
}

#[test]
fn each_context_gets_its_own_answers_in_order() {
    contexts::each_gets_its_own_answers_in_order(job(), 4);
    contexts::an_answer_wakes_only_its_own_context(job());
}

#[test]
fn contexts_update_one_word_from_their_threads() {
    contexts::threads_update_one_word_at_once(job());
}

#[test]
fn contexts_and_first_endpoints_close_in_either_order() {
    contexts::an_endpoint_outlives_the_others_of_its_rank(job());
}

#[test]
fn only_a_context_of_the_named_rank_is_admitted() {
    let mut job = job();
    let addresses = [job.firsts[1].endpoint.address(), job.open_context(0).endpoint.address()];
    for address in addresses {
        assert_error(
            &job.firsts[0].endpoint.admit(1, &address).unwrap_err(),
            Fault::System,
            &["rank 1"],
        );
    }
    contexts::a_bad_address_is_refused_and_takes_no_number(job);
}

#[test]
fn an_aborted_context_leaves_its_sink_alone() {
    let [mut origin, mut target] = rank::job();
    target.words[0].store(1, SeqCst);
    let first = origin.verbs.open_context().map(|it| std::mem::replace(&mut origin.verbs, it));
    origin.news.completed.fill(0);
    origin.deliver(1, 1, target.region.remote);
    // The target's buffers run out, which holds this read back until after the abort.
    (0..70).for_each(|_| assert!(origin.verbs.send(1, b"filler", Wake::IfFree).unwrap()));
    let sink = origin.local(1);
    // SAFETY: the words are leaked.
    let _ = unsafe { origin.verbs.read(1, sink, target.region.remote) }.unwrap();
    origin.verbs.abort();

    // Long enough for many retries, while the primary endpoint goes on.
    origin.verbs = first.unwrap();
    origin.news.completed.fill(0);
    for value in 1..100 {
        target.poll();
        origin.deliver(1, value, target.region.remote);
    }
    assert_eq!(origin.words[1].load(SeqCst), 0);
}
