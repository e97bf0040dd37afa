//! The syntax, the verifier and the passes of the `tf_executor` dialect.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::text::{self, PrintOptions};
use tensorkiln_ir::{Diagnostics, Interpreter, Ir, Registry};

fn registry() -> Registry {
    Registry::new()
        .with_dialect(&tensorkiln_tf_dialect::DIALECT)
        .with_dialect(&tensorkiln_tf_executor::DIALECT)
}

fn run(pipeline: &str, source: &str) -> Result<Ir, Diagnostics> {
    let mut ir = text::parse(&registry(), "graph.mlir", source)?;
    Pipeline::parse(&registry(), pipeline).unwrap().run(&mut ir).map(|()| ir)
}

fn count(ir: &Ir, name: &str) -> usize {
    ir.walk(ir.root()).into_iter().filter(|&op| ir.name(op) == name).count()
}

const EVERY_OP: &str = r#"module {
  func.func @f(%arg0: tensor<f32>, %arg1: tensor<i1>, %arg2: tensor<i32>) -> tensor<f32> {
    %0 = tf_executor.graph {
      %1 = tf_executor.ControlTrigger
      %2:3 = tf_executor.NextIteration.Source : tensor<f32> {device = "cpu"}
      %3:2 = tf_executor.Enter %arg0, %1 frame "a\22b" parallel_iterations 3 constant : tensor<f32>
      %4:3 = tf_executor.Merge %3#0, %2#0, %1 : tensor<f32>
      %5:2 = tf_executor.LoopCond %arg1 : tensor<i1>
      %6:3 = tf_executor.Switch %4#0, %5#0 : tensor<f32>
      %7:2 = tf_executor.island(%6#2) wraps "tf.Neg"(%6#1) : (tensor<f32>) -> tensor<f32>
      tf_executor.NextIteration.Sink[%2#1] %7#0, %7#1 : tensor<f32>
      %8:2 = tf_executor.Exit %6#0 : tensor<f32>
      %9:3 = tf_executor._SwitchN %arg0, %arg2 of 2 (%1) : tensor<f32>
      %10:3 = tf_executor.Merge %9#0 : (tensor<f32>) -> (tensor<*xf32>, tensor<i32>, !tf_executor.control)
      %11 = tf_executor.island {
        "tf.Unknown"(%10#0) : (tensor<*xf32>) -> ()
        "tf.NoOp"() : () -> ()
        tf_executor.yield
      }
      tf_executor.fetch %8#0, %1 : tensor<f32>, !tf_executor.control
    }
    return %0 : tensor<f32>
  }
}
"#;

#[test]
fn every_op_round_trips_in_both_forms() {
    let ir = run("", EVERY_OP).unwrap();
    assert_eq!(ir.to_string(), EVERY_OP);
    assert!(tensorkiln_tf_executor::DIALECT.op_defs().all(|def| count(&ir, def.name()) > 0));
    let mut generic = PrintOptions::default();
    generic.generic = true;
    assert_eq!(run("", &text::print(&ir, ir.root(), &generic)).unwrap().to_string(), EVERY_OP);
}

#[test]
fn pruning_follows_back_edges_and_spares_what_it_is_told_to() {
    let pruned = run("tf-executor-graph-pruning", EVERY_OP).unwrap();
    assert_eq!(
        ["tf.Neg", "tf.Unknown", "tf_executor._SwitchN"].map(|name| count(&pruned, name)),
        [1, 0, 0]
    );
    let spared =
        run("tf-executor-graph-pruning{ops-to-preserve=tf.Other,tf.Unknown}", EVERY_OP).unwrap();
    assert_eq!(spared.to_string(), EVERY_OP);
    let whole_graph = EVERY_OP.replace("@f", "@main");
    assert_eq!(run("tf-executor-graph-pruning", &whole_graph).unwrap().to_string(), whole_graph);
}

#[test]
fn dataflow_ops_stop_coarsening_and_conversion() {
    assert_eq!(
        count(&run("tf-executor-island-coarsening", EVERY_OP).unwrap(), "tf_executor.island"),
        3
    );
    let errors = run("tf-executor-to-functional-conversion", EVERY_OP).unwrap_err();
    assert_eq!(errors.as_slice().len(), 10);
}

#[test]
fn malformed_graphs_are_refused() {
    for (right, wrong, expected) in [
        (
            "%1 = tf_executor.ControlTrigger",
            "%1 = \"tf.Trigger\"() : () -> !tf_executor.control",
            "outside an island",
        ),
        ("tf_executor.NextIteration.Sink[%2#1] %7#0, %7#1 : tensor<f32>", "", "used by one sink"),
        (
            "%8#0, %1 : tensor<f32>, !tf_executor.control",
            "%8#0, %1, %8#0 : tensor<f32>, !tf_executor.control, tensor<f32>",
            "data after a control",
        ),
        (
            "%6#0 : tensor<f32>",
            "%arg2 : (tensor<i32>) -> (tensor<f32>, !tf_executor.control)",
            "cannot pass tensor<i32>",
        ),
        ("return %0", "%c = tf_executor.ControlTrigger\nreturn %0", "directly in a graph"),
    ] {
        let message = run("", &EVERY_OP.replace(right, wrong)).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

proptest! {
    #[test]
    fn the_passes_keep_a_graphs_results(nodes in vec(any::<[Index; 3]>(), 1..12), fetches: [Index; 2]) {
        let mut source = "func.func @f(%x: tensor<i64>) -> (tensor<i64>, tensor<i64>) { %r:2 = tf_executor.graph {\n".to_owned();
        source += "%n0:2 = tf_executor.island wraps \"tf.Square\"(%x) : (tensor<i64>) -> tensor<i64>\n";
        for (count, inputs) in (1..).zip(&nodes) {
            let [a, b, control] = inputs.map(|input| input.index(count));
            let op = ["AddV2", "Sub", "Mul"][count % 3];
            source += &format!("%n{count}:2 = tf_executor.island(%n{control}#1) wraps \"tf.{op}\"(%n{a}, %n{b}) : (tensor<i64>, tensor<i64>) -> tensor<i64>\n");
        }
        let [a, b] = fetches.map(|fetch| fetch.index(nodes.len() + 1));
        source += &format!("tf_executor.fetch %n{a}, %n{b} : tensor<i64>, tensor<i64> }} return %r#0, %r#1 : tensor<i64>, tensor<i64> }}");

        let results = |ir: &Ir| Interpreter::new(ir).run("f", &[Tensor::scalar(DType::I64, 3_i64)]).unwrap();
        let mut pipeline = String::new();
        let expected = results(&run("", &source).unwrap());
        for (pass, islands) in [
            ("tf-executor-graph-pruning", 1..=12),
            ("tf-executor-island-coarsening", 1..=1),
            ("tf-executor-to-functional-conversion", 0..=0),
            ("tf-functional-to-executor-conversion", 1..=1),
        ] {
            pipeline += &format!("{pass},");
            let ir = run(&pipeline, &source).unwrap();
            prop_assert_eq!(&results(&ir), &expected);
            prop_assert!(islands.contains(&count(&ir, "tf_executor.island")));
        }
    }
}
