//! Reading and making the host's info objects.

use std::ffi::{CStr, CString, c_int};

use super::{Handle, host};
use crate::fault::Result;

/// The shortest `MPI_MAX_INFO_VAL` of any host, less its terminator.
const VALUE_BYTES: usize = 255;

/// A key's value, trimmed and in lower case.
pub(crate) unsafe fn info_value(info: Handle, key: &CStr) -> Result<Option<String>> {
    if info.is_null(host().abi.info_null) {
        return Ok(None);
    }
    let (mut text, mut is_set) = ([0_u8; VALUE_BYTES + 1], 0);
    let room = text.as_mut_ptr().cast();
    // SAFETY: the handle is the program's, and there is room for that length and a terminator.
    unsafe { (host().Info_get)(info, key.as_ptr(), VALUE_BYTES as c_int, room, &mut is_set) }
        .check("read an info object")?;
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
    Ok((is_set != 0).then(|| text.trim().to_lowercase()))
}

/// A new info object, for the program to free.
pub(crate) fn new_info(entries: &[(&CStr, String)]) -> Result<Handle> {
    let mut info = Handle::default();
    // SAFETY: the place is ours.
    unsafe { (host().Info_create)(&mut info) }.check("make an info object")?;
    for (key, value) in entries {
        let value = CString::new(value.as_str()).expect("a hint has no null byte");
        // SAFETY: the object is ours, and both are C strings.
        unsafe { (host().Info_set)(info, key.as_ptr(), value.as_ptr()) }.check("set a hint")?;
    }
    Ok(info)
}
