//! Shared memory, with both ranks in one process.

mod contexts;

use contexts::Job;
use farside_providers::shm::Shm;
use farside_providers::{Fault, Transport};

fn job() -> Job<Shm> {
    Job::new([(); 2].map(|()| Shm::open().unwrap()))
}

#[test]
fn contexts_keep_the_contract() {
    contexts::every_operation_reaches_every_rank_unannounced(job());
    contexts::each_gets_its_own_answers_in_order(job(), 100);
    contexts::a_bad_address_is_refused_and_takes_no_number(job());
    contexts::an_endpoint_outlives_the_others_of_its_rank(job());
    contexts::an_answer_wakes_only_its_own_context(job());
}

#[test]
fn a_context_that_has_gone_is_reported_as_its_rank() {
    let mut job = job();
    let address = job.open_context(1).endpoint.address();
    assert_eq!(job.firsts[0].endpoint.admit(1, &address).unwrap_err().fault(), Fault::PeerLost(1));
}
