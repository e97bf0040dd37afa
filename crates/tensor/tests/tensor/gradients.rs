//! Gradients against finite differences, and the fast exponential against the C library's.

use proptest::prelude::*;
use tensorkiln_tensor::primitive::{Cotangent, gradients};
use tensorkiln_tensor::{
    Binary, Contraction, DType, Dim, Error, Padding, Result, Span, Tensor, Term, Unary, Window,
};

/// Distinct numbers between 0.2 and 0.9, so that no formula sits on a kink.
fn scattered(sizes: &[usize], seed: usize) -> Tensor {
    let golden = |at: usize| ((at + 97 * seed) as f64 * 0.618_033_988_749_895).fract() * 0.7 + 0.2;
    Tensor::from_values(DType::F64, sizes, (1..=sizes.iter().product()).map(golden).collect())
        .unwrap()
}

fn differentiate(
    inputs: &[Tensor],
    formula: impl Fn(&[Term]) -> Result<Term>,
) -> Result<Vec<Option<Tensor>>> {
    let traced = inputs
        .iter()
        .enumerate()
        .map(|(at, input)| Term::input(at, input.dtype(), input.shape(), None));
    let value =
        formula(&Vec::from_iter(inputs.iter().cloned().map(Term::from)))?.tensor()?.computed();
    let gradient = scattered(value.sizes(), 9);
    gradients(inputs, &[Cotangent { term: formula(&Vec::from_iter(traced))?, value, gradient }])
}

#[track_caller]
fn check(sizes: &[&[usize]], formula: impl Fn(&[Term]) -> Result<Term>) {
    const STEP: f64 = 1e-7;
    let inputs =
        Vec::from_iter(sizes.iter().enumerate().map(|(seed, sizes)| scattered(sizes, seed)));
    let projection = |moved: usize, at: usize, by: f64| {
        let mut terms = Vec::from_iter(inputs.iter().cloned().map(Term::from));
        let mut elements = inputs[moved].to_vec::<f64>();
        elements[at] += by;
        terms[moved] = Tensor::from_values(DType::F64, sizes[moved], elements).unwrap().into();
        let result = formula(&terms).unwrap().tensor().unwrap().clone();
        let weights = scattered(result.sizes(), 9).to_vec::<f64>();
        result.to_vec::<f64>().iter().zip(weights).map(|(y, weight)| y * weight).sum::<f64>()
    };
    for (input, found) in differentiate(&inputs, &formula).unwrap().into_iter().enumerate() {
        let found = found.expect("the result depends on each input");
        assert_eq!(found.sizes(), sizes[input]);
        for (at, slope) in found.to_vec::<f64>().into_iter().enumerate() {
            let wanted =
                (projection(input, at, STEP) - projection(input, at, -STEP)) / (2.0 * STEP);
            assert!(
                (slope - wanted).abs() < 1e-4 * (1.0 + wanted.abs()),
                "input {input} at {at}: {slope}, not {wanted}"
            );
        }
    }
}

#[test]
fn elementwise_functions() {
    use Unary::*;
    for function in [Abs, Asin, Cos, Erf, Erfc, Exp, Expm1, Log, Logistic, Neg, Rsqrt, Sqrt, Tanh] {
        check(&[&[5]], |x| x[0].unary(function));
    }
    for function in
        [Binary::Add, Binary::Sub, Binary::Mul, Binary::Div, Binary::Pow, Binary::Max, Binary::Min]
    {
        check(&[&[2, 1, 3], &[4, 1]], |x| x[0].binary(function, &x[1]));
    }
    check(&[&[6], &[1]], |x| x[0].is_above(0.5)?.select(&x[0].square()?, &x[1]));
}

#[test]
fn activations_and_reductions() {
    check(&[&[2, 5]], |x| x[0].offset(-0.5)?.scale(12.0)?.hard_swish());
    check(&[&[2, 5]], |x| x[0].offset(-0.5)?.gelu(false));
    check(&[&[2, 3, 4]], |x| x[0].softmax(1));
    for function in [Binary::Add, Binary::Mul, Binary::Max] {
        check(&[&[2, 3, 4]], |x| x[0].reduce(function, &[0, 2], false));
        let window = Window::new(2, 1, Padding::Same).unwrap();
        check(&[&[2, 5, 3]], |x| x[0].slide(function, 1, 3, window));
    }
}

#[test]
fn movements() {
    let indices = Term::from(Tensor::vector(DType::I32, vec![2_i64, 0, 2]));
    check(&[&[2, 3, 4]], |x| x[0].transpose(&[2, 0, 1])?.reshape(&[Dim::new(8), Dim::new(3)]));
    check(&[&[3, 4]], |x| x[0].slice_axis(1, Span { begin: Some(3), end: None, step: -2 }));
    check(&[&[3, 4]], |x| x[0].gather(&indices, 0, 0));
    check(&[&[2, 3], &[2, 1]], |x| Term::concat(&[x[0].clone(), x[1].clone(), x[0].clone()], 1));
    check(&[&[2, 3], &[]], |x| x[0].pad(&[[1, 0], [0, 2]], &x[1]));
    check(&[&[4, 3, 3], &[2, 1, 1]], |x| x[0].dynamic_update_slice(&x[1], &indices));
}

#[test]
fn products_with_axes_in_any_order() {
    let contraction = Contraction { batch: vec![[2, 1]], summed: vec![[0, 3], [3, 0]] };
    check(&[&[2, 3, 4, 5], &[5, 4, 6, 2]], |x| x[0].dot(&x[1], contraction.clone()));
}

#[test]
fn a_step_without_a_rule_is_an_error() {
    let found = differentiate(&[scattered(&[1, 1], 0)], |x| x[0].cholesky());
    assert!(matches!(found, Err(Error::Unsupported(_))));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn convolutions(
        (stride, dilation, input_dilation) in (1..4_usize, 1..3_usize, 1..3_usize),
        (groups, depth, per_group) in (1..4_usize, 1..3_usize, 1..3_usize),
        padding in prop::sample::select(vec![Padding::Same, Padding::Valid, Padding::Explicit(2, 1)]),
    ) {
        let window = Window { stride, dilation, input_dilation, padding };
        let filter = Term::from(scattered(&[3, depth, groups * per_group], 5));
        check(&[&[2, 7, groups * depth]], |x| x[0].convolve(&filter, &[window]));
    }

    #[test]
    fn exponentials_of_f32_are_rounded_rightly(mut xs in prop::collection::vec(-120.0..120.0_f32, 200)) {
        xs.extend([0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MIN, f32::MAX]);
        let references: [fn(f64) -> f64; 2] = [f64::exp, |x| 1.0 / (1.0 + (-x).exp())];
        for (function, reference) in [Unary::Exp, Unary::Logistic].into_iter().zip(references) {
            let found = Term::from(Tensor::vector(DType::F32, xs.clone())).unary(function).unwrap();
            for (&x, y) in xs.iter().zip(found.tensor().unwrap().to_vec::<f32>()) {
                let wanted = reference(x.into()) as f32;
                prop_assert!(y == wanted || y.is_nan() && wanted.is_nan(), "{function:?}({x}) is {y}, not {wanted}");
            }
        }
    }
}
