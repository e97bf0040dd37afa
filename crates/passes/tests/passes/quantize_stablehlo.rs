//! StableHLO as a backend of the quantizer.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::passes;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::transforms::CSE;
use tensorkiln_ir::{Interpreter, Ir, Symbol, text};
use tensorkiln_passes::quantize_stablehlo::Stablehlo;
use tensorkiln_quantize::{Error, Mode, Quantizer, Recipe, Sample};
use tensorkiln_stablehlo::layers::{EXPAND, FUSE};

/// `T` stands for a matrix of floats.
fn parse(source: &str) -> Ir {
    let source = source.replace('T', "tensor<2x2xf32>");
    text::parse(&tensorkiln_passes::registry(), "test.mlir", &source).unwrap()
}

/// The names of the ops in `@main`, without constants and the `return`.
fn ops_of(ir: &Ir) -> Vec<&'static str> {
    let names = ir.ops(ir.body(Func::all_public(ir)[0]).unwrap()).map(|op| ir.def(op).short_name());
    names.filter(|name| !["constant", "return"].contains(name)).collect()
}

#[track_caller]
fn assert_close(found: &Ir, wanted: &Ir, tolerance: f32) {
    let input =
        [Tensor::from_values(DType::F32, &[2, 2], vec![0.5_f32, -1.25, 2.0, 0.75]).unwrap()];
    let [ours, theirs] = [found, wanted]
        .map(|ir| Interpreter::new(ir).run("main", &input).unwrap()[0].to_vec::<f32>());
    let is_close = ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(is_close && ours.len() == theirs.len(), "{ours:?} is not {theirs:?} in {found}");
}

/// Two layers, with `between` from `%a` to `%b`.
fn two_layers(between: &str) -> Ir {
    parse(&format!(
        "func.func @main(%x: T) -> T {{
            %w = stablehlo.constant dense<[[1.0, -0.3], [0.45, 0.7]]> : T
            %a = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (T, T) -> T
            {between}
            %y = stablehlo.dot_general %b, %w, contracting_dims = [1] x [0] : (T, T) -> T
            return %y : T
        }}"
    ))
}

fn quantized(source: &Ir, mode: Mode) -> Result<Ir, Error> {
    let mut ir = source.clone();
    passes![FUSE, CSE].run(&mut ir)?;
    let corners = Tensor::from_values(DType::F32, &[2, 2], vec![2.0_f32, 2.0, 2.0, -2.0])?;
    let opposite =
        tensorkiln_ir::tensor::Term::from(corners.clone()).scale(-1.0)?.tensor()?.clone();
    let samples = [corners, opposite]
        .map(|input| Sample { function: Symbol::new("main"), inputs: vec![input] });
    let mut quantizer = Quantizer::new(&Stablehlo);
    quantizer.recipe = Some(Recipe::of(mode.into()));
    quantizer.samples = &samples;
    ir = quantizer.run(&ir)?.ir;
    passes![EXPAND, CSE].run(&mut ir)?;
    Ok(ir)
}

#[test]
fn a_cheap_op_between_layers_runs_on_integers() {
    let source = two_layers("%b = stablehlo.transpose %a, dims = [1, 0] : (T) -> T");
    let ir = quantized(&source, Mode::Int8).unwrap();
    let ops = [
        "uniform_quantize",
        "dot_general",
        "uniform_quantize",
        "transpose",
        "dot_general",
        "uniform_dequantize",
    ];
    assert_eq!(ops_of(&ir), ops);
    assert_close(&ir, &source, 0.05);
}

#[test]
fn other_ops_get_the_sums_as_floats() {
    let source = two_layers(
        "%t = stablehlo.transpose %a, dims = [1, 0] : (T) -> T
        %b = stablehlo.negate %t : T",
    );
    let ir = quantized(&source, Mode::Int8).unwrap();
    let layer = ["uniform_quantize", "dot_general", "uniform_dequantize"];
    assert_eq!(ops_of(&ir), [&layer[..], &["transpose", "negate"], &layer].concat());
    assert_close(&ir, &source, 0.05);
}

#[test]
fn a_coefficient_is_not_rounded_to_half_precision() {
    let source = parse(
        "func.func @main(%x: tensor<200xf32>) -> tensor<200xf32> {
            %third = stablehlo.constant dense<0.333333> : tensor<200xf32>
            %y = stablehlo.multiply %x, %third : tensor<200xf32>
            return %y : tensor<200xf32>
        }",
    );
    let mut quantizer = Quantizer::new(&Stablehlo);
    quantizer.recipe = Some(Recipe::of(Mode::Float16.into()));
    assert!(!quantizer.run(&source).unwrap().ir.to_string().contains("xf16"));
}

#[test]
fn schemes_that_have_no_types_are_refused() {
    for mode in [Mode::DynamicInt8, Mode::Int16x8] {
        let outcome = quantized(&two_layers("%b = stablehlo.negate %a : T"), mode);
        assert!(matches!(outcome, Err(Error::Scheme { .. })), "{mode:?}");
    }
}
