//! Predefined datatypes. They are known by name and size, which every host gives alike.

use std::ffi::{CStr, c_char};

use farside::Op;
use farside::raw::{Element, Layout};

use super::{Datatype, Makeup};
use crate::fault::Result;
use crate::host::{Handle, host};

/// `MPI_MAX_OBJECT_NAME` at its largest.
const NAME_BYTES: usize = 128;
/// The most decimal digits that `long double` holds.
const LONG_DOUBLE_DIGITS: i64 = if cfg!(target_arch = "x86_64") { 18 } else { 33 };

/// What an accumulate sees in a predefined type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Basic {
    pub(crate) element: Element,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Signed,
    Unsigned,
    Real,
    Complex,
    /// A value and an index.
    Pair,
    /// Nothing that the engine has arithmetic for.
    Opaque,
}

impl Basic {
    pub(crate) const BYTE: Self = Self { element: Element::U8, kind: Kind::Unsigned };

    fn new(kind: Kind, bytes: usize) -> Self {
        use Element::*;
        let candidates: &[Element] = match kind {
            Kind::Signed => &[I8, I16, I32, I64, I128],
            Kind::Real => &[F32, F64, LongDouble],
            Kind::Complex => &[ComplexF32, ComplexF64, ComplexLongDouble],
            Kind::Unsigned | Kind::Pair | Kind::Opaque => {
                &[U8, U16, U32, U64, U128, ComplexLongDouble]
            }
        };
        match candidates.iter().find(|element| element.bytes() == bytes) {
            Some(&element) => Self { element, kind },
            None if kind != Kind::Opaque => Self::new(Kind::Opaque, bytes),
            None => Self { element: U8, kind },
        }
    }

    /// A Fortran real or complex number of this precision.
    pub(super) fn fortran(kind: Kind, digits: i64, bytes: usize) -> Self {
        Self::new(if digits > LONG_DOUBLE_DIGITS { Kind::Opaque } else { kind }, bytes)
    }

    fn named(name: &str, bytes: usize) -> Self {
        let pair = |element| Self { element, kind: Kind::Pair };
        let kind = match (name.strip_prefix("MPI_").unwrap_or_default(), bytes) {
            ("FLOAT_INT", 8) => return pair(Element::F32I32),
            ("DOUBLE_INT", 12) => return pair(Element::F64I32),
            ("LONG_DOUBLE_INT", 20) => return pair(Element::LongDoubleI32),
            ("SHORT_INT", 6) => return pair(Element::I16I32),
            ("2INT" | "2INTEGER", 8) => return pair(Element::I32I32),
            ("LONG_INT", 12) => return pair(Element::I64I32),
            ("2REAL" | "2DOUBLE_PRECISION", 8) => return pair(Element::F32F32),
            ("2REAL" | "2DOUBLE_PRECISION", 16) => return pair(Element::F64F64),
            ("C_BOOL" | "CXX_BOOL", 1) => {
                return Self { element: Element::Bool, kind: Kind::Unsigned };
            }
            ("REAL16", _) => return Self::fortran(Kind::Real, 33, bytes),
            ("COMPLEX32", _) => return Self::fortran(Kind::Complex, 33, bytes),
            ("CHAR", _) if c_char::MIN == 0 => Kind::Unsigned,
            ("CHAR" | "SIGNED_CHAR" | "SHORT" | "LONG" | "LONG_LONG" | "LONG_LONG_INT", _)
            | ("AINT" | "OFFSET" | "COUNT" | "WCHAR", _) => Kind::Signed,
            ("BYTE" | "CHARACTER", _) => Kind::Unsigned,
            ("FLOAT" | "DOUBLE" | "LONG_DOUBLE" | "DOUBLE_PRECISION", _) => Kind::Real,
            (name, _) if name.starts_with('2') => Kind::Opaque,
            (name, _) if name.starts_with("INT") || name.starts_with("LOGICAL") => Kind::Signed,
            (name, _) if name.starts_with("UINT") || name.starts_with("UNSIGNED") => Kind::Unsigned,
            (name, _) if name.starts_with("REAL") => Kind::Real,
            (name, _) if name.contains("COMPLEX") => Kind::Complex,
            _ => Kind::Opaque,
        };
        Self::new(kind, bytes)
    }

    #[inline]
    pub(crate) fn is_integer(self) -> bool {
        matches!(self.kind, Kind::Signed | Kind::Unsigned)
    }

    #[inline]
    pub(crate) fn has_arithmetic(self) -> bool {
        self.kind != Kind::Opaque
    }

    #[inline]
    pub(crate) fn supports(self, op: Op) -> bool {
        if self.has_arithmetic() {
            self.element.supports(op)
        } else {
            matches!(op, Op::Replace | Op::NoOp)
        }
    }

    /// Whether values of `other` can be folded into these. A sign makes no difference to the bits.
    pub(crate) fn accepts(self, other: Self) -> bool {
        let is_as_wide = self.element.bytes() == other.element.bytes();
        self == other || (is_as_wide && self.is_integer() && other.is_integer())
    }

    /// The predefined type of `bytes` bytes that holds one of these.
    pub(super) fn datatype(self, bytes: usize) -> Result<Datatype> {
        let (layout, elements) = match self.element {
            Element::I16I32 => (Layout::indexed([(0, 2), (4, 4)])?, Layout::contiguous(8)?),
            _ => (Layout::contiguous(bytes)?, Layout::contiguous(bytes)?),
        };
        let makeup = if bytes == 0 { Makeup::Nothing } else { Makeup::Only(self) };
        Ok(Datatype { layout, elements, makeup, is_predefined: true })
    }

    /// # Safety
    /// The handle must be a named datatype's.
    pub(super) unsafe fn of_named(handle: Handle, bytes: usize) -> Result<Self> {
        let (mut name, mut length) = ([0_u8; NAME_BYTES + 1], 0);
        // SAFETY: the same contract, and any name fits.
        unsafe { (host().Type_get_name)(handle, name.as_mut_ptr().cast(), &mut length) }
            .check("name a datatype")?;
        Ok(Self::named(
            &CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy(),
            bytes,
        ))
    }

    pub(super) fn integer(bytes: usize) -> Self {
        Self::new(Kind::Signed, bytes)
    }
}
