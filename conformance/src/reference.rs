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
    Real(Format),
}

/// A float has a sign, an exponent, perhaps the significand's leading one, and a fraction.
#[derive(Clone, Copy)]
struct Format {
    bytes: usize,
    exponent_bits: u32,
    has_leading_one: bool,
    fraction_bits: u32,
}

const F16: Format = Format::ieee(2, 5);
const BF16: Format = Format::ieee(2, 8);
const F32: Format = Format::ieee(4, 8);
const F64: Format = Format::ieee(8, 11);
const F128: Format = Format::ieee(16, 15);
const LONG_DOUBLE: Format = match cfg!(target_arch = "x86_64") {
    true => Format { has_leading_one: true, fraction_bits: 63, ..F128 },
    false => F128,
};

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
    Complex(Format),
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
            Element::F32 => Single(Real(F32)),
            Element::F64 => Single(Real(F64)),
            Element::LongDouble => Single(Real(LONG_DOUBLE)),
            Element::ComplexF32 => Complex(F32),
            Element::ComplexF64 => Complex(F64),
            Element::ComplexLongDouble => Complex(LONG_DOUBLE),
            Element::F32I32 => indexed(Real(F32)),
            Element::F64I32 => indexed(Real(F64)),
            Element::LongDoubleI32 => indexed(Real(LONG_DOUBLE)),
            Element::I16I32 => indexed(Signed(2)),
            Element::I32I32 => indexed(Signed(4)),
            Element::I64I32 => indexed(Signed(8)),
            Element::F32F32 => Form::Pair { value: Real(F32), index: Real(F32) },
            Element::F64F64 => Form::Pair { value: Real(F64), index: Real(F64) },
            Element::F16 => Single(Real(F16)),
            Element::BF16 => Single(Real(BF16)),
            Element::F128 => Single(Real(F128)),
            Element::ComplexF16 => Complex(F16),
            Element::ComplexF128 => Complex(F128),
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
                [which, (which + 2) % SAMPLES].map(|which| part.sample(which)).concat()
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
                let parts = |z: &[u8]| [0, part.bytes].map(|at| part.read(&z[at..]));
                let ([a, b], [c, d]) = (parts(old), parts(operand));
                let z = if op == Op::Sum { [a + c, b + d] } else { [a * c - b * d, a * d + b * c] };
                z.map(|x| part.write(x)).concat()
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
            Self::Signed(bytes) | Self::Unsigned(bytes) => bytes,
            Self::Real(format) => format.bytes,
            Self::Bool => 1,
        }
    }

    fn sample(self, which: usize) -> Vec<u8> {
        match self {
            Self::Bool => vec![which as u8 % 2],
            Self::Real(format) => format.sample(which),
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
            Self::Real(format) => Number::Real(format.read(bytes)),
        }
    }

    fn combine(self, op: Op, old: &[u8], operand: &[u8]) -> Vec<u8> {
        let (a, b) = (bits(old), bits(operand));
        let result = match (op, self) {
            (Op::Sum, Self::Real(f)) => bits(&f.write(f.read(old) + f.read(operand))),
            (Op::Product, Self::Real(f)) => bits(&f.write(f.read(old) * f.read(operand))),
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

impl Format {
    const fn ieee(bytes: usize, exponent_bits: u32) -> Self {
        let fraction_bits = 8 * bytes as u32 - 1 - exponent_bits;
        Self { bytes, exponent_bits, has_leading_one: false, fraction_bits }
    }

    /// No zero, whose two signs would leave minimum and maximum a choice. A short format gets
    /// powers of two, to keep its products exact.
    fn sample(self, which: usize) -> Vec<u8> {
        self.write(match self.bytes {
            2 => [0.5, 1.0, -1.0, -0.5, 2.0, -2.0][which],
            _ => [0.5, 1.0, -1.5, -2.0, 3.0, -0.5][which],
        })
    }

    /// The exponent's lowest bit, and its bias.
    fn exponent(self) -> (u32, u128) {
        (self.fraction_bits + u32::from(self.has_leading_one), (1 << (self.exponent_bits - 1)) - 1)
    }

    /// The same number in another format, in which it must be zero or normal, and exact.
    fn convert(self, bits: u128, to: Self) -> u128 {
        let ((from_at, from_bias), (to_at, to_bias)) = (self.exponent(), to.exponent());
        let sign = (bits >> (from_at + self.exponent_bits) & 1) << (to_at + to.exponent_bits);
        let exponent = bits >> from_at & (2 * from_bias + 1);
        if exponent == 0 {
            return sign;
        }
        let fraction = bits << (128 - self.fraction_bits) >> (128 - to.fraction_bits);
        let leading_one = u128::from(to.has_leading_one) << to.fraction_bits;
        sign | (exponent + to_bias - from_bias) << to_at | leading_one | fraction
    }

    fn read(self, bytes: &[u8]) -> f64 {
        f64::from_bits(self.convert(bits(&bytes[..self.bytes]), F64) as u64)
    }

    fn write(self, value: f64) -> Vec<u8> {
        F64.convert(value.to_bits().into(), self).to_le_bytes()[..self.bytes].to_vec()
    }
}
