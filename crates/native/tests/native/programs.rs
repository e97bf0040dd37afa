//! Compiled programs give what the interpreter gives, whatever edges their sizes leave to the tiles.

use std::num::NonZeroUsize;

use proptest::prelude::*;
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Attr, Interpreter, text};
use tensorkiln_native::{Error, Status};

/// Small whole numbers, whose sums are exact in any order.
fn numbers(dtype: DType, sizes: &[usize], seed: usize) -> Tensor {
    let values =
        (0..sizes.iter().product()).map(|at: usize| ((at * at + at * seed + seed) % 11) as i64 - 5);
    Tensor::from_values(dtype, sizes, values.collect()).unwrap()
}

fn constant(sizes: &[usize]) -> String {
    format!("stablehlo.constant {}", Attr::Dense(numbers(DType::F32, sizes, 7).into()))
}

fn both(source: &str, inputs: Option<Vec<Tensor>>, threads: usize) -> [Vec<Tensor>; 2] {
    let ir = text::parse(&tensorkiln::registry(), "test.mlir", source).unwrap();
    let main = Func::all_public(&ir)[0];
    let made_up = |(seed, ty): (usize, &tensorkiln_ir::Type)| {
        numbers(ty.dtype().unwrap(), &ty.shape().unwrap().sizes().unwrap(), seed)
    };
    let inputs = inputs
        .unwrap_or_else(|| Func::signature(&ir, main).0.iter().enumerate().map(made_up).collect());
    let compiled = tensorkiln_native::run(&ir, main, &inputs, NonZeroUsize::new(threads).unwrap());
    [
        compiled.unwrap_or_else(|error| panic!("{error}")),
        Interpreter::new(&ir).run("main", &inputs).unwrap(),
    ]
}

fn check(source: &str, threads: usize) {
    let [found, wanted] = both(source, None, threads)
        .map(|all| all.iter().map(Tensor::to_vec::<f64>).collect::<Vec<_>>());
    assert_eq!(found, wanted, "{source}");
}

#[test]
fn functions_are_within_a_few_units_in_the_last_place() {
    let special =
        [0.0, -0.0, 1e-30, 88.7, -87.0, -103.0, 1e30, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    let x: Vec<f32> = (-3000..3000).map(|at| (at as f32 / 800.0).powi(3)).chain(special).collect();
    let ty = format!("tensor<{}xf32>", x.len());
    for (op, relative, absolute) in [
        ("stablehlo.exponential", 4e-7, 2e-45),
        ("stablehlo.tanh", 6e-7, 0.0),
        ("stablehlo.logistic", 6e-7, 1e-38),
        ("chlo.erf", 3e-6, 0.0),
        ("chlo.erfc", 0.0, 8e-7),
    ] {
        let source = format!(
            "func.func @main(%x: {ty}) -> {ty} {{\n%y = \"{op}\"(%x) : ({ty}) -> {ty}\nreturn %y : {ty}\n}}"
        );
        let [found, wanted] = both(&source, Some(vec![Tensor::vector(DType::F32, x.clone())]), 1)
            .map(|all| all[0].to_vec::<f32>());
        for ((x, found), wanted) in x.iter().zip(found).zip(wanted) {
            let is_close =
                found == wanted || (found - wanted).abs() <= wanted.abs() * relative + absolute;
            assert!(
                is_close || found.is_nan() && wanted.is_nan(),
                "{op}({x}) is {found}, not {wanted}"
            );
        }
    }
}

#[test]
fn a_loop_swaps_and_multiplies_what_it_carries() {
    let m = "tensor<9x9xf32>";
    let i = "tensor<i32>";
    let source = format!(
        "func.func @main(%x: {m}, %y: {m}) -> ({m}, {m}, {m}) {{
            %one = stablehlo.constant dense<1> : {i}
            %end = stablehlo.constant dense<4> : {i}
            %r:4 = stablehlo.while(%n = %one, %a = %x, %b = %y, %c = %x) : {i}, {m}, {m}, {m} cond {{
                %more = stablehlo.compare LT, %n, %end : ({i}, {i}) -> tensor<i1>
                stablehlo.return %more : tensor<i1>
            }} do {{
                %next = stablehlo.add %n, %one : {i}
                %t = stablehlo.transpose %a, dims = [1, 0] : ({m}) -> {m}
                %p = stablehlo.dot_general %c, %b, contracting_dims = [1] x [0] : ({m}, {m}) -> {m}
                stablehlo.return %next, %b, %t, %p : {i}, {m}, {m}, {m}
            }}
            return %r#1, %r#2, %r#3 : {m}, {m}, {m}
        }}"
    );
    check(&source, 1);
    check(&source, 3);
}

#[test]
fn a_negative_integer_exponent_fails_as_in_the_interpreter() {
    let ty = "tensor<3xi32>";
    let source = format!(
        "func.func @main(%x: {ty}, %y: {ty}) -> {ty} {{
            %z = \"tf.Pow\"(%x, %y) : ({ty}, {ty}) -> {ty}
            return %z : {ty}
        }}"
    );
    let ir = text::parse(&tensorkiln::registry(), "test.mlir", &source).unwrap();
    let power = |exponents: [i32; 3]| {
        let inputs = [[3, 2, 5], exponents].map(|row| Tensor::vector(DType::I32, row.to_vec()));
        tensorkiln_native::run(&ir, Func::all_public(&ir)[0], &inputs, NonZeroUsize::MIN)
    };
    assert_eq!(power([0, 5, 2]).unwrap()[0].to_vec::<i32>(), [1, 32, 25]);
    assert!(matches!(power([0, 5, -2]), Err(Error::Failed(Status::DomainError))));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn products(m in 1..30_usize, k in 1..70_usize, n in 1..70_usize, is_constant: bool, is_transposed: bool, threads in 1..3_usize) {
        let (sizes, summed) = if is_transposed { ([n, k], 1) } else { ([k, n], 0) };
        let x = format!("tensor<{m}x{k}xf32>");
        let w = format!("tensor<{}x{}xf32>", sizes[0], sizes[1]);
        let y = format!("tensor<{m}x{n}xf32>");
        let weights = constant(&sizes);
        let used = if is_constant { "%c" } else { "%w" };
        check(&format!(
            "func.func @main(%x: {x}, %w: {w}, %r: {y}) -> {y} {{
                %c = {weights}
                %p = stablehlo.dot_general %x, {used}, contracting_dims = [1] x [{summed}] : ({x}, {w}) -> {y}
                %s = stablehlo.add %p, %r : {y}
                %y = stablehlo.maximum %s, %p : {y}
                return %y : {y}
            }}"
        ), threads);
    }

    #[test]
    fn convolutions(
        (size, taps, stride, dilation, spread) in (5..12_i64, 1..4_i64, 1..3_i64, 1..3_i64, 1..3_i64),
        (low, high) in (-1..3_i64, 1..3_i64),
        (groups, depth, each) in prop_oneof![(1..3_usize, 1..5_usize, 1..20_usize), (2..30_usize, Just(1), 1..3_usize)],
        threads in 1..3_usize,
    ) {
        let out = ((size - 1) * spread + low + high - (taps - 1) * dilation) / stride + 1;
        let channels = groups * depth;
        let outputs = groups * each;
        let x = format!("tensor<2x{size}x{size}x{channels}xf32>");
        let y = format!("tensor<2x{out}x{out}x{outputs}xf32>");
        let weights = constant(&[taps as usize, taps as usize, depth, outputs]);
        check(&format!(
            "func.func @main(%x: {x}) -> {y} {{
                %w = {weights}
                %y = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], window = {{
                    stride = [{stride}, {stride}], pad = [[{low}, {high}], [{high}, {low}]],
                    lhs_dilate = [{spread}, {spread}], rhs_dilate = [{dilation}, {dilation}]
                }} {{batch_group_count = 1 : i64, feature_group_count = {groups} : i64}}
                    : ({x}, tensor<{taps}x{taps}x{depth}x{outputs}xf32>) -> {y}
                return %y : {y}
            }}"
        ), threads);
    }
}
