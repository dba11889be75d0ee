//! C's `long double`, which Rust lacks.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Sub};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct LongDouble([u8; 16]);

/// Extended precision on the x87 unit: 10 bytes of number, and 6 that arithmetic leaves alone.
#[cfg(target_arch = "x86_64")]
mod native {
    use super::LongDouble;

    /// Runs `$code` with `$a` in st(0) and `$b` in st(1). It must leave the x87 stack empty.
    macro_rules! x87 {
        ($a:expr, $b:expr, [$($code:expr),+], $($operands:tt)*) => {
            std::arch::asm!("fld tbyte ptr [{b}]", "fld tbyte ptr [{a}]", $($code),+,
                a = in(reg) $a, b = in(reg) $b, $($operands)*
                out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _, options(nostack))
        };
    }

    macro_rules! arithmetic {
        ($name:ident, $instruction:literal) => {
            #[inline]
            pub fn $name(mut a: LongDouble, b: LongDouble) -> LongDouble {
                // SAFETY: touches only the two locals, and pops both values that it pushed.
                unsafe {
                    x87!(
                        &raw mut a,
                        &raw const b,
                        [$instruction, "fstp tbyte ptr [{a}]", "fstp st(0)"],
                    );
                }
                a
            }
        };
    }

    arithmetic!(add, "fadd st(0), st(1)");
    arithmetic!(subtract, "fsub st(0), st(1)");
    arithmetic!(multiply, "fmul st(0), st(1)");

    /// False if either is NaN.
    #[inline]
    pub fn is_at_least(a: LongDouble, b: LongDouble) -> bool {
        let answer: u8;
        // SAFETY: reads only the two locals, and pops both values that it pushed.
        unsafe {
            x87!(&raw const a, &raw const b, ["fucomip st(0), st(1)", "fstp st(0)", "setae {answer}"],
                answer = out(reg_byte) answer,);
        }
        answer != 0
    }
}

/// IEEE binary128, by the compiler's runtime. Stable Rust cannot pass arguments to C in vector
/// registers, so the calls are assembly.
#[cfg(target_arch = "aarch64")]
mod native {
    use std::arch::aarch64::uint8x16_t;
    use std::arch::asm;
    use std::mem::transmute;

    use super::LongDouble;

    unsafe extern "C" {
        fn __addtf3();
        fn __subtf3();
        fn __multf3();
        fn __getf2();
    }

    fn vector(value: LongDouble) -> uint8x16_t {
        // SAFETY: both types are 16 plain bytes.
        unsafe { transmute(value) }
    }

    macro_rules! arithmetic {
        ($name:ident, $routine:ident) => {
            pub fn $name(a: LongDouble, b: LongDouble) -> LongDouble {
                let result: uint8x16_t;
                // SAFETY: a C call of a pure function of two `long double`, which gives a third.
                unsafe {
                    asm!("bl {}", sym $routine, inout("v0") vector(a) => result,
                        in("v1") vector(b), clobber_abi("C"));
                    transmute::<uint8x16_t, LongDouble>(result)
                }
            }
        };
    }

    arithmetic!(add, __addtf3);
    arithmetic!(subtract, __subtf3);
    arithmetic!(multiply, __multf3);

    /// False if either is NaN.
    pub fn is_at_least(a: LongDouble, b: LongDouble) -> bool {
        let order: i32;
        // SAFETY: a C call of a pure function of two `long double`, which gives an `int`.
        unsafe {
            asm!("bl {}", sym __getf2, in("v0") vector(a), in("v1") vector(b),
                lateout("w0") order, clobber_abi("C"));
        }
        order >= 0
    }
}

impl Add for LongDouble {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        native::add(self, other)
    }
}

impl Sub for LongDouble {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        native::subtract(self, other)
    }
}

impl Mul for LongDouble {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        native::multiply(self, other)
    }
}

impl PartialEq for LongDouble {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for LongDouble {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (native::is_at_least(*self, *other), native::is_at_least(*other, *self)) {
            (true, true) => Some(Ordering::Equal),
            (true, false) => Some(Ordering::Greater),
            (false, true) => Some(Ordering::Less),
            (false, false) => None,
        }
    }
}
