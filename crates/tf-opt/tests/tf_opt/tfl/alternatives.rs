//! Versions of a function for other devices.

use tensorkiln_ir::Ir;
use tensorkiln_ir::dialects::func::Func;

use super::*;

const BOTH: &str = "tfl-get-alternative-subgraph{device-specs=cpu,GPU}";

fn annotated(ty: &str, arithmetic: &str, body: &str) -> String {
    format!(
        r#"func.func @main(%x: {ty}) -> {ty}
            attributes {{tac.device = "CPU", tac.inference_type = "{arithmetic}", tac.interface_name = "f"}} {{
            {body}
            return %y : {ty}
        }}"#
    )
}

fn names(ir: &Ir) -> Vec<&'static str> {
    Func::all_in(ir, ir.root())
        .into_iter()
        .map(|function| ir.symbol(function).unwrap().as_str())
        .collect()
}

#[test]
fn the_version_for_a_gpu_has_its_ops_and_the_same_results() {
    let source = annotated(
        "!f",
        "FLOAT",
        r#"
        %axis = arith.constant dense<-1> : tensor<i32>
        %shape = arith.constant dense<2> : tensor<2xi32>
        %w = arith.constant dense<[[1.0, 2.0], [-3.0, 4.0]]> : !f
        %none = "tfl.no_value"() {value} : () -> none
        %0 = "tfl.fully_connected"(%x, %w, %none)
            {fused_activation_function = "RELU", keep_num_dims = false, weights_format = "DEFAULT"} : (!f, !f, none) -> !f
        %1 = tfl.squared_difference %0, %x : !f
        %2:2 = "tfl.split"(%axis, %1) {num_splits = 2 : i32} : (tensor<i32>, !f) -> (tensor<2x1xf32>, tensor<2x1xf32>)
        %3 = "tfl.pack"(%2#1, %2#0) {axis = AXIS : i32, values_count = 2 : i32} : (tensor<2x1xf32>, tensor<2x1xf32>) -> PACKED
        %y = "tfl.reshape"(%3, %shape) : (PACKED, tensor<2xi32>) -> !f"#,
    );
    for (axis, packed) in
        [("0", "tensor<2x2x1xf32>"), ("-2", "tensor<2x2x1xf32>"), ("-1", "tensor<2x1x2xf32>")]
    {
        let source = source.replace("AXIS", axis).replace("PACKED", packed);
        let ir = after(BOTH, &source);
        assert_eq!(names(&ir), ["main", "f_GPU_FLOAT"]);
        assert_eq!(ops(&ir, "main"), ops(&parse(&source), "main"));
        assert_eq!(
            ops(&ir, "f_GPU_FLOAT").replace("reshape", "").split_whitespace().collect::<Vec<_>>(),
            ["conv_2d", "mul", "add", "mul", "slice", "slice", "concatenation"]
        );
        assert_eq!(results(&ir, "f_GPU_FLOAT"), results(&ir, "main"));
    }
}

#[test]
fn a_quantized_function_gets_versions_in_floats() {
    let source = annotated(
        "!q",
        "QUANTIZED_INT8",
        r#"
        %w = "tfl.pseudo_qconst"() {qtype = !q, value = dense<[[5, 7], [1, 3]]> : tensor<2x2xi8>} : () -> !q
        %b = "tfl.pseudo_qconst"() {qtype = !bias, value = dense<[2, -4]> : tensor<2xi32>} : () -> !bias
        %0 = "tfl.fully_connected"(%x, %w, %b)
            {fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"} : (!q, !q, !bias) -> !q
        %y = "tfl.abs"(%0) : (!q) -> !q"#,
    );
    let ir = after(BOTH, &format!("!bias = tensor<2x!quant.uniform<i32:f32, 0.25>>\n{source}"));
    assert_eq!(names(&ir), ["main", "f_CPU_FLOAT", "f_GPU_FLOAT"]);
    assert_eq!(ops(&ir, "f_CPU_FLOAT"), "dequantize dequantize fully_connected abs quantize");
    for version in ["f_CPU_FLOAT", "f_GPU_FLOAT"] {
        assert_eq!(results(&ir, version), results(&ir, "main"));
    }
}

#[test]
fn a_version_that_its_device_cannot_run_is_dropped() {
    let source = annotated("!f", "FLOAT", r#"%y = "tfl.floor"(%x) : (!f) -> !f"#);
    assert_untouched(BOTH, &source);
    assert_eq!(
        names(&after("tfl-get-alternative-subgraph{device-specs=NNAPI}", &source)),
        ["main", "f_NNAPI_FLOAT"]
    );
}

#[test]
fn devices_and_annotations_are_checked_first() {
    let source = annotated("!f", "FLOAT", r#"%y = "tfl.abs"(%x) : (!f) -> !f"#);
    assert!(refusal("tfl-get-alternative-subgraph", &source).contains("needs devices"));
    assert!(
        refusal("tfl-get-alternative-subgraph{device-specs=GPU,DSP}", &source).contains("\"DSP\"")
    );
    let second = source.replace("@main", "@other").replace("FLOAT", "UNKNOWN");
    assert!(refusal(BOTH, &(source + &second)).contains("tac.inference_type"));
}
