//! The syntax and the verifier of the `tfg` dialect, and its conversion.

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::text::{self, PrintOptions};
use tensorkiln_ir::{Diagnostics, Ir, Registry};
use tensorkiln_tf_executor::tfg;

fn parse(source: &str) -> Result<Ir, Diagnostics> {
    let dialects =
        [&tensorkiln_tf_dialect::DIALECT, &tensorkiln_tf_executor::DIALECT, &tfg::DIALECT];
    text::parse(
        &dialects.into_iter().fold(Registry::new(), Registry::with_dialect),
        "g.mlir",
        source,
    )
}

const MODULE: &str = r#"module {
  tfg.graph #tf_type.version<producer = 40, min_consumer = 2, bad_consumers = [7, 9]> {
    %Merge:2, %ctl = Merge(%Enter, %NextIteration) name("a\22b") : (tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<i32>)
    %Enter, %ctl_0 = Enter(%Placeholder) {frame_name = "loop"} : (tensor<f32>) -> (tensor<f32>)
    %Placeholder, %ctl_1 = Placeholder device("/job:a") assigned_device("/cpu:1") : () -> (tensor<f32>)
    %NextIteration, %ctl_2 = NextIteration(%halve) [%ctl] : (tensor<f32>) -> (tensor<f32>)
    %halve, %ctl_3 = halve(%Merge#0, %Merge#1) : (tensor<f32>, tensor<i32>) -> (tensor<f32>)
    %ctl_4 = NoOp [%ctl_0, %ctl_3]
  }
  tfg.func private @halve(%x: tensor<f32> {tf.kept, tfg.name = "x"}, %arg: tensor<i32>) -> (tensor<f32> {tfg.name = "y"}) attributes {is_stateful} {
    %Merge:2, %ctl = Merge(%x) [%arg.ctl] : (tensor<f32>) -> (tensor<f32>, tensor<i32>)
    %ctl_0 = Log2(%arg) [%x.ctl] device("/gpu:2") : tensor<i32>
    return(%Merge#0) [%ctl_0 {tfg.name = "logged"}, %x.ctl] : tensor<f32>
  }
}
"#;

#[test]
fn both_forms_round_trip() {
    let ir = parse(MODULE).unwrap();
    assert_eq!(ir.to_string(), MODULE);
    for generic in [false, true] {
        let mut options = PrintOptions::default();
        options.generic = generic;
        options.locations = true;
        let printed = text::print(&ir, ir.root(), &options);
        let reread = parse(&printed).unwrap();
        assert_eq!(text::print(&reread, reread.root(), &options), printed);
        assert_eq!(reread.to_string(), MODULE);
    }
}

#[test]
fn nodes_become_islands_in_the_order_of_their_edges() {
    let mut ir = parse(MODULE).unwrap();
    Pipeline::of(&[&tfg::LEGALIZE]).run(&mut ir).unwrap();
    let printed = ir.to_string();
    let mut rest = printed.as_str();
    for expected in [
        "bad_consumers = [7 : i32, 9 : i32], min_consumer = 2 : i32, producer = 40 : i32",
        "func.func @main()",
        r#"device = "/job:a/device:CPU:0""#,
        "tf_executor.Enter",
        "tf_executor.NextIteration.Source",
        "tf_executor.Merge",
        "\"tf.LegacyCall\"",
        "tf_executor.NextIteration.Sink",
        "private @halve(%arg0: tensor<f32> {tf.kept}, %arg1: tensor<i32>) -> tensor<f32> attributes",
        "tf_executor.Merge %arg0 :",
        r#"island wraps "tf.Log2"(%arg1) {device = "/device:GPU:2"}"#,
        "tf_executor.fetch %1#0, %2 :",
    ] {
        rest = rest.split_once(expected).unwrap_or_else(|| panic!("{expected} in {printed}")).1;
    }
}

#[test]
fn malformed_text_is_refused() {
    for (from, to, expected) in [
        ("Enter(%Placeholder)", "Enter(%other)", "g.mlir:4:28: %other#0 is never defined"),
        ("%ctl_4 =", "%ctl_3 =", "%ctl_3, before this, is defined twice"),
        ("%ctl_4 =", "%a, %b =", "has 1 result(s), but 2 are named"),
        ("[%ctl_0, %ctl_3]", "[%Enter]", "is used as !tf_type.control, but is tensor<f32>"),
        ("Log2(%arg)", "Log2(%arg, %x)", "2 operands, but 1 types"),
        ("producer = 40, ", "", "#tf_type.version<producer"),
        ("-> (tensor<f32> {", "-> (tensor<i8> {", "but returns [tensor<f32>]"),
        ("= NoOp [%ctl_0, %ctl_3]", "= \"tfg.NoOp\"() : () -> i1", "needs one control"),
        ("%ctl_4 = NoOp", "return", "must end a tfg.func"),
    ] {
        let message = parse(&MODULE.replace(from, to)).unwrap_err().to_string();
        assert!(message.contains(expected), "{to}: {message}");
    }
}

#[test]
fn what_cannot_be_converted_is_left_as_it_was() {
    for (from, to, expected) in [
        ("/gpu:2", "gpu", "g.mlir:12:14: 'tfg.Log2' op has the malformed device \"gpu\""),
        ("private @", "generic @", "is generic over types"),
        ("= NextIteration", "= Identity", "a cycle that has no NextIteration"),
        ("{frame_name = \"loop\"}", "", "frame_name"),
        ("module {", "module { func.func private @main()", "defines @main twice"),
        ("module {", "module { %0 = arith.constant 1 : i8", "has no place in a tf_executor graph"),
    ] {
        let mut ir = parse(&MODULE.replace(from, to)).unwrap();
        let before = ir.to_string();
        let message = Pipeline::of(&[&tfg::LEGALIZE]).run(&mut ir).unwrap_err().to_string();
        assert!(message.contains(expected), "{to}: {message}");
        assert_eq!(ir.to_string(), before);
    }
}

#[test]
fn the_nodes_of_a_function_stand_in_any_order_too() {
    let mut ir = parse(&MODULE.replace("Merge(%x) [%arg.ctl]", "Merge(%x) [%ctl_0]")).unwrap();
    Pipeline::of(&[&tfg::LEGALIZE]).run(&mut ir).unwrap();
    let printed = ir.to_string();
    assert!(printed.find("tf.Log2").unwrap() < printed.find("Merge %arg0").unwrap(), "{printed}");
}
