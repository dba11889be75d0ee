//! The simulated network keeps the promises that it states, and breaks the others.

#[path = "../../../providers/tests/contexts/mod.rs"]
mod contexts;

use contexts::{Job, News, repeat_until};
use farside_providers::{
    Access, Atomic, Completion, Fault, Local, Offload, Order, Post, Remote, Result, Rma, Transport,
};
use farside_simulator::{Conditions, DEATH_NEWS_TICKS_MAX, Network, Sim, pass_turn, ticks};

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
fn outcomes(order: Order, steps: &[Step]) -> Vec<[u64; 2]> {
    let outcomes = std::cell::RefCell::new(std::collections::BTreeSet::new());
    for seed in 0..50 {
        let conditions = Conditions::adapter(seed).offloaded(order, Completion::Visible);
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
fn a_write_is_overtaken_by_a_write_anywhere_and_by_an_atomic_off_a_connection() {
    let (writes, update) = ([Step::Write(1), Step::Write(2)], [Step::Write(1), Step::Add(2)]);
    assert_eq!(outcomes(Order::Connected, &writes), [[0, 1], [0, 2]]);
    assert_eq!(outcomes(Order::None, &writes), [[0, 1], [0, 2]]);
    assert_eq!(outcomes(Order::Connected, &update), [[1, 3]]);
    assert_eq!(outcomes(Order::None, &update), [[0, 1], [1, 3]]);
}

#[test]
fn only_a_fence_keeps_a_write_behind_a_fetch() {
    assert_eq!(outcomes(Order::Connected, &[Step::Read, Step::Write(1)]), [[0, 1], [1, 1]]);
    assert_eq!(outcomes(Order::Connected, &[Step::Add(2), Step::Write(1)]), [[0, 1], [1, 3]]);
    for fetch in [Step::Read, Step::Add(2)] {
        assert_eq!(outcomes(Order::Connected, &[fetch, Step::Fence, Step::Write(1)]), [[0, 1]]);
    }
}

#[test]
fn a_word_is_seen_half_written_whether_or_not_writes_are_ordered() {
    for (seed, order) in [(1, Order::None), (2, Order::Connected)] {
        simulate(Conditions::adapter(seed), |[mut origin, mut target]| {
            assert_eq!(origin.capabilities().order(), order);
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

/// A word as its own processor sees it.
struct Word(Local);

impl Word {
    fn load(&self) -> u64 {
        // SAFETY: the word is leaked, and the network writes it only between turns.
        unsafe { self.0.start.cast::<u64>().read() }
    }

    fn store(&self, value: u64) {
        // SAFETY: as above.
        unsafe { self.0.start.cast::<u64>().write(value) }
    }
}

/// Repeats a post until it is taken. What it returns polls, and says whether that has completed.
fn post(origin: &mut Sim, mut post: impl FnMut(&mut Sim) -> Result<Post>) -> impl FnMut() -> bool {
    struct Completions(u64);
    impl farside_providers::Events for Completions {
        fn completed(&mut self, _: usize, through: u64) {
            self.0 = through;
        }
        fn frame(&mut self, _: &[u8]) {}
    }
    let ticket = loop {
        if let Post::InFlight(ticket) = post(origin).unwrap() {
            break ticket;
        }
    };
    let mut completions = Completions(0);
    move || origin.poll(&mut completions).map(|_| completions.0 >= ticket).unwrap()
}

fn write(origin: &mut Sim, value: u8, there: Remote) -> impl FnMut() -> bool {
    // SAFETY: the value has one byte.
    post(origin, move |origin| unsafe { origin.write_inline(1, &value, 1, there) })
}

/// Whether `happens` says so under any seed, on an adapter that `adjust` has changed.
fn ever(adjust: fn(&mut Rma), happens: impl Fn(&mut Sim, &Word, Remote) -> bool) -> bool {
    let has_happened = std::cell::Cell::new(false);
    for seed in 0..50 {
        let conditions =
            Conditions::adapter(seed).offloaded(Order::None, Completion::Visible).with(adjust);
        simulate(conditions, |[mut origin, mut target]| {
            let (word, there) = word_of(&mut target);
            has_happened.update(|before| before | happens(&mut origin, &Word(word), there));
        });
    }
    has_happened.get()
}

#[test]
fn a_completed_write_stays_hidden_until_it_drains_or_its_origin_reads() {
    let hides = |rma: &mut Rma| {
        rma.offload = Offload::Full { order: Order::None, completion: Completion::Received };
    };
    let is_hidden = |origin: &mut Sim, word: &Word, there| {
        repeat_until(write(origin, 1, there));
        let is_hidden = word.load() == 0;
        repeat_until(|| word.load() == 1);
        is_hidden
    };
    assert!(ever(hides, is_hidden) && !ever(|_| {}, is_hidden));

    let reads_old = |reader: &mut Sim, there| {
        let sink = word_of(reader).0;
        // SAFETY: the word is leaked.
        repeat_until(post(reader, |reader| unsafe { reader.read(1, sink, there) }));
        Word(sink).load() == 0
    };
    assert!(!ever(hides, |origin, word, there| {
        repeat_until(write(origin, 1, there));
        reads_old(origin, there) || word.load() == 0
    }));
    assert!(ever(hides, |origin, _, there| {
        repeat_until(write(origin, 1, there));
        reads_old(&mut origin.open_context().unwrap(), there)
    }));
}

#[test]
fn a_repeated_write_undoes_a_later_store_but_only_before_it_completes() {
    let repeats = |rma: &mut Rma| rma.offload = Offload::Transfers;
    let undoes = |origin: &mut Sim, word: &Word, there| {
        let is_complete = write(origin, 1, there);
        repeat_until(|| word.load() == 1);
        word.store(2);
        repeat_until(is_complete);
        let is_undone = word.load() == 1;
        word.store(3);
        (0..100).for_each(|_| _ = pass_turn());
        assert_eq!(word.load(), 3);
        is_undone
    };
    assert!(ever(repeats, undoes) && !ever(|_| {}, undoes));
}

#[test]
fn an_adapters_atomics_exclude_each_other_but_not_a_processor() {
    let loses = |processor_adds: u64| {
        move |origin: &mut Sim, word: &Word, there| {
            let (sink, mut total) = (word_of(origin).0, 4);
            // SAFETY: the words are leaked.
            let add = |sim: &mut Sim| unsafe { sim.atomic(1, Atomic::FetchAdd(1), sink, there) };
            (0..3).for_each(|_| drop(post(origin, add)));
            let mut is_complete = post(origin, add);
            repeat_until(|| {
                word.store(word.load() + processor_adds);
                total += processor_adds;
                is_complete()
            });
            word.load() != total
        }
    };
    assert!(ever(|_| {}, loses(1)) && !ever(|_| {}, loses(0)));
}

#[test]
fn a_dead_rank_gets_no_turn_until_the_others_have_heard_and_ended() {
    let network = Network::new(4, Conditions::adapter(0));
    network.kill(2, 5);
    let ends = network.run(|rank| {
        let mut endpoint = Sim::open(&network, rank);
        loop {
            match endpoint.poll(&mut News::default()) {
                Ok(_) => pass_turn(),
                Err(error) => break (error.fault(), ticks()),
            };
        }
    });
    for (fault, tick) in [0, 1, 3].map(|survivor| ends[survivor]) {
        assert_eq!(fault, Fault::PeerLost(2));
        assert!((6..=5 + DEATH_NEWS_TICKS_MAX).contains(&tick) && tick < ends[2].1);
    }
}

#[test]
#[should_panic(expected = "1 coroutines are stuck")]
fn a_hang_is_a_failure() {
    simulate(Conditions::adapter(0), |_| while pass_turn() {});
}
