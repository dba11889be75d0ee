//! An endpoint as the tests drive it.

use std::sync::atomic::AtomicU64;
use std::thread;
use std::time::Duration;

use farside_providers::verbs::Verbs;
use farside_providers::{
    Access, Config, Error, Events, Fault, Local, Post, Region, Remote, Result, Ticket, Transport,
};

use crate::contexts::{readable, repeat_until};
use crate::machine::{LINK_TIMEOUT, usual_devices};

pub const WORDS: usize = 1024;

#[derive(Default)]
pub struct News {
    pub completed: Vec<Ticket>,
    pub frames: Vec<Vec<u8>>,
}

impl Events for News {
    fn completed(&mut self, peer: usize, through: Ticket) {
        assert!(through > self.completed[peer], "tickets rise");
        self.completed[peer] = through;
    }

    fn frame(&mut self, frame: &[u8]) {
        self.frames.push(frame.to_vec());
    }
}

/// An endpoint with some registered words, which are never freed.
pub struct Rank {
    pub verbs: Verbs,
    pub news: News,
    pub words: &'static [AtomicU64],
    pub region: Region,
    /// What is deregistered on drop, at first the words.
    pub regions: Vec<Region>,
}

impl Drop for Rank {
    fn drop(&mut self) {
        std::mem::take(&mut self.regions)
            .into_iter()
            .for_each(|region| self.verbs.deregister(region));
    }
}

/// Stands in for the progress thread: it sleeps until the connector announces work.
pub fn serve_in_background(verbs: &Verbs) {
    let connector = verbs.connector().unwrap();
    thread::spawn(move || {
        while readable(connector.descriptor(), -1) && connector.serve_announced().is_ok() {}
    });
}

impl Rank {
    pub fn open(config: &Config) -> Self {
        let mut verbs = Verbs::open(config).unwrap();
        let words: &[_] = Vec::from_iter((0..WORDS).map(|_| AtomicU64::new(0))).leak();
        // SAFETY: the words are leaked.
        let region = unsafe { verbs.register(words.as_ptr() as _, 8 * WORDS, Access::Remote) };
        let news = News { completed: vec![0; config.ranks], frames: Vec::new() };
        let region = region.unwrap();
        Self { verbs, news, words, region: Region { handle: 0, ..region }, regions: vec![region] }
    }

    pub fn local(&self, word: usize) -> Local {
        let start = self.words[word].as_ptr().cast();
        Local { start, bytes: 8, descriptor: self.region.descriptor }
    }

    pub fn put(&mut self, peer: usize, value: u64, target: Remote) -> Post {
        // SAFETY: the value has eight bytes.
        unsafe { self.verbs.write_inline(peer, (&raw const value).cast(), 8, target) }.unwrap()
    }

    /// Repeats a post until it is taken.
    pub fn insist(&mut self, mut post: impl FnMut(&mut Verbs) -> Result<Post>) -> Post {
        let mut answer = Post::Busy;
        repeat_until(|| {
            answer = post(&mut self.verbs).unwrap();
            answer != Post::Busy || (self.poll(), false).1
        });
        answer
    }

    /// Repeats a put until it is posted, and flushes it.
    pub fn deliver(&mut self, peer: usize, value: u64, target: Remote) {
        // SAFETY: the value has eight bytes.
        let post = self
            .insist(|it| unsafe { it.write_inline(peer, (&raw const value).cast(), 8, target) });
        self.flush(peer, post);
    }

    pub fn serve_in_background(&self) {
        serve_in_background(&self.verbs);
    }

    /// Registers zeroed bytes, which are never freed.
    pub fn allocate(&mut self, bytes: usize) -> (&'static mut [u8], Local, Remote) {
        let memory = vec![0; bytes].leak();
        let start = memory.as_mut_ptr();
        // SAFETY: the memory is leaked.
        let region = unsafe { self.verbs.register(start, bytes, Access::Remote) }.unwrap();
        let (local, remote) =
            (Local { start, bytes, descriptor: region.descriptor }, region.remote);
        self.regions.push(region);
        (memory, local, remote)
    }

    pub fn poll(&mut self) {
        self.verbs.poll(&mut self.news).unwrap();
        thread::yield_now();
    }

    pub fn flush(&mut self, peer: usize, post: Post) {
        let (Post::InFlight(ticket) | Post::Queued(ticket)) = post else {
            panic!("{post:?} cannot be flushed")
        };
        assert!(self.verbs.request_completion(peer).unwrap());
        repeat_until(|| self.news.completed[peer] >= ticket || (self.poll(), false).1);
    }

    pub fn poll_until_failure(&mut self) -> Error {
        loop {
            match self.verbs.poll(&mut self.news) {
                Ok(_) => thread::sleep(Duration::from_millis(1)),
                Err(error) => return error,
            }
        }
    }
}

pub fn on(device: &str) -> Config {
    let mut config = Config { ranks: 1, device: Some(device.into()), ..Config::default() };
    config.peer_timeout.duration = LINK_TIMEOUT;
    config
}

/// Ranks that know each other's addresses. `config` is asked just before each is opened.
pub fn introduce<const RANKS: usize>(mut config: impl FnMut(usize) -> Config) -> [Rank; RANKS] {
    let mut ranks: [_; RANKS] =
        std::array::from_fn(|rank| Rank::open(&Config { rank, ranks: RANKS, ..config(rank) }));
    let addresses = ranks.each_ref().map(|rank| rank.verbs.address());
    ranks.iter_mut().for_each(|rank| rank.verbs.connect(&addresses).unwrap());
    ranks
}

/// The same, for ranks that take `devices` in turn.
pub fn strangers<const RANKS: usize>(devices: &[&str]) -> [Rank; RANKS] {
    introduce(|rank| on(devices[rank % devices.len()]))
}

/// Has each rank deliver one put, with ticket 1, to every other and itself.
pub fn connect_all<const RANKS: usize>(mut ranks: [Rank; RANKS]) -> [Rank; RANKS] {
    ranks.iter().for_each(Rank::serve_in_background);
    let targets = ranks.each_ref().map(|rank| rank.region.remote);
    for rank in &mut ranks {
        targets.into_iter().enumerate().for_each(|(peer, target)| rank.deliver(peer, 0, target));
    }
    ranks
}

pub fn job<const RANKS: usize>() -> [Rank; RANKS] {
    connect_all(strangers(&usual_devices()))
}

#[track_caller]
pub fn assert_error(error: &Error, fault: Fault, phrases: &[&str]) {
    assert_eq!(error.fault(), fault, "{error}");
    assert!(phrases.iter().all(|phrase| error.to_string().contains(phrase)), "{error}");
}
