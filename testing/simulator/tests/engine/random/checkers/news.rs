//! Whoever sees a notification, a signal or a write behind `order` sees the data ahead of it.

use crate::random::memory::{Memory, Versions};

/// The two kinds of news.
pub(crate) const NOTIFICATION: usize = 0;
pub(crate) const SIGNAL: usize = 1;

/// What one origin has told one target.
#[derive(Clone, Default)]
struct Feed {
    /// By kind, what each piece of news vouches for.
    claims: [Vec<Versions>; 2],
    seen: [u64; 2],
    /// Slots with versions that have not been seen yet, and what was ordered ahead of each.
    followers: Vec<((usize, u8), Versions)>,
}

/// By target and origin.
pub(crate) struct News(Vec<Vec<Feed>>);

impl News {
    pub(crate) fn new(ranks: usize) -> Self {
        Self(vec![vec![Feed::default(); ranks]; ranks])
    }

    pub(crate) fn written(
        &mut self,
        target: usize,
        origin: usize,
        (slot, version): (usize, u8),
        mut ahead: Versions,
        kind: Option<usize>,
    ) {
        let feed = &mut self.0[target][origin];
        if ahead != Versions::default() {
            feed.followers.push(((slot, version), ahead));
        }
        ahead[slot] = version;
        kind.into_iter().for_each(|kind| feed.claims[kind].push(ahead));
    }

    pub(crate) fn seen(&self, target: usize, origin: usize, kind: usize) -> u64 {
        self.0[target][origin].seen[kind]
    }

    /// By kind, whether there is news that has not been seen.
    pub(crate) fn is_due(&self, target: usize, origin: usize) -> [bool; 2] {
        let Feed { claims, seen, .. } = &self.0[target][origin];
        [NOTIFICATION, SIGNAL].map(|kind| claims[kind].len() as u64 > seen[kind])
    }

    pub(crate) fn sees(
        &mut self,
        memory: &Memory,
        target: usize,
        origin: usize,
        kind: usize,
        value: u64,
    ) {
        let Feed { claims, seen, .. } = &mut self.0[target][origin];
        let (claims, name) = (&claims[kind], ["counter", "signal"][kind]);
        let is_true = |claim: &&Versions| memory.shows(target, origin, claim);
        // Signals keep their order. A counter does not say which notifications it has counted.
        let true_claims = match kind {
            SIGNAL => claims.iter().take_while(is_true).count(),
            _ => claims.iter().filter(is_true).count(),
        };
        assert!(
            (seen[kind]..=true_claims as u64).contains(&value),
            "news: rank {origin}'s {name} at rank {target} went from {} to {value}, with the data \
             of {true_claims} there",
            seen[kind]
        );
        seen[kind] = value;
    }

    pub(crate) fn check_order(&mut self, memory: &Memory, target: usize) {
        for (origin, Feed { followers, .. }) in self.0[target].iter_mut().enumerate() {
            followers.retain(|&((slot, version), ref ahead)| {
                let is_seen = memory.versions(target, origin, slot).1 >= version;
                assert!(
                    !is_seen || memory.shows(target, origin, ahead),
                    "news: rank {origin}'s write to slot {slot} at rank {target} passed an order"
                );
                !is_seen
            });
        }
    }
}
