//! `tfl-optimize-functional-ops` and `tfl-while-loop-outline`.

use super::*;

const OPTIMIZE: &str = "tfl-optimize-functional-ops";
const OUTLINE: &str = "tfl-while-loop-outline";

/// `@main` applies a branch to its operand, and `@twice` holds one of its own.
fn branching(condition: &str, then: &str, more: &str) -> String {
    format!(
        r#"func.func @main(%x: !v, %open: !b) -> !v {{
            %yes = arith.constant dense<true> : !b
            %no = "tf.LogicalNot"(%yes) : (!b) -> !b
            %y = "tf.If"({condition}, %x) {{then_branch = @{then}, else_branch = @negate, is_stateless = false}} : (!b, !v) -> !v
            return %y : !v
        }}
        func.func private @negate(%x: !any) -> !any {{
            %y = "tf.Neg"(%x) : (!any) -> !any
            return %y : !any
        }}
        func.func private @twice(%x: !any) -> !any {{
            %no = arith.constant dense<false> : !b
            %0 = call @negate(%x) : (!any) -> !any
            %1 = "tf.If"(%no, %0) {{then_branch = @twice, else_branch = @negate, is_stateless = true}} : (!b, !any) -> !any
            return %1 : !any
        }}
        {more}"#
    )
}

#[test]
fn a_known_branch_is_inlined_with_the_same_results() {
    for (condition, branches) in [("%yes", 0), ("%no", 0), ("%open", 1)] {
        let source = branching(condition, "twice", "");
        assert_eq!(after(OPTIMIZE, &source).to_string().matches("tf.If").count(), branches);
        let regions = "tf-functional-control-flow-to-regions";
        assert_eq!(
            results(&after(&format!("{OPTIMIZE},{regions}"), &source)),
            results(&after(regions, &source))
        );
    }
}

#[test]
fn a_function_keeps_its_result_types_only_for_a_call() {
    let caller = "func.func @outer(%x: !v, %c: !b) -> !v { %y = call @main(%x, %c) : (!v, !b) -> !v return %y : !v }";
    for (more, result) in [("", "tensor<*xf32>"), (caller, "tensor<2xf32>")] {
        let ir = after(OPTIMIZE, &branching("%no", "twice", more));
        assert_eq!(Func::signature(&ir, Func::all_public(&ir)[0]).1[0].to_string(), result);
    }
}

#[test]
fn endless_recursion_stays_a_branch() {
    let source = branching("%yes", "twice", "").replace("dense<false>", "dense<true>");
    assert_eq!(after(OPTIMIZE, &source).to_string().matches("tf.If").count(), 2);
}

#[test]
fn an_unused_branch_goes_unless_it_may_have_an_effect() {
    let noisy =
        r#"func.func private @noisy(%x: !any) -> !any { "tf.Beep"() : () -> () return %x : !any }"#;
    for (then, is_stateless, stays) in
        [("negate", "false", false), ("noisy", "true", false), ("noisy", "false", true)]
    {
        let source = branching("%open", then, noisy)
            .replace("return %y : !v", "return %x : !v")
            .replace("is_stateless = false", &format!("is_stateless = {is_stateless}"));
        assert_eq!(after(OPTIMIZE, &source).to_string().contains("tf.If"), stays);
    }
}

/// The inner loop uses an argument, a constant and a value of the outer loop.
const NESTED: &str = r#"func.func @main(%limit: !i, %x: !v) -> tensor<?xf32> {
    %zero = arith.constant dense<0> : !i
    %one = arith.constant dense<1> : !i
    %r:2 = "tfl.while"(%zero, %x) ({
    ^bb0(%at: !i, %sum: tensor<?xf32>):
        %goes = tfl.less(%at, %limit) : (!i, !i) -> !b
        "tfl.yield"(%goes) : (!b) -> ()
    }, {
    ^bb0(%at: !i, %sum: tensor<?xf32>):
        %s:2 = "tfl.while"(%zero, %sum) ({
        ^bb0(%step: !i, %y: tensor<?xf32>):
            %goes = tfl.less_equal(%step, %at) : (!i, !i) -> !b
            "tfl.yield"(%goes) : (!b) -> ()
        }, {
        ^bb0(%step: !i, %y: tensor<?xf32>):
            %next = tfl.add %step, %one {fused_activation_function = "NONE"} : !i
            %more = tfl.add(%y, %x) {fused_activation_function = "NONE"} : (tensor<?xf32>, !v) -> !v
            "tfl.yield"(%next, %more) : (!i, !v) -> ()
        }) : (!i, tensor<?xf32>) -> (!i, tensor<?xf32>) loc("inner")
        "tfl.yield"(%s#0, %s#1) : (!i, tensor<?xf32>) -> ()
    }) : (!i, !v) -> (!i, tensor<?xf32>)
    return %r#1 : tensor<?xf32>
}"#;

#[test]
fn outlined_loops_give_the_same_results() {
    let text = after(OUTLINE, NESTED).to_string();
    for expected in
        ["private @inner_cond(", "private @tfl.while_body(", "\"tfl.cast\"", ":4 = \"tfl.while\""]
    {
        assert!(text.contains(expected), "{text}");
    }
    let runnable = after(&format!("{OUTLINE},tfl-legalize-control-flow"), NESTED);
    assert_eq!(results(&runnable), results(&parse(NESTED)));
}

#[test]
fn an_operand_that_is_left_out_is_not_carried() {
    let source = NESTED
        .replace("%one =", "%none = \"tfl.no_value\"() {value} : () -> none\n%one =")
        .replace("%next =", "\"tfl.log_it\"(%none) : (none) -> ()\n%next =");
    let text = after(OUTLINE, &source).to_string();
    assert!(text.contains("log_it") && !text.contains(": none"), "{text}");
}

#[test]
fn outlining_twice_changes_nothing_more() {
    assert_untouched(OUTLINE, &after(OUTLINE, NESTED).to_string());
}

#[test]
fn a_malformed_loop_stops_all_outlining() {
    let source = NESTED.replace(r#"(%s#0, %s#1) : (!i, tensor<?xf32>)"#, "(%s#0) : (!i)");
    assert!(refusal(OUTLINE, &source).contains("values that it carries"));
}
