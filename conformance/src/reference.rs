//! What each operation does to each element, worked out without the engine.
//!
//! Every real number in the cases is small and has few binary digits, so that arithmetic on it is
//! exact in any precision and order. All padding is zero, and stays so.

use farside::Op;
use farside::raw::Element;

/// A kind of number, and its size in bytes.
#[derive(Clone, Copy)]
enum Scalar {
    Signed(usize),
    Unsigned(usize),
    Bool,
    Real(usize),
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Number {
    Signed(i128),
    Unsigned(u128),
    Real(f64),
}

/// How an element is made of scalars.
#[derive(Clone, Copy)]
pub(crate) struct Reference(Form);

#[derive(Clone, Copy)]
enum Form {
    Single(Scalar),
    Complex(Scalar),
    Pair { value: Scalar, index: Scalar },
}

/// How many samples each element has.
pub(crate) const SAMPLES: usize = 6;

impl Reference {
    pub(crate) fn of(element: Element) -> Self {
        use Form::{Complex, Single};
        use Scalar::{Bool, Real, Signed, Unsigned};
        let indexed = |value| Form::Pair { value, index: Signed(4) };
        Self(match element {
            Element::I8 => Single(Signed(1)),
            Element::I16 => Single(Signed(2)),
            Element::I32 => Single(Signed(4)),
            Element::I64 => Single(Signed(8)),
            Element::I128 => Single(Signed(16)),
            Element::U8 => Single(Unsigned(1)),
            Element::U16 => Single(Unsigned(2)),
            Element::U32 => Single(Unsigned(4)),
            Element::U64 => Single(Unsigned(8)),
            Element::U128 => Single(Unsigned(16)),
            Element::Bool => Single(Bool),
            Element::F32 => Single(Real(4)),
            Element::F64 => Single(Real(8)),
            Element::LongDouble => Single(Real(16)),
            Element::ComplexF32 => Complex(Real(4)),
            Element::ComplexF64 => Complex(Real(8)),
            Element::ComplexLongDouble => Complex(Real(16)),
            Element::F32I32 => indexed(Real(4)),
            Element::F64I32 => indexed(Real(8)),
            Element::LongDoubleI32 => indexed(Real(16)),
            Element::I16I32 => indexed(Signed(2)),
            Element::I32I32 => indexed(Signed(4)),
            Element::I64I32 => indexed(Signed(8)),
            Element::F32F32 => Form::Pair { value: Real(4), index: Real(4) },
            Element::F64F64 => Form::Pair { value: Real(8), index: Real(8) },
            _ => unreachable!("{element:?} is new, and needs a reference"),
        })
    }

    /// The operations that MPI defines.
    pub(crate) fn ops(self) -> Vec<Op> {
        use Op::*;
        let logical = [LogicalAnd, LogicalOr, LogicalXor];
        let reductions: &[Op] = match self.0 {
            Form::Single(Scalar::Bool) => &logical,
            Form::Single(Scalar::Real(_)) => &[Sum, Product, Min, Max],
            Form::Single(_) => {
                &[&logical[..], &[Sum, Product, Min, Max, BitAnd, BitOr, BitXor]].concat()
            }
            Form::Complex(_) => &[Sum, Product],
            Form::Pair { .. } => &[MinLoc, MaxLoc],
        };
        [reductions, &[Replace, NoOp]].concat()
    }

    pub(crate) fn can_swap(self) -> bool {
        matches!(self.0, Form::Single(Scalar::Signed(_) | Scalar::Unsigned(_) | Scalar::Bool))
    }

    /// An adapter may take these one by one, so the cases keep runs of them short.
    pub(crate) fn is_word(self) -> bool {
        matches!(self.0, Form::Single(Scalar::Signed(8) | Scalar::Unsigned(8)))
    }

    /// One of [`SAMPLES`] values. Among pairs, each value comes with two indices.
    pub(crate) fn sample(self, which: usize) -> Vec<u8> {
        match self.0 {
            Form::Single(scalar) => scalar.sample(which),
            Form::Complex(part) => {
                [part.sample(which), part.sample((which + 2) % SAMPLES)].concat()
            }
            Form::Pair { value, index } => {
                let mut pair = value.sample(1 + which % 3);
                pair.resize(value.bytes().max(index.bytes()), 0);
                [pair, index.sample(which)].concat()
            }
        }
    }

    /// What an element that holds `old` becomes.
    pub(crate) fn combine(self, op: Op, old: &[u8], operand: &[u8]) -> Vec<u8> {
        match (op, self.0) {
            (Op::NoOp, _) => old.to_vec(),
            (Op::Replace, _) => operand.to_vec(),
            (_, Form::Single(scalar)) => scalar.combine(op, old, operand),
            (_, Form::Complex(part)) => {
                let parts = |z: &[u8]| [0, part.bytes()].map(|at| real(&z[at..][..part.bytes()]));
                let ([a, b], [c, d]) = (parts(old), parts(operand));
                let z = if op == Op::Sum { [a + c, b + d] } else { [a * c - b * d, a * d + b * c] };
                z.map(|x| real_bytes(x, part.bytes())).concat()
            }
            (_, Form::Pair { value, index }) => {
                let parts = |p: &[u8]| (value.read(p), index.read(&p[p.len() - index.bytes()..]));
                let ((held, held_at), (new, new_at)) = (parts(old), parts(operand));
                let is_better = if op == Op::MinLoc { new < held } else { new > held };
                if is_better || (new == held && new_at < held_at) { operand } else { old }.to_vec()
            }
        }
    }
}

impl Scalar {
    fn bytes(self) -> usize {
        match self {
            Self::Signed(bytes) | Self::Unsigned(bytes) | Self::Real(bytes) => bytes,
            Self::Bool => 1,
        }
    }

    fn sample(self, which: usize) -> Vec<u8> {
        match self {
            Self::Bool => vec![which as u8 % 2],
            // No zero, whose two signs would leave minimum and maximum a choice.
            Self::Real(bytes) => real_bytes([0.5, 1.0, -1.5, -2.0, 3.0, -0.5][which], bytes),
            Self::Signed(bytes) | Self::Unsigned(bytes) => {
                let (top, mixed) =
                    (1 << (8 * bytes - 1), 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c834);
                [0, 1, u128::MAX, top, top | mixed, 6][which].to_le_bytes()[..bytes].to_vec()
            }
        }
    }

    fn read(self, bytes: &[u8]) -> Number {
        let (bytes, spare_bits) = (&bytes[..self.bytes()], 128 - 8 * self.bytes());
        match self {
            Self::Signed(_) => Number::Signed((bits(bytes) as i128) << spare_bits >> spare_bits),
            Self::Unsigned(_) | Self::Bool => Number::Unsigned(bits(bytes)),
            Self::Real(_) => Number::Real(real(bytes)),
        }
    }

    fn combine(self, op: Op, old: &[u8], operand: &[u8]) -> Vec<u8> {
        let (a, b) = (bits(old), bits(operand));
        let result = match (op, self) {
            (Op::Sum, Self::Real(bytes)) => bits(&real_bytes(real(old) + real(operand), bytes)),
            (Op::Product, Self::Real(bytes)) => bits(&real_bytes(real(old) * real(operand), bytes)),
            (Op::Sum, _) => a.wrapping_add(b),
            (Op::Product, _) => a.wrapping_mul(b),
            (Op::Min, _) if self.read(operand) < self.read(old) => b,
            (Op::Max, _) if self.read(operand) > self.read(old) => b,
            (Op::Min | Op::Max, _) => a,
            (Op::LogicalAnd, _) => (a != 0 && b != 0).into(),
            (Op::LogicalOr, _) => (a != 0 || b != 0).into(),
            (Op::LogicalXor, _) => ((a != 0) != (b != 0)).into(),
            (Op::BitAnd, _) => a & b,
            (Op::BitOr, _) => a | b,
            (Op::BitXor, _) => a ^ b,
            _ => unreachable!("{op:?} does not reduce scalars"),
        };
        result.to_le_bytes()[..self.bytes()].to_vec()
    }
}

fn bits(bytes: &[u8]) -> u128 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte))
}

/// A long double has a sign, 15 bits of exponent, and below them a significand: on x86 of 64 bits
/// with its leading one, elsewhere of 112 bits without.
const IS_X87: bool = cfg!(target_arch = "x86_64");
const EXPONENT_AT: u32 = if IS_X87 { 64 } else { 112 };
/// Where the 52 bits of an `f64`'s fraction go.
const FRACTION_AT: u32 = EXPONENT_AT - IS_X87 as u32 - 52;
const FRACTION: u128 = (1 << 52) - 1;
const EXTRA_BIAS: u128 = 16383 - 1023;

fn real(bytes: &[u8]) -> f64 {
    let bits = bits(bytes);
    match bytes.len() {
        4 => f32::from_bits(bits as u32).into(),
        8 => f64::from_bits(bits as u64),
        _ => {
            let (sign, exponent) = (bits >> (EXPONENT_AT + 15), bits >> EXPONENT_AT & 0x7fff);
            let exponent = exponent.saturating_sub(EXTRA_BIAS);
            f64::from_bits((sign << 63 | exponent << 52 | bits >> FRACTION_AT & FRACTION) as u64)
        }
    }
}

fn real_bytes(value: f64, bytes: usize) -> Vec<u8> {
    match bytes {
        4 => (value as f32).to_le_bytes().to_vec(),
        8 => value.to_le_bytes().to_vec(),
        _ => {
            let (bits, leading_one) = (u128::from(value.abs().to_bits()), u128::from(IS_X87) << 63);
            let (exponent, fraction) = ((bits >> 52) + EXTRA_BIAS, bits & FRACTION);
            let magnitude = exponent << EXPONENT_AT | leading_one | fraction << FRACTION_AT;
            let sign = u128::from(value.is_sign_negative()) << (EXPONENT_AT + 15);
            (if value == 0.0 { sign } else { sign | magnitude }).to_le_bytes().to_vec()
        }
    }
}
