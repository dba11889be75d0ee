//! What contexts must do on every provider. Each case takes a job of two connected ranks.

#![allow(dead_code, reason = "no provider takes every case")]

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use farside_providers::{
    Access, Atomic, Events, Fault, Local, Post, Remote, Result, Sleep, Ticket, Transport, Wake,
};

const RANKS: usize = 2;
const WORDS: usize = 8;

#[derive(Default)]
pub struct News {
    through: HashMap<usize, Ticket>,
    frames: Vec<Vec<u8>>,
}

impl Events for News {
    fn completed(&mut self, peer: usize, through: Ticket) {
        assert!(self.through.insert(peer, through) < Some(through), "tickets rise");
    }

    fn frame(&mut self, frame: &[u8]) {
        self.frames.push(frame.to_vec());
    }
}

/// An endpoint, what it has reported, and its rank's words, which are never freed.
pub struct Side<T> {
    pub endpoint: T,
    news: News,
    words: &'static [AtomicU64; WORDS],
    descriptor: usize,
}

impl<T: Transport> Side<T> {
    fn poll(&mut self) -> Result<bool> {
        self.endpoint.poll(&mut self.news)
    }

    fn word(&self, word: usize) -> Local {
        Local { start: self.words[word].as_ptr().cast(), bytes: 8, descriptor: self.descriptor }
    }

    /// Repeats `post` until it is taken, and waits for its completion.
    fn complete(
        &mut self,
        peer: usize,
        mut post: impl FnMut(&mut T) -> Result<Post>,
        mut idle: impl FnMut(),
    ) {
        let mut state = Post::Busy;
        repeat_until(|| {
            match state {
                Post::Busy => state = post(&mut self.endpoint).unwrap(),
                Post::InFlight(ticket) | Post::Queued(ticket)
                    if self.news.through.get(&peer) < Some(&ticket) =>
                {
                    self.endpoint.request_completion(peer).unwrap();
                }
                _ => return true,
            }
            self.poll().unwrap();
            idle();
            false
        });
    }
}

pub struct Job<T> {
    /// By rank. One that has been aborted is taken out, from the end.
    pub firsts: Vec<Side<T>>,
    targets: [Remote; RANKS],
}

impl<T: Transport> Job<T> {
    pub fn new(mut endpoints: [T; RANKS]) -> Self {
        let addresses = endpoints.each_ref().map(T::address);
        endpoints.iter_mut().for_each(|endpoint| endpoint.connect(&addresses).unwrap());
        let sides = endpoints.map(|mut endpoint| {
            let words: &[AtomicU64; WORDS] = Box::leak(Box::default());
            // SAFETY: the words are leaked.
            let region =
                unsafe { endpoint.register(words.as_ptr() as _, 8 * WORDS, Access::Remote) };
            let (region, news) = (region.unwrap(), News::default());
            (region.remote, Side { endpoint, news, words, descriptor: region.descriptor })
        });
        Self {
            targets: sides.each_ref().map(|side| side.0),
            firsts: sides.map(|side| side.1).into(),
        }
    }

    pub fn open_context(&self, rank: usize) -> Side<T> {
        let Side { endpoint: ref first, words, mut descriptor, .. } = self.firsts[rank];
        let mut endpoint = first.open_context().unwrap();
        if endpoint.capabilities().registration() != farside_providers::Registration::Local {
            // SAFETY: the words are leaked.
            let region =
                unsafe { endpoint.register(words.as_ptr() as _, 8 * WORDS, Access::Local) };
            descriptor = region.unwrap().descriptor;
        }
        Side { endpoint, news: News::default(), words, descriptor }
    }

    /// Gives the primary endpoints only the attention that they ask for.
    fn serve(&mut self) {
        for first in &mut self.firsts {
            first.endpoint.connector().inspect(|connector| connector.serve().unwrap());
            if first.endpoint.capabilities().needs_target_progress() {
                first.poll().unwrap();
            }
        }
    }

    /// Repeats `step` until it is content, while `context` and all primary endpoints poll.
    fn poll_until(
        &mut self,
        context: &mut Side<T>,
        mut step: impl FnMut(&mut Self, &mut Side<T>) -> bool,
    ) {
        repeat_until(|| {
            self.serve();
            self.firsts.iter_mut().chain([&mut *context]).for_each(|side| _ = side.poll().unwrap());
            step(self, context)
        });
    }

    /// Writes `value` to the first word of `peer`, and sees it there.
    pub fn put(&mut self, origin: &mut Side<T>, peer: usize, value: u64) {
        let (source, target) = ((&raw const value).cast(), self.targets[peer]);
        // SAFETY: the value has eight bytes.
        let post = |origin: &mut T| unsafe { origin.write_inline(peer, source, 8, target) };
        origin.complete(peer, post, || self.serve());
        assert_eq!(self.firsts[peer].words[0].load(SeqCst), value);
    }

    /// Has `context`, of `rank`, send its address to `peer`, and gives the number that it gets there.
    pub fn introduce(&mut self, context: &mut Side<T>, rank: usize, peer: usize) -> usize {
        let address = context.endpoint.address();
        assert!(address.len() <= 256);
        self.poll_until(context, |_, it| it.endpoint.send(peer, &address, Wake::Always).unwrap());
        self.poll_until(context, |job, _| !job.firsts[peer].news.frames.is_empty());
        assert_eq!(std::mem::take(&mut self.firsts[peer].news.frames), [&address[..]]);
        self.firsts[peer].endpoint.admit(rank, &address).unwrap()
    }

    /// Sends `frames` from `peer` to `context`, which it knows by `number`, and sees them arrive.
    fn answer(&mut self, context: &mut Side<T>, peer: usize, number: usize, frames: &[Vec<u8>]) {
        let mut unsent = frames.iter().peekable();
        self.poll_until(context, |job, context| {
            let first = &mut job.firsts[peer].endpoint;
            while unsent.next_if(|frame| first.send(number, frame, Wake::Always).unwrap()).is_some()
            {
            }
            context.news.frames.len() >= frames.len()
        });
        assert!(std::mem::take(&mut context.news.frames) == frames);
    }
}

/// The deadline only turns a hang into a failure.
pub fn repeat_until(mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(100);
    while !done() {
        assert!(Instant::now() < deadline, "no progress");
        farside_simulator::pass_turn();
        thread::yield_now();
    }
}

pub fn readable(fd: i32, timeout_ms: i32) -> bool {
    let mut request = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    // SAFETY: there is one request.
    unsafe { libc::poll(&mut request, 1, timeout_ms) == 1 }
}

pub fn every_operation_reaches_every_rank_unannounced(mut job: Job<impl Transport>) {
    let mut context = job.open_context(0);
    let [source, read, added, swapped] = [1, 2, 3, 4].map(|word| context.word(word));
    for (peer, target) in job.targets.into_iter().enumerate() {
        job.put(&mut context, peer, 1);
        let value = 40 + 100 * peer as u64;
        context.words[1].store(value, SeqCst);
        // SAFETY: the words are leaked.
        unsafe {
            context.complete(peer, |it| it.write(peer, source, target), || job.serve());
            context.complete(peer, |it| it.read(peer, read, target), || job.serve());
        }
        assert_eq!(context.words[2].load(SeqCst), value);
        if !context.endpoint.capabilities().has_atomics() {
            continue;
        }
        let swap = Atomic::CompareSwap { expected: value + 2, new: 7 };
        for (atomic, sink) in [(Atomic::FetchAdd(2), added), (swap, swapped)] {
            // SAFETY: the words are leaked.
            context.complete(
                peer,
                |it| unsafe { it.atomic(peer, atomic, sink, target) },
                || job.serve(),
            );
        }
        let words = [&context.words[3], &context.words[4], &job.firsts[peer].words[0]];
        assert_eq!(words.map(|word| word.load(SeqCst)), [value, value + 2, 7]);
    }
    for first in &mut job.firsts {
        first.poll().unwrap();
        assert!(first.news.through.is_empty(), "a context's completions are its own");
    }
}

pub fn each_gets_its_own_answers_in_order(mut job: Job<impl Transport>, count: usize) {
    let mut contexts = Vec::from_iter((0..count).map(|index| job.open_context(index % RANKS)));
    for (index, context) in contexts.iter_mut().enumerate() {
        for peer in 0..RANKS {
            assert_eq!(job.introduce(context, index % RANKS, peer), RANKS + index);
        }
    }
    let lengths = [1, job.firsts[0].endpoint.capabilities().frame_bytes_max, 300];
    for (index, context) in contexts.iter_mut().enumerate().rev() {
        // For two of them, more than any provider has buffers.
        let frames = (0..if index < RANKS { 100 } else { 2 })
            .map(|frame| vec![(index + frame) as u8; lengths[frame % 3]]);
        let frames = Vec::from_iter(frames);
        (0..RANKS).for_each(|peer| job.answer(context, peer, RANKS + index, &frames));
    }
    assert!(job.firsts.iter().all(|first| first.news.frames.is_empty()));
}

pub fn a_bad_address_is_refused_and_takes_no_number(mut job: Job<impl Transport>) {
    let error = job.firsts[0].endpoint.admit(1, &[]).unwrap_err();
    assert!(error.fault() == Fault::System && error.to_string().contains("rank 1"), "{error}");
    assert_eq!(job.introduce(&mut job.open_context(1), 1, 0), RANKS);
}

pub fn an_endpoint_outlives_the_others_of_its_rank(mut job: Job<impl Transport>) {
    let [mut aborted, mut dropped, mut connected, mut unused] =
        [1; 4].map(|rank| job.open_context(rank));
    for (value, context) in (1..).zip([&mut aborted, &mut dropped, &mut connected]) {
        job.put(context, 0, value);
    }
    aborted.endpoint.abort();
    drop(dropped);
    let mut first = job.firsts.pop().unwrap();
    job.put(&mut first, 0, 4);
    first.endpoint.abort();
    job.put(&mut connected, 0, 5);
    drop(first);
    job.put(&mut unused, 0, 6);
}

pub fn threads_update_one_word_at_once(mut job: Job<impl Transport>) {
    const UPDATES: u64 = 50;
    let (contexts, target) = ([0, 0, 1].map(|rank| job.open_context(rank)), job.targets[1]);
    let mut fetched: Vec<_> = thread::scope(|scope| {
        let threads = Vec::from_iter((1..).zip(contexts).map(|(word, mut context)| {
            scope.spawn(move || {
                let sink = context.word(word);
                let fetch = |_| {
                    // SAFETY: the words are leaked.
                    context.complete(
                        1,
                        |it| unsafe { it.atomic(1, Atomic::FetchAdd(1), sink, target) },
                        || (),
                    );
                    context.words[word].load(SeqCst)
                };
                (Vec::from_iter((0..UPDATES).map(fetch)), context)
            })
        }));
        repeat_until(|| {
            job.serve();
            threads.iter().all(|thread| thread.is_finished())
        });
        threads.into_iter().flat_map(|thread| thread.join().unwrap().0).collect()
    });
    fetched.sort_unstable();
    assert!(fetched.into_iter().eq(0..3 * UPDATES));
}

pub fn an_answer_wakes_only_its_own_context(mut job: Job<impl Transport>) {
    let mut contexts = [1, 1].map(|rank| job.open_context(rank));
    let numbers = contexts.each_mut().map(|context| job.introduce(context, 1, 0));
    let descriptors = contexts.each_mut().map(|context| match context.endpoint.prepare_sleep() {
        Ok(Sleep::Until(descriptor)) => descriptor,
        other => panic!("{other:?}"),
    });
    job.answer(&mut contexts[1], 0, numbers[1], &[b"up".to_vec()]);
    assert!(readable(descriptors[1], 100_000) && !readable(descriptors[0], 0));
}

pub fn the_loss_of_a_context_names_its_rank(mut job: Job<impl Transport>) {
    let mut context = job.open_context(1);
    let number = job.introduce(&mut context, 1, 0);
    job.answer(&mut context, 0, number, &[b"alive".to_vec()]);
    context.endpoint.abort();
    let (first, mut outcome) = (&mut job.firsts[0], Ok(false));
    repeat_until(|| {
        thread::sleep(Duration::from_millis(5));
        outcome = first.endpoint.send(number, b"late", Wake::Always).and_then(|_| first.poll());
        outcome.is_err()
    });
    let error = outcome.unwrap_err();
    assert!(error.fault() == Fault::PeerLost(1) && error.to_string().contains("rank 1"), "{error}");
}
