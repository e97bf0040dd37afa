//! Lifting StableHLO spots into functions, and wrapping StableHLO ops in calls.

use tensorkiln_ir::dialects::func::Call;
use tensorkiln_ir::{At, Op, Symbol};

use super::*;

const LIFT: &str = "tf-stablehlo-lift-quantizable-spots-as-functions";
const WRAP: &str = "tf-stablehlo-replace-stablehlo-ops-in-main-function-with-xla-call-module-ops";

/// The same program with plain calls, which the interpreter runs.
pub(crate) fn with_plain_calls(ir: &Ir) -> Ir {
    let mut ir = ir.clone();
    for op in ir.walk(ir.root()) {
        let Some(callee) = ir.attrs(op).get::<Symbol>("_entry_function") else { continue };
        if ir.attrs(op).get::<Vec<String>>("platforms").is_some_and(|platforms| platforms.len() > 1)
        {
            let platform =
                tensorkiln_ir::dialects::arith::constant(Tensor::scalar(DType::I32, 0_i64).into());
            let platform = ir.insert(At::Before(op), platform);
            ir.set_operands(op, &[ir.results(platform), ir.operands(op)].concat());
        }
        ir.set_def(op, Call::def());
        ir.attrs_mut(op).set("callee", callee);
    }
    ir
}

fn layer(body: &str) -> Ir {
    parse(&format!(
        "func.func @main(%x: T) -> T {{
            %w = stablehlo.constant dense<[[1.0, -2.0], [0.5, 3.0]]> : T
            %b = stablehlo.constant dense<[0.25, -1.0]> : tensor<2xf32>
            %zero = stablehlo.constant dense<0.0> : T
            %p = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (T, T) -> T
            %bias = stablehlo.broadcast_in_dim %b, dims = [1] : (tensor<2xf32>) -> T
            {body}
            return %y : T
        }}"
    ))
}

#[test]
fn a_spot_reaches_as_far_as_its_constants_allow() {
    let cases: [(&str, &[&str]); 4] = [
        (
            "%s = stablehlo.add %p, %bias : T %y = stablehlo.maximum %s, %zero : T",
            &["dot_general_with_bias_and_relu"],
        ),
        (
            "%s = stablehlo.add %p, %w : T %y = stablehlo.maximum %s, %w : T",
            &["dot_general_with_bias_same_shape"],
        ),
        ("%y = stablehlo.add %p, %x : T", &["dot_general", "add"]),
        ("%y = stablehlo.clamp %zero, %p, %w : T", &["dot_general"]),
    ];
    for (body, names) in cases {
        let before = layer(body);
        let ir = after(LIFT, &before);
        assert_eq!(count(&ir, "tf.XlaCallModule"), names.len(), "{ir}");
        assert!(
            names.iter().all(|name| count(&ir, &format!("private @composite_{name}_fn_1(")) == 1),
            "{ir}"
        );
        assert_close(&with_plain_calls(&ir), &before, 0.0);
    }
}

#[test]
fn the_sum_in_a_reduction_is_not_lifted() {
    let before = parse(
        "func.func @main(%x: T, %zero: tensor<f32>) -> tensor<f32> {
            %y = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0, 1]
                : (T, tensor<f32>) -> tensor<f32>
            return %y : tensor<f32>
        }",
    );
    assert_eq!(after(LIFT, &before).to_string(), before.to_string());
}

#[test]
fn runs_of_stablehlo_become_calls() {
    let before = layer(
        r#"%t = "tf.Neg"(%p) : (T) -> T
        %s = stablehlo.add %t, %bias : T
        %m = stablehlo.multiply %s, %w : T
        %y = stablehlo.subtract %m, %p : T"#,
    );
    let ir = after(WRAP, &before);
    assert_eq!(ops_of(&ir, "main"), ["XlaCallModule", "Neg", "XlaCallModule"]);
    assert_eq!(
        ops_of(&ir, "_stablehlo_main_0"),
        ["broadcast_in_dim", "add", "multiply", "subtract"]
    );
    assert_eq!(ops_of(&ir, "_stablehlo_main_1"), ["dot_general"]);
    assert_close(&with_plain_calls(&ir), &before, 0.0);
}

#[test]
fn a_run_takes_what_its_regions_use() {
    let before = layer(
        r#"%t = "tf.Neg"(%p) : (T) -> T
        %index = stablehlo.constant dense<0> : tensor<i32>
        %y = "stablehlo.case"(%index) ({ stablehlo.return %t : T }) : (tensor<i32>) -> T"#,
    );
    assert_close(&with_plain_calls(&after(WRAP, &before)), &before, 0.0);
}

#[test]
fn only_what_main_reaches_is_wrapped() {
    for header in ["@other(%x: T) -> T", "@main(%x: T) -> T attributes {_no_xla_call_module}"] {
        let before =
            parse(&format!("func.func {header} {{ %y = stablehlo.abs %x : T \n return %y : T }}"));
        assert_eq!(after(WRAP, &before).to_string(), before.to_string());
    }
}
