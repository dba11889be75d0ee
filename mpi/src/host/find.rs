//! Finding the host among the libraries of this process, and telling which it is.

use std::ffi::{CStr, OsStr, OsString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;

use farside::Op;
use libloading::os::unix::{Library, RTLD_LAZY};

use super::abi::Family;
use super::{Abi, Code, Functions, Handle, Host, value};

/// `MPI_MAX_LIBRARY_VERSION_STRING` at its largest.
const VERSION_BYTES: usize = 8192;
const CURE: &str = "use MPICH 4 or 5 or Open MPI 4 or 5, or run without `farside mpi`";

pub(super) fn host() -> Result<Host, String> {
    let library = library_defining("PMPI_Get_library_version")
        .ok_or_else(|| format!("MPI was called, but no known MPI library is loaded; {CURE}"))?;
    let version = version(&library);
    let unknown = |detail: &str| format!("unknown MPI library \"{version}\"{detail}; {CURE}");
    let family = family(&library, &version).ok_or_else(|| unknown(""))?;
    let lacking = |cause| unknown(&format!(" ({cause})"));
    let functions = Functions::load(&library).map_err(lacking)?;
    let abi = Abi::of(family, &library).map_err(lacking)?;
    Handle::describe(family == Family::Mpich, value(&abi.ops, Op::Sum));
    let misjudges_long_tests = family == Family::Mpich && version.starts_with("MPICH Version: 4.");
    Ok(Host { abi, functions, library, misjudges_long_tests })
}

/// The first line of what the library says of itself.
fn version(library: &Library) -> String {
    type Get = unsafe extern "C" fn(*mut c_char, *mut c_int) -> Code;
    let (mut text, mut length) = (vec![0_u8; VERSION_BYTES + 1], 0);
    // SAFETY: MPI allows the call at any time, and the buffer is long enough.
    unsafe {
        let get = library.get::<Get>(b"PMPI_Get_library_version").expect("it was found by this");
        let _ = get(text.as_mut_ptr().cast(), &mut length);
    }
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
    text.lines().next().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
}

fn family(library: &Library, version: &str) -> Option<Family> {
    type Get = unsafe extern "C" fn(*mut c_int, *mut c_int) -> Code;
    let (mut major, mut minor) = (-1, -1);
    // SAFETY: MPI allows the call at any time. A library with an ABI of its own answers -1.
    let _ = unsafe {
        library.get::<Get>(b"PMPI_Abi_get_version").map(|get| get(&mut major, &mut minor))
    };
    let is =
        |name: &str| ["4.", "5."].iter().any(|major| version.starts_with(&[name, major].concat()));
    match major {
        1 => Some(Family::Standard),
        -1 if is("MPICH Version: ") => Some(Family::Mpich),
        -1 if is("Open MPI v") => Some(Family::OpenMpi),
        _ => None,
    }
}

/// The first library but this one that defines `symbol`, even one that was loaded privately.
pub(crate) fn library_defining(symbol: &str) -> Option<Library> {
    // SAFETY: loads nothing, and so runs no constructor.
    let open =
        |path: &OsStr| unsafe { Library::open(Some(path), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok();
    let own = file_around(library_defining as *const c_void);
    loaded_files().iter().find_map(|path| {
        // SAFETY: only its address is used.
        let address = *unsafe { open(path)?.get::<*const c_void>(symbol.as_bytes()) }.ok()?;
        open(file_around(address).filter(|&file| Some(file) != own)?)
    })
}

fn file_around(address: *const c_void) -> Option<&'static OsStr> {
    // SAFETY: the record is plain data, and its name lives as long as the library.
    unsafe {
        let mut record: libc::Dl_info = std::mem::zeroed();
        let is_found = libc::dladdr(address, &mut record) != 0;
        is_found.then(|| OsStr::from_bytes(CStr::from_ptr(record.dli_fname).to_bytes()))
    }
}

fn loaded_files() -> Vec<OsString> {
    unsafe extern "C" fn note(file: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: the loader gives a record with a name, and passes on the list below.
        unsafe {
            let name = OsStr::from_bytes(CStr::from_ptr((*file).dlpi_name).to_bytes());
            (*all.cast::<Vec<OsString>>()).push(name.into());
        }
        0
    }
    let mut all = Vec::new();
    // SAFETY: the list outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut all).cast()) };
    all
}
