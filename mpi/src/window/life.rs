//! Freeing windows, and attaching memory to them.

use std::collections::hash_map::Entry;

use farside::Flavour;

use super::{Win, is_hosts, on_window, stand_in};
use crate::fault::{Class, Fault, Result, Subject, fault, guard};
use crate::host::{Code, Handle, HandlePlace, host};
use crate::job::running;
use crate::memory::size;
use crate::{requests, thresholds};

pub(crate) unsafe extern "C-unwind" fn free(window: HandlePlace) -> Code {
    // SAFETY: the program's own argument.
    let handle = if window.0.is_null() { Handle::default() } else { unsafe { window.read() } };
    if is_hosts(handle) {
        // SAFETY: as above.
        return unsafe { (host().Win_free)(window) };
    }
    // Open MPI deletes the world's attributes after Farside has left. The memory stays then.
    let is_running = running().is_some();
    let mut found = None;
    let checked = on_window("Win_free", handle, |win| {
        found = Some(Win::look_up(handle)?);
        Ok(win.raw.check_free()?)
    });
    let (Code::SUCCESS, Some(win)) = (checked, found) else { return checked };
    thresholds::withdraw(handle).cancel();
    let settled = requests::settle();
    // SAFETY: the program's own argument. Its attributes' callbacks still find the window whole.
    let outcome = unsafe { stand_in::free(window) };
    if outcome != Code::SUCCESS || !is_running {
        return outcome;
    }
    // SAFETY: MPI forbids other calls on the window now.
    let Win { raw, mut group, .. } = unsafe { Win::unregister(win) };
    let freed = guard("Win_free", Subject::None, || {
        raw.free()?;
        // SAFETY: the group is the window's.
        unsafe { (host().Group_free)(&mut group) }.check("free a group")
    });
    if settled == Code::SUCCESS { freed } else { settled }
}

fn check_dynamic(win: &Win) -> Result {
    if win.raw.flavour() == Flavour::Dynamic {
        return Ok(());
    }
    Err(fault!(RmaFlavor, "the window is not dynamic; make it with MPI_Win_create_dynamic"))
}

pub(crate) unsafe extern "C-unwind" fn attach(
    window: Handle,
    start: *mut u8,
    bytes: isize,
) -> Code {
    on_window("Win_attach", window, |win| {
        check_dynamic(win)?;
        if bytes == 0 {
            *win.empty_attachments.lock().entry(start.addr()).or_default() += 1;
            return Ok(());
        }
        // SAFETY: MPI lends the memory until it is detached.
        let attached = unsafe { win.raw.attach(start, size(bytes)?) };
        attached.map(drop).map_err(|error| Fault::new(Class::RmaAttach, error))
    })
}

pub(crate) extern "C-unwind" fn detach(window: Handle, start: *const u8) -> Code {
    on_window("Win_detach", window, |win| {
        check_dynamic(win)?;
        if let Entry::Occupied(mut empty) = win.empty_attachments.lock().entry(start.addr()) {
            *empty.get_mut() -= 1;
            if *empty.get() == 0 {
                empty.remove();
            }
            return Ok(());
        }
        win.raw.detach(start).map_err(|error| Fault::blaming(Class::Base, error))
    })
}
