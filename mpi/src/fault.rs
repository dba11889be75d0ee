//! What went wrong, and how it reaches the program's error handler.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use farside::ErrorKind;

use crate::host::{Code, Handle, host};

pub(crate) type Result<T = (), E = Fault> = std::result::Result<T, E>;

/// The shortest `MPI_MAX_ERROR_STRING` of any host.
const ERROR_STRING_BYTES: usize = 256;

/// MPI's error classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Arg,
    Assert,
    Base,
    Buffer,
    Comm,
    Count,
    Disp,
    Group,
    InfoValue,
    Intern,
    LockType,
    NoMem,
    Op,
    Other,
    Rank,
    RmaAttach,
    RmaFlavor,
    RmaRange,
    RmaSync,
    Size,
    Truncate,
    Type,
    Unsupported,
    Win,
}

/// A host's error code, and a message that names the cause and the cure.
pub(crate) struct Fault(Box<(Code, String)>);

/// A fault of a class, with a message as for `format!`.
macro_rules! fault {
    ($class:ident, $($message:tt)+) => {
        $crate::fault::Fault::new($crate::fault::Class::$class, format_args!($($message)+))
    };
}
pub(crate) use fault;

/// The object whose handler hears of a fault.
#[derive(Clone, Copy)]
pub(crate) enum Subject {
    Window(Handle),
    Communicator(Handle),
    None,
}

thread_local! {
    /// The last fault that this thread was given, for `MPI_Error_string`.
    static LAST: RefCell<Option<Fault>> = const { RefCell::new(None) };
}

impl Fault {
    #[cold]
    pub(crate) fn new(class: Class, message: impl ToString) -> Self {
        Self::with_code(host().abi.code(class), message)
    }

    #[cold]
    pub(crate) fn with_code(code: Code, message: impl ToString) -> Self {
        Self(Box::new((code, message.to_string())))
    }

    /// Farside's error, as `class` if all that Farside knows is that an argument is wrong.
    #[cold]
    pub(crate) fn blaming(class: Class, error: farside::Error) -> Self {
        if error.kind() == ErrorKind::Argument { Self::new(class, error) } else { error.into() }
    }

    pub(crate) fn code(&self) -> Code {
        self.0.0
    }

    /// Calls the subject's error handler, and gives the code for the call to return.
    #[cold]
    #[inline(never)]
    pub(crate) fn raise(self, call: &str, subject: Subject) -> Code {
        let (host, code) = (host(), self.code());
        let subject = match subject {
            Subject::Window(window) if code != host.abi.code(Class::Win) => Subject::Window(window),
            Subject::Communicator(comm) if !comm.is_null(host.abi.comm_null) => subject,
            // MPI-4 names this communicator, and MPI-3 the world's. A program has set up either.
            _ if !host.ends_the_job(Subject::Communicator(host.abi.comm_self)) => {
                Subject::Communicator(host.abi.comm_self)
            }
            _ => Subject::Communicator(host.abi.comm_world),
        };
        tracing::debug!(call, "{}", self.0.1);
        if host.ends_the_job(subject) {
            let prefix = if call.contains("notify") { "MPIX" } else { "MPI" };
            tell(&format!("{prefix}_{call}: {}", self.0.1));
        }
        // The thread may be ending.
        let _ = LAST.try_with(|last| last.replace(Some(self)));
        host.call_handler(subject, code);
        code
    }
}

impl From<farside::Error> for Fault {
    #[cold]
    fn from(error: farside::Error) -> Self {
        let class = match error.kind() {
            ErrorKind::Rank => Class::Rank,
            ErrorKind::Range => Class::RmaRange,
            ErrorKind::Epoch | ErrorKind::Mismatch => Class::RmaSync,
            ErrorKind::Argument => Class::Arg,
            ErrorKind::Exhausted | ErrorKind::LockedMemory => Class::NoMem,
            _ => Class::Other,
        };
        Self::new(class, error)
    }
}

/// Turns a panic into a fault.
#[inline(always)]
pub(crate) fn caught<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let panicked = |_| Err(fault!(Intern, "Farside has a bug; please report the lines above"));
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(panicked)
}

/// Runs the body of an MPI call, and raises its fault.
#[inline(always)]
pub(crate) fn guard(call: &str, subject: Subject, body: impl FnOnce() -> Result) -> Code {
    match caught(body) {
        Ok(()) => Code::SUCCESS,
        Err(fault) => fault.raise(call, subject),
    }
}

/// The place for a call's answer, unless the program gave none.
#[inline]
pub(crate) fn place<T>(pointer: *mut T, name: &str) -> Result<*mut T> {
    if pointer.is_null() {
        Err(fault!(Arg, "{name} is null; give a variable"))
    } else {
        Ok(pointer)
    }
}

/// Prints a line on stderr in one write, so that the ranks' output cannot split it.
pub(crate) fn tell(message: &str) {
    // With stderr closed there is nobody left to tell.
    let _ = std::io::stderr().write_all(format!("farside: {message}\n").as_bytes());
}

/// A class says little, so the cause of this thread's last fault of that class is added.
pub(crate) unsafe extern "C-unwind" fn error_string(
    code: Code,
    text: *mut c_char,
    length: *mut c_int,
) -> Code {
    // SAFETY: the program's own arguments.
    let outcome = unsafe { (host().Error_string)(code, text, length) };
    let cause = LAST.try_with(|last| {
        last.borrow().as_ref().filter(|last| last.code() == code).map(|last| last.0.1.clone())
    });
    if let (Code::SUCCESS, Ok(Some(cause))) = (outcome, cause) {
        // SAFETY: the host has written a string, and there is room for the longest.
        unsafe {
            let class = CStr::from_ptr(text).to_bytes();
            let mut whole =
                [class.trim_ascii_end(), b" (farside: ", cause.as_bytes(), b")"].concat();
            whole.truncate(ERROR_STRING_BYTES - 1);
            *length = whole.len() as c_int;
            whole.push(0);
            text.copy_from(whole.as_ptr().cast(), whole.len());
        }
    }
    outcome
}
