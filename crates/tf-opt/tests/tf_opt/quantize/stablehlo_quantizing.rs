//! Quantizing lifted StableHLO functions.

use super::stablehlo_lifting::with_plain_calls;
use super::*;

const QUANTIZE: &str = "tf-stablehlo-quantize";
const MERGE: &str = "tf-stablehlo-merge-fusion-with-dequantize";

fn call(operands: &str, method: &str) -> String {
    format!(
        r#""tf.XlaCallModule"({operands}) {{module = "", _entry_function = @composite_dot_general_with_relu_fn,
            _tfl_quant_trait = "fully_quantizable", _quantization_method = "{method}"}} : (T, T) -> T"#
    )
}

fn program(body: &str) -> Ir {
    parse(&format!(
        "func.func @main(%x: T) -> T {{
            %w = stablehlo.constant dense<[[1.0, -2.0], [0.5, 4.0]]> : T
            {body}
            return %y : T
        }}
        func.func private @composite_dot_general_with_relu_fn(%x: T, %w: T) -> T {{
            %zero = stablehlo.constant dense<0.0> : T
            %p = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (T, T) -> T
            %y = stablehlo.maximum %p, %zero : T
            return %y : T
        }}"
    ))
}

fn casts(from: &str, to: &str, mapping: &str) -> String {
    format!(
        r#"{to}_q = "quantization.qcast"({from}) : (T) -> Q({mapping})
        {to} = "quantization.dcast"({to}_q) : (Q({mapping})) -> T
        "#
    )
}

/// A layer whose result has this `mapping`, and then two transpositions.
fn annotated(method: &str, mapping: &str) -> Ir {
    let transpose =
        |from, to| format!("{to} = stablehlo.transpose {from}, dims = [1, 0] : (T) -> T\n");
    program(
        &[
            casts("%x", "%in", "0.25"),
            casts("%w", "%weights", "0.5"),
            format!("%a = {}\n", call("%in, %weights", method)),
            casts("%a", "%b", mapping),
            transpose("%b", "%c"),
            casts("%c", "%d", mapping),
            transpose("%d", "%e"),
            casts("%e", "%y", mapping),
        ]
        .concat(),
    )
}

#[test]
fn a_layer_and_the_same_scale_ops_after_it_compute_on_integers() {
    let activations: [(_, &[_]); 2] =
        [("0.125:-128", &[]), ("0.125", &["broadcast_in_dim", "maximum"])];
    for (mapping, activation) in activations {
        let before = annotated("static_range_ptq {}", mapping);
        let ir = after(QUANTIZE, &before);
        assert_eq!(
            ops_of(&ir, "main"),
            ["qcast", "qcast", "call", "transpose", "transpose", "dcast"]
        );
        let layer = ops_of(&ir, "quantized_dot_general_with_relu_fn");
        assert_eq!(layer, [&["dot_general", "uniform_quantize"], activation].concat());
        assert_eq!(count(&ir, "@composite_"), 0);
        assert_close(&ir, &with_plain_calls(&before), 0.0);
    }
}

#[test]
fn nothing_is_quantized_around_a_layer_that_is_exempt() {
    let before = annotated("no_quantization {}", "0.125");
    assert_eq!(after(QUANTIZE, &before).to_string(), before.to_string());
}

#[test]
fn a_layer_without_a_method_is_refused() {
    assert!(refusal(QUANTIZE, &annotated("", "0.125")).contains("no '_quantization_method'"));
    assert!(refusal(QUANTIZE, &annotated("static_range {}", "0.125")).contains("malformed"));
}

#[test]
fn weights_alone_get_the_scales_that_the_method_asks_for() {
    let declared = |specs: &str| {
        let method =
            format!("weight_only_ptq {{ input_quantized_types {{ key: 1 value {{ {specs} }} }} }}");
        let before = program(&format!("%y = {}", call("%x, %w", &method)));
        let ir = after(&format!("tf-stablehlo-insert-weight-param,{QUANTIZE}"), &before);
        assert_close(&with_plain_calls(&ir), &with_plain_calls(&before), 0.05);
        ["<-127:127>:f32, ", ":f32:0, {", ":f32:1, {"].map(|text| count(&ir, text) > 0)
    };
    assert_eq!(declared("per_tensor {}"), [true, false, false]);
    assert_eq!(declared("dimension_specs {}"), [false, false, true]);
    assert_eq!(declared("dimension_specs { dimension: 2 }"), [false; 3]);
}

#[test]
fn shared_weights_get_no_casts() {
    let before = program(&format!("%y = {}", call("%w, %w", "weight_only_ptq {}")));
    assert_eq!(count(&after("tf-stablehlo-insert-weight-param", &before), "qcast"), 0);
}

#[test]
fn only_the_callers_that_dequantize_get_floats() {
    let with_calls = |rest: &str| {
        parse(&format!(
            "func.func @main(%x: T) -> T {{
                %in = stablehlo.uniform_quantize %x : (T) -> Q(0.25)
                %a = call @quantized_dot_general_relu_fn(%in) : (Q(0.25)) -> Q(0.5:-128)
                {rest}
                return %y : T
            }}
            func.func private @quantized_dot_general_relu_fn(%x: Q(0.25)) -> Q(0.5:-128) {{
                %p = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0]
                    : (Q(0.25), Q(0.25)) -> tensor<2x2x!quant.uniform<i32:f32, 0.0625>>
                %y = stablehlo.uniform_quantize %p : (tensor<2x2x!quant.uniform<i32:f32, 0.0625>>) -> Q(0.5:-128)
                return %y : Q(0.5:-128)
            }}"
        ))
    };
    let dequantize = "%y = stablehlo.uniform_dequantize %a : (Q(0.5:-128)) -> T";
    let alone = after(MERGE, &with_calls(dequantize));
    assert_eq!((run(&alone), count(&alone, "func.func")), (vec![0.0, 0.0, 2.5, 0.0], 2));

    let shared = with_calls(&format!(
        "{} %b = call @quantized_dot_general_relu_fn(%in) : (Q(0.25)) -> Q(0.5:-128)
        %c = stablehlo.transpose %b, dims = [1, 0] : (Q(0.5:-128)) -> Q(0.5:-128)
        %d = stablehlo.uniform_dequantize %c : (Q(0.5:-128)) -> T
        %y = stablehlo.add %first, %d : T",
        dequantize.replace("%y", "%first")
    ));
    let ir = after(MERGE, &shared);
    assert_eq!(ops_of(&ir, "quantized_dot_general_relu_fn"), ["dot_general", "uniform_quantize"]);
    assert_eq!(count(&ir, "func.func"), 3);
    assert_close(&ir, &shared, 0.0);
}
