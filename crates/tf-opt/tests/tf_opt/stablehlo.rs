//! The passes on StableHLO.

use tensorkiln_ir::Interpreter;
use tensorkiln_ir::pass::{Pass, Pipeline};
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_tf_opt::stablehlo::*;

use crate::parse;

/// Applies `pass` to a `@main` that gives `%y` from `%x`, and checks that the result stays.
fn after(pass: &'static Pass, body: &str) -> String {
    let source = format!("func.func @main(%x: T) -> T {{ {body} \n return %y : T }}");
    let before = parse(&source.replace(" T", " tensor<3xf32>"));
    let mut ir = before.clone();
    Pipeline::of(&[pass]).run(&mut ir).unwrap();
    let input = [Tensor::vector(DType::F32, vec![-0.7_f32, 0.2, 1.6])];
    let run = |ir| Interpreter::new(ir).run("main", &input).unwrap()[0].to_vec::<f32>();
    for (found, wanted) in run(&ir).into_iter().zip(run(&before)) {
        assert!((found - wanted).abs() <= 1e-5 * wanted.abs(), "{found} is not {wanted} in {ir}");
    }
    ir.to_string()
}

#[test]
fn only_the_gelu_is_outlined() {
    let gelu_like = |scale: f64| {
        let body = format!(
            "%half = stablehlo.constant dense<0.5> : T
            %one = stablehlo.constant dense<1.0> : T
            %scale = stablehlo.constant dense<{scale}> : T
            %halved = stablehlo.multiply %x, %half : T
            %scaled = stablehlo.multiply %x, %scale : T
            %erf = chlo.erf %scaled : T -> T
            %gate = stablehlo.add %erf, %one : T
            %y = stablehlo.multiply %halved, %gate : T"
        );
        after(&OUTLINE_COMPOSITES, &body).contains("odml.internal.gelu")
    };
    assert_eq!([gelu_like(0.5_f64.sqrt()), gelu_like(0.6)], [true, false]);
}

#[test]
fn only_a_convolution_with_channels_first_is_transposed() {
    let transpositions = |layouts: &str| {
        let body = format!(
            "%image = stablehlo.reshape %x : ( T) -> tensor<1x1x3x1xf32>
            %kernel = stablehlo.constant dense<[[[[1.0], [2.0]]]]> : tensor<1x1x2x1xf32>
            %sums = stablehlo.convolution(%image, %kernel) dim_numbers = {layouts},
                window = {{pad = [[0, 1], [0, 0]]}} {{batch_group_count = 1 : i64, feature_group_count = 1 : i64}}
                : (tensor<1x1x3x1xf32>, tensor<1x1x2x1xf32>) -> tensor<1x1x3x1xf32>
            %y = stablehlo.reshape %sums : (tensor<1x1x3x1xf32>) -> T"
        );
        after(&NCHW_TO_NHWC, &body).matches("stablehlo.transpose").count()
    };
    assert_eq!(transpositions("[b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1]"), 3);
    assert_eq!(transpositions("[b, f, 0, 1]x[i, o, 0, 1]->[b, f, 0, 1]"), 0);
}

#[test]
fn a_product_is_folded_if_one_factor_is_a_constant_and_the_other_its_broadcast() {
    let products = |factors: &str| {
        let body = format!(
            "%row = stablehlo.constant dense<[1.0, 2.0, 3.0]> : T
            %wide = stablehlo.broadcast_in_dim %row, dims = [0] : ( T) -> T
            %product = stablehlo.multiply {factors} : T
            %y = stablehlo.add %x, %product : T"
        );
        after(&FOLD_BROADCAST, &body).matches("stablehlo.multiply").count()
    };
    assert_eq!(
        ["%wide, %row", "%row, %row", "%wide, %wide", "%row, %x"].map(products),
        [0, 0, 1, 1]
    );
}
