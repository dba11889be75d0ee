//! Checks Rust declarations against the installed C headers, by asking the C compiler.
//!
//! ```text
//! let mut layout = Layout::of_headers(&["sys/uio.h"]);
//! check_struct!(layout, libc::iovec, "struct iovec": iov_base, iov_len);
//! check_constants!(layout, libc: UIO_MAXIOV);
//! layout.verify();
//! ```

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::{Command, Stdio};

/// A C program that compiles only if the headers agree with every claim made so far.
pub struct Layout {
    program: String,
}

impl Layout {
    /// Starts a check against `headers`, named as in `#include <…>`.
    pub fn of_headers(headers: &[&str]) -> Self {
        let mut program = String::new();
        for header in ["stddef.h"].iter().chain(headers) {
            writeln!(program, "#include <{header}>").unwrap();
        }
        Self { program }
    }

    /// Claims that the C constant expression has the given value, as a 64-bit word.
    pub fn expect(&mut self, expression: &str, value: u64) {
        let claim = format!("(unsigned long long)({expression}) == {value}ULL");
        writeln!(self.program, "_Static_assert({claim}, \"Rust has {expression} = {value}\");")
            .unwrap();
    }

    /// Claims that `T` has the size and the alignment of `c_type`.
    pub fn expect_type<T>(&mut self, c_type: &str) {
        self.expect(&format!("sizeof({c_type})"), size_of::<T>() as u64);
        self.expect(&format!("_Alignof({c_type})"), align_of::<T>() as u64);
    }

    /// Claims the offset of a field, and that it is as wide as what `_select` points to.
    pub fn expect_field<T, Field>(
        &mut self,
        c_type: &str,
        field: &str,
        offset_bytes: usize,
        _select: fn(&T) -> *const Field,
    ) {
        // bindgen appends an underscore to Rust's keywords.
        let field = field.trim_end_matches('_');
        self.expect(&format!("offsetof({c_type}, {field})"), offset_bytes as u64);
        self.expect(&format!("sizeof((({c_type} *)0)->{field})"), size_of::<Field>() as u64);
    }

    /// Panics with the compiler's complaints if a claim is false, or a header or `cc` is missing.
    pub fn verify(self) {
        let mut compiler = Command::new("cc")
            .args(["-fsyntax-only", "-x", "c", "-"])
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("the layout check needs a C compiler named `cc`");
        let mut input = compiler.stdin.take().unwrap();
        // A compiler that stops reading explains itself below.
        let feeder = std::thread::spawn(move || input.write_all(self.program.as_bytes()));
        let verdict = compiler.wait_with_output().unwrap();
        assert!(verdict.status.success(), "{}", String::from_utf8_lossy(&verdict.stderr));
        feeder.join().unwrap().unwrap();
    }
}

/// Claims a type's size and alignment, and the offset and width of each field listed.
macro_rules! check_struct {
    ($layout:expr, $rust:ty, $c:literal $(: $($field:ident),+ $(,)?)?) => {{
        $layout.expect_type::<$rust>($c);
        $($($layout.expect_field(
            $c,
            stringify!($field),
            std::mem::offset_of!($rust, $field),
            |value: &$rust| &raw const value.$field,
        );)+)?
    }};
}

/// Claims that constants of a module equal their namesakes in C.
macro_rules! check_constants {
    ($layout:expr, $module:ident: $($name:ident),+ $(,)?) => {{
        $($layout.expect(stringify!($name), $module::$name as u64);)+
    }};
}

pub(crate) use {check_constants, check_struct};
