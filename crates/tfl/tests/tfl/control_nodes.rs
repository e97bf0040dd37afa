//! What a control node may hold.

use tensorkiln_ir::{Registry, text};
use tensorkiln_tfl::DIALECT;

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
