//! Between two fences, each rank puts its number into the windows of both its neighbours.
//!
//! `farside run -n 4 target/release/examples/ring`

use farside::{Hints, Result, Window, World};

fn main() -> Result<()> {
    let world = World::init()?;
    let (rank, size) = (world.rank(), world.size());
    let (previous, next) = ((rank + size - 1) % size, (rank + 1) % size);

    let mut window = Window::<usize>::allocate(&world, 2, &Hints::default())?;
    window.fence(|epoch| {
        epoch.put_value(rank, (next, 0))?;
        epoch.put_value(rank, (previous, 1))
    })?;

    let slots = window.local()?;
    assert_eq!(slots, [previous, next]);
    world.in_turn(|| println!("rank {rank}: {} {}", slots[0], slots[1]))?;
    window.free()
}
