//! The passes that add and remove control nodes.

use tensorkiln_tfl::ControlNode;

use super::*;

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
