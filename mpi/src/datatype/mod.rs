//! The host's datatypes as layouts. Each is translated when an operation first uses it.

mod arrays;
mod basic;
mod contents;
mod derived;
mod small;

use std::cell::Cell;
use std::ffi::c_char;
use std::sync::Arc;

use farside::raw::{Element, Layout};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

pub(crate) use self::basic::Basic;
pub(crate) use self::small::Small;
use crate::fault::{Result, Subject, fault, guard};
use crate::handle_cache::HandleCache;
use crate::host::{Code, Handle, HandlePlace, host};
use crate::job::running;

/// Which predefined types a datatype is made of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Makeup {
    Nothing,
    Only(Basic),
    Mixed,
}

impl Makeup {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nothing, one) | (one, Self::Nothing) => one,
            _ if self == other => self,
            _ => Self::Mixed,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Datatype {
    /// The bytes of its type map.
    pub(crate) layout: Layout,
    /// Its elements, for accumulates. One kind of element spans a gap in the map.
    pub(crate) elements: Layout,
    pub(crate) makeup: Makeup,
    pub(crate) is_predefined: bool,
}

/// A predefined type whose copies lie end to end.
pub(crate) struct Plain {
    pub(crate) bytes: usize,
    pub(crate) basic: Basic,
}

static KNOWN: Mutex<FxHashMap<usize, Arc<Datatype>>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));
static PLAIN: HandleCache<Plain> = HandleCache::new();

/// The type, if it is plain and has been met before.
#[inline(always)]
pub(crate) fn plain(handle: Handle) -> Option<&'static Plain> {
    plain_as::<false>(Handle::of_key(handle.key()))
}

/// The same, for a caller that knows whether handles are `int`s.
#[inline(always)]
pub(crate) fn plain_as<const IS_INT: bool>(handle: Handle) -> Option<&'static Plain> {
    // SAFETY: what was offered is never freed or changed.
    PLAIN.get_as::<IS_INT>(handle).map(|plain| unsafe { plain.as_ref() })
}

impl Datatype {
    /// # Safety
    /// The handle must be a datatype's, or null.
    pub(crate) unsafe fn of(handle: Handle) -> Result<Arc<Self>> {
        if let Some(known) = Self::known(handle) {
            return Ok(known);
        }
        if handle.is_null(host().abi.datatype_null) {
            return Err(fault!(Type, "the datatype is null; give one that has not been freed"));
        }
        // SAFETY: the same contract.
        Ok(unsafe { derived::translate(handle) }?.remember(handle))
    }

    fn known(handle: Handle) -> Option<Arc<Self>> {
        KNOWN.lock().get(&handle.key()).cloned()
    }

    fn remember(self, handle: Handle) -> Arc<Self> {
        let mut known = KNOWN.lock();
        let bytes = self.layout.bytes();
        if let (true, Makeup::Only(basic)) = (self.is_predefined, self.makeup)
            && self.layout.extent() == bytes as isize
        {
            let plain = Box::leak(Box::new(Plain { bytes, basic }));
            Small::offer(handle, plain);
            PLAIN.offer(handle, plain.into());
        }
        known.entry(handle.key()).insert_entry(Arc::new(self)).get().clone()
    }

    /// A derived type, which `build` lays out from either view of the parts that it asks for.
    fn build(
        parts: &[Arc<Self>],
        build: impl Fn(&dyn Fn(usize) -> Layout) -> Result<Layout>,
    ) -> Result<Self> {
        let makeup = Cell::new(Makeup::Nothing);
        let layout = build(&|part| {
            makeup.set(makeup.get().and(parts[part].makeup));
            parts[part].layout.clone()
        })?;
        let makeup = makeup.get();
        let elements = match makeup {
            Makeup::Only(Basic { element: Element::I16I32, .. }) => {
                build(&|part| parts[part].elements.clone())?
            }
            _ => layout.clone(),
        };
        Ok(Self { layout, elements, makeup, is_predefined: false })
    }
}

/// The host may give the handle to another type. Pending operations no longer need the layout.
pub(crate) unsafe extern "C-unwind" fn free(place: HandlePlace) -> Code {
    // SAFETY: the program's own argument.
    let key = (!place.0.is_null()).then(|| unsafe { place.read() }.key());
    let forget = || key.and_then(|key| KNOWN.lock().remove(&key));
    forget();
    // SAFETY: as above.
    let outcome = unsafe { (host().Type_free)(place) };
    // The callback that deletes one of its attributes may have used it once more.
    forget();
    outcome
}

/// A predefined type is known by its name, so it is translated before it loses that.
pub(crate) unsafe extern "C-unwind" fn set_name(handle: Handle, name: *const c_char) -> Code {
    let is_usable = running().is_some() && !handle.is_null(host().abi.datatype_null);
    // SAFETY: the program's own arguments.
    unsafe {
        match guard("Type_set_name", Subject::None, || {
            if is_usable && contents::is_named(handle)? {
                Datatype::of(handle).map(drop)
            } else {
                Ok(())
            }
        }) {
            Code::SUCCESS => (host().Type_set_name)(handle, name),
            failure => failure,
        }
    }
}
