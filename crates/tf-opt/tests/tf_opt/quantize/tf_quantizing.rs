//! Quantizing `tf` ops, lifted calls and weights.

use super::*;

/// `op` between casts, from `%in` to `%out`.
fn between_casts(op: &str, result_scale: &str) -> Ir {
    parse(&format!(
        r#"func.func @main(%x: T) -> T {{
            %axes = "tf.Const"() {{value = dense<[1, 0]> : tensor<2xi32>}} : () -> tensor<2xi32>
            %a = "quantization.qcast"(%x) : (T) -> Q(0.1:3)
            %in = "quantization.dcast"(%a) : (Q(0.1:3)) -> T
            {op}
            %b = "quantization.qcast"(%out) : (T) -> Q({result_scale})
            %y = "quantization.dcast"(%b) : (Q({result_scale})) -> T
            return %y : T
        }}
        func.func private @composite_matmul_fn_1(%x: T, %w: T) -> T {{
            %y = "tf.MatMul"(%x, %w) : (T, T) -> T
            return %y : T
        }}"#
    ))
}

const TRANSPOSE: &str = r#"%out = "tf.Transpose"(%in, %axes) : (T, tensor<2xi32>) -> T"#;

#[test]
fn a_same_scale_op_runs_on_the_stored_integers() {
    let before = between_casts(TRANSPOSE, "0.1:3");
    let ir = after("quant-quantize", &before);
    assert_eq!(ops_of(&ir, "main"), ["qcast", "scast", "Transpose", "scast", "dcast"]);
    assert_close(&ir, &before, 0.0);
}

#[test]
fn a_same_scale_op_stays_in_floats_where_integers_are_wrong_or_useless() {
    for (scale, options) in
        [("0.2:3", ""), ("0.1:3", "target-opset=XLA"), ("0.1:3", "target-opset=UNIFORM_QUANTIZED")]
    {
        let ir = after(&format!("quant-quantize{{{options}}}"), &between_casts(TRANSPOSE, scale));
        assert_eq!(ops_of(&ir, "main"), ["Transpose"], "{options}");
    }
}

#[test]
fn a_lifted_call_takes_integers_and_draws_its_neighbours_along() {
    let call = |weights| {
        format!(
            r#"{} %c = "quantization.qcast"(%moved) : (T) -> Q(0.1:3)
            %d = "quantization.dcast"(%c) : (Q(0.1:3)) -> T
            %out = "tf.PartitionedCall"(%d, {weights})
                {{f = @composite_matmul_fn_1, _tfl_quant_trait = "fully_quantizable"}} : (T, T) -> T"#,
            TRANSPOSE.replace("%out", "%moved")
        )
    };
    let ops = |weights, options| {
        ops_of(
            &after(&format!("quant-quantize{{{options}}}"), &between_casts(&call(weights), "0.5")),
            "main",
        )
    };
    assert_eq!(
        ops("%in", "target-opset=XLA"),
        ["qcast", "scast", "Transpose", "scast", "PartitionedCall", "dcast"]
    );
    assert_eq!(ops("%x", "target-opset=XLA"), ["Transpose", "PartitionedCall"]);
    assert_eq!(
        ops("%x", "weight-quantization"),
        ["Transpose", "qcast", "PartitionedCall", "dcast"]
    );
}

fn with_weights(weights: &str, user: &str) -> Ir {
    parse(&format!(
        r#"func.func @main(%x: T) -> T {{
            %w = "tf.Const"() {{value = dense<{weights}> : T }} : () -> T
            %y = "tf.PartitionedCall"(%x, %w) {{f = @layer}} : (T, T) -> T
            return %y : T
        }}
        func.func private @layer(%x: T, %w: T) -> T {{
            %same = "tf.Identity"(%w) : (T) -> T
            %y = "tf.{user}"(%x, %same) : (T, T) -> T
            return %y : T
        }}"#
    ))
}

#[test]
fn weights_that_reach_a_product_are_stored_in_8_bits() {
    let before = with_weights("[[1.27, -0.5], [0.333, 0.0]]", "MatMul");
    let ir = after("quant-quantize-weights", &before);
    assert_eq!(count(&ir, "dense<[[127, -50], [33, 0]]> : tensor<2x2xi8>"), 1, "{ir}");
    assert_eq!(ops_of(&ir, "composite_dequantize_uniform"), ["Cast", "Mul"]);
    assert_close(&ir, &before, 0.01);
}

#[test]
fn other_constants_stay() {
    for before in [with_weights("1.5", "AddV2"), with_weights("0x7F800000", "MatMul")] {
        assert_eq!(after("quant-quantize-weights", &before).to_string(), before.to_string());
    }
}
