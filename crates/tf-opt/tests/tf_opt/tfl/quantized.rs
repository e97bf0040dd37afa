//! The passes that tidy a quantized program, change its ports, and narrow its constants.

use tensorkiln_ir::tensor::DType;

use super::*;

const TIDY: &str = "tfl-post-quantize";
const TIDY_INSIDE: &str = "tfl-post-quantize{emit-quant-adaptor-ops}";

/// Rounds at the input, in the middle and at the output.
const PAIRS: &str = r#"func.func @main(%x: !f) -> !f {
    %0 = "tfl.quantize"(%x) {MARK} : (!f) -> !q
    %1 = "tfl.dequantize"(%0) : (!q) -> !f
    %2 = "tfl.neg"(%1) : (!f) -> !f
    %3 = "tfl.quantize"(%2) {MARK} : (!f) -> !q
    %4 = "tfl.dequantize"(%3) : (!q) -> !f
    %5 = "tfl.abs"(%4) : (!f) -> !f
    %6 = "tfl.quantize"(%5) {MARK} : (!f) -> !q
    %7 = "tfl.dequantize"(%6) : (!q) -> !f
    return %7 : !f
}"#;

#[test]
fn only_volatile_pairs_go_and_those_at_the_boundary_only_on_request() {
    let volatile = PAIRS.replace("MARK", "volatile");
    for (pipeline, left) in [
        (TIDY_INSIDE, "quantize dequantize neg abs quantize dequantize"),
        (TIDY, "dequantize neg abs quantize"),
        ("tfl-post-quantize-remove-qdq", "neg abs"),
    ] {
        assert_eq!(ops(&equivalent(pipeline, &volatile), "main"), left);
    }
    assert_untouched("tfl-post-quantize-remove-qdq", &PAIRS.replace("MARK", ""));
}

#[test]
fn a_function_that_is_called_keeps_its_signature() {
    let caller =
        "func.func @outer(%x: !f) -> !f { %0 = call @main(%x) : (!f) -> !f return %0 : !f }";
    let source = PAIRS.replace("MARK", "") + caller;
    assert_untouched(TIDY, &source);
    assert!(refusal("tfl-modify-io-nodes{test-io-types=int8,int8}", &source).contains("inline it"));
}

#[test]
fn a_kernel_takes_over_a_requantization_only_if_it_can() {
    let requantized = |op: &str, to: &str, also: &str| {
        format!(
            r#"func.func @main(%x: !q) -> ({to}, !q) {{
                %0 = "tfl.{op}"(%x) : (!q) -> !q
                %1 = "tfl.quantize"(%0) : (!q) -> {to}
                return %1, {also} : {to}, !q
            }}"#
        )
    };
    assert_eq!(ops(&equivalent(TIDY_INSIDE, &requantized("relu", "!fine", "%x")), "main"), "relu");
    for (op, to, also) in
        [("tanh", "!fine", "%x"), ("relu", "!wide", "%x"), ("relu", "!fine", "%0")]
    {
        assert_untouched(TIDY_INSIDE, &requantized(op, to, also));
    }
}

#[test]
fn quantized_weights_are_laid_out_ahead_and_stay_quantized() {
    let source = r#"!row = tensor<4x!quant.uniform<i8:f32, 0.5:3>>
    func.func @main() -> tensor<4xf32> {
        %w = "tfl.pseudo_qconst"() {qtype = !q, value = dense<[[1, -2], [7, 4]]> : tensor<2x2xi8>} : () -> !q
        %perm = arith.constant dense<[1, 0]> : tensor<2xi32>
        %shape = arith.constant dense<-1> : tensor<1xi32>
        %0 = "tfl.transpose"(%w, %perm) : (!q, tensor<2xi32>) -> !q
        %1 = "tfl.reshape"(%0, %shape) : (!q, tensor<1xi32>) -> !row
        %2 = "tfl.dequantize"(%1) : (!row) -> tensor<4xf32>
        return %2 : tensor<4xf32>
    }"#;
    assert_eq!(ops(&equivalent(TIDY_INSIDE, source), "main"), "dequantize");
}

#[test]
fn a_volatile_constant_becomes_floats_though_its_unsigned_storage_is_spelled_signless() {
    let source = r#"!u = tensor<2x!quant.uniform<u8:f32, 0.5:128>>
    func.func @main() -> tensor<2xf32> {
        %w = "tfl.pseudo_qconst"() {volatile, qtype = !u, value = dense<[-1, 0]> : tensor<2xi8>} : () -> !u
        %0 = "tfl.dequantize"(%w) : (!u) -> tensor<2xf32>
        return %0 : tensor<2xf32>
    }"#;
    assert_eq!(results(&after(TIDY_INSIDE, source), "main"), [[63.5, -64.0]]);
}

#[test]
fn unused_stateful_ops_go_but_custom_ops_only_if_they_are_listed() {
    let source = r#"func.func @main(%x: !f) -> !f {
        %0 = "tfl.custom"(%x) {custom_code = "Log", custom_option = #tfl<const_bytes : "0x">} : (!f) -> !f
        %1 = "tfl.custom"(%x) {custom_code = "Mix", custom_option = #tfl<const_bytes : "0x0A">} : (!f) -> !f
        %2 = "tfl.svdf"(%1) : (!f) -> !f
        return %x : !f
    }"#;
    assert_eq!(ops(&after(TIDY, source), "main"), "custom custom");
    let listed = after("tfl-post-quantize{enable-no-side-effect=Log=false,Mix=true}", source);
    assert_eq!(ops(&listed, "main"), "custom");
    assert!(listed.to_string().contains("\"Log\""));
    assert!(refusal("tfl-post-quantize{enable-no-side-effect=Mix}", source).contains("NAME=true"));
}

#[test]
fn ports_take_the_types_that_are_asked_for() {
    let source = PAIRS.replace("MARK", "");
    for (types, stored) in [
        ("int8,uint8", [DType::I8, DType::U8]),
        ("uint8,float32", [DType::U8, DType::F32]),
        ("float32,int8", [DType::F32, DType::I8]),
    ] {
        let ir = equivalent(&format!("tfl-modify-io-nodes{{test-io-types={types}}}"), &source);
        let (inputs, outputs) = signature(&ir);
        assert_eq!([inputs[0], outputs[0]].map(|ty| ty.stored().dtype().unwrap()), stored);
    }
    assert_untouched("tfl-modify-io-nodes{test-io-types=int8}", &source);
    assert_untouched(
        "tfl-modify-io-nodes{test-io-types=int8,int8}",
        &source.replace("@main", "@inner"),
    );
}

#[test]
fn a_port_that_cannot_take_the_type_leaves_all_as_they_were() {
    let source = r#"func.func @main(%x: !f) -> !f {
        %0 = "tfl.quantize"(%x) : (!f) -> !q
        %1 = "tfl.quantize"(%0) : (!q) -> !wide
        %2 = "tfl.dequantize"(%1) : (!wide) -> !f
        return %2 : !f
    }"#;
    assert!(
        refusal("tfl-modify-io-nodes{test-io-types=int8,int8}", source)
            .contains("cannot store as i8")
    );
    assert!(refusal("tfl-modify-io-nodes{test-io-types=int8,int9}", source).contains("\"int9\""));
}

#[test]
fn constants_are_narrowed_only_if_they_fit_and_all_users_take_them() {
    let source = |values: &str, also: &str| {
        format!(
            r#"!b = tensor<2xi8>
            func.func @main() -> (tensor<2xf32>, !b) {{
                %table = arith.constant dense<{values}> : !b
                %other = arith.constant dense<100> : !b
                %at = arith.constant dense<[1, 0]> : tensor<2xi32>
                %0 = "tfl.gather"(%table, %at) {{axis = 0 : i32}} : (!b, tensor<2xi32>) -> !b
                %1 = "tfl.cast"(%0) : (!b) -> tensor<2xf32>
                return %1, {also} : tensor<2xf32>, !b
            }}"#
        )
    };
    let text = equivalent("tfl-reduce-type-precision", &source("[-8, 7]", "%other")).to_string();
    assert!(text.contains("(tensor<2xi4>, tensor<2xi32>) -> tensor<2xi4>"), "{text}");
    for (values, also) in [("[-9, 7]", "%other"), ("8", "%other"), ("1", "%table"), ("1", "%0")] {
        assert_untouched("tfl-reduce-type-precision", &source(values, also));
    }
}
