//! `MPI_Alloc_mem` and `MPI_Free_mem`.

use farside::raw::Allocation;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::fault::{Result, Subject, fault, guard, place};
use crate::host::{Code, Handle, host};
use crate::job::running;
use crate::window::info::alignment;

/// By address. `None` stands for the host's memory, from before `MPI_Init` or after its end.
static LIVE: Mutex<FxHashMap<usize, Option<Allocation>>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

pub(crate) unsafe extern "C-unwind" fn allocate(
    bytes: isize,
    info: Handle,
    start: *mut *mut u8,
) -> Code {
    let Some(job) = running() else {
        // SAFETY: the program's own arguments.
        unsafe {
            let outcome = (host().Alloc_mem)(bytes, info, start);
            LIVE.lock().extend((outcome == Code::SUCCESS).then(|| ((*start).addr(), None)));
            return outcome;
        }
    };
    guard("Alloc_mem", Subject::None, || {
        let start = place(start, "baseptr")?;
        // SAFETY: the program's own arguments.
        unsafe {
            let allocation = Allocation::new(&job.world, size(bytes)?, alignment(info)?)?;
            *start = allocation.start();
            LIVE.lock().insert(allocation.start().addr(), Some(allocation));
        }
        Ok(())
    })
}

pub(crate) unsafe extern "C-unwind" fn free(start: *mut u8) -> Code {
    let entry = LIVE.lock().remove(&start.addr());
    if let Some(None) = entry {
        // SAFETY: the host gave it.
        return unsafe { (host().Free_mem)(start) };
    }
    guard("Free_mem", Subject::None, || {
        if entry.is_none() && !start.is_null() {
            return Err(fault!(
                Base,
                "{start:p} is not allocated; give what MPI_Alloc_mem gave, once"
            ));
        }
        drop(entry);
        Ok(())
    })
}

pub(crate) fn size(bytes: isize) -> Result<usize> {
    bytes.try_into().map_err(|_| fault!(Size, "the size is {bytes}; use 0 or more"))
}
