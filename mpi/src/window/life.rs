//! Making and freeing windows, and attaching memory to them.

use std::ptr::null_mut;

use farside::raw::Window;
use farside::{Flavour, Group, Hints};
use scopeguard::ScopeGuard;

use super::assembly::assemble;
use super::attributes::Attributes;
use super::info::{Promises, read_hints};
use super::{Win, on_window};
use crate::fault::{Class, Fault, Result, Subject, fault, guard, place};
use crate::host::{Code, Communicator, Handle, HandlePlace, host};
use crate::job::{Job, job, running};
use crate::memory::size;
use crate::{requests, thresholds};

/// What a call that makes a window is given.
struct Order {
    flavour: Flavour,
    /// The program's memory, or where to tell it of ours.
    base: *mut u8,
    bytes: isize,
    unit_bytes: i64,
    info: Handle,
    comm: Handle,
    answer: HandlePlace,
}

/// The calls that make a window of a fixed size differ only in the order of their arguments.
macro_rules! maker {
    ($function:ident, $call:literal, $flavour:ident, $($first:ident)?, $($last:ident)?) => {
        pub(crate) unsafe extern "C-unwind" fn $function<Unit: Into<i64>>(
            $($first: *mut u8,)?
            bytes: isize,
            unit: Unit,
            info: Handle,
            comm: Handle,
            $($last: *mut u8,)?
            answer: HandlePlace,
        ) -> Code {
            let (flavour, unit_bytes) = (Flavour::$flavour, unit.into());
            let order = Order { flavour, base: $($first)? $($last)?, bytes, unit_bytes, info, comm, answer };
            // SAFETY: the program's own arguments.
            guard($call, Subject::Communicator(comm), || unsafe { order.carry_out() })
        }
    };
}

maker!(create, "Win_create", Create, base,);
maker!(allocate, "Win_allocate", Allocate,, base);
maker!(allocate_shared, "Win_allocate_shared", Shared,, base);

pub(crate) unsafe extern "C-unwind" fn create_dynamic(
    info: Handle,
    comm: Handle,
    answer: HandlePlace,
) -> Code {
    let flavour = Flavour::Dynamic;
    let order = Order { flavour, base: null_mut(), bytes: 0, unit_bytes: 1, info, comm, answer };
    // SAFETY: the program's own arguments.
    guard("Win_create_dynamic", Subject::Communicator(comm), || unsafe { order.carry_out() })
}

impl Order {
    fn allocates(&self) -> bool {
        matches!(self.flavour, Flavour::Allocate | Flavour::Shared)
    }

    unsafe fn carry_out(&self) -> Result {
        let job = job()?;
        // SAFETY: the program's own arguments. The group's only collective calls are made here.
        unsafe {
            let comm = Communicator::new(self.comm)?;
            let prepared = self.check().and_then(|()| {
                let free = |mut handle: Handle| _ = (host().Win_free)((&mut handle).into());
                Ok((read_hints(self.info)?, scopeguard::guard(stand_in(job)?, free)))
            });
            let (members, ((hints, promises), stand_in)) = assemble(&job.world, comm, prepared)?;
            let raw = self.make(&members, &hints)?;
            let mut group = Handle::default();
            (host().Comm_group)(self.comm, &mut group).check("give a communicator's group")?;
            if self.allocates() {
                *self.base.cast() = raw.base();
            }
            let handle = ScopeGuard::into_inner(stand_in);
            self.answer.write(handle);
            Win::new(raw, handle, group, promises)?.register();
        }
        Ok(())
    }

    fn check(&self) -> Result {
        let Self { base, unit_bytes, .. } = *self;
        place(self.answer.0, "win")?;
        if self.allocates() {
            place(base, "baseptr")?;
        } else if size(self.bytes)? > 0 && base.is_null() {
            return Err(fault!(Base, "the window's memory is null; give some, or a size of 0"));
        }
        if !(1..=i32::MAX.into()).contains(&unit_bytes) {
            return Err(fault!(Disp, "the displacement unit is {unit_bytes}; use 1 to 2^31 - 1"));
        }
        size(self.bytes).map(drop)
    }

    unsafe fn make(&self, group: &Group, hints: &Hints) -> Result<Window> {
        let (bytes, unit_bytes) = (self.bytes as usize, self.unit_bytes as usize);
        Ok(match self.flavour {
            Flavour::Allocate => Window::allocate(group, bytes, unit_bytes, hints)?,
            Flavour::Shared => Window::allocate_shared(group, bytes, unit_bytes, hints)
                .map_err(|error| Fault::blaming(Class::RmaShared, error))?,
            Flavour::Create => {
                // SAFETY: MPI lends the memory until the window is freed.
                unsafe { Window::create(group, self.base, bytes, unit_bytes, hints) }?
            }
            _ => Window::dynamic(group, hints)?,
        })
    }
}

impl Win {
    fn new(raw: Window, handle: Handle, group: Handle, promises: Promises) -> Result<Self> {
        let attributes = Attributes::of(&raw)?;
        let (origins, targets, empty_attachments, polls) = Default::default();
        let (promises, abi) = (promises.into(), &host().abi);
        Ok(Self {
            raw,
            handle,
            group,
            origins,
            targets,
            abi,
            attributes,
            promises,
            empty_attachments,
            polls,
        })
    }
}

fn stand_in(job: &Job) -> Result<Handle> {
    let (host, alone) = (host(), job.alone.lock());
    let mut handle = Handle::default();
    // Open MPI makes each kind by other components, which a site may have turned off.
    let is_made = [host.Win_allocate_shared, host.Win_allocate].into_iter().any(|make| {
        // SAFETY: the communicator is ours, and so are the places.
        unsafe {
            make(0, 1, host.abi.info_null, *alone, &mut null_mut(), &mut handle) == Code::SUCCESS
        }
    });
    is_made.then_some(handle).ok_or_else(|| {
        fault!(
            NoMem,
            "the MPI library gives no handle for a window; free some windows and communicators, \
             and on Open MPI allow the osc component sm"
        )
    })
}

pub(crate) unsafe extern "C-unwind" fn free(window: HandlePlace) -> Code {
    // SAFETY: the program's own argument.
    let handle = if window.0.is_null() { Handle::default() } else { unsafe { window.read() } };
    // An attribute of `MPI_COMM_WORLD` is deleted after the engine has left. The memory stays then.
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
    let outcome = unsafe { (host().Win_free)(window) };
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
            win.empty_attachments.lock().push(start.addr());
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
        let mut empty = win.empty_attachments.lock();
        if let Some(found) = empty.iter().rposition(|&address| address == start.addr()) {
            empty.swap_remove(found);
            return Ok(());
        }
        drop(empty);
        win.raw.detach(start).map_err(|error| Fault::blaming(Class::Base, error))
    })
}
