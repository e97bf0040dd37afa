//! Between regions and functions.

use crate::{assert_keeps_results, assert_refused, assert_unchanged, run};

pub(crate) const TO_REGIONS: &str = "tf-functional-control-flow-to-regions";
pub(crate) const TO_FUNCTIONS: &str = "tf-region-control-flow-to-functional";

/// A loop around a branch, both of which use values from outside.
const NESTED: &str = r#"
!i = tensor<i32>
func.func @main(%x: !i, %step: !i) -> !i {
    %limit = arith.constant dense<40> : !i
    %r = "tf.WhileRegion"(%x) ({
    ^bb0(%a: !i):
        %goes = "tf.Less"(%a, %limit) : (!i, !i) -> tensor<i1>
        "tf.Yield"(%goes) : (tensor<i1>) -> ()
    }, {
    ^bb0(%a: !i):
        %is_late = "tf.Greater"(%a, %step) : (!i, !i) -> tensor<i1>
        %next = "tf.IfRegion"(%is_late) ({
            %twice = "tf.AddV2"(%a, %a) : (!i, !i) -> !i
            "tf.Yield"(%twice) : (!i) -> ()
        }, {
            %sum = "tf.AddV2"(%a, %step) : (!i, !i) -> !i
            "tf.Yield"(%sum) : (!i) -> ()
        }) {device = "/device:CPU:0", _note, other} : (tensor<i1>) -> !i
        "tf.Yield"(%next) : (!i) -> ()
    }) : (!i) -> !i
    return %r : !i
}"#;

#[test]
fn regions_become_functions_that_take_what_they_captured() {
    let text = run(TO_FUNCTIONS, NESTED).unwrap().to_string();
    assert!(text.contains(r#":2 = "tf.While"(%arg0, %arg1)"#), "{text}");
    assert!(text.contains("_note") && text.contains("CPU:0") && !text.contains("other"), "{text}");
    assert_keeps_results(&format!("{TO_FUNCTIONS},{TO_REGIONS}"), NESTED);
}

#[test]
fn going_to_regions_and_back_makes_no_more_functions() {
    for options in ["", "{allow-passthrough-args}"] {
        let passes = format!("{TO_FUNCTIONS},{TO_REGIONS}{options},{TO_FUNCTIONS},{TO_REGIONS}");
        assert_eq!(assert_keeps_results(&passes, NESTED).matches("func.func").count(), 5);
    }
}

const CALLING_LOOP: &str = r#"
!i = tensor<i32>
func.func @main(%x: !i, %y: !i) -> !i {
    %r:2 = "tf.WhileRegion"(%x, %y) ({
    ^bb0(%a: !i, %b: !i):
        %goes = func.call @is_greater(%b, %a) : (!i, !i) -> tensor<i1>
        "tf.Yield"(%goes) : (tensor<i1>) -> ()
    }, {
    ^bb0(%a: !i, %b: !i):
        %next:2 = func.call @advance(%b, %a) : (!i, !i) -> (!i, !i)
        "tf.Yield"(%next#0, %next#1) : (!i, !i) -> ()
    }) : (!i, !i) -> (!i, !i)
    return %r#0 : !i
}
func.func private @is_greater(%a: !i, %b: !i) -> tensor<i1> {
    %is = "tf.Greater"(%a, %b) : (!i, !i) -> tensor<i1>
    return %is : tensor<i1>
}
func.func private @advance(%a: !i, %b: !i) -> (!i, !i) {
    %sum = "tf.AddV2"(%a, %b) : (!i, !i) -> !i
    return %sum, %b : !i, !i
}"#;

#[test]
fn a_function_that_takes_the_loop_values_in_another_order_is_not_used_directly() {
    let text = assert_keeps_results(&format!("{TO_FUNCTIONS},{TO_REGIONS}"), CALLING_LOOP);
    assert_eq!(text.matches("func.func").count(), 5, "{text}");
}

#[test]
fn what_cannot_change_its_form_is_refused_whole() {
    let swapping = CALLING_LOOP.replace(
        r#""tf.Yield"(%goes) : (tensor<i1>)"#,
        r#""tf.Yield"(%goes, %b, %a) : (tensor<i1>, !i, !i)"#,
    );
    assert_refused(TO_FUNCTIONS, &swapping, "at most its own arguments");

    let functional = run(TO_FUNCTIONS, NESTED).unwrap().to_string();
    let naming = |name| functional.replace("then_branch = @tf.IfRegion_then", name);
    assert_refused(TO_REGIONS, &naming("then_branch = @gone"), "finds no function @gone");
    assert_refused(TO_REGIONS, &naming("then_branch = @tf.WhileRegion_body"), "to 1 result(s)");
}

#[test]
fn a_generator_keeps_its_functions() {
    let source = r#"
    func.func private @step(tensor<i64>) -> tensor<i64>
    func.func @main(%seed: tensor<i64>) {
        %set = "tf.GeneratorDataset"(%seed) {
            init_func = @step, next_func = @step, finalize_func = @step, metadata = "counter"
        } : (tensor<i64>) -> tensor<!tf_type.variant>
        return
    }"#;
    let to_regions = format!("{TO_REGIONS}{{allow-passthrough-args}}");
    assert_eq!(run(&to_regions, source).unwrap().to_string().matches("call @step").count(), 3);
    assert_unchanged(&format!("{to_regions},{TO_FUNCTIONS}"), source);
    assert_unchanged(TO_REGIONS, source);
}
