//! Our libfabric declarations agree with the installed headers.

mod layout;

use layout::{Layout, check_constants, check_struct};

#[test]
fn system_declarations_match() {
    let mut layout = Layout::of_headers(&["sys/uio.h"]);
    check_struct!(layout, libc::iovec, "struct iovec": iov_base, iov_len);
    check_constants!(layout, libc: UIO_MAXIOV);
    layout.verify();
}

#[test]
#[should_panic(expected = "Rust has sizeof(struct iovec) = 1")]
fn a_wrong_declaration_is_caught() {
    let mut layout = Layout::of_headers(&["sys/uio.h"]);
    check_struct!(layout, u8, "struct iovec");
    layout.verify();
}
