//! All ranks append to one list at once. Its nodes lie in a dynamic window, each at its maker.
//!
//! `farside run -n 4 target/release/examples/linked_list`

use bytemuck::cast;
use farside::{Access, Hints, Remote, Result, Window, World};

const NODES_PER_RANK: u128 = 10;

/// Points at two words: the link to the next node, then a value. A link is such a pointer as an
/// integer, so that one compare-and-swap can set it. Zero ends the list.
type Node = Remote<u128>;

fn main() -> Result<()> {
    let world = World::init()?;
    let window = Window::<u128>::dynamic(&world, &Hints::default())?.into_passive()?;
    let mut head = [if world.rank() == 0 { window.attach([0, 0])? } else { Node::NULL }];
    world.broadcast(0, &mut head)?;

    let all = window.lock_all()?;
    let mut tail = head[0];
    for value in 0..NODES_PER_RANK {
        let node = window.attach([0, value])?;
        append(&all, node, tail)?;
        tail = node;
    }
    all.flush_all()?;
    world.barrier()?;

    // Every rank must find every rank's values, in the order in which they were appended.
    let mut counts = vec![0; world.size()];
    let mut node: Node = cast(all.get_value(head[0])?);
    while node != Node::NULL {
        assert_eq!(all.get_value(node.offset(1))?, counts[node.rank()]);
        counts[node.rank()] += 1;
        node = cast(all.get_value(node)?);
    }
    assert_eq!(counts, vec![NODES_PER_RANK; world.size()]);
    all.unlock()?;

    if world.rank() == 0 {
        println!("the list has {} nodes", counts.iter().sum::<u128>());
    }
    window.free()
}

/// Follows the links from `tail` until one is still empty, and claims it for `node`.
fn append(access: &Access<u128>, node: Node, mut tail: Node) -> Result<()> {
    loop {
        match access.compare_and_swap(0, cast(node), tail)? {
            0 => return Ok(()),
            next => tail = cast(next),
        }
    }
}
