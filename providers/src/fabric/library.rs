//! Loads libfabric at run time.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

use libloading::os::unix;

use super::sys::{fi_fabric_attr, fi_info, fid_fabric};
use crate::{Error, Fault, Result};

/// The version of libfabric whose behaviour we ask for, and so the oldest that serves.
pub(super) const API_VERSION: u32 = 1 << 16 | 17;

type GetInfo = unsafe extern "C" fn(
    version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const fi_info,
    found: *mut *mut fi_info,
) -> c_int;
type OpenFabric =
    unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int;

/// The few functions that libfabric exports. Every other call goes through an object's tables.
pub(super) struct Library {
    pub getinfo: GetInfo,
    pub dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub fabric: OpenFabric,
    strerror: extern "C" fn(c_int) -> *const c_char,
    version: extern "C" fn() -> u32,
}

impl Library {
    /// Loads the library on first use. It stays for the life of the process.
    pub fn get() -> Result<&'static Self> {
        static LOADED: OnceLock<std::result::Result<Library, String>> = OnceLock::new();
        LOADED.get_or_init(Self::load).as_ref().map_err(|cause| {
            let cure = "install libfabric 1.17 or later (Debian: libfabric1), or add its \
                        directory to LD_LIBRARY_PATH";
            Error::new(Fault::MissingLibrary, format!("cannot load libfabric: {cause}; {cure}"))
        })
    }

    fn load() -> std::result::Result<Self, String> {
        // SAFETY: libfabric's initialisers ask nothing of the caller.
        let opened = keeping_signal_handlers(|| unsafe { unix::Library::new("libfabric.so.1") });
        let handle = opened.map_err(|cause| cause.to_string())?.into_raw();
        // SAFETY: these versions of the functions have these types, and the layouts in `sys`.
        // Unversioned names would select larger layouts on 2.x.
        let library = unsafe {
            Self {
                getinfo: function(handle, c"fi_getinfo", c"FABRIC_1.3")?,
                dupinfo: function(handle, c"fi_dupinfo", c"FABRIC_1.3")?,
                freeinfo: function(handle, c"fi_freeinfo", c"FABRIC_1.3")?,
                fabric: function(handle, c"fi_fabric", c"FABRIC_1.1")?,
                strerror: function(handle, c"fi_strerror", c"FABRIC_1.0")?,
                version: function(handle, c"fi_version", c"FABRIC_1.0")?,
            }
        };
        if (library.version)() < API_VERSION {
            return Err(format!("{} is too old", library.release()));
        }
        Ok(library)
    }

    /// `wanted`, or the latest version of the interface that the library has if that is earlier.
    pub fn api_version_up_to(&self, wanted: u32) -> u32 {
        wanted.min((self.version)())
    }

    /// The major and the minor version.
    pub fn version(&self) -> (u32, u32) {
        ((self.version)() >> 16, (self.version)() & 0xffff)
    }

    /// Reads like "libfabric 1.17".
    pub fn release(&self) -> String {
        let (major, minor) = self.version();
        format!("libfabric {major}.{minor}")
    }

    /// The meaning of a positive error code.
    pub fn explain(&self, code: c_int) -> String {
        // SAFETY: `fi_strerror` answers every code with a string.
        unsafe { CStr::from_ptr((self.strerror)(code)) }.to_string_lossy().into_owned()
    }
}

/// # Safety
/// `handle` must be an open library, and `F` the type of a pointer to the function.
unsafe fn function<F>(
    handle: *mut c_void,
    name: &CStr,
    version: &CStr,
) -> std::result::Result<F, String> {
    // SAFETY: the caller vouches for the handle.
    let address = unsafe { libc::dlvsym(handle, name.as_ptr(), version.as_ptr()) };
    if address.is_null() {
        return Err(format!("it lacks {name:?} at {version:?}"));
    }
    // SAFETY: the caller vouches for the type.
    Ok(unsafe { mem::transmute_copy(&address) })
}

/// Undoes what libinfinipath, which Debian's libfabric links, does to signals as it loads: its
/// handlers write a backtrace file and exit with status 1.
///
/// `IPATH_NO_BACKTRACE` would stop it too, but setting a variable races with other threads.
fn keeping_signal_handlers<T>(load: impl FnOnce() -> T) -> T {
    use libc::{SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTERM};
    const SEIZED: [c_int; 6] = [SIGSEGV, SIGBUS, SIGILL, SIGABRT, SIGINT, SIGTERM];

    // SAFETY: all zeroes is an empty set and a valid action, and the calls fill in our locals.
    let (mask, actions) = unsafe {
        // Loading is slow. A request to stop that arrives meanwhile waits for its own handler.
        let (mut held, mut mask) = (mem::zeroed(), mem::zeroed());
        libc::sigaddset(&mut held, SIGINT);
        libc::sigaddset(&mut held, SIGTERM);
        libc::pthread_sigmask(libc::SIG_BLOCK, &held, &mut mask);
        let actions = SEIZED.map(|signal| {
            let mut action = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            (signal, action)
        });
        (mask, actions)
    };
    let loaded = load();
    // SAFETY: this reinstates what was read above.
    unsafe {
        for (signal, action) in actions {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
    }
    loaded
}
