//! Control nodes, and the passes that add and remove them.

use tensorkiln_ir::{Registry, text};
use tensorkiln_tfl::{ControlNode, DIALECT};

use crate::program::*;

const PIN: &str = "tfl-pin-ops-with-side-effects";
const COUNTER: &str = r#"!h = tensor<!tf_type.resource>
func.func @main(%x: !f) -> (!f, !h) {
    %h = "tfl.var_handle"() {shared_name = "v"} : () -> !h
    %0 = "tfl.abs"(%x) : (!f) -> !f
    "tfl.assign_variable"(%h, %0) : (!h, !f) -> ()
    %1 = "tfl.read_variable"(%h) : (!h) -> !f
    return %1, %h : !f, !h
}"#;

#[test]
fn each_op_with_an_effect_waits_for_the_one_before() {
    let ir = after(PIN, COUNTER);
    let expected =
        "control_node var_handle abs control_node assign_variable control_node read_variable";
    assert_eq!(ops(&ir, "main"), expected);
    let nodes = ir.walk(ir.root()).into_iter().filter(|&op| ir.is::<ControlNode>(op));
    nodes.fold(None, |token, node| {
        assert_eq!(ir.operands(node), Vec::from_iter(token));
        ir.results(node).last().copied()
    });
}

#[test]
fn pinning_can_be_printed_and_undone_but_not_repeated() {
    let pinned = after(PIN, COUNTER).to_string();
    assert!(pinned.contains(" controls \"tfl.read_variable\""), "{pinned}");
    assert_eq!(after("tfl-unpin-ops", &pinned).to_string(), parse(COUNTER).to_string());
    assert!(refusal(PIN, &pinned).contains("pinned already"));
}

#[test]
fn a_node_holds_one_op_and_only_nodes_take_its_token() {
    for (body, expected) in [
        (r#"%t = tfl.control_node { "tfl.yield"() : () -> () }"#, "needs one op"),
        (
            r#"%t = tfl.control_node controls "tfl.a"() : () -> ()  "tfl.b"(%t) : (!tfl.control) -> ()"#,
            "no control node",
        ),
    ] {
        let source = format!("func.func @f() {{ {body} return }}");
        let errors =
            text::parse(&Registry::new().with_dialect(&DIALECT), "-", &source).unwrap_err();
        assert!(errors.to_string().contains(expected), "{errors}");
    }
}
