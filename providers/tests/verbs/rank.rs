//! An endpoint as the tests drive it.

use std::sync::atomic::AtomicU64;
use std::thread;
use std::time::Duration;

use farside_providers::verbs::Verbs;
use farside_providers::{
    Access, Config, Error, Events, Fault, Local, Post, Region, Remote, Ticket, Transport,
};

use crate::contexts::readable;
use crate::machine::usual_devices;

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
}

impl Rank {
    pub fn open(config: &Config) -> Self {
        let mut verbs = Verbs::open(config).unwrap();
        let words: &[_] = Vec::from_iter((0..WORDS).map(|_| AtomicU64::new(0))).leak();
        // SAFETY: the words are leaked.
        let region = unsafe { verbs.register(words.as_ptr() as _, 8 * WORDS, Access::Remote) };
        let news = News { completed: vec![0; config.ranks], frames: Vec::new() };
        Self { verbs, news, words, region: region.unwrap() }
    }

    pub fn local(&self, word: usize) -> Local {
        let start = self.words[word].as_ptr().cast();
        Local { start, bytes: 8, descriptor: self.region.descriptor }
    }

    pub fn put(&mut self, peer: usize, value: u64, target: Remote) -> Post {
        // SAFETY: the value has eight bytes.
        unsafe { self.verbs.write_inline(peer, (&raw const value).cast(), 8, target) }.unwrap()
    }

    /// Repeats a put until it is posted, and flushes it.
    pub fn deliver(&mut self, peer: usize, value: u64, target: Remote) {
        loop {
            match self.put(peer, value, target) {
                Post::Busy => self.poll(),
                post => return self.flush(peer, post),
            }
        }
    }

    /// Stands in for the agent's thread: it sleeps until the connector announces work.
    pub fn serve_in_background(&self) {
        let connector = self.verbs.connector().unwrap();
        thread::spawn(move || {
            while readable(connector.descriptor(), -1) && connector.serve_announced().is_ok() {}
        });
    }

    /// Repeats a put to a peer that cannot be connected to.
    pub fn failure_to_reach(&mut self, peer: usize) -> Error {
        loop {
            // SAFETY: the source has a byte.
            match unsafe { self.verbs.write_inline(peer, &0, 1, Remote::default()) } {
                Ok(post) => assert_eq!(post, Post::Busy),
                Err(error) => return error,
            }
            thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn poll(&mut self) {
        self.verbs.poll(&mut self.news).unwrap();
        thread::yield_now();
    }

    pub fn flush(&mut self, peer: usize, post: Post) {
        let Post::InFlight(ticket) = post else { panic!("{post:?} cannot be flushed") };
        while !self.verbs.request_completion(peer).unwrap() {
            self.poll();
        }
        while self.news.completed[peer] < ticket {
            self.poll();
        }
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
    Config { ranks: 1, device: Some(device.into()), ..Config::default() }
}

/// Ranks that know each other's addresses, and take `devices` in turn.
pub fn strangers<const RANKS: usize>(devices: &[&str]) -> [Rank; RANKS] {
    let mut ranks: [_; RANKS] = std::array::from_fn(|rank| {
        Rank::open(&Config { rank, ranks: RANKS, ..on(devices[rank % devices.len()]) })
    });
    let addresses = ranks.each_ref().map(|rank| rank.verbs.address());
    ranks.iter_mut().for_each(|rank| rank.verbs.connect(&addresses).unwrap());
    ranks
}

/// Ranks of which each has delivered one put, with ticket 1, to every other and itself.
pub fn job<const RANKS: usize>() -> [Rank; RANKS] {
    let mut ranks = strangers(&usual_devices());
    ranks.iter().for_each(Rank::serve_in_background);
    let targets = ranks.each_ref().map(|rank| rank.region.remote);
    for rank in &mut ranks {
        targets.into_iter().enumerate().for_each(|(peer, target)| rank.deliver(peer, 0, target));
    }
    ranks
}

#[track_caller]
pub fn assert_error(error: &Error, fault: Fault, phrases: &[&str]) {
    assert_eq!(error.fault(), fault, "{error}");
    assert!(phrases.iter().all(|phrase| error.to_string().contains(phrase)), "{error}");
}
