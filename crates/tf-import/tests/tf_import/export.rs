//! Writing GraphDefs, judged by reading them again. `tests/test_graph_def_export.py` at the root
//! runs them in TensorFlow.

use tensorkiln_ir::{Diagnostics, Ir, Registry, text};
use tensorkiln_tf_import::{Selection, read_graph_def, write_graph_def};

fn export(source: &str) -> Result<Vec<u8>, Diagnostics> {
    let registry = Registry::new()
        .with_dialect(&tensorkiln_tf_dialect::DIALECT)
        .with_dialect(&tensorkiln_tf_executor::DIALECT);
    let source = source.replace("F32", "tensor<2xf32>");
    write_graph_def(text::parse(&registry, "in.mlir", &source).unwrap())
}

fn reread(source: &str) -> Ir {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, export(source).unwrap()).unwrap();
    read_graph_def(file.path(), &Selection::default()).unwrap()
}

/// The name and kind of each node.
fn nodes(ir: &Ir) -> Vec<String> {
    let ops = ir.walk(ir.root()).into_iter().filter(|&op| ir.name(op).starts_with("tf."));
    ops.map(|op| format!("{} {}", ir.location(op).name().unwrap(), ir.def(op).short_name()))
        .collect()
}

#[test]
fn names_are_valid_and_distinct() {
    let ir = reread(
        r#"func.func @main(%x: F32) -> F32 attributes {tf.entry_function = {inputs = "a:0", outputs = "b:0"}} {
            %0 = arith.constant dense<1.0> : F32 loc("_é :")
            %1 = "tf.Mul"(%x, %0) : (F32, F32) -> F32 loc("b")
            %2 = "tf.Neg"(%1) : (F32) -> F32 loc("c")
            %3 = "tf.Exp"(%2) : (F32) -> F32 loc("c")
            %4 = "tf.Sin"(%3) : (F32) -> F32 loc("c_0")
            %5 = call @Add(%4) : (F32) -> F32
            return %5 : F32
        }
        func.func private @Add(%x: F32) -> F32 {
            %0 = "tf.Cos"(%x) : (F32) -> F32 loc("arg0")
            return %0 : F32
        }"#,
    );
    let expected =
        ["n____ Const", "b_0 Mul", "c Neg", "c_1 Exp", "c_0 Sin", "b LegacyCall", "arg0_0 Cos"];
    assert_eq!(nodes(&ir), expected);
    assert!(ir.to_string().contains("@Add_function("));
}

#[test]
fn effects_without_outputs_have_a_node_to_run() {
    let source = r#"func.func @check(%holds: tensor<i1>) {
        "tf.Assert"(%holds, %holds) : (tensor<i1>, tensor<i1>) -> ()
        return
    }"#;
    let bytes = export(source).unwrap();
    let node = b"\x0a\x05check\x12\x04NoOp\x1a\x07^Assert";
    assert!(bytes.windows(node.len()).any(|part| part == node));
}

#[test]
fn what_is_no_node_is_refused() {
    for (op, expected) in [
        (r#""tf.AddV2"(%x, %n) : (F32, tensor<i32>) -> F32"#, "'T' would be both f32 and i32"),
        (r#""tf.Qr"(%x) : (F32) -> F32"#, "cannot have 1 outputs"),
        (r#""tf.AsString"(%x) : (F32) -> F32"#, "needs !tf_type.string where this has f32"),
        (r#""tf.AccumulateNV2"(%x) : (F32) -> F32"#, "needs the attribute 'shape'"),
        (r#""tf.Neg"(%x) {k = {}} : (F32) -> F32"#, "in its attribute 'k'"),
        (r#""tf.Neg"(%x) {k = [1, "a"]} : (F32) -> F32"#, "must be of one kind"),
        (r#""tf.Cast"(%x) : (F32) -> tensor<2xi7>"#, "has no type i7"),
        ("arith.constant 1 : i32", "i32 is no tensor"),
        ("builtin.unrealized_conversion_cast %x : F32 to F32", "only tf ops"),
    ] {
        let source = format!(
            "func.func @main(%x: F32, %n: tensor<i32>) {{ %0 = {op} loc(\"odd\") return }}"
        );
        let message = export(&source).unwrap_err().to_string();
        assert!(message.starts_with("node \"odd\"") && message.contains(expected), "{message}");
    }
}

#[test]
fn modules_without_one_graph_are_refused() {
    let custom = r#"(%x: F32) -> F32 { %0 = "tf.Mine"(%x) : (F32) -> F32 return %0 : F32 }"#;
    assert_eq!(nodes(&reread(&format!("func.func @f{custom}"))), ["output_0 Mine"]);
    let named = |ports| {
        format!(
            r#"func.func @main(%x: F32, %y: F32) -> F32
        attributes {{tf.entry_function = {{{ports}}}}} {{ return %y : F32 }}"#
        )
    };
    for (source, expected) in [
        (format!("func.func private @f{custom}"), "no public function"),
        (format!("func.func @f{custom} func.func @g{custom}"), "`signatures` out of f, g"),
        (format!("func.func @main{custom} func.func @g{custom}"), "unknown for a custom op"),
        (
            "func.func @main() { call @f() : () -> () return } func.func private @f()".into(),
            "has no body",
        ),
        (named(r#"inputs = "a,a:0""#), "both called \"a:0\""),
        (named(r#"inputs = "a,b", outputs = "a:1""#), "both fed and computed"),
        (named(r#"outputs = "a:99999999999""#), "no node has an output like"),
    ] {
        let message = export(&source).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn tf1_control_flow_that_lost_an_edge_is_refused() {
    let source = r#"func.func @main(%x: F32, %p: tensor<i1>) -> F32 {
        %result = tf_executor.graph {
            %outer:2 = tf_executor.island wraps "tf.Neg"(%x) : (F32) -> F32
            %next:3 = tf_executor.NextIteration.Source : F32
            %first:2 = tf_executor.Enter %x frame "loop" : F32
            %more:2 = tf_executor.Enter %p frame "loop" constant : tensor<i1>
            %value:3 = tf_executor.Merge %first#0, %next#0 : F32
            %goes_on:2 = tf_executor.LoopCond %more#0 : tensor<i1>
            %switch:3 = tf_executor.Switch %value#0, %goes_on#0 : F32
            %body:2 = tf_executor.island wraps "tf.Mul"(%switch#1, %value#0) : (F32, F32) -> F32
            tf_executor.NextIteration.Sink[%next#1] %body#0 : F32
            %last:2 = tf_executor.Exit %switch#0 : F32
            %branch:3 = tf_executor.Switch %last#0, %p : F32
            %merged:3 = tf_executor.Merge %branch#0, %branch#1 : F32
            tf_executor.fetch %merged#0 : F32
        }
        return %result : F32
    }"#;
    export(source).unwrap();
    for (from, to, expected) in [
        ("#1, %value#0)", "#1, %outer#0)", "inside and outside a loop"),
        ("] %body#0", "] %outer#0", "from outside its loop"),
        ("%branch#0, %branch#1", "%outer#0, %branch#1", "no switch decides on"),
    ] {
        let message = export(&source.replace(from, to)).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn the_order_of_an_unknown_ops_outputs_is_not_guessed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let graph = r#"node { name: "y" op: "f" }
        library { function {
            signature { name: "f" output_arg { name: "out" type: DT_FLOAT } }
            node_def { name: "pair" op: "MyPair" }
            node_def { name: "less" op: "Sub" input: "pair:first:0" input: "pair:second:0" }
            ret { key: "out" value: "less:z:0" }
        } }"#;
    std::fs::write(&file, graph).unwrap();
    let error = read_graph_def(file.path(), &Selection::default()).map(drop).unwrap_err();
    assert!(error.to_string().contains("several named outputs"), "{error}");
}
