//! Which operands are copied so that LiteRT does not overwrite them.

use crate::program::{assert_untouched, equivalent, ops};

const PASS: &str = "func.func(tfl-avoid-runtime-faults)";

/// `%shared` is made by `source`, and read both through a reshape by `writer`, and by a sum.
fn program(source: &str, writer: &str) -> String {
    format!(
        r#"!flat = tensor<4xf32>
        func.func @main(%x: !f) -> (!f, !flat) {{
            %shape = arith.constant dense<4> : tensor<1xi32>
            %axes = arith.constant dense<[0, 1]> : tensor<2xi32>
            %own = "tfl.sin"(%x) : (!f) -> !f
            %shared = {source}
            %sum = "tfl.sum"(%shared, %axes) {{keep_dims = false}} : (!f, tensor<2xi32>) -> tensor<f32>
            %view = "tfl.reshape"(%shared, %shape) : (!f, tensor<1xi32>) -> !flat
            %written = {writer}
            %last = "tfl.neg"(%written) : (!flat) -> !flat
            return %x, %last : !f, !flat
        }}"#
    )
}

const IN_PLACE: &str = r#"tfl.add %own, %x {fused_activation_function = "NONE"} : !f"#;
const SOFTMAX: &str = r#""tfl.softmax"(%view) {beta = 1.0 : f32} : (!flat) -> !flat"#;

#[test]
fn a_view_of_a_tensor_that_has_no_buffer_of_its_own_is_copied() {
    let ir = equivalent(PASS, &program(IN_PLACE, SOFTMAX));
    assert_eq!(ops(&ir, "main"), "sin add sum reshape maximum softmax neg");
    assert_untouched(PASS, &ir.to_string());
}

#[test]
fn the_runtime_counts_the_readers_of_an_owner() {
    for source in [r#""tfl.cos"(%own) : (!f) -> !f"#, &IN_PLACE.replace("%own", "%x")] {
        assert_untouched(PASS, &program(source, SOFTMAX));
    }
}

#[test]
fn most_kernels_overwrite_nothing() {
    assert_untouched(PASS, &program(IN_PLACE, r#""tfl.tanh"(%view) : (!flat) -> !flat"#));
}

#[test]
fn a_kernel_that_waits_for_all_readers_may_overwrite() {
    let divide = r#"tfl.div(%view, %sum) {fused_activation_function = "NONE"} : (!flat, tensor<f32>) -> !flat"#;
    assert_untouched(PASS, &program(IN_PLACE, divide));
}
