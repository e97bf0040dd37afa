//! Fusing batch norms and activations into layers.

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_stablehlo::layers::{EXPAND, FUSE};

use crate::{parse, run};

const INPUT: [f32; 8] = [-0.7, 0.2, 1.6, 3.0, -2.5, 0.9, 0.1, -1.1];

/// The ops that are left of `body`, from the matrix `%x` to `%y`, once it is fused. Neither that nor expanding it
/// again may change the result.
fn fused(body: &str) -> Vec<&'static str> {
    let source = format!(
        "func.func @main(%flat: tensor<8xf32>) -> B {{
            %x = stablehlo.reshape %flat : (tensor<8xf32>) -> B
            %w = stablehlo.constant dense<[[1.0, -2.0], [0.5, 3.0]]> : tensor<2x2xf32>
            %pair = stablehlo.constant dense<[0.25, -4.0]> : tensor<2xf32>
            %columns = stablehlo.broadcast_in_dim %pair, dims = [2] : (tensor<2xf32>) -> B
            %rows = stablehlo.broadcast_in_dim %pair, dims = [1] : (tensor<2xf32>) -> B
            %zero = stablehlo.constant dense<0.0> : B
            %one = stablehlo.constant dense<1.0> : B
            %p = stablehlo.dot_general %x, %w, contracting_dims = [2] x [0] : ( B, tensor<2x2xf32>) -> B
            {body}
            return %y : B
        }}"
    );
    let mut ir = parse(&source.replace(" B", " tensor<2x2x2xf32>")).unwrap();
    let wanted = run(&ir, &INPUT);
    let mut names = Vec::new();
    for pass in [&FUSE, &EXPAND] {
        Pipeline::of(&[pass]).run(&mut ir).unwrap();
        let found = run(&ir, &INPUT);
        assert!(
            found.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 1e-5),
            "{found:?} is not {wanted:?} in {ir}"
        );
        names.push(
            ir.walk(ir.root()).into_iter().map(|op| ir.def(op).short_name()).collect::<Vec<_>>(),
        );
    }
    assert!(!names[1].contains(&"layer"));
    let frame = ["module", "func", "constant", "reshape", "broadcast_in_dim", "return"];
    names.remove(0).into_iter().filter(|name| !frame.contains(name)).collect()
}

#[test]
fn a_layer_takes_in_a_batch_norm_and_its_bounds() {
    let body = "%a = stablehlo.subtract %p, %columns : B
        %b = stablehlo.divide %a, %columns : B
        %c = stablehlo.add %one, %b : B
        %d = stablehlo.maximum %c, %zero : B
        %y = stablehlo.minimum %one, %d : B";
    assert_eq!(fused(body), ["layer"]);
}

#[test]
fn channels_are_followed_through_a_transposition() {
    let scaled = |factors| {
        fused(&format!(
            "%t = stablehlo.transpose %p, dims = [0, 2, 1] : ( B) -> B
            %y = stablehlo.multiply %t, {factors} : B"
        ))
    };
    assert_eq!(scaled("%rows"), ["layer", "transpose"]);
    assert_eq!(scaled("%columns"), ["layer", "transpose", "multiply"]);
}

#[test]
fn what_a_layer_cannot_do_stays() {
    for (body, left) in [
        ("%y = stablehlo.add %p, %rows : B", &["add"][..]),
        ("%y = stablehlo.subtract %columns, %p : B", &["subtract"]),
        ("%y = stablehlo.divide %columns, %p : B", &["divide"]),
        ("%y = stablehlo.maximum %p, %one : B", &["maximum"]),
        ("%r = stablehlo.maximum %p, %zero : B %y = stablehlo.add %r, %columns : B", &["add"]),
        ("%r = stablehlo.maximum %p, %zero : B %y = stablehlo.add %r, %p : B", &["maximum", "add"]),
    ] {
        assert_eq!(fused(body), [&["layer"], left].concat(), "{body}");
    }
}

#[test]
fn weights_may_be_on_the_left_and_repeat_but_not_differ_along_a_batch() {
    let times = |places| {
        fused(&format!(
            "%all = stablehlo.broadcast_in_dim %w, dims = {places} : (tensor<2x2xf32>) -> B
            %y = stablehlo.dot_general %all, %x, batching_dims = [0] x [0], contracting_dims = [2] x [1]
                : ( B, B) -> B"
        ))
    };
    assert_eq!(times("[1, 2]"), ["transpose", "layer", "transpose"]);
    assert_eq!(times("[0, 2]"), ["dot_general"]);
}

#[test]
fn a_convolution_in_any_layout_is_a_layer() {
    let body = "%kernel = stablehlo.constant dense<[[[1.0], [2.0]], [[-3.0], [0.5]]]> : tensor<2x2x1xf32>
        %c = stablehlo.convolution(%x, %kernel) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {}
            {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : ( B, tensor<2x2x1xf32>) -> B
        %y = stablehlo.multiply %c, %rows : B";
    assert_eq!(fused(body), ["transpose", "layer", "transpose"]);
}
