//! Hands the test's thread to libFuzzer.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_int};
use std::ptr::NonNull;

type Target<'a> = &'a mut dyn FnMut(&[u8]);

thread_local!(static TARGET: Cell<Option<NonNull<()>>> = const { Cell::new(None) });

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let target = TARGET.get().expect("libFuzzer stays on its caller's thread");
    // SAFETY: `run_if_asked` keeps the target alive, and does not use it meanwhile.
    unsafe { target.cast::<Target<'_>>().as_mut()(bytes) }
});

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(
        count: &mut c_int,
        arguments: &mut *const *const c_char,
        target: unsafe extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
    fn LLVMFuzzerTestOneInput(bytes: *const u8, length: usize) -> c_int;
}

/// Does not return if `FUZZ_ARGUMENTS` holds libFuzzer's arguments, one to a line.
pub(crate) fn run_if_asked(mut target: Target<'_>) {
    let Ok(lines) = std::env::var("FUZZ_ARGUMENTS") else { return };
    let words = ["fuzz"].into_iter().chain(lines.lines());
    let words: Vec<_> = words.map(|word| CString::new(word).expect("from a C string")).collect();
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).collect();
    let (mut count, mut arguments) = (pointers.len() as c_int, pointers.as_ptr());
    TARGET.set(Some(NonNull::from(&mut target).cast()));
    // SAFETY: the arguments are that many C strings, which outlive the call.
    let status = unsafe { LLVMFuzzerRunDriver(&mut count, &mut arguments, LLVMFuzzerTestOneInput) };
    std::process::exit(status)
}
