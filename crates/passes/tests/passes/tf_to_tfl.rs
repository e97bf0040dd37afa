//! The pipeline on text. The tests in `tests/` at the root hold each op's lowering to TensorFlow
//! and LiteRT themselves.

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Diagnostics, Interpreter, Ir, text};
use tensorkiln_passes::{registry, tf_to_tfl};

/// A function that applies `op` to `%x`, with the constants `%w` and `%i` at hand.
fn program(op: &str) -> Ir {
    let x = "tensor<1x4x4x2xf32>";
    let w = "tensor<2x2x2x2xf32>";
    let i = "tensor<4xi32>";
    let (_, rest) = op.split_once('(').unwrap();
    let types = rest.split(')').next().unwrap().replace("%x", x).replace("%w", w).replace("%i", i);
    let weights = "dense<[[[[1., 2.], [3., 4.]], [[5., 6.], [7., 8.]]], [[[-1., 0.], [2., -3.]], [[4., 1.], [0., -2.]]]]>";
    let source = format!(
        "func.func @main(%x: {x}) -> tensor<*xf32> {{
            %w = \"tf.Const\"() {{value = {weights} : {w}}} : () -> {w}
            %i = \"tf.Const\"() {{value = dense<[1, 2, 8, 8]> : {i}}} : () -> {i}
            %y = {op} : ({types}) -> tensor<*xf32> loc(\"the node\")
            return %y : tensor<*xf32>
        }}"
    );
    text::parse(&registry(), "op.mlir", &source).unwrap()
}

fn converted(mut ir: Ir) -> Result<Ir, Diagnostics> {
    tf_to_tfl::pipeline().run(&mut ir).map(|()| ir)
}

/// TensorFlow has no kernels for channels-first images on a CPU, so only the interpreter can judge.
#[test]
fn channels_first_ops_keep_their_results() {
    let values = (0..32).map(|at| f64::from(at * 5 % 13) - 6.0).collect();
    let input = [Tensor::from_values(DType::F32, &[1, 4, 4, 2], values).unwrap()];
    for op in [
        r#""tf.Conv2D"(%x, %w) {data_format = "NCHW", strides = [1, 1, 2, 1], padding = "SAME"}"#,
        r#""tf.Conv2D"(%x, %w) {data_format = "NCHW", strides = [1, 1, 1, 1], padding = "EXPLICIT", explicit_paddings = [0, 0, 0, 0, 1, 0, 2, 1]}"#,
        r#""tf.MaxPool"(%x) {data_format = "NCHW", ksize = [1, 1, 3, 2], strides = [1, 1, 2, 1], padding = "SAME"}"#,
        r#""tf.AvgPool"(%x) {data_format = "NCHW", ksize = [1, 1, 2, 2], strides = [1, 1, 1, 2], padding = "VALID"}"#,
        r#""tf.SpaceToDepth"(%x) {data_format = "NCHW", block_size = 2}"#,
    ] {
        let before = program(op);
        let after = converted(program(op)).unwrap();
        assert!(!after.to_string().contains("\"tf."), "{after}");
        let [wanted, found] =
            [&before, &after].map(|ir| Interpreter::new(ir).run("main", &input).unwrap());
        assert_eq!(found, wanted, "{after}");
    }
}

#[test]
fn refusals_name_the_node_and_the_reason() {
    for (op, reason) in [
        (r#""tf.MatrixInverse"(%x)"#, "no conversion to LiteRT's ops is known"),
        (r#""tf.AddV2"(%x, %w)"#, "do not broadcast"),
        (
            r#""tf.Conv2D"(%x, %w) {strides = [2, 1, 1, 1], padding = "SAME"}"#,
            "a stride across batch or channels",
        ),
        (r#""tf.Placeholder"()"#, "add it to `inputs`"),
    ] {
        let message = converted(program(op)).unwrap_err().to_string();
        assert!(message.starts_with("node \"the node\"") && message.contains(reason), "{message}");
        assert_eq!(message.lines().count(), 1, "{message}");
    }
}

#[test]
fn the_stand_in_for_detection_becomes_a_custom_op_or_is_refused() {
    let source = r#"!t = tensor<f32>
    func.func @main(%a: !t, %b: !t, %c: !t) -> (!t, !t, !t, !t) attributes {
        tf._implements = #tf_type.func<@TFLite_Detection_PostProcess, {
            max_detections = 10, max_classes_per_detection = 1, num_classes = 3, use_regular_nms = false,
            nms_score_threshold = 0.5 : f32, nms_iou_threshold = 0.6 : f32,
            y_scale = 10.0 : f32, x_scale = 10.0 : f32, h_scale = 5.0 : f32, w_scale = 5.0 : f32}>
    } { return %a, %a, %a, %a : !t, !t, !t, !t }"#;
    let fused = |source: &str| {
        let mut ir = text::parse(&registry(), "ssd.mlir", source).unwrap();
        Pipeline::of(&[&tf_to_tfl::FUSE_DETECTION]).run(&mut ir).map(|()| ir.to_string())
    };
    let text = fused(source).unwrap();
    assert!(text.contains(r#""tfl.custom"(%arg0, %arg1, %arg2)"#), "{text}");
    let message = fused(&source.replace("num_classes", "other")).unwrap_err().to_string();
    assert!(message.contains("needs 3 arguments, 4 results"), "{message}");
}
