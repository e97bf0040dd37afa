//! Corners of the ops' definitions. The expected values are those of TensorFlow's CPU kernels.

use tensorkiln_ir::Interpreter;

use crate::run;

/// The elements of the last result of `tf.{op}`, for constant `operands` given as elements and type.
fn last_result(op: &str, operands: &[(&str, &str)], attrs: &str, results: &[&str]) -> Vec<f64> {
    let mut body = String::new();
    for (at, (elements, ty)) in operands.iter().enumerate() {
        body += &format!("%{at} = arith.constant dense<{elements}> : tensor<{ty}>\n");
    }
    let names = Vec::from_iter((0..operands.len()).map(|at| format!("%{at}"))).join(", ");
    let inputs = Vec::from_iter(operands.iter().map(|(_, ty)| format!("tensor<{ty}>"))).join(", ");
    let outputs = Vec::from_iter(results.iter().map(|ty| format!("tensor<{ty}>")));
    let last = outputs.len() - 1;
    let source = format!(
        r#"func.func @main() -> {ty} {{
            {body}
            %y:{count} = "tf.{op}"({names}) {{{attrs}}} : ({inputs}) -> ({all})
            return %y#{last} : {ty}
        }}"#,
        ty = outputs[last],
        count = outputs.len(),
        all = outputs.join(", "),
    );
    Interpreter::new(&run("", &source).unwrap()).run("main", &[]).unwrap()[0].to_vec()
}

#[test]
fn a_binary_bin_count_ignores_its_weights() {
    let operands = [("[0, 1, 1, 3]", "4xi32"), ("4", "i32"), ("[0.25, 0.25, 0.5, -2.0]", "4xf32")];
    let counts = |attrs| last_result("DenseBincount", &operands, attrs, &["4xf32"]);
    assert_eq!(counts("binary_output = true"), [1.0, 1.0, 0.0, 1.0]);
    assert_eq!(counts("binary_output = false"), [0.25, 0.75, 0.0, -2.0]);
}

#[test]
fn unsigned_fake_quantization_clamps_only_to_a_given_range() {
    let operands = [("[-2.25, 0.75, 3.0]", "3xf32"), ("0.0", "f32"), ("3.0", "f32")];
    let rounded = |is_given: bool| {
        let attrs = format!("signed_input = false, num_bits = 2, range_given = {is_given}");
        last_result("QuantizeAndDequantizeV2", &operands, &attrs, &["3xf32"])
    };
    assert_eq!(rounded(false), [-2.0, 1.0, 3.0]);
    assert_eq!(rounded(true), [0.0, 1.0, 3.0]);
}

#[test]
fn approximate_equality_includes_the_tolerance() {
    let operands = [("[1.0, 1.5, 1.75]", "3xf32"), ("1.0", "3xf32")];
    let flags = |attrs| last_result("ApproximateEqual", &operands, attrs, &["3xi1"]);
    assert_eq!(flags("tolerance = 0.5 : f32"), [1.0, 1.0, 0.0]);
    assert_eq!(flags("tolerance = 0.0 : f32"), [1.0, 0.0, 0.0]);
}

#[test]
fn cross_entropy_broadcasts_its_logits_before_the_softmax() {
    let operands = [("3.0", "1x1xf32"), ("[[0.25, 0.75]]", "1x2xf32")];
    let results = ["1xf32", "1x2xf32"];
    let gradient = last_result("SoftmaxCrossEntropyWithLogits", &operands, "", &results);
    assert_eq!(gradient, [0.25, -0.25]);
}
