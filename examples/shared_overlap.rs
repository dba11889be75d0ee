//! Two windows on the same memory: a shared one for loads and stores inside each node, and one
//! over the whole job for operations between nodes.
//!
//! `farside run -n 4 --ranks-per-node 2 target/release/examples/shared_overlap`

use farside::{Hints, Result, Window, World};

fn main() -> Result<()> {
    let world = World::init()?;
    let node = world.split_by_node()?;
    let (rank, size) = (world.rank(), world.size());

    let mut near = Window::<usize>::allocate_shared(&node, 1, &Hints::default())?;
    // SAFETY: `near` is freed after `far`, and neither is asked for a slice.
    let mut far = unsafe { Window::create(&world, near.as_ptr(), &Hints::default()) }?;

    // Each rank stores the number of the next rank on its node into that one's memory.
    let mate = (node.rank() + 1) % node.size();
    near.fence(|epoch| {
        let memory = epoch.shared_query(mate)?.expect("a shared window is mapped");
        memory.store(0, node.world_rank(mate)?)
    })?;

    // That fence completed the stores, so gets through the other window see them from anywhere.
    let mut numbers = vec![usize::MAX; size];
    far.fence(|epoch| {
        numbers.chunks_mut(1).enumerate().try_for_each(|(target, one)| epoch.get(one, (target, 0)))
    })?;

    assert!(numbers.iter().copied().eq(0..size));
    world.in_turn(|| println!("rank {rank}: {numbers:?}"))?;
    far.free()?;
    near.free()
}
