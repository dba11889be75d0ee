//! Look-ups and revocations, in each order.

use farside_providers::Remote;

use super::*;
use crate::message::Locality;

fn region(peer: u32, address: usize, serial: u64) -> CachedRegion {
    let (start, remote) = (std::ptr::null_mut(), Remote { address: 0, key: 0 });
    let target = TargetRegion {
        start,
        bytes: 16,
        remote,
        peer,
        locality: Locality::Node,
        takes_locks: true,
    };
    CachedRegion { address, target, serial, _mapping: None }
}

/// Regions of 16 bytes, by peer and address. Their serials count from zero.
fn knowing(regions: &[(u32, usize)]) -> RegionCache {
    let cache = RegionCache::new();
    for (serial, &(peer, address)) in (0..).zip(regions) {
        cache.begin_look_up(peer as usize).remember(region(peer, address, serial));
    }
    cache
}

fn serial_at(cache: &RegionCache, peer: usize, address: usize) -> Option<u64> {
    cache.find(peer, address).map(|region| region.serial)
}

#[test]
fn only_its_own_regions_revocation_voids_a_look_up() {
    for (peer, address, kept) in [(1, 100, None), (1, 84, Some(7)), (2, 100, Some(7))] {
        let cache = RegionCache::new();
        let look_up = cache.begin_look_up(1);
        cache.forget(peer, address);
        look_up.remember(region(1, 100, 7));
        assert_eq!(serial_at(&cache, 1, 108), kept);
    }
}

#[test]
fn an_address_finds_its_own_peers_region_whichever_was_used_last() {
    let cache = knowing(&[(1, 100), (1, 116), (2, 108)]);
    let cases = [
        (1, 99, None),
        (1, 115, Some(0)),
        (1, 116, Some(1)),
        (1, 132, None),
        (2, 100, None),
        (2, 116, Some(2)),
        (3, 116, None),
    ];
    for (last_peer, last_address, _) in cases {
        for (peer, address, serial) in cases {
            serial_at(&cache, last_peer, last_address);
            assert_eq!(serial_at(&cache, peer, address), serial);
        }
    }
}

#[test]
fn a_revocation_waits_for_every_user_and_none_brings_the_region_back() {
    let cache = knowing(&[(1, 100)]);
    assert_eq!(serial_at(&cache, 1, 100), Some(0));
    let users = [cache.find(1, 100).unwrap(), cache.find(1, 100).unwrap()];
    let mut revoked = cache.forget(1, 100).unwrap();
    for user in users {
        assert!(Arc::get_mut(&mut revoked).is_none());
        drop(user);
        assert_eq!(serial_at(&cache, 1, 100), None);
    }
    assert!(Arc::get_mut(&mut revoked).is_some());
}
