//! Kernels and shape rules against their definitions, written as plain loops.

use proptest::collection::vec;
use proptest::prelude::*;
use tensorkiln_tensor::{
    Binary, Contraction, DType, Dim, Error, Extreme, Padding, Recipe, Shape, Span, Tensor, Term,
    Window,
};

/// Small whole numbers, on which float arithmetic is exact.
fn numbered(sizes: &[usize]) -> Term {
    let values = (0..sizes.iter().product::<usize>()).map(|at| ((at * 7) % 23) as f32 - 11.0);
    Tensor::from_values(DType::F32, sizes, values.collect()).unwrap().into()
}

fn elements(term: &Term) -> Vec<f32> {
    term.tensor().unwrap().to_vec()
}

/// Every position in a shape, in row-major order.
fn positions(sizes: &[usize]) -> Vec<Vec<usize>> {
    sizes.iter().fold(vec![vec![]], |outer, &size| {
        outer
            .iter()
            .flat_map(|prefix| (0..size).map(|last| [prefix.as_slice(), &[last]].concat()))
            .collect()
    })
}

fn offset(sizes: &[usize], position: impl IntoIterator<Item = usize>) -> usize {
    sizes.iter().zip(position).fold(0, |offset, (size, at)| offset * size + at)
}

fn unknown(term: &Term) -> Term {
    Term::unknown(term.dtype(), term.shape().clone())
}

fn sizes_and_order(
    sizes: impl Strategy<Value = Vec<usize>>,
) -> impl Strategy<Value = (Vec<usize>, Vec<usize>)> {
    sizes.prop_flat_map(|sizes| {
        (Just(sizes.clone()), Just((0..sizes.len()).collect::<Vec<_>>()).prop_shuffle())
    })
}

fn window() -> impl Strategy<Value = Window> {
    let padding = prop_oneof![
        Just(Padding::Same),
        Just(Padding::Valid),
        (0..3_i64, 0..3_i64).prop_map(|(a, b)| Padding::Explicit(a, b))
    ];
    (1..4_i64, 1..3_i64, padding)
        .prop_map(|(stride, dilation, padding)| Window::new(stride, dilation, padding).unwrap())
}

proptest! {
    /// The second kind of shape is larger than a cache block, and is not computed until asked for.
    #[test]
    fn transposing_moves_each_element((sizes, order) in sizes_and_order(prop_oneof![vec(0..5_usize, 0..6), vec(30..70_usize, 2)])) {
        let x = numbered(&sizes);
        let input = elements(&x);
        let moved = x.transpose(&order).unwrap();
        let source = |at: &Vec<usize>| (0..sizes.len()).map(|axis| at[order.iter().position(|&from| from == axis).unwrap()]).collect::<Vec<_>>();
        let expected: Vec<f32> = positions(moved.tensor().unwrap().sizes()).iter().map(|at| input[offset(&sizes, source(at))]).collect();
        prop_assert_eq!(elements(&moved), expected.clone());
        let doubled: Vec<f32> = expected.iter().map(|x| x * 2.0).collect();
        prop_assert_eq!(elements(&moved.add(&moved).unwrap()), doubled);
    }

    /// Large tensors go through a run of steps block by block, and small ones step by step.
    #[test]
    fn runs_of_steps_equal_single_steps(channels in 1..70_usize, kinds in vec(0..4_usize, 1..5), convolves: bool) {
        let sizes = [2, 40, 30, channels];
        let start = || match convolves {
            true => numbered(&sizes).convolve(&numbered(&[2, 2, 1, channels]), &[Window::new(1, 1, Padding::Same).unwrap(); 2]).unwrap(),
            false => numbered(&sizes),
        };
        let mut run = start();
        let mut expected = elements(&start());
        for (step, kind) in kinds.into_iter().enumerate() {
            let other = numbered(&sizes[[4, 3, 2, 0][kind]..]);
            let function = [Binary::Sub, Binary::Max][step % 2];
            run = run.binary(function, &other).unwrap();
            for (slot, other) in expected.iter_mut().zip(elements(&other).into_iter().cycle()) {
                *slot = if function == Binary::Sub { *slot - other } else { slot.max(other) };
            }
        }
        prop_assert_eq!(elements(&run), expected);
    }

    #[test]
    fn narrow_floats_round_to_their_nearest_value(value in -6.0..6.0_f64) {
        for &dtype in DType::ALL.iter().filter(|dtype| dtype.is_float() && dtype.bits() <= 8 && dtype.float_from_bits(0) == 0.0) {
            let error = |bits| (dtype.float_from_bits(bits) - value).abs();
            let least = (0..1 << dtype.bits()).map(error).fold(f64::INFINITY, f64::min);
            prop_assert_eq!(error(dtype.float_to_bits(value)), least, "{}", dtype);
        }
    }

    /// An expansion is what a target writes for a step that it lacks.
    #[test]
    fn expansions_equal_their_steps(values in vec(-0.9..0.9_f32, 1..20)) {
        use tensorkiln_tensor::{Unary::*, primitive::Primitive};
        let x = Term::from(Tensor::vector(DType::F32, values));
        for function in [Erf, Erfc, Expm1, Log1p, Logistic] {
            let Ok(expansion) = Primitive::from(function).expand(std::slice::from_ref(&x)) else {
                prop_assert_eq!(function, Logistic);
                continue;
            };
            for (found, wanted) in elements(&expansion).into_iter().zip(elements(&x.unary(function).unwrap())) {
                prop_assert!((found - wanted).abs() <= 1e-5 * wanted.abs(), "{function:?} gives {found}, not {wanted}");
            }
        }
    }

    #[test]
    fn broadcasting_repeats_axes_of_size_one(axes in vec((1..5_usize, 0..3), 0..5)) {
        let side = |thin| axes.iter().map(|&(size, kind)| if kind == thin { 1 } else { size }).collect::<Vec<_>>();
        let left = side(1);
        let right = side(2);
        let full = side(3);
        let x = numbered(&left);
        let y = numbered(&right);
        let pick = |term, sizes: &[usize], at: &[usize]| elements(term)[offset(sizes, at.iter().zip(sizes).map(|(at, size)| at % size))];
        let expected: Vec<f32> = positions(&full).iter().map(|at| pick(&x, &left, at) - pick(&y, &right, at)).collect();
        prop_assert_eq!(elements(&x.sub(&y).unwrap()), expected);
        prop_assert_eq!(unknown(&x).sub(&unknown(&y)).unwrap().shape().clone(), Shape::of(&full));
    }

    #[test]
    fn slices_are_pythons(size in 0..7_i64, begin in -9..9_i64, end in -9..9_i64, step in prop_oneof![-3..0_i64, 1..4_i64]) {
        let clamp = |at: i64| if at < 0 { at + size } else { at }.clamp(step.signum().min(0), size + step.signum().min(0));
        let steps = std::iter::successors(Some(clamp(begin)), |at| Some(at + step));
        let expected: Vec<i64> = steps.take_while(|at| (clamp(end) - at) * step > 0).collect();
        let all = Term::iota(DType::I64, Dim::new(size as usize)).unwrap();
        prop_assert_eq!(all.slice(&[Span { begin: Some(begin), end: Some(end), step }]).unwrap().ints().unwrap(), expected);
    }

    #[test]
    fn convolution_sums_under_the_window(size in 5..9_usize, taps in 1..4_usize, groups in 1..3_usize, window in window()) {
        let x = numbered(&[1, size, 2 * groups]);
        let filter = numbered(&[taps, 2, 3 * groups]);
        let result = x.convolve(&filter, &[window]).unwrap();
        let input = elements(&x);
        let weights = elements(&filter);
        let [before, _] = window.padding_amounts(size, taps);
        let sum = |at: &Vec<usize>| -> f32 {
            let term = |tap: &Vec<usize>| {
                let place = (at[1] * window.stride + tap[0] * window.dilation).checked_sub(before as usize).filter(|&place| place < size)?;
                Some(input[place * 2 * groups + at[2] / 3 * 2 + tap[1]] * weights[offset(&[taps, 2, 3 * groups], [tap[0], tap[1], at[2]])])
            };
            positions(&[taps, 2]).iter().filter_map(term).sum()
        };
        prop_assert_eq!(elements(&result), positions(result.tensor().unwrap().sizes()).iter().map(sum).collect::<Vec<_>>());
        prop_assert_eq!(unknown(&x).convolve(&filter, &[window]).unwrap().shape().clone(), result.shape().clone());
    }

    /// The sizes cross the edges of tiles and of blocks. The sums round, and must in this order.
    #[test]
    fn a_matrix_product_adds_in_order(rows in 0..120_usize, depth in 0..9_usize, columns in 0..70_usize) {
        let thirds = |sizes| numbered(sizes).div(&numbered(&[]).literal(3.0)).unwrap();
        let left_sizes = [2, rows, depth];
        let right_sizes = [2, depth, columns];
        let x = thirds(&left_sizes);
        let y = thirds(&right_sizes);
        let left = elements(&x);
        let right = elements(&y);
        let sum = |at: &Vec<usize>| {
            let term = |k| left[offset(&left_sizes, [at[0], at[1], k])] * right[offset(&right_sizes, [at[0], k, at[2]])];
            (0..depth).map(term).sum::<f32>()
        };
        let expected: Vec<f32> = positions(&[2, rows, columns]).iter().map(sum).collect();
        prop_assert_eq!(elements(&x.matmul(&y, [false; 2]).unwrap()), expected);
    }

    #[test]
    fn transposed_convolution_is_the_adjoint(size in 5..9_usize, taps in 1..4_usize, window in window()) {
        let x = numbered(&[2, size, 2]);
        let filter = numbered(&[taps, 2, 3]);
        let forward = x.convolve(&filter, &[window]).unwrap();
        let y = numbered(forward.tensor().unwrap().sizes());
        let backward = y.convolve_transposed(&filter, &[window], x.dims().unwrap()).unwrap();
        let inner = |a: &Term, b: &Term| elements(&a.mul(b).unwrap().reduce(Binary::Add, &[0, 1, 2], false).unwrap());
        prop_assert_eq!(inner(&forward, &y), inner(&x, &backward));
    }
}

#[test]
fn a_large_matrix_gives_the_same_product_in_bands() {
    let [depth, columns] = [4099, 600];
    let [x, y] = [numbered(&[2, depth]), numbered(&[columns, depth])];
    let [left, right] = [&x, &y].map(elements);
    let products = |row: &[f32]| {
        let sum = |column: &[f32]| row.iter().zip(column).map(|(a, b)| a * b).sum::<f32>();
        Vec::from_iter(right.chunks(depth).map(sum))
    };
    let expected = Vec::from_iter(left.chunks(depth).flat_map(products));
    assert_eq!(elements(&x.matmul(&y, [false, true]).unwrap()), expected);
}

#[test]
fn known_sizes_survive_beside_unknown_ones() {
    let shape =
        Term::unknown(DType::F32, Shape::new([Dim::UNKNOWN, Dim::new(6)])).shape_vector(DType::I32);
    let doubled = shape.mul(&shape.literal(2.0)).unwrap().reverse(&[0]).unwrap();
    assert_eq!(doubled.partial_ints().unwrap(), [Some(12), None]);
    assert!(matches!(doubled.tensor(), Err(Error::Unknown(_))));
}

#[test]
fn a_huge_broadcast_stores_nothing() {
    let huge = numbered(&[]).broadcast_to(&[Dim::new(1 << 16); 2]).unwrap();
    assert_eq!(huge.mul(&huge).unwrap().tensor().unwrap().uniform_value(), Some(121.0));
}

#[test]
fn equal_recipes_have_one_identity() {
    let weights = numbered(&[100, 100]);
    let scaled =
        |factor| weights.mul(&weights.literal(factor)).unwrap().tensor().unwrap().identity();
    assert_eq!(scaled(2.0), scaled(2.0));
    assert_ne!(scaled(2.0), scaled(3.0));
}

#[test]
fn operands_without_a_result_are_errors() {
    let ints = |values: &[i64]| Term::from(Tensor::vector(DType::I32, values.to_vec()));
    let failures = [
        ints(&[1]).div(&ints(&[0])),
        numbered(&[3]).gather(&ints(&[3]), 0, 0),
        numbered(&[3]).add(&numbered(&[4])),
        numbered(&[3]).add(&ints(&[1])),
        numbered(&[6]).reshape_by(&ints(&[4, -1])),
        numbered(&[2, 3]).transpose(&[0, 0]),
    ];
    for (index, failure) in failures.into_iter().enumerate() {
        assert!(matches!(failure, Err(Error::Invalid(_))), "case {index}: {failure:?}");
    }
}

#[test]
fn the_expansion_of_argmax_treats_nan_as_the_kernel_does() {
    let choices = [f32::NAN, f32::NEG_INFINITY, 1.0, f32::INFINITY];
    let rows = (0..64).flat_map(|row| [row / 16, row / 4 % 4, row % 4].map(|at| choices[at]));
    let x = Term::from(Tensor::from_values(DType::F32, &[64, 3], rows.collect()).unwrap());
    for extreme in [Extreme::Min, Extreme::Max] {
        let search = |x: &Term| x.arg_reduce(extreme, 1, DType::I32).unwrap();
        let traced = search(&Term::input(0, DType::F32, x.shape().clone(), None));
        let Some(Recipe::Step(primitive, _)) = traced.recipe() else { panic!("it is a step") };
        let expanded = primitive.expand(std::slice::from_ref(&x)).unwrap();
        assert_eq!(elements(&expanded), elements(&search(&x)), "{extreme:?}");
    }
}

#[test]
fn a_window_may_be_far_wider_than_its_input() {
    let window = Window::new(1, 1, Padding::Same).unwrap();
    assert_eq!(elements(&numbered(&[3]).slide(Binary::Max, 0, 1 << 50, window).unwrap()), [3.0; 3]);
}

#[test]
fn a_large_conversion_gives_what_its_steps_give() {
    let rows = 701;
    let columns = 403;
    let x = Tensor::from_values(
        DType::F32,
        &[columns, rows],
        (0..rows * columns).map(|at| (at % 977) as f32).collect(),
    )
    .unwrap();
    let per_row =
        Tensor::from_values(DType::F32, &[rows, 1], (1..=rows).map(|at| at as f32).collect())
            .unwrap();
    let per_column = Tensor::vector(DType::F32, (0..columns).map(|at| at as f32).collect());
    let floats = Term::from(x)
        .transpose(&[1, 0])
        .and_then(|x| x.div(&per_row.into())?.sub(&per_column.into()))
        .unwrap();
    let wanted: Vec<i64> =
        floats.tensor().unwrap().to_vec::<f32>().into_iter().map(|x| x as i64).collect();
    assert_eq!(floats.convert(DType::I16).unwrap().tensor().unwrap().to_vec::<i64>(), wanted);
}

#[test]
fn a_long_iota_counts_on_from_slab_to_slab() {
    let count = 300_000;
    let numbers = Term::iota(DType::I32, Dim::new(count)).unwrap().convert(DType::F32).unwrap();
    let slabs = numbers.tensor().unwrap().slabs();
    assert!(slabs.count() > 1);
    assert!(slabs.iter().flat_map(|slab| slab.to_vec::<f32>()).eq((0..count).map(|at| at as f32)));
}

/// Steps as weights take them, each on a matrix whose sizes are multiples of 4.
fn weight_step(x: &Term, kind: u8) -> Result<Term, Error> {
    let [rows, columns] = *x.tensor()?.sizes() else { unreachable!("each step keeps the rank") };
    let sized = |sizes: &[usize]| Vec::from_iter(sizes.iter().map(|&size| Dim::new(size)));
    match kind {
        0 => x.transpose(&[1, 0]),
        1 => x.binary(Binary::Add, &numbered(&[columns])),
        2 => x.binary(Binary::Max, &numbered(&[rows, 1])),
        3 => x.binary(Binary::Sub, &x.reduce(Binary::Max, &[1], true)?),
        4 => x.binary(Binary::Sub, &x.reduce(Binary::Min, &[0], true)?),
        5 => x.convert(DType::F16)?.convert(DType::F32),
        6 => x.reshape(&sized(&[columns, rows])),
        7 => x.reverse(&[0]),
        8 => Term::concat(&[x.clone(), numbered(&[rows, 4])], 1),
        9 => Term::concat(&[numbered(&[4, columns]), x.clone()], 0),
        10 => x.add(&Term::iota(DType::F32, Dim::new(rows * columns))?.reshape(x.dims()?)?),
        11 => {
            let summed = Contraction { batch: Vec::new(), summed: vec![[2, 0]] };
            let runs = x.reshape(&sized(&[rows, columns / 4, 4]))?;
            runs.dot(&numbered(&[4, 4]), summed)?.reshape(&sized(&[rows, columns]))
        }
        _ => {
            let blocks = x.reshape(&sized(&[rows * columns / 4, 4]))?;
            let lowered = blocks.binary(Binary::Sub, &blocks.reduce(Binary::Max, &[1], true)?)?;
            lowered.reshape(&sized(&[rows, columns]))
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn slabs_hold_what_computing_each_step_whole_gives(rows in 100..130_usize, columns in 100..130_usize, kinds in vec(0..13_u8, 1..5)) {
        let start = numbered(&[4 * rows, 4 * columns]);
        let mut deferred = start.clone();
        let mut whole = start;
        for kind in kinds {
            deferred = weight_step(&deferred, kind).unwrap();
            let next = weight_step(&whole, kind).unwrap();
            whole = Tensor::from_values(DType::F32, next.tensor().unwrap().sizes(), elements(&next)).unwrap().into();
        }
        let slabs = deferred.tensor().unwrap().slabs();
        // An overflow in half precision can lead to NaN.
        let bits = slabs.iter().flat_map(|slab| slab.to_vec()).map(f32::to_bits);
        prop_assert!(bits.eq(elements(&whole).into_iter().map(f32::to_bits)));
        let mut start = 0;
        for (index, slab) in slabs.iter().enumerate() {
            prop_assert_eq!(slabs.start(index), start);
            start += slab.len();
        }
    }
}
