//! Where the scheduler lets this thread run.

/// The processors that this thread may run on.
pub fn allowed_cpus() -> Vec<usize> {
    // SAFETY: a CPU set is plain data, and the size is its own. A failure leaves it empty.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut set);
        (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    }
}
