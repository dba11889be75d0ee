//! Keeping what other ranks or a device may still use, when nobody can tell for how long.

/// Never drops `remains`, except at the end of a simulated job.
pub(crate) fn keep_for_ever(remains: impl std::any::Any) {
    #[cfg(test)]
    let remains = crate::simulation::keep_until_the_end(remains);
    std::mem::forget(remains);
}
