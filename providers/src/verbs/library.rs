//! libibverbs, opened at run time, and the ownership of what it creates.

use std::ffi::c_int;
use std::io;
use std::io::Write;
use std::ptr::NonNull;
use std::sync::OnceLock;

use super::sys::Ibverbs;
use crate::{Error, Fault, Result};

/// The library. It is never unloaded, since the drivers that it loads point into it.
pub fn load() -> Result<&'static Ibverbs> {
    static LIBRARY: OnceLock<std::result::Result<Ibverbs, libloading::Error>> = OnceLock::new();
    let library = LIBRARY.get_or_init(|| {
        // SAFETY: the soname fixes the ABI that `sys` declares.
        let library = unsafe { Ibverbs::new("libibverbs.so.1") }?;
        protect_from_fork(&library);
        Ok(library)
    });
    library.as_ref().map_err(|cause| {
        let cure = "install rdma-core 32 or later (Debian: libibverbs1 and ibverbs-providers)";
        Error::new(Fault::MissingLibrary, format!("cannot load libibverbs: {cause}; {cure}"))
    })
}

/// Before Linux 5.12, copy-on-write after a fork could part a process from the pages that its
/// adapter uses. The cure hides registered pages from children, which would crash on a cached
/// buffer, and older libraries apply it even where the kernel needs none.
fn protect_from_fork(library: &Ibverbs) {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    if copies_pinned_pages(&release) {
        return;
    }
    // SAFETY: the call takes nothing, and refuses if someone has registered memory already.
    if let Err(cause) = check(unsafe { library.ibv_fork_init() }) {
        tracing::warn!(%cause, "forking is unsafe in this process; set RDMAV_FORK_SAFE=1");
    }
}

fn copies_pinned_pages(kernel_release: &str) -> bool {
    let numbers = kernel_release.split(|c: char| !c.is_ascii_digit());
    numbers.map_while(|number| number.parse::<u32>().ok()).ge([5, 12])
}

/// Interprets a verb's status: zero, an error number, or -1 with the number in `errno`.
#[inline]
pub fn check(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(status.abs())),
    }
}

/// Makes reading one of the library's descriptors, which has no other flag, return at once.
pub fn unblock(descriptor: c_int) -> Result<()> {
    // SAFETY: the call takes no pointer.
    check(unsafe { libc::fcntl(descriptor, libc::F_SETFL, libc::O_NONBLOCK) })
        .map_err(|cause| Error::system("unblock a descriptor of the RDMA device", cause))
}

/// An object of the library's, destroyed on drop. Drop it before the objects it was made from.
pub struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

impl<T> Owned<T> {
    /// Takes what a verb has just returned: a new object, or null with the cause in `errno`.
    ///
    /// # Safety
    /// `destroy` must be the verb that ends `object`, and nothing else may end it.
    pub unsafe fn new(
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> io::Result<Self> {
        let object = NonNull::new(object).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { object, destroy })
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` was promised that this is the object's one end.
        if let Err(cause) = check(unsafe { (self.destroy)(self.as_ptr()) }) {
            // Not a log event: the caller may hold a lock that a subscriber must not run under.
            let _ = writeln!(
                io::stderr(),
                "farside: cannot destroy {}: {cause}",
                std::any::type_name::<T>()
            );
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn kernels_copy_pinned_pages_from_5_12_on() {
        let releases = ["", "4.18.0-553.el8", "5.9.16", "5.12.0\n", "6.1.0-18-amd64"];
        assert_eq!(releases.map(super::copies_pinned_pages), [false, false, false, true, true]);
    }
}
