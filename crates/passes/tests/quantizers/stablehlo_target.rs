use tensorkiln_ir::Symbol;
use tensorkiln_passes::pipelines;
use tensorkiln_passes::quantize_stablehlo::Stablehlo;
use tensorkiln_quantize::{Error, Mode, Quantizer, Recipe, Sample};

use crate::*;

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
    pipelines::to_layers().run(&mut ir)?;
    let corners = Tensor::from_values(DType::F32, &[2, 2], vec![2.0_f32, 2.0, 2.0, -2.0])?;
    let opposite =
        tensorkiln_ir::tensor::Term::from(corners.clone()).scale(-1.0)?.tensor()?.clone();
    let samples =
        [corners, opposite].map(|it| Sample { function: Symbol::new("main"), inputs: vec![it] });
    let mut quantizer = Quantizer::new(&Stablehlo);
    quantizer.recipe = Some(Recipe::of(mode.into()));
    quantizer.samples = &samples;
    ir = quantizer.run(&ir)?.ir;
    pipelines::from_layers().run(&mut ir)?;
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
    assert_eq!(ops_of(&ir, "main"), ops);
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
    assert_eq!(ops_of(&ir, "main"), [&layer[..], &["transpose", "negate"], &layer].concat());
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
    assert_eq!(count(&quantizer.run(&source).unwrap().ir, "xf16"), 0);
}

#[test]
fn schemes_that_have_no_types_are_refused() {
    for mode in [Mode::DynamicInt8, Mode::Int16x8] {
        let outcome = quantized(&two_layers("%b = stablehlo.negate %a : T"), mode);
        assert!(matches!(outcome, Err(Error::Scheme { .. })), "{mode:?}");
    }
}
