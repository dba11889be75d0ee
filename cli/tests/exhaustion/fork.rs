//! A forked child gets its own copy of a rank's memory, as it does of `malloc`'s.

use std::io::{Read, Write};

use farside::raw::{Allocation, Assert, Window};
use farside::{Buffer, Hints, LockKind, Result, World};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use crate::on_one_node_and_two;
use crate::usage::status_bytes;

const SPARSE_BYTES: usize = 256 << 20;

fn forks(world: &World) -> Result<()> {
    let (hints, node) = (Hints::default(), world.split_by_node()?);
    let (small, freed) = (Allocation::new(world, 8, 8)?, Allocation::new(world, 80 << 20, 8)?);
    let sparse = Allocation::new(world, SPARSE_BYTES, 8)?;
    let mut buffer = Buffer::<u8>::zeroed(world, 1)?;
    let allocated = Window::allocate(world, 1, 1, &hints)?;
    let shared = Window::allocate_shared(&node, 1, 1, &hints)?;
    let (gone, untouched) = (freed.start(), sparse.start().wrapping_add(SPARSE_BYTES / 2));
    let own = [small.start(), sparse.start(), buffer.as_mut_ptr(), allocated.base()];
    // SAFETY: each place is in use only while its memory is alive in that process.
    let load = |place: *mut u8| unsafe { place.read_volatile() };
    // SAFETY: as above.
    let store = |places: &[*mut u8], value| places.iter().for_each(|at| unsafe { at.write(value) });
    store(&own, 1);
    store(&[gone], 1);

    let (mut gate, mut opener) = std::io::pipe().unwrap();
    // SAFETY: the child takes no lock that another thread may hold.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        let is_right = gate.read_exact(&mut [0]).is_ok()
            && (own.map(load), load(gone), load(untouched)) == ([1; 4], 1, 0)
            && status_bytes("RssAnon") < SPARSE_BYTES as u64;
        store(&own, 3);
        store(&[shared.base()], 3);
        let fresh = Buffer::<u8>::zeroed(world, 3 << 20).map(|mut fresh| fresh.fill(3));
        // The lock word is the child's own too.
        let _ = allocated.lock(LockKind::Exclusive, world.rank(), Assert::NONE);
        drop((small, sparse, buffer, allocated, shared, node));
        // SAFETY: it ends the child.
        unsafe { libc::_exit(if is_right && fresh.is_ok() { 0 } else { 1 }) }
    };
    store(&own, 2);
    store(&[untouched], 2);
    drop(freed);
    opener.write_all(&[0]).unwrap();
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
    assert_eq!((own.map(load), load(shared.base())), ([2; 4], 3));
    allocated.lock(LockKind::Exclusive, world.rank(), Assert::NONE)?;
    allocated.unlock(world.rank())?;
    allocated.free()?;
    shared.free()
}

#[test]
fn neither_sees_the_others_stores_or_frees() -> Result<()> {
    on_one_node_and_two(forks)
}
