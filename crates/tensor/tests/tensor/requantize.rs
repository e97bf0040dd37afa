//! Requantizing: the kernel against its expansion, and against worked examples.

use proptest::collection::vec;
use proptest::prelude::*;
use tensorkiln_tensor::DType::{self, I8, I16, I32, U8};
use tensorkiln_tensor::primitive::{Primitive, Requantize};
use tensorkiln_tensor::{Tensor, Term};

fn filled(dtype: DType, sizes: &[usize], values: &[i32]) -> Term {
    let values = values.iter().cycle().take(sizes.iter().product()).map(|&value| i64::from(value));
    Tensor::from_values(dtype, sizes, values.collect()).unwrap().into()
}

fn integers() -> impl Strategy<Value = Vec<i32>> {
    let edges = prop::sample::select(vec![i32::MIN, i32::MAX, 1 << 30, -1 << 30]);
    vec(prop_oneof![any::<i32>(), -300..300, edges], 1..40)
}

fn result() -> impl Strategy<Value = Requantize> {
    prop_oneof![
        Just(Requantize::PLAIN),
        any::<i32>().prop_map(|zero| Requantize { zero, ..Requantize::PLAIN }),
        Just(Requantize { dtype: I8, zero: -7, least: -7, greatest: 127 }),
        Just(Requantize { dtype: U8, zero: 128, least: 0, greatest: 255 }),
        Just(Requantize { dtype: I16, zero: 0, least: -32768, greatest: 32767 }),
    ]
}

proptest! {
    #[test]
    fn the_kernel_equals_the_expansion(
        numbers in integers(),
        fractions in integers(),
        shifts in vec(0..32, 1..9),
        sizes in vec(1..14_usize, 0..4),
        kept in any::<[[bool; 3]; 3]>(),
        result in result(),
    ) {
        let [of_numbers, of_fractions, of_shifts] = kept.map(|kept| {
            Vec::from_iter(sizes.iter().zip(kept).map(|(&size, is_kept)| if is_kept { size } else { 1 }))
        });
        let operands = [
            filled(I32, &of_numbers, &numbers),
            filled(I32, &of_fractions, &fractions),
            filled(I8, &of_shifts, &shifts),
        ];
        let primitive = Primitive::from(result);
        let computed = primitive.apply(&operands).unwrap();
        let expanded = primitive.expand(&operands).unwrap();
        prop_assert_eq!(computed.tensor(), expanded.tensor());
    }
}

#[test]
fn the_product_rounds_ties_up_and_the_shift_away_from_zero() {
    let scaled = |numbers: &[i32], fraction: i32, shift: i32| {
        let numbers = filled(I32, &[numbers.len()], numbers);
        let fraction = filled(I32, &[], &[fraction]);
        numbers.requantize(&fraction, &filled(I8, &[], &[shift]), Requantize::PLAIN)?.ints()
    };
    assert_eq!(scaled(&[3, -3], 1 << 30, 0), Ok(vec![2, -1]));
    assert_eq!(scaled(&[6, -6], 1 << 30, 1), Ok(vec![2, -2]));
    assert_eq!(scaled(&[i32::MIN], i32::MIN, 0), Ok(vec![i32::MAX.into()]));
    assert!(scaled(&[1], 1, 32).is_err());
    assert!(scaled(&[1], 1, -1).is_err());
}

#[test]
fn types_and_bounds_are_checked() {
    let x = filled(I32, &[], &[1]);
    let shift = filled(I8, &[], &[1]);
    assert!(x.requantize(&x, &x, Requantize::PLAIN).is_err());
    assert!(x.requantize(&x, &shift, Requantize { dtype: I8, ..Requantize::PLAIN }).is_err());
    let crossed = Requantize { least: 1, greatest: 0, ..Requantize::PLAIN };
    assert!(x.requantize(&x, &shift, crossed).is_err());
}
