//! Which reads, slices and regions are rewritten for the runtime's sake, and that once is enough.

use crate::program::{after, assert_untouched, equivalent, ops};

const PASS: &str = "func.func(tfl-avoid-runtime-faults)";

/// The ops after the pass, which must have nothing left to do.
fn mended(source: &str) -> String {
    let ir = after(PASS, source);
    assert_untouched(PASS, &ir.to_string());
    ops(&ir, "main")
}

fn product_of_read(rhs: &str, second_result: &str) -> String {
    format!(
        r#"!r = tensor<!tf_type.resource>
        func.func @main(%x: !f) -> (!f, !f) {{
          %handle = "tfl.var_handle"() {{container = "", shared_name = "v"}} : () -> !r
          %read = "tfl.read_variable"(%handle) : (!r) -> !f
          %product = tfl.mul %read, {rhs} {{fused_activation_function = "NONE"}} : !f
          return %product, {second_result} : !f, !f
        }}"#
    )
}

#[test]
fn a_variable_is_read_again_only_if_one_op_alone_has_it_twice() {
    let twice = mended(&product_of_read("%read", "%x"));
    assert_eq!(twice, "var_handle read_variable read_variable mul");
    assert_untouched(PASS, &product_of_read("%x", "%x"));
    assert_untouched(PASS, &product_of_read("%read", "%read"));
}

fn slice_up_to_row_0(end_mask: i32, rows: usize) -> String {
    format!(
        r#"!list = tensor<2xi32>
        func.func @main(%x: !f) -> tensor<{rows}x2xf32> {{
          %begin = arith.constant dense<0> : !list
          %end = arith.constant dense<[0, 2]> : !list
          %strides = arith.constant dense<1> : !list
          %y = "tfl.strided_slice"(%x, %begin, %end, %strides) {{begin_mask = 0 : i32,
            end_mask = {end_mask} : i32, ellipsis_mask = 0 : i32, new_axis_mask = 0 : i32,
            shrink_axis_mask = 0 : i32}} : (!f, !list, !list, !list) -> tensor<{rows}x2xf32>
          return %y : tensor<{rows}x2xf32>
        }}"#
    )
}

#[test]
fn a_slice_gets_a_longer_stride_only_if_it_really_ends_at_0() {
    let empty = slice_up_to_row_0(0, 0);
    assert!(equivalent(PASS, &empty).to_string().contains("dense<[2, 1]>"));
    assert_eq!(mended(&empty), "strided_slice");
    assert_untouched(PASS, &slice_up_to_row_0(1, 2));
}

fn branch_that_reduces(reduction: &str, length: &str) -> String {
    format!(
        r#"!i = tensor<i32>
        !x = tensor<{length}xi32>
        func.func @main(%x: !x, %flag: tensor<i1>) -> !i {{
          %zero = arith.constant dense<0> : !i
          %y = "tfl.if"(%flag) ({{
            %reduced = "tfl.{reduction}"(%x, %zero) {{keep_dims = false}} : (!x, !i) -> !i
            "tfl.yield"(%reduced) : (!i) -> ()
          }}, {{
            "tfl.yield"(%zero) : (!i) -> ()
          }}) : (tensor<i1>) -> !i
          return %y : !i
        }}"#
    )
}

#[test]
fn a_branch_waits_only_if_some_size_would_fail_it() {
    assert_eq!(mended(&branch_that_reduces("arg_max", "?")), "if shape cast reshape arg_max");
    assert_untouched(PASS, &branch_that_reduces("arg_max", "3"));
    assert_untouched(PASS, &branch_that_reduces("sum", "?"));
}
