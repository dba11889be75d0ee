//! The kernels against values worked out apart from them, and the bulk loops against single steps.

use bytemuck::{Pod, bytes_of};

use super::Element::*;
use super::Op::*;
use super::*;

/// Folds one block.
fn fold(element: Element, op: Op, target: &mut [u8], operand: &[u8]) {
    assert_eq!(target.len(), operand.len());
    let (to, from, bytes) = (target.as_mut_ptr(), operand.as_ptr(), operand.len());
    // SAFETY: both sides hold the block.
    unsafe {
        match element {
            I16I32 => short_pair::fold(op, to, from, bytes),
            _ => Reduction::new(element, op).unwrap().apply(to, 0, from, 0, bytes, 1),
        }
    }
}

#[track_caller]
fn check_bytes(element: Element, op: Op, target: &[u8], operand: &[u8], expected: &[u8]) {
    assert_eq!(target.len(), element.bytes());
    let mut found = target.to_vec();
    fold(element, op, &mut found, operand);
    assert_eq!(found, expected, "{op:?} of {element:?} {target:?} and {operand:?}");
}

#[track_caller]
fn check<T: Pod>(element: Element, op: Op, target: T, operand: T, expected: T) {
    check_bytes(element, op, bytes_of(&target), bytes_of(&operand), bytes_of(&expected));
}

/// `value` times two to the `exponent`, as a `long double`. It must be exact in 64 bits.
fn long_double(value: i128, exponent: i32) -> [u8; 16] {
    let Some(top_bit) = value.unsigned_abs().checked_ilog2() else { return [0; 16] };
    let high = u128::from(value < 0) << 15 | (16383 + top_bit as i32 + exponent) as u128;
    let significand = value.unsigned_abs() << (127 - top_bit);
    if cfg!(target_arch = "x86_64") {
        (high << 64 | significand >> 64).to_le_bytes()
    } else {
        (high << 112 | significand << 1 >> 16).to_le_bytes()
    }
}

/// A small whole number, as an integer or a float.
fn number(element: Element, value: i8) -> Vec<u8> {
    match element {
        F32 => f32::from(value).to_le_bytes().to_vec(),
        F64 => f64::from(value).to_le_bytes().to_vec(),
        LongDouble => long_double(value.into(), 0).to_vec(),
        _ => i128::from(value).to_le_bytes()[..element.bytes()].to_vec(),
    }
}

#[track_caller]
fn check_numbers(element: Element, op: Op, values: [i8; 3]) {
    let [target, operand, expected] = values.map(|value| number(element, value));
    check_bytes(element, op, &target, &operand, &expected);
}

const SIGNED: [Element; 5] = [I8, I16, I32, I64, I128];
const UNSIGNED: [Element; 5] = [U8, U16, U32, U64, U128];
const FLOATS: [Element; 3] = [F32, F64, LongDouble];

#[test]
fn codes_round_trip() {
    assert!(Element::ALL.iter().all(|&element| Element::from_code(element as u8) == Some(element)));
    assert!(Op::ALL.iter().all(|&op| Op::from_code(op as u8) == Some(op)));
    assert_eq!(
        (Element::from_code(ComplexF128 as u8 + 1), Op::from_code(NoOp as u8 + 1)),
        (None, None)
    );
}

#[test]
fn each_type_supports_what_mpi_defines() {
    for &element in Element::ALL {
        let is_integer = SIGNED.contains(&element) || UNSIGNED.contains(&element);
        let expected: &[Op] = match element {
            _ if is_integer => {
                &[Sum, Product, Min, Max, LogicalAnd, LogicalOr, LogicalXor, BitAnd, BitOr, BitXor]
            }
            Bool => &[LogicalAnd, LogicalOr, LogicalXor],
            F16 | BF16 | F32 | F64 | F128 | LongDouble => &[Sum, Product, Min, Max],
            ComplexF16 | ComplexF32 | ComplexF64 | ComplexF128 | ComplexLongDouble => {
                &[Sum, Product]
            }
            _ => &[MinLoc, MaxLoc],
        };
        let found = Vec::from_iter(Op::ALL.iter().copied().filter(|&op| element.supports(op)));
        assert_eq!(found, [expected, &[Replace, NoOp]].concat(), "{element:?}");
        assert_eq!(element.is_integer_or_bool(), is_integer || element == Bool);
    }
}

#[test]
fn arithmetic_is_right_for_every_number() {
    for element in [&SIGNED[..], &UNSIGNED, &FLOATS].concat() {
        check_numbers(element, Sum, [-3, 7, 4]);
        check_numbers(element, Product, [-3, 7, -21]);
        check_numbers(element, Replace, [-3, 7, 7]);
        check_numbers(element, NoOp, [-3, 7, -3]);
        let (low, high) = if UNSIGNED.contains(&element) { (7, -3) } else { (-3, 7) };
        for (target, operand) in [(low, high), (high, low)] {
            check_numbers(element, Min, [target, operand, low]);
            check_numbers(element, Max, [target, operand, high]);
        }
    }
    check(I32, Sum, i32::MAX, 1, i32::MIN);
    check(I64, Product, i64::MIN, -1, i64::MIN);
}

#[test]
fn logic_takes_any_non_zero_value_for_true() {
    for element in [&SIGNED[..], &UNSIGNED, &[Bool]].concat() {
        for (a, b, and, or, xor) in
            [(0, 0, 0, 0, 0), (0, 4, 0, 1, 1), (-2, 0, 0, 1, 1), (2, 4, 1, 1, 0)]
        {
            check_numbers(element, LogicalAnd, [a, b, and]);
            check_numbers(element, LogicalOr, [a, b, or]);
            check_numbers(element, LogicalXor, [a, b, xor]);
        }
    }
    check(U128, LogicalAnd, 1 << 127, 1 << 64, 1_u128);
}

#[test]
fn bits_combine_across_the_whole_width() {
    for element in [SIGNED, UNSIGNED].concat() {
        check_numbers(element, BitAnd, [!0b0011, 0b1010, 0b1000]);
        check_numbers(element, BitOr, [0b1010, !0b0011, !0b0001]);
        check_numbers(element, BitXor, [0b1010, !0b0011, !0b1001]);
    }
}

#[test]
fn nan_leaves_an_extreme_as_it_is() {
    for (element, op) in FLOATS.into_iter().flat_map(|element| [(element, Min), (element, Max)]) {
        let (nan, one) = (vec![0xff; element.bytes()], number(element, 1));
        check_bytes(element, op, &one, &nan, &one);
        check_bytes(element, op, &nan, &one, &nan);
    }
}

#[test]
fn long_double_has_more_precision_and_range_than_f64() {
    let (large, larger) = (long_double(1 << 63, 0), long_double((1 << 63) + 1, 0));
    check(LongDouble, Sum, large, long_double(1, 0), larger);
    check(LongDouble, Max, large, larger, larger);
    check(LongDouble, Product, long_double(3, 4000), long_double(-5, 4000), long_double(-15, 8000));
}

#[test]
fn software_floats_round_to_nearest_and_ties_to_even() {
    for (element, fraction_bits, bias) in [(F16, 10, 15), (BF16, 7, 127), (F128, 112, 16383_u128)] {
        let check = |op, numbers: [u128; 3]| {
            let [a, b, c] = numbers.map(|bits| bits.to_le_bytes()[..element.bytes()].to_vec());
            check_bytes(element, op, &a, &b, &c);
        };
        let [one, half_of_last_place, infinity] = [bias, bias - fraction_bits - 1, 2 * bias + 1]
            .map(|exponent| exponent << fraction_bits);
        check(Sum, [one, half_of_last_place, one]);
        check(Sum, [one + 1, half_of_last_place, one + 2]);
        check(Sum, [one, half_of_last_place + 1, one + 1]);
        check(Sum, [1, 2, 3]);
        check(Product, [one + 1, one + 1, one + 2]);
        check(Product, [infinity - 1, one + 1, infinity]);
        check(Max, [one, one + 1, one + 1]);
        check(Min, [one, infinity + 1, one]);
    }
}

/// A panic would leave the element lock held. The x87 format has patterns that are no number.
#[test]
fn software_floats_take_any_bits() {
    let highs = [0, 1, 0x3fff, 0x7ffe, 0x7fff, 0x8000, 0xffff_u128];
    let lows = [0, 1, 1 << 62, 1 << 63, (1 << 63) + 1, u64::MAX.into()];
    let patterns = highs.map(|high| lows.map(|low| high << 112 | high << 64 | low)).concat();
    for (a, b) in patterns.iter().flat_map(|a| patterns.iter().map(move |b| (a, b))) {
        for (element, op) in
            [LongDouble, F128].map(|e| [Sum, Product, Min].map(|op| (e, op))).concat()
        {
            let mut found = a.to_le_bytes();
            fold(element, op, &mut found, &b.to_le_bytes());
            assert!(op != Min || [a, b].contains(&&u128::from_le_bytes(found)));
        }
    }
}

#[test]
fn complex_numbers_add_and_multiply() {
    for (element, part) in [(ComplexF32, F32), (ComplexF64, F64), (ComplexLongDouble, LongDouble)] {
        let complex = |real, imaginary| [number(part, real), number(part, imaginary)].concat();
        check_bytes(element, Sum, &complex(1, 2), &complex(3, 4), &complex(4, 6));
        check_bytes(element, Product, &complex(1, 2), &complex(3, 4), &complex(-5, 10));
    }
}

#[test]
fn pairs_keep_the_extreme_and_the_lower_index_of_a_tie() {
    for (element, value_type, index_type) in [
        (F32I32, F32, I32),
        (F64I32, F64, I32),
        (LongDoubleI32, LongDouble, I32),
        (I16I32, I16, I32),
        (I32I32, I32, I32),
        (I64I32, I64, I32),
        (F32F32, F32, F32),
        (F64F64, F64, F64),
    ] {
        let pair = |value, index: i8| {
            let padding = vec![0x55; if element == I16I32 { 2 } else { 0 }];
            [number(value_type, value), padding, number(index_type, index)].concat()
        };
        for (op, winner, loser) in [
            (MinLoc, pair(-1, 9), pair(2, 3)),
            (MaxLoc, pair(2, 9), pair(-1, 3)),
            (MinLoc, pair(5, -2), pair(5, -1)),
            (MaxLoc, pair(5, -2), pair(5, 3)),
        ] {
            check_bytes(element, op, &winner, &loser, &winner);
            check_bytes(element, op, &loser, &winner, &winner);
        }
    }
}

/// Arbitrary bytes with many zeros. No float in them is NaN, whose payload would be unspecified.
fn noise(bytes: usize, seed: u32) -> Vec<u8> {
    let byte = |at: u32| ((at ^ seed << 16).wrapping_mul(0x9e37_79b9) >> 26) as u8;
    (0..bytes as u32).map(|at| byte(at).saturating_sub(16)).collect()
}

#[test]
fn blocks_equal_single_elements_at_any_alignment() {
    let pairs =
        Element::ALL.iter().flat_map(|&element| Op::ALL.iter().map(move |&op| (element, op)));
    for (element, op) in pairs {
        let Some(reduction) = Reduction::new(element, op) else { continue };
        for elements in [0, 1, 2, 101, 1501] {
            // Three blocks: ascending with gaps at the target, and descending at the origin.
            let (size, bytes) = (element.bytes(), elements * element.bytes());
            let (mut found, operand) = (noise(3 * bytes + 16, 1), noise(3 * bytes + 3, 2));
            let mut expected = found.clone();
            for (block, at) in
                (0..3).flat_map(|block| (0..bytes).step_by(size).map(move |at| (block, at)))
            {
                let (to, from) = (1 + block * (bytes + 5) + at, 3 + (2 - block) * bytes + at);
                fold(element, op, &mut expected[to..][..size], &operand[from..][..size]);
            }
            // SAFETY: the blocks are those that the loop above has indexed.
            unsafe {
                let (to, from) = (found.as_mut_ptr().add(1), operand.as_ptr().add(3 + 2 * bytes));
                reduction.apply(to, bytes as isize + 5, from, -(bytes as isize), bytes, 3);
            }
            assert!(found == expected, "{op:?} of {elements} {element:?}");
        }
    }
}

#[test]
fn overlapping_sides_are_folded_first_to_last() {
    let mut values = [1_u32; 100];
    let (start, sum) = (values.as_mut_ptr().cast::<u8>(), Reduction::new(U32, Sum).unwrap());
    // SAFETY: each side is 99 of the 100 values.
    unsafe { sum.apply(start.add(4), 0, start, 0, 99 * 4, 1) };
    assert!(values.into_iter().eq(1..=100));
}

#[test]
fn a_no_op_needs_no_memory() {
    let (mut target, no_op) = (7_u64, Reduction::new(U64, NoOp).unwrap());
    // SAFETY: a no-op touches neither side.
    unsafe { no_op.apply((&raw mut target).cast(), 8, std::ptr::null(), 8, 8, 1) };
    assert_eq!(target, 7);
}
