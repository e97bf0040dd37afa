//! Shape inference, with and without TensorFlow's assumptions.

use tensorkiln_ir::Diagnostics;
use tensorkiln_tf_dialect::passes::infer_as_tensorflow;

use crate::{assert_keeps_results, assert_unchanged, run};

const PROVE: &str = "tf-refine-types";

fn assuming_within(rounds: i64, source: &str) -> Result<String, Diagnostics> {
    let mut ir = run("", source)?;
    let root = ir.root();
    let before = ir.to_string();
    let outcome = infer_as_tensorflow(&mut ir, root, rounds, &mut |_, _| None);
    assert!(outcome.is_ok() || ir.to_string() == before);
    outcome.and(ir.verify()).map(|()| ir.to_string())
}

fn assuming(source: &str) -> String {
    assuming_within(10, source).unwrap()
}

fn proving(source: &str) -> String {
    run(PROVE, source).unwrap().to_string()
}

/// What the first function returns.
fn returned(text: &str) -> &str {
    text.split_once(") -> ").unwrap().1.split_once(" {").unwrap().0
}

#[test]
fn shapes_pass_through_calls_and_shape_arithmetic() {
    let source = r#"
    func.func @main(%x: tensor<?x4x6xf32>) -> tensor<*xf32> {
        %y = "tf.PartitionedCall"(%x) {f = @swap} : (tensor<?x4x6xf32>) -> tensor<*xf32>
        %strict = tensor.cast %y : tensor<*xf32> to tensor<*xf32>
        return %y : tensor<*xf32>
    }
    func.func private @swap(%x: tensor<*xf32>) -> tensor<*xf32> {
        %order = arith.constant dense<[2, 0, 1]> : tensor<3xi32>
        %shape = "tf.Shape"(%x) : (tensor<*xf32>) -> tensor<*xi32>
        %swapped = "tf.Gather"(%shape, %order) : (tensor<*xi32>, tensor<3xi32>) -> tensor<*xi32>
        %y = "tf.Reshape"(%x, %swapped) : (tensor<*xf32>, tensor<*xi32>) -> tensor<*xf32>
        return %y : tensor<*xf32>
    }"#;
    let text = proving(source);
    assert_eq!(returned(&text), "tensor<6x?x4xf32>");
    assert_eq!(text.matches("tf.Cast").count(), 1, "{text}");

    // Another caller might pass anything.
    let public = source.replace("private", "");
    assert_eq!(returned(&proving(&public)), "tensor<?x?x?xf32>");
    assert_eq!(returned(&assuming(&public)), "tensor<6x?x4xf32>");
    assert!(assuming_within(1, source).unwrap_err().to_string().contains("max-iterations"));
}

const RESHAPING: &str = r#"
!any = tensor<*xf32>
!sizes = tensor<2xi32>
func.func @main(%x: tensor<6xf32>) -> !any {
    %tall = arith.constant dense<[3, 2]> : !sizes
    %wide = arith.constant dense<[2, 3]> : !sizes
    %y:2 = "tf.PartitionedCall"(%x, %tall) {f = @fold} : (tensor<6xf32>, !sizes) -> (!any, !sizes)
    // MORE
    %z = "tf.Reshape"(%x, %y#1) : (tensor<6xf32>, !sizes) -> !any
    return %z : !any
}
func.func private @fold(%x: !any, %sizes: !sizes) -> (!any, !sizes) {
    %y = "tf.Reshape"(%x, %sizes) : (!any, !sizes) -> !any
    return %y, %sizes : !any, !sizes
}"#;

#[test]
fn a_constant_passes_through_a_function_only_for_its_only_caller() {
    assert_eq!(returned(&assert_keeps_results(PROVE, RESHAPING)), "tensor<3x2xf32>");
    let again = r#"%w:2 = "tf.PartitionedCall"(%x, %wide) {f = @fold} : (tensor<6xf32>, !sizes) -> (!any, !sizes)"#;
    let text = assert_keeps_results(PROVE, &RESHAPING.replace("// MORE", again));
    assert_eq!(returned(&text), "tensor<?x?xf32>");
    assert!(text.contains("@fold(%arg0: tensor<6xf32>"), "{text}");

    let unlike = r#"%w:2 = "tf.PartitionedCall"(%y#0, %wide) {f = @fold} : (!any, !sizes) -> (!any, !sizes)"#;
    assert!(assuming(&RESHAPING.replace("// MORE", unlike)).contains("@fold(%arg0: tensor<*xf32>"));
}

#[test]
fn a_function_that_a_call_only_mentions_gets_nothing() {
    let source = RESHAPING.replace("f = @fold", "f = @fold, _note = @other")
        + "func.func private @other(%a: !any, %b: !any, %c: !any) { return }";
    assert!(assuming(&source).contains("@other(%arg0: tensor<*xf32>"));
}

#[test]
fn a_deep_or_endless_chain_of_calls_settles() {
    let function = |(at, callee): (usize, usize)| {
        format!(
            r#"func.func private @f{at}(%x: tensor<*xf32>) -> tensor<*xf32> {{
                %y = "tf.PartitionedCall"(%x) {{f = @f{callee}}} : (tensor<*xf32>) -> tensor<*xf32>
                %z = "tf.Abs"(%x) : (tensor<*xf32>) -> tensor<*xf32>
                return %z : tensor<*xf32>
            }}"#
        )
    };
    let main = function((0, 1)).replacen("*", "3", 1).replace("(tensor<*", "(tensor<3");
    let source: String = (1..=2000).rev().map(|at| function((at, (at + 1).min(2000)))).collect();
    for infer in [proving, assuming] {
        let text = infer(&format!("{source}{main}"));
        assert!(text.contains("@f1999(%arg0: tensor<3xf32>) -> tensor<3xf32>"));
    }
}

/// Doubles the rows of a matrix until there are 8.
const GROWING: &str = r#"
!any = tensor<*xf32>
!i = tensor<i32>
func.func @main(%x: tensor<2x3xf32>) -> !any {
    %zero = arith.constant dense<0> : !i
    %enough = arith.constant dense<24> : !i
    %y = "tf.WhileRegion"(%x) ({
    ^bb0(%rows: !any):
        %size = "tf.Size"(%rows) : (!any) -> !i
        %goes = "tf.Less"(%size, %enough) : (!i, !i) -> tensor<i1>
        "tf.Yield"(%goes) : (tensor<i1>) -> ()
    }, {
    ^bb0(%rows: !any):
        %more = "tf.ConcatV2"(%rows, %rows, %zero) : (!any, !any, !i) -> !any
        "tf.Yield"(%more) : (!any) -> ()
    }) : (tensor<2x3xf32>) -> !any
    return %y : !any
}"#;

#[test]
fn a_loop_is_assumed_to_keep_its_shapes_unless_it_says_otherwise() {
    assert_eq!(returned(&assert_keeps_results(PROVE, GROWING)), "tensor<?x3xf32>");
    assert_eq!(returned(&assuming(GROWING)), "tensor<2x3xf32>");
    let saying = GROWING.replace("}) :", "}) {shape_invariant} :");
    assert_eq!(returned(&assuming(&saying)), "tensor<*xf32>");
}

#[test]
fn a_list_is_assumed_to_hold_what_it_is_given_if_that_is_all_alike() {
    let source = |second: &str, more: &str| {
        format!(
            r#"!list = tensor<!tf_type.variant<tensor<*xf32>>>
            !sizes = tensor<2xi32>
            func.func @main(%a: tensor<5x2xf32>, %b: tensor<{second}xf32>, %n: tensor<i32>) -> tensor<*xf32> {{
                %sizes = arith.constant dense<[-1, 2]> : !sizes
                %0 = "tf.TensorListReserve"(%sizes, %n) : (!sizes, tensor<i32>) -> !list
                %1 = "tf.TensorListPushBack"(%0, %a) : (!list, tensor<5x2xf32>) -> !list
                %2 = "tf.TensorListSetItem"(%1, %n, %b) : (!list, tensor<i32>, tensor<{second}xf32>) -> !list
                {more}
                %y = "tf.TensorListStack"(%2, %sizes) : (!list, !sizes) -> tensor<*xf32>
                return %y : tensor<*xf32>
            }}"#
        )
    };
    assert_eq!(returned(&assuming(&source("5x2", ""))), "tensor<?x5x2xf32>");
    for (second, more) in [("4x2", ""), ("?x2", ""), ("5x2", r#""tf.Unknown"(%1) : (!list) -> ()"#)]
    {
        assert_eq!(returned(&assuming(&source(second, more))), "tensor<?x?x2xf32>");
    }
    assert_unchanged(PROVE, &source("5x2", ""));
}

#[test]
fn a_variable_is_assumed_to_hold_what_it_is_given() {
    let source = r#"
    !v = tensor<!tf_type.resource<tensor<*xf32>>>
    func.func @main(%x: tensor<3xf32>) -> tensor<*xf32> {
        %v = "tf.VarHandleOp"() {shared_name = "v"} : () -> !v
        %before = "tf.ReadVariableOp"(%v) : (!v) -> tensor<*xf32>
        "tf.AssignVariableOp"(%v, %x) : (!v, tensor<3xf32>) -> ()
        return %before : tensor<*xf32>
    }"#;
    assert_eq!(returned(&assuming(source)), "tensor<3xf32>");
    assert_unchanged(PROVE, source);
}

#[test]
fn a_function_that_a_dataset_maps_takes_its_elements() {
    let source = r#"
    !set = tensor<!tf_type.variant>
    func.func @main(%all: !set, %count: tensor<i64>) {
        %some = "tf.TakeDataset"(%all, %count) {output_shapes = [#tf_type.shape<7x?>], output_types = [f32]}
            : (!set, tensor<i64>) -> !set
        %mapped = "tf.MapDataset"(%some, %count) {f = @each} : (!set, tensor<i64>) -> !set
        return
    }
    func.func private @each(%element: tensor<*xf32>, %count: tensor<*xi64>) {
        return
    }"#;
    assert!(proving(source).contains("@each(%arg0: tensor<7x?xf32>, %arg1: tensor<i64>)"));
}

#[test]
fn windows_and_slices_of_xla_have_shapes() {
    let source = |op: &str| {
        format!(
            r#"!x = tensor<9x5xf32>
            !v = tensor<2xi32>
            func.func @main(%x: !x, %zero: tensor<f32>, %starts: tensor<6x1xi32>) -> tensor<*xf32> {{
                %ones = arith.constant dense<1> : !v
                %sizes = arith.constant dense<[1, 4]> : !v
                %steps = arith.constant dense<[2, 1]> : !v
                %pads = arith.constant dense<[[0, 0], [1, 2]]> : tensor<2x2xi32>
                %y = {op} -> tensor<*xf32>
                return %y : tensor<*xf32>
            }}
            func.func private @first(%a: tensor<*xf32>, %b: tensor<*xf32>) -> tensor<*xf32> {{
                return %a : tensor<*xf32>
            }}"#
        )
    };
    let text = proving(&source(
        r#""tf.XlaReduceWindow"(%x, %zero, %sizes, %steps, %ones, %ones, %pads) {computation = @first}
        : (!x, tensor<f32>, !v, !v, !v, !v, tensor<2x2xi32>)"#,
    ));
    assert_eq!(returned(&text), "tensor<5x5xf32>");
    assert!(text.contains("@first(%arg0: tensor<f32>, %arg1: tensor<f32>)"), "{text}");

    // The slice's first axis goes, its second comes first, and a start runs along the last axis.
    let gather = |numbers: &str| {
        let op = r#""tf.XlaGather"(%x, %starts, %sizes)"#;
        source(&format!(r#"{op} {{dimension_numbers = "{numbers}"}} : (!x, tensor<6x1xi32>, !v)"#))
    };
    assert_eq!(returned(&proving(&gather(r"\0A\01\00\12\01\00\20\01"))), "tensor<4x6xf32>");
    assert_unchanged(PROVE, &gather(r"\FF"));
}

#[test]
fn a_quantized_value_is_refined_unless_that_needs_a_cast() {
    let source = r#"
    !known = tensor<2x3x!quant.uniform<i8:f32, 0.5>>
    !any = tensor<*x!quant.uniform<i8:f32, 0.5>>
    func.func @main(%x: !known) -> !any {
        %y = "tf.Pack"(%x, %x) : (!known, !known) -> !any
        // MORE
        return %y : !any
    }
    func.func private @strict(!any)"#;
    assert!(returned(&proving(source)).starts_with("tensor<2x2x3x!quant"));
    assert_unchanged(PROVE, &source.replace("// MORE", "call @strict(%y) : (!any) -> ()"));
}
