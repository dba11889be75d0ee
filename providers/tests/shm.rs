//! Shared memory, with both ranks in one process.

mod contexts;

use contexts::Job;
use farside_providers::shm::Shm;
use farside_providers::{Events, Fault, Post, Remote, Ticket, Transport};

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

struct Completed(Ticket);

impl Events for Completed {
    fn completed(&mut self, _: usize, through: Ticket) {
        self.0 = through;
    }

    fn frame(&mut self, _: &[u8]) {
        panic!("nobody sends");
    }
}

#[test]
fn a_target_that_has_stopped_polling_its_fastbox_is_not_needed() {
    let mut endpoints = [(); 2].map(|()| Shm::open().unwrap());
    let addresses = endpoints.each_ref().map(Shm::address);
    endpoints.iter_mut().for_each(|endpoint| endpoint.connect(&addresses).unwrap());
    let [mut origin, mut target] = endpoints;
    (0..1000).for_each(|_| assert!(!target.assist_peers()));

    // The first write is offered and withdrawn. By the second, the target is known to be away.
    for (ticket, is_offered) in [(1, true), (2, false)] {
        let (mut sink, mut completed) = (0_u64, Completed(0));
        let remote = Remote { address: (&raw mut sink).expose_provenance() as u64, key: 0 };
        // SAFETY: the source is a live word, and so is the sink until the poll has filled it.
        let post = unsafe { origin.write_inline(1, (&raw const ticket).cast(), 8, remote) };
        assert_eq!(post.unwrap(), Post::Queued(ticket));
        origin.poll(&mut completed).unwrap();
        assert_eq!((completed.0, sink), (ticket, ticket));
        assert_eq!(target.assist_peers(), is_offered);
    }
}
