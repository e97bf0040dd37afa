//! Assigning layouts, and moving transposes.

use tensorkiln_tf_opt::tf::{Direction, Mover};

use super::*;

const TO_NCHW: &str = "tf-layout-assignment{force-data-format=NCHW}";

const NETWORK: &str = r#"
!image = tensor<2x7x6x3xf32>
!filter = tensor<2x3x3x4xf32>
!map = tensor<2x4x2x4xf32>
!bias = tensor<4xf32>
!sizes = tensor<4xi32>
func.func @main(%x: !image, %w: !filter, %b: !bias) -> (!image, !filter) {
    %0 = "tf.Conv2D"(%x, %w) {strides = [1, 2, 3, 1], padding = "EXPLICIT",
        explicit_paddings = [0, 0, 1, 0, 0, 2, 0, 0]} : (!image, !filter) -> !map
    %1 = "tf.BiasAdd"(%0, %b) : (!map, !bias) -> !map
    %2 = "tf.Relu"(%1) : (!map) -> !map
    %3 = "tf.MaxPool"(%2) {ksize = [1, 2, 1, 1], strides = [1, 1, 1, 1], padding = "SAME"} : (!map) -> !map
    %4 = "tf.AddV2"(%3, %1) : (!map, !map) -> !map
    %image = arith.constant dense<[2, 7, 6, 3]> : !sizes
    %filter = arith.constant dense<[2, 3, 3, 4]> : !sizes
    %dx = "tf.Conv2DBackpropInput"(%image, %w, %4) {strides = [1, 2, 3, 1], padding = "SAME"}
        : (!sizes, !filter, !map) -> !image
    %dw = "tf.Conv2DBackpropFilter"(%x, %filter, %4) {strides = [1, 2, 3, 1], padding = "SAME"}
        : (!image, !sizes, !map) -> !filter
    return %dx, %dw : !image, !filter
}"#;

#[test]
fn a_network_changes_its_layout_with_transposes_only_at_its_ends() {
    let text = assert_keeps_results(TO_NCHW, NETWORK);
    assert_eq!(text.matches(r#"data_format = "NCHW""#).count(), 5, "{text}");
    assert_eq!(text.matches("tf.Transpose").count(), 10, "{text}");

    let passes = format!("{TO_NCHW},tf-move-transposes{{direction=end}},canonicalize,cse");
    let text = assert_keeps_results(&passes, NETWORK);
    assert_eq!(text.matches("tf.Transpose").count(), 2, "{text}");
    assert_keeps_results(&format!("{TO_NCHW},tf-move-transposes"), NETWORK);
}

#[test]
fn the_format_follows_the_gpus() {
    let module = |devices: &str, element: &str, taps: usize, placement: &str| {
        format!(
            r#"!x = tensor<1x5x5x2x{element}>
            !w = tensor<{taps}x{taps}x2x2x{element}>
            module attributes {{tf.devices = {devices}}} {{
                func.func @main(%x: !x, %w: !w) -> !x {{
                    %y = "tf.Conv2D"(%x, %w) {{strides = [1, 1, 1, 1], padding = "SAME",
                        device = "{placement}"}} : (!x, !w) -> !x
                    return %y : !x
                }}
            }}"#
        )
    };
    let gpu = |major| {
        format!(
            r#"{{"/device:GPU:0" = #tf_type.gpu_device_metadata<cc_major = {major}, cc_minor = 1>}}"#
        )
    };
    for (source, switches) in [
        (module(&gpu(8), "f32", 3, ""), true),
        (module(&gpu(6), "f16", 3, "/device:GPU:0"), true),
        (module(&gpu(8), "f16", 3, ""), false),
        (module(&gpu(8), "f32", 1, ""), false),
        (module(&gpu(8), "f64", 3, ""), false),
        (module(&gpu(8), "f32", 3, "/device:CPU:0"), false),
        (module(r#"["/device:CPU:0"]"#, "f32", 3, ""), false),
    ] {
        let text = after("tf-layout-assignment", &source).to_string();
        assert_eq!(text.contains("NCHW"), switches, "{source}");
    }
    assert!(
        refusal("tf-layout-assignment", &module(r#"["gpu"]"#, "f32", 3, ""))
            .contains("is no device")
    );
}

#[test]
fn a_bias_that_may_not_be_on_an_image_keeps_its_format() {
    for ty in ["tensor<5x3xf32>", "tensor<*xf32>"] {
        let source = format!(
            r#"func.func @main(%x: {ty}, %b: tensor<3xf32>) -> {ty} {{
                %y = "tf.BiasAdd"(%x, %b) : ({ty}, tensor<3xf32>) -> {ty}
                return %y : {ty}
            }}"#
        );
        assert_untouched(TO_NCHW, &source);
    }
}

/// Transposes a `2x3x4` tensor into `%t`, and returns the `%y` that `body` makes of it.
fn after_transpose(body: &str, result: &str) -> String {
    format!(
        r#"!t = tensor<4x2x3xf32>
        func.func @main(%x: tensor<2x3x4xf32>) -> tensor<{result}xf32> {{
            %order = arith.constant dense<[2, 0, 1]> : tensor<3xi32>
            %t = "tf.Transpose"(%x, %order) : (tensor<2x3x4xf32>, tensor<3xi32>) -> !t
            {body} -> tensor<{result}xf32>
            return %y : tensor<{result}xf32>
        }}"#
    )
}

#[test]
fn a_transpose_crosses_reductions_and_padding() {
    let reduce = |op: &str, axis: i64, keeps: bool| {
        format!(
            r#"%axis = arith.constant dense<{axis}> : tensor<i64>
            %y = "tf.{op}"(%t, %axis) {{keep_dims = {keeps}}} : (!t, tensor<i64>)"#
        )
    };
    let pad = r#"%amounts = arith.constant dense<[[1, 0], [0, 0], [0, 2]]> : tensor<3x2xi32>
        %y = "tf.Pad"(%t, %amounts) : (!t, tensor<3x2xi32>)"#;
    for (body, result, left) in [
        (reduce("Mean", 0, false), "2x3", 0),
        (reduce("Sum", -1, false), "4x2", 1),
        (reduce("Max", 1, true), "4x1x3", 1),
        (pad.to_owned(), "5x2x5", 1),
    ] {
        let before = parse(&after_transpose(&body, result));
        let mut after = before.clone();
        Mover::new(Direction::End, &|_, _| true).run(&mut after, before.root());
        after.verify().unwrap();
        assert_eq!(results(&after), results(&before), "{after}");
        let text = after.to_string();
        assert!(!text.contains(r#"Transpose"(%arg0"#), "{text}");
        assert_eq!(text.matches("Transpose").count(), left, "{text}");
    }
}

#[test]
fn a_transpose_stays_where_the_layouts_differ() {
    let unlike = r#"%other = arith.constant dense<1.0> : tensor<3xf32>
        %y = "tf.AddV2"(%t, %other) : (!t, tensor<3xf32>)"#;
    assert_untouched("tf-move-transposes{direction=end}", &after_transpose(unlike, "4x2x3"));

    let source = |other: &str, also_returned: &str| {
        format!(
            r#"!m = tensor<3x3xf32>
            func.func @main(%x: !m, %y: tensor<{other}xf32>) -> (!m, !m) {{
                %order = arith.constant dense<[1, 0]> : tensor<2xi32>
                %sum = "tf.AddV2"(%x, %y) : (!m, tensor<{other}xf32>) -> !m
                %t = "tf.Transpose"(%sum, %order) : (!m, tensor<2xi32>) -> !m
                return %t, {also_returned} : !m, !m
            }}"#
        )
    };
    assert_untouched("tf-move-transposes", &source("3", "%x"));
    assert_untouched("tf-move-transposes", &source("*", "%x"));
    assert_untouched("tf-move-transposes", &source("1x3", "%sum"));
    let text = assert_keeps_results("tf-move-transposes", &source("1x3", "%x"));
    assert!(text.contains("tensor<3x1xf32>"), "{text}");
}
