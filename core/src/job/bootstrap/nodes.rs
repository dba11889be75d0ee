//! Divides the ranks into nodes: sets in which each has opened the memory of every other.

use std::collections::HashMap;
use std::hash::Hash;

/// For each rank, the lowest rank of its node. Every rank computes the same from the same reports.
///
/// Ranks are together only if their `places` are equal and neither is among the other's
/// `unshared`, which are sorted. Each joins the first node that will have it.
pub(crate) fn divide(places: impl Iterator<Item: Hash + Eq>, unshared: &[Vec<u32>]) -> Box<[u32]> {
    let shuns = |one: u32, other: u32| unshared[one as usize].binary_search(&other).is_ok();
    let mut nodes_by_place = HashMap::<_, Vec<Vec<u32>>>::new();
    let join = |(place, rank)| {
        let nodes = nodes_by_place.entry(place).or_default();
        let suits = |&member: &u32| !shuns(rank, member) && !shuns(member, rank);
        if let Some(node) = nodes.iter_mut().find(|node| node.iter().all(suits)) {
            node.push(rank);
            return node[0];
        }
        nodes.push(vec![rank]);
        rank
    };
    places.zip(0..).map(join).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_places_make_a_node() {
        assert_eq!(*divide("abab".chars(), &[const { Vec::new() }; 4]), [0, 1, 0, 1]);
    }

    #[test]
    fn one_refusal_in_either_direction_parts_two_ranks() {
        assert_eq!(*divide("aaa".chars(), &[vec![1], vec![], vec![]]), [0, 1, 0]);
        assert_eq!(*divide("aaa".chars(), &[vec![], vec![0], vec![]]), [0, 1, 0]);
    }

    #[test]
    fn a_common_neighbour_does_not_join_ranks_that_cannot_share() {
        assert_eq!(*divide("aaaa".chars(), &[vec![], vec![2, 3], vec![], vec![]]), [0, 0, 2, 2]);
    }
}
