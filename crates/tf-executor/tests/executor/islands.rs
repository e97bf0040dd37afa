//! Breaking islands up by their side effects.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{At, Diagnostics, Interpreter, Ir, OpId, Registry, text};
use tensorkiln_tf_executor::Graph;

const BREAK_UP: &str = "tf-functional-to-executor-conversion,tf-executor-break-up-islands";

fn run(pipeline: &str, source: &str) -> Result<Ir, Diagnostics> {
    let registry = Registry::new()
        .with_dialect(&tensorkiln_tf_dialect::DIALECT)
        .with_dialect(&tensorkiln_tf_executor::DIALECT);
    let source = format!("!i = tensor<i32> !v = tensor<!tf_type.resource<!i>> {source}");
    let mut ir = text::parse(&registry, "islands.mlir", &source).unwrap();
    Pipeline::parse(&registry, pipeline).unwrap().run(&mut ir)?;
    Ok(ir)
}

fn nodes(ir: &Ir) -> Vec<OpId> {
    ir.ops(Graph::filling(ir, ir.first_op(ir.root_body()).unwrap()).unwrap()).collect()
}

/// For each of the first `count` islands, the positions of those whose controls it takes.
fn edges(ir: &Ir, count: usize) -> Vec<Vec<usize>> {
    let nodes = nodes(ir);
    let position =
        |&control| nodes.iter().position(|&node| Some(node) == ir.defining_op(control)).unwrap();
    nodes[..count].iter().map(|&node| ir.operands(node).iter().map(position).collect()).collect()
}

#[test]
fn only_ops_that_conflict_are_ordered() {
    let source = r#"func.func @main(%p: !v, %q: !v, %x: !i) {
        %0 = "tf.ReadVariableOp"(%p) : (!v) -> !i
        %1 = "tf.ReadVariableOp"(%p) : (!v) -> !i
        "tf.AssignVariableOp"(%q, %x) : (!v, !i) -> ()
        %3 = "tf.StatefulPartitionedCall"(%p) {f = @pass} : (!v) -> !v
        "tf.AssignVariableOp"(%3, %x) : (!v, !i) -> ()
        %5 = "tf.Unknown"() {is_stateless = true} : () -> !v
        %6 = "tf.ReadVariableOp"(%5) : (!v) -> !i
        "tf.Unknown"() : () -> ()
        "tf.XlaSendToHost"(%x) {key = "k"} : (!i) -> ()
        "tf.XlaSendToHost"(%x) {key = "k"} : (!i) -> ()
        %10 = "tf.SigmoidGrad"(%x, %x) : (!i, !i) -> !i
        return
    }
    func.func @pass(%h: !v) -> !v { return %h : !v }"#;
    let wanted: [&[usize]; 11] =
        [&[], &[], &[], &[0, 1], &[3], &[], &[2, 4], &[2, 4, 6], &[], &[8], &[]];
    assert_eq!(edges(&run(BREAK_UP, source).unwrap(), 11), wanted);
}

#[test]
fn a_function_that_is_no_graph_is_refused() {
    let error = run("tf-executor-break-up-islands", "func.func @f() { return }")
        .map(drop)
        .unwrap_err()
        .to_string();
    assert!(error.contains("run tf-functional-to-executor-conversion first"), "{error}");
}

/// Puts the nodes into another order that their edges allow.
fn shuffle(ir: &mut Ir, picks: &[Index]) {
    let mut waiting = nodes(ir);
    let fetch = waiting.pop().unwrap();
    for pick in picks.iter().cycle().take(waiting.len()) {
        let is_ready = |&node: &OpId| {
            let mut used = ir.walk(node).into_iter().flat_map(|op| ir.operands(op));
            used.all(|&value| ir.defining_op(value).is_none_or(|op| !waiting.contains(&op)))
        };
        let next = *pick.get(&Vec::from_iter(waiting.iter().copied().filter(is_ready)));
        waiting.retain(|&node| node != next);
        ir.move_op(next, At::Before(fetch));
    }
}

proptest! {
    #[test]
    fn islands_give_the_same_in_any_order(steps in vec((0..3, 0..4_usize, any::<Index>()), 1..12), picks in vec(any::<Index>(), 9)) {
        let mut source = String::from(r#"func.func @main(%n: !i) -> (!i, !i, !i) {
            %h0 = "tf.VarHandleOp"() {shared_name = "a"} : () -> !v
            %h1 = "tf.VarHandleOp"() {shared_name = "b"} : () -> !v
            %h2 = "tf.VarHandleOp"() {shared_name = "a"} : () -> !v
            %h3 = "tf.Identity"(%h1) : (!v) -> !v
            "tf.AssignVariableOp"(%h0, %n) : (!v, !i) -> ()
            "tf.AssignVariableOp"(%h1, %n) : (!v, !i) -> ()
        "#);
        let mut values = vec!["%n".to_owned()];
        for (at, (kind, handle, pick)) in steps.into_iter().enumerate() {
            let x = pick.get(&values).clone();
            let last = values.last().unwrap().clone();
            source += &match kind {
                0 => format!("\"tf.AssignVariableOp\"(%h{handle}, {x}) : (!v, !i) -> ()\n"),
                1 => format!("%r{at} = \"tf.ReadVariableOp\"(%h{handle}) : (!v) -> !i
                    %n{at} = \"tf.AddV2\"(%r{at}, {last}) : (!i, !i) -> !i\n"),
                _ => format!("%n{at} = \"tf.AddV2\"({x}, {last}) : (!i, !i) -> !i\n"),
            };
            values.extend((kind > 0).then(|| format!("%n{at}")));
        }
        source += &format!(r#"%a = "tf.ReadVariableOp"(%h0) : (!v) -> !i
            %b = "tf.ReadVariableOp"(%h1) : (!v) -> !i
            return {}, %a, %b : !i, !i, !i }}"#, values.last().unwrap());
        let results = |ir: &Ir| Interpreter::new(ir).run("main", &[Tensor::scalar(DType::I32, 1_i64)]).unwrap();
        let mut graph = run(BREAK_UP, &source).unwrap();
        shuffle(&mut graph, &picks);
        prop_assert_eq!(results(&graph), results(&run("", &source).unwrap()));
    }
}
