//! Lifting `tf` spots into functions.

use super::*;

const LIFT: &str = "quant-lift-quantizable-spots-as-functions";
const MARK: &str = "fully_quantizable";

fn layer(body: &str) -> Ir {
    parse(&format!(
        r#"func.func @main(%x: T) -> T {{
            %w = "tf.Const"() {{value = dense<[[1.0, -2.0], [0.5, 3.0]]> : T }} : () -> T
            %b = "tf.Const"() {{value = dense<[0.25, -1.0]> : tensor<2xf32>}} : () -> tensor<2xf32>
            {body}
            return %y : T
        }}"#
    ))
}

const DENSE: &str = r#"%p = "tf.MatMul"(%x, %w) {transpose_b = true} : (T, T) -> T
    %s = "tf.BiasAdd"(%p, %b) : (T, tensor<2xf32>) -> T
    %r = "tf.Relu6"(%s) : (T) -> T
"#;

#[test]
fn a_product_is_lifted_with_its_bias_and_activation() {
    let before = layer(&DENSE.replace("%r", "%y"));
    let ir = after(LIFT, &before);
    assert_eq!(ops_of(&ir, "main"), ["PartitionedCall"]);
    assert_eq!(
        ops_of(&ir, "composite_matmul_with_bias_and_relu6_fn_1"),
        ["MatMul", "BiasAdd", "Relu6"]
    );
    assert_eq!((count(&ir, r#"attr_map = "1:transpose_b""#), count(&ir, MARK)), (1, 1));
    assert_close(&ir, &before, 0.0);
    assert_eq!(after(LIFT, &ir).to_string(), ir.to_string());
}

#[test]
fn a_product_that_others_use_is_lifted_for_them_too() {
    let before = layer(&format!(r#"{DENSE} %y = "tf.AddV2"(%r, %p) : (T, T) -> T"#));
    let ir = after(LIFT, &before);
    assert_eq!(ops_of(&ir, "composite_matmul_fn_1"), ["MatMul"]);
    assert_close(&ir, &before, 0.0);
}

#[test]
fn only_an_einsum_that_is_one_product_is_lifted() {
    for (equation, lifted) in
        [("ab,bc->ac", 1), ("ab,bc->ca", 0), ("...b,bc->...c", 0), ("ab,ab->ab", 1)]
    {
        let before = layer(&format!(
            r#"%y = "tf.Einsum"(%x, %w) {{equation = "{equation}"}} : (T, T) -> T"#
        ));
        assert_eq!(count(&after(LIFT, &before), MARK), lifted, "{equation}");
    }
}

#[test]
fn xla_needs_constant_weights() {
    let squared = layer(r#"%y = "tf.MatMul"(%x, %x) {transpose_a = true} : (T, T) -> T"#);
    let [for_tf, for_xla] =
        ["TF", "XLA"].map(|opset| after(&format!("{LIFT}{{target-opset={opset}}}"), &squared));
    assert_eq!(
        [MARK, "attr_map"].map(|text| [count(&for_tf, text), count(&for_xla, text)]),
        [[1, 0]; 2]
    );
    assert_close(&for_xla, &squared, 0.0);
}

#[test]
fn for_weights_alone_only_the_product_is_lifted() {
    let before = layer(&DENSE.replace("%r", "%y"));
    let lift = format!("{LIFT}-drq");
    let ir = after(&lift, &before);
    assert_eq!(ops_of(&ir, "main"), ["PartitionedCall", "BiasAdd", "Relu6"]);
    assert_close(&ir, &before, 0.0);
    let marked = |least| {
        count(&after(&format!("{lift}{{min-num-elements-for-weights={least}}}"), &before), MARK)
    };
    assert_eq!([marked(4), marked(5)], [1, 0]);
    let squared = layer(r#"%y = "tf.MatMul"(%x, %x) : (T, T) -> T"#);
    assert_eq!(ops_of(&after(&lift, &squared), "main"), ["MatMul"]);
}

#[test]
fn depthwise_weights_get_one_axis_of_channels_where_the_opset_needs_it() {
    let before = parse(
        r#"func.func @main(%x: tensor<1x4x4x3xf32>) -> tensor<1x4x4x6xf32> {
            %w = "tf.Const"() {value = dense<1.5> : tensor<1x1x3x2xf32>} : () -> tensor<1x1x3x2xf32>
            %y = "tf.DepthwiseConv2dNative"(%x, %w) {strides = [1, 1, 1, 1], padding = "SAME"}
                : (tensor<1x4x4x3xf32>, tensor<1x1x3x2xf32>) -> tensor<1x4x4x6xf32>
            return %y : tensor<1x4x4x6xf32>
        }"#,
    );
    let weights = |options: &str| {
        let ir = after(&format!("{LIFT},quant-preprocess-op{{{options}}}"), &before);
        ["1x1x1x6", "1x1x3x2"].map(|shape| {
            count(&ir, &format!("arith.constant dense<1.500000e+00> : tensor<{shape}"))
        })
    };
    assert_eq!(weights(""), [1, 0]);
    assert_eq!(weights("target-opset=XLA quantization-method=weight_only"), [0, 1]);
    assert_eq!(
        weights("target-opset=XLA quantization-method=weight_only enable-per-channel-quantization"),
        [1, 0]
    );
}

const MERGE: &str = "quant-merge-save-function-ops-to-main";

fn with_save_function(main: &str) -> Ir {
    parse(&format!(
        r#"func.func private @tf_quant__save(%prefix: tensor<!tf_type.string>) {{
            tf_executor.graph {{
                %saved = tf_executor.island wraps "tf.Store"(%prefix) : (tensor<!tf_type.string>) -> ()
                tf_executor.fetch %saved : !tf_executor.control
            }}
            return
        }}
        func.func @{main}"#
    ))
}

#[test]
fn the_save_function_joins_main() {
    let main = r#"main(%x: T) attributes {tf.entry_function = {inputs = "x:0"}} {
        tf_executor.graph { tf_executor.fetch }
        return
    }"#;
    let ir = after(MERGE, &with_save_function(main));
    let parts =
        ["func.func", r#""tf.Store"(%arg1)"#, r#""tf.Identity"(%arg1)"#, "x:0,__tf_file_prefix:0"];
    assert_eq!(parts.map(|part| count(&ir, part)), [1; 4], "{ir}");
}

#[test]
fn a_save_function_that_cannot_join_is_not_lost() {
    assert!(
        refusal(MERGE, &with_save_function("main() { return }"))
            .contains("one 'tf_executor.graph'")
    );
    assert!(
        refusal(MERGE, &with_save_function("other() { return }")).contains("no function @main")
    );
}
