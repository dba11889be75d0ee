//! What this process holds, as the kernel and the C library count it.

use std::fs;
use std::os::unix::fs::MetadataExt;

/// A size in `/proc/self/status`.
pub fn status_bytes(field: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    1024 * value.unwrap().trim_end_matches("kB").trim().parse::<u64>().unwrap()
}

#[derive(Debug)]
pub struct Usage {
    pub descriptors: usize,
    pub mappings: usize,
    /// The memory that an adapter's registrations hold.
    pub pinned_bytes: u64,
    /// The length of the node's shared files, and the memory in them.
    pub shared_length_bytes: u64,
    pub shared_bytes: u64,
    /// What `malloc` has given out, which includes libfabric's record of each registration.
    pub heap_bytes: usize,
    pub resident_bytes: u64,
}

impl Usage {
    pub fn now() -> Self {
        let descriptors = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
        let descriptors: Vec<_> = descriptors.collect();
        let is_shared = |path: &&_| {
            fs::read_link(path).is_ok_and(|file| file.as_os_str() == "/memfd:farside (deleted)")
        };
        let shared: Vec<_> =
            descriptors.iter().filter(is_shared).map(|path| fs::metadata(path).unwrap()).collect();
        assert!(!shared.is_empty());
        // SAFETY: it takes no pointer.
        let heap = unsafe { libc::mallinfo2() };
        Self {
            descriptors: descriptors.len(),
            mappings: fs::read_to_string("/proc/self/maps").unwrap().lines().count(),
            pinned_bytes: status_bytes("VmPin"),
            shared_length_bytes: shared.iter().map(|file| file.len()).sum(),
            shared_bytes: shared.iter().map(|file| 512 * file.blocks()).sum(),
            heap_bytes: heap.uordblks + heap.hblkhd,
            resident_bytes: status_bytes("VmRSS"),
        }
    }
}
