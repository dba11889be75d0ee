//! The simulated network keeps the promises that it states, and breaks the others.

mod contexts;

use contexts::{Job, News, repeat_until};
use farside_providers::sim::{Conditions, Network, Sim, pass_turn};
use farside_providers::{Access, Atomic, Local, Post, Remote, Result, Transport};

/// Rank 0's turns drive both endpoints.
fn simulate(conditions: Conditions, test: impl Fn([Sim; 2])) {
    let network = Network::new(2, conditions);
    network.run(|rank| (rank == 0).then(|| test([0, 1].map(|rank| Sim::open(&network, rank)))));
}

#[test]
fn contexts_keep_the_contract() {
    let cases: [fn(Job<Sim>); 3] = [
        contexts::every_operation_reaches_every_rank_unannounced,
        |job| contexts::each_gets_its_own_answers_in_order(job, 10),
        contexts::an_endpoint_outlives_the_others_of_its_rank,
    ];
    for conditions in [Conditions::adapter(1), Conditions::adapter(2), Conditions::software(3)] {
        for case in cases {
            simulate(conditions.clone(), |endpoints| case(Job::new(endpoints)));
        }
    }
}

#[test]
#[should_panic(expected = "rank 0 used a buffer that is not registered for it")]
fn a_context_is_refused_descriptors_that_are_not_shared() {
    simulate(Conditions::software(1), |[mut first, mut target]| {
        let (sink, there) = (word_of(&mut first).0, word_of(&mut target).1);
        let mut context = first.open_context().unwrap();
        // SAFETY: the word is leaked.
        insist(|| unsafe { context.read(1, sink, there) });
        repeat_until(|| target.poll(&mut News::default()).unwrap());
    });
}

fn word_of(endpoint: &mut Sim) -> (Local, Remote) {
    let start = Box::into_raw(Box::new(0_u64)).cast();
    // SAFETY: the word is leaked.
    let region = unsafe { endpoint.register(start, 8, Access::Remote) }.unwrap();
    (Local { start, bytes: 8, descriptor: region.descriptor }, region.remote)
}

fn insist(mut post: impl FnMut() -> Result<Post>) {
    while post().unwrap() == Post::Busy {}
}

#[derive(Clone, Copy)]
enum Step {
    Write(u64),
    Read,
    Add(u64),
    Fence,
}

/// Posts `steps` to one word at once, under many seeds. Gives each outcome: what was fetched, and
/// what was left.
fn outcomes(orders_writes: bool, steps: &[Step]) -> Vec<[u64; 2]> {
    let outcomes = std::cell::RefCell::new(std::collections::BTreeSet::new());
    for seed in 0..50 {
        let mut conditions = Conditions::adapter(seed);
        conditions.capabilities.orders_writes = orders_writes;
        let delay_ticks_max = conditions.delay_ticks_max;
        simulate(conditions, |[mut origin, mut target]| {
            let (sink, (word, there)) = (word_of(&mut origin).0, word_of(&mut target));
            for &step in steps {
                // SAFETY: the words are leaked, and a value has eight bytes.
                insist(|| unsafe {
                    match step {
                        Step::Write(value) => {
                            origin.write_inline(1, (&raw const value).cast(), 8, there)
                        }
                        Step::Read => origin.read(1, sink, there),
                        Step::Add(value) => origin.atomic(1, Atomic::FetchAdd(value), sink, there),
                        Step::Fence => origin.fence(1),
                    }
                });
            }
            (0..delay_ticks_max).for_each(|_| _ = pass_turn());
            // SAFETY: the words are leaked, and nothing is in flight.
            let outcome = [sink, word].map(|word| unsafe { word.start.cast::<u64>().read() });
            outcomes.borrow_mut().insert(outcome);
        });
    }
    Vec::from_iter(outcomes.take())
}

#[test]
fn a_write_is_overtaken_only_where_writes_are_not_ordered() {
    let (writes, update) = ([Step::Write(1), Step::Write(2)], [Step::Write(1), Step::Add(2)]);
    assert_eq!(outcomes(true, &writes), [[0, 2]]);
    assert_eq!(outcomes(false, &writes), [[0, 1], [0, 2]]);
    assert_eq!(outcomes(true, &update), [[1, 3]]);
    assert_eq!(outcomes(false, &update), [[0, 1], [1, 3]]);
}

#[test]
fn only_a_fence_keeps_a_write_behind_a_fetch() {
    assert_eq!(outcomes(true, &[Step::Read, Step::Write(1)]), [[0, 1], [1, 1]]);
    assert_eq!(outcomes(true, &[Step::Add(2), Step::Write(1)]), [[0, 1], [1, 3]]);
    for fetch in [Step::Read, Step::Add(2)] {
        assert_eq!(outcomes(true, &[fetch, Step::Fence, Step::Write(1)]), [[0, 1]]);
    }
}

#[test]
fn a_word_is_seen_half_written_whether_or_not_writes_are_ordered() {
    for (seed, orders_writes) in [(1, false), (2, true)] {
        simulate(Conditions::adapter(seed), |[mut origin, mut target]| {
            assert_eq!(origin.capabilities().orders_writes, orders_writes);
            let (word, there) = word_of(&mut target);
            // SAFETY: the word is leaked, and the network writes it only between turns.
            let seen = || unsafe { word.start.cast::<u64>().read() };
            let mut was_torn = false;
            for value in [u64::MAX, 0].repeat(100) {
                // SAFETY: the value has eight bytes.
                insist(|| unsafe { origin.write_inline(1, (&raw const value).cast(), 8, there) });
                repeat_until(|| {
                    was_torn |= ![0, u64::MAX].contains(&seen());
                    seen() == value
                });
            }
            assert!(was_torn);
        });
    }
}
