//! Rank 0 stores values under its own lock, and rank 1 gets them with no help from it.
//!
//! `farside run -n 2 target/release/examples/passive_get`

use farside::{Hints, LockKind, Result, Window, World};

fn main() -> Result<()> {
    let world = World::init()?;
    assert!(world.size() >= 2, "this needs two ranks; start it with `farside run -n 2`");
    let elements = if world.rank() == 0 { 1 } else { 0 };
    let mut window =
        Window::<i32>::allocate(&world, elements, &Hints::default())?.into_passive()?;

    for value in 0..5 {
        if world.rank() == 0 {
            window.lock_local()?[0] = value;
        }
        // Locks keep the store and the get apart. The barriers decide which comes first.
        world.barrier()?;
        if world.rank() == 1 {
            let got = window.lock(LockKind::Shared, 0)?.get_value((0, 0))?;
            assert_eq!(got, value);
            println!("got {got}");
        }
        world.barrier()?;
    }
    window.free()
}
