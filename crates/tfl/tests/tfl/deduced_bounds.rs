//! Which operands of a maximum are hidden from XNNPACK.

use crate::program::{assert_untouched, equivalent, ops};

const PASS: &str = "func.func(tfl-avoid-runtime-faults)";

fn binary(name: &str, operands: &str, types: &str) -> String {
    format!(r#""tfl.{name}"({operands}) {{fused_activation_function = "NONE"}} : ({types}) -> !f"#)
}

/// The maximum of `bound` and of what `last` makes of `%product`, which is `%x` times `factor`.
fn program(factor: f32, last: &str, bound: &str) -> String {
    let product = binary("mul", "%x, %factor", "!f, !s");
    let bound_type = if bound == "%row" { "!row" } else { "!s" };
    format!(
        r#"!s = tensor<f32>
        !row = tensor<1x2xf32>
        func.func @main(%x: !f, %row: !row) -> !f {{
            %factor = arith.constant dense<{factor:?}> : !s
            %one = arith.constant dense<1.0> : !s
            %product = {product}
            %last = {last}
            %max = "tfl.maximum"(%last, {bound}) : (!f, {bound_type}) -> !f
            return %max : !f
        }}"#
    )
}

const EXP: &str = r#""tfl.exp"(%product) : (!f) -> !f"#;

#[test]
fn computed_zeros_and_ones_are_padded_once() {
    let shifted = binary("add", "%product, %one", "!f, !s");
    let scaled = binary("mul", "%x, %product", "!f, !f");
    for (name, last) in [("exp", EXP), ("add", &shifted), ("mul", &scaled)] {
        let ir = equivalent(PASS, &program(0.0, last, "%row"));
        assert_eq!(ops(&ir, "main"), format!("mul {name} reshape pad reshape maximum"));
        assert_untouched(PASS, &ir.to_string());
    }
}

#[test]
fn what_depends_on_the_input_is_left() {
    assert_untouched(PASS, &program(2.0, EXP, "%row"));
    assert_untouched(PASS, &program(0.0, &binary("add", "%product, %x", "!f, !f"), "%row"));
    assert_untouched(PASS, &program(2.0, &binary("div", "%one, %product", "!s, !f"), "%row"));
}

#[test]
fn a_constant_scalar_is_the_bound_anyway() {
    assert_untouched(PASS, &program(0.0, EXP, "%one"));
}
