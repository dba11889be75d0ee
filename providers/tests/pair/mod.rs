//! Two endpoints of a software provider in one thread, where a test decides who makes progress and
//! when, and the cases that every such provider must pass.

#![allow(dead_code, reason = "not every provider has atomics")]

use farside_providers::{
    Access, Atomic, Config, Error, Events, Fault, Local, Post, Region, Result, Sleep, Ticket,
    Transport, Wake,
};

use crate::contexts::{readable, repeat_until};

pub const ORIGIN: usize = 0;
pub const TARGET: usize = 1;

pub fn config(rank: usize) -> Config {
    Config { rank, ranks: 2, loopback_suffices: true, ..Config::default() }
}

pub type Open<'a, T> = &'a dyn Fn(&Config) -> T;

#[derive(Default)]
pub struct News {
    pub through: [Ticket; 2],
    pub frames: Vec<Vec<u8>>,
    pub closed: Vec<usize>,
}

impl Events for News {
    fn completed(&mut self, peer: usize, through: Ticket) {
        assert!(through > self.through[peer], "watermarks rise");
        self.through[peer] = through;
    }

    fn frame(&mut self, frame: &[u8]) {
        self.frames.push(frame.to_vec());
    }

    fn closed(&mut self, peer: usize) {
        self.closed.push(peer);
    }
}

/// An endpoint, what it has reported, and a region that is both its window and its buffer.
pub struct Rank<T> {
    pub endpoint: T,
    pub news: News,
    pub region: Region,
    pub memory: Vec<u64>,
}

impl<T: Transport> Rank<T> {
    pub fn open(open: Open<'_, T>, rank: usize, words: usize) -> Self {
        let mut endpoint = open(&config(rank));
        let mut memory = vec![0u64; words];
        // SAFETY: the memory is dropped after the endpoint.
        let region =
            unsafe { endpoint.register(memory.as_mut_ptr().cast(), 8 * words, Access::Remote) };
        Self { endpoint, news: News::default(), region: region.unwrap(), memory }
    }

    pub fn local(&mut self, first_word: usize, words: usize) -> Local {
        let start = self.memory.as_mut_ptr().wrapping_add(first_word).cast();
        Local { start, bytes: 8 * words, descriptor: self.region.descriptor }
    }

    pub fn poll(&mut self) -> Result<bool> {
        self.endpoint.poll(&mut self.news)
    }

    /// Polls only if a sleeper would now be awake. Says whether it would.
    pub fn poll_if_woken(&mut self, sleep: &mut Sleep) -> bool {
        let woken = !matches!(*sleep, Sleep::Until(descriptor) if !readable(descriptor, 0));
        if woken {
            self.poll().unwrap();
            *sleep = self.endpoint.prepare_sleep().unwrap();
            self.poll().unwrap();
        }
        woken
    }
}

pub struct Pair<T> {
    pub origin: Rank<T>,
    pub target: Rank<T>,
}

impl<T: Transport> Pair<T> {
    pub fn open(open: Open<'_, T>, words: usize) -> Self {
        let [mut origin, mut target] = [ORIGIN, TARGET].map(|rank| Rank::open(open, rank, words));
        let addresses = [origin.endpoint.address(), target.endpoint.address()];
        origin.endpoint.connect(&addresses).unwrap();
        target.endpoint.connect(&addresses).unwrap();
        Self { origin, target }
    }

    pub fn poll_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        repeat_until(|| {
            done(self) || {
                self.origin.poll().unwrap();
                self.target.poll().unwrap();
                false
            }
        });
    }

    /// Repeats `post` for as long as it is busy.
    pub fn post(&mut self, mut post: impl FnMut(&mut Self) -> Result<Post>) -> Ticket {
        let mut ticket = 0;
        self.poll_until(|pair| {
            if let Post::InFlight(issued) | Post::Queued(issued) = post(pair).unwrap() {
                ticket = issued;
            }
            ticket > 0
        });
        ticket
    }

    pub fn complete(&mut self, peer: usize, post: impl FnMut(&mut Self) -> Result<Post>) {
        let ticket = self.post(post);
        self.poll_until(|pair| pair.origin.news.through[peer] >= ticket);
    }

    /// The origin writes `value` to a word of `peer`.
    pub fn put(&mut self, peer: usize, word: usize, value: u64) -> Result<Post> {
        let remote = [&self.origin, &self.target][peer].region.remote.plus(8 * word);
        // SAFETY: the source is a word.
        unsafe { self.origin.endpoint.write_inline(peer, (&raw const value).cast(), 8, remote) }
    }

    /// The origin reads a word of the target into the same word of its own.
    pub fn get(&mut self, word: usize) -> Result<Post> {
        let (sink, remote) = (self.origin.local(word, 1), self.target.region.remote.plus(8 * word));
        // SAFETY: the sink outlives the endpoint.
        unsafe { self.origin.endpoint.read(TARGET, sink, remote) }
    }

    /// The origin updates the target's first word, and fetches into its own word `sink`.
    pub fn update(&mut self, atomic: Atomic, sink: usize) -> Result<Post> {
        let sink = self.origin.local(sink, 1);
        // SAFETY: the sink outlives the endpoint.
        unsafe { self.origin.endpoint.atomic(TARGET, atomic, sink, self.target.region.remote) }
    }
}

pub fn first_error(mut step: impl FnMut() -> Result<bool>) -> Error {
    let mut outcome = Ok(false);
    repeat_until(|| {
        outcome = step();
        outcome.is_err()
    });
    outcome.unwrap_err()
}

pub fn a_reported_ticket_means_that_its_write_and_all_before_it_have_landed<T: Transport>(
    open: Open<'_, T>,
) {
    let mut pair = Pair::open(open, 3000);
    let mut posted = 0;
    pair.poll_until(|pair| {
        while posted < 3000 && pair.put(TARGET, posted, 1).unwrap() != Post::Busy {
            posted += 1;
        }
        pair.origin.poll().unwrap();
        let through = pair.origin.news.through[TARGET] as usize;
        assert!(pair.target.memory[..through].iter().all(|&word| word == 1));
        through == 3000
    });
}

pub fn large_transfers_cross_in_both_directions_at_once<T: Transport>(open: Open<'_, T>) {
    const WORDS: usize = 1 << 20;
    let mut pair = Pair::open(open, 3 * WORDS);
    let pattern = |seed: u64| (0..WORDS as u64).map(|word| word ^ seed).collect::<Vec<_>>();
    let (sent, fetched) = (pattern(1 << 40), pattern(1 << 50));
    pair.origin.memory[..WORDS].copy_from_slice(&sent);
    pair.target.memory[..WORDS].copy_from_slice(&fetched);
    let (source, sink) = (pair.origin.local(0, WORDS), pair.origin.local(WORDS, WORDS));
    let reply = pair.target.local(0, WORDS);
    let (here, there) = (pair.origin.region.remote, pair.target.region.remote);
    // SAFETY: the buffers outlive the endpoints.
    unsafe {
        pair.post(|pair| pair.origin.endpoint.write(TARGET, source, there.plus(8 * WORDS)));
        pair.post(|pair| pair.target.endpoint.write(ORIGIN, reply, here.plus(16 * WORDS)));
        pair.complete(TARGET, |pair| pair.origin.endpoint.read(TARGET, sink, there));
    }
    pair.poll_until(|pair| pair.target.news.through[ORIGIN] == 1);
    assert!(pair.target.memory[WORDS..2 * WORDS] == sent);
    assert!(pair.origin.memory[WORDS..].chunks(WORDS).all(|part| part == fetched));
}

pub fn frames_keep_their_order_under_back_pressure<T: Transport>(open: Open<'_, T>) {
    let mut pair = Pair::open(open, 1);
    let longest = pair.origin.endpoint.capabilities().frame_bytes_max;
    let frames: Vec<_> = (0..1500).map(|n| vec![n as u8; [longest, 1, 300][n % 3]]).collect();
    let mut unsent = frames.iter().peekable();
    pair.poll_until(|pair| {
        // The receiver runs only once the sender is stuck.
        let Rank { endpoint, news, .. } = &mut pair.origin;
        while unsent.next_if(|frame| endpoint.send(TARGET, frame, Wake::IfFree).unwrap()).is_some()
            || endpoint.poll(news).unwrap()
        {}
        pair.target.news.frames.len() == frames.len()
    });
    assert!(pair.target.news.frames == frames);
}

pub fn a_frame_outlives_its_sender<T: Transport>(open: Open<'_, T>) {
    let mut pair = Pair::open(open, 1);
    pair.complete(TARGET, |pair| pair.put(TARGET, 0, 1));
    pair.poll_until(|pair| pair.origin.endpoint.send(TARGET, b"last", Wake::Always).unwrap());
    let Pair { origin, mut target } = pair;
    drop(origin);
    repeat_until(|| target.poll().unwrap());
    assert_eq!(target.news.frames, [b"last"]);
}

pub fn a_sleeping_target_wakes_for_connections_operations_and_frames<T: Transport>(
    open: Open<'_, T>,
) {
    let mut pair = Pair::open(open, 1);
    let mut sleep = Sleep::NotNow;
    let mut serve = |pair: &mut Pair<T>, step: &dyn Fn(&mut Pair<T>) -> bool| {
        repeat_until(|| !pair.target.poll_if_woken(&mut sleep) || sleep == Sleep::Briefly);
        repeat_until(|| {
            pair.origin.poll().unwrap();
            pair.target.poll_if_woken(&mut sleep);
            step(pair)
        });
    };
    serve(&mut pair, &|pair| pair.put(TARGET, 0, 1).unwrap() != Post::Busy);
    serve(&mut pair, &|pair| pair.origin.news.through[TARGET] == 1);
    serve(&mut pair, &|pair| pair.put(TARGET, 0, 2).unwrap() != Post::Busy);
    serve(&mut pair, &|pair| pair.origin.news.through[TARGET] == 2);
    serve(&mut pair, &|pair| pair.get(0).unwrap() != Post::Busy);
    serve(&mut pair, &|pair| pair.origin.news.through[TARGET] == 3);
    serve(&mut pair, &|pair| pair.origin.endpoint.send(TARGET, b"up", Wake::Always).unwrap());
    serve(&mut pair, &|pair| pair.target.news.frames == [b"up"]);
    assert_eq!([pair.origin.memory[0], pair.target.memory[0]], [2; 2]);
}

pub fn an_aborted_target_is_untouched_and_reported_lost<T: Transport>(open: Open<'_, T>) {
    let mut pair = Pair::open(open, 1);
    pair.complete(TARGET, |pair| pair.put(TARGET, 0, 1));
    pair.target.endpoint.abort();
    let error = first_error(|| pair.put(TARGET, 0, 2).and_then(|_| pair.origin.poll()));
    assert_eq!(error.fault(), Fault::PeerLost(TARGET), "{error}");
    assert_eq!((pair.target.memory[0], pair.origin.news.through[TARGET]), (1, 1));
    pair.origin.endpoint.abort();
    for Rank { mut endpoint, region, .. } in [pair.origin, pair.target] {
        endpoint.deregister(region);
    }
}
