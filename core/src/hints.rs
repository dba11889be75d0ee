//! What a program promises about a window, or asks of it.

/// What a program promises about a window, or asks of it.
///
/// ```
/// let hints = farside::Hints::default().alignment(4096).no_locks(true);
/// assert_eq!(hints.alignment, 4096);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hints {
    /// Which of one origin's accumulates on one place must apply in order. By default, all.
    pub accumulate_ordering: AccumulateOrdering,
    /// Which operations meet on one element. Farside keeps any mixture atomic, whatever this says.
    pub accumulate_ops: AccumulateOps,
    /// Nobody will lock this rank's memory. Whoever tries gets an error.
    pub no_locks: bool,
    /// All ranks give the same size. If they do not, making the window fails.
    pub same_size: bool,
    /// All ranks give the same displacement unit. If they do not, making the window fails.
    pub same_unit: bool,
    /// A power of two that the address of allocated memory is a multiple of. By default, 16.
    pub alignment: usize,
    /// The ranks' parts of a shared window may lie apart, each on pages of its own.
    pub non_contiguous: bool,
    /// All ranks must ask for the same model.
    pub model: MemoryModel,
    /// The target's processors perform all atomics and locks, and the adapter none. That is faster
    /// for long accumulates of 64-bit integers and inside a node, but takes some of the target's
    /// time. If one rank asks for it, all get it.
    pub cpu_atomics: bool,
    /// Set by the typed API while it makes a window, and never read back.
    pub(crate) is_typed: bool,
}

impl Default for Hints {
    fn default() -> Self {
        Self {
            accumulate_ordering: AccumulateOrdering::ALL,
            accumulate_ops: AccumulateOps::Any,
            no_locks: false,
            same_size: false,
            same_unit: false,
            alignment: 16,
            non_contiguous: false,
            model: MemoryModel::Unified,
            cpu_atomics: false,
            is_typed: false,
        }
    }
}

macro_rules! setters {
    ($($field:ident: $type:ty),+) => {
        impl Hints {$(
            #[doc = concat!("Sets [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
            #[must_use]
            pub fn $field(self, $field: $type) -> Self {
                Self { $field, ..self }
            }
        )+}
    };
}

setters!(
    accumulate_ordering: AccumulateOrdering,
    accumulate_ops: AccumulateOps,
    no_locks: bool,
    same_size: bool,
    same_unit: bool,
    alignment: usize,
    non_contiguous: bool,
    model: MemoryModel,
    cpu_atomics: bool
);

/// The pairs of accumulates that keep their order. One that fetches reads; one that is not a no-op
/// writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccumulateOrdering {
    /// A read stays behind an earlier read.
    pub read_after_read: bool,
    /// A read stays behind an earlier write.
    pub read_after_write: bool,
    /// A write stays behind an earlier read.
    pub write_after_read: bool,
    /// A write stays behind an earlier write.
    pub write_after_write: bool,
}

impl AccumulateOrdering {
    /// Every pair.
    pub const ALL: Self = Self::each(true);
    /// No pair.
    pub const NONE: Self = Self::each(false);

    const fn each(on: bool) -> Self {
        Self {
            read_after_read: on,
            read_after_write: on,
            write_after_read: on,
            write_after_write: on,
        }
    }
}

/// Which operations may meet on one element at one time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AccumulateOps {
    /// Any.
    Any,
    /// One operation, and no-op.
    SameOpOrNoOp,
    /// One operation.
    SameOp,
}

/// How a rank's loads and stores relate to the operations on its window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryModel {
    /// Both use the same memory.
    Unified,
    /// Loads and stores use a private copy, and operations a public one. The two meet only when
    /// their owner synchronises. It is slow, and there to test that a program is portable.
    Separate,
}
