//! Brings a module into the form that a GraphDef has: functions of one graph, with one op per
//! island, no regions and no stored variables.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult, Pipeline};
use tensorkiln_ir::rewrite::{Driver, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{DType, Shape, Tensor};
use tensorkiln_ir::{At, Diagnostic, Diagnostics, Ir, OpId, OpState, Type, rules, transforms};
use tensorkiln_tf_dialect::effects::is_resource;
use tensorkiln_tf_dialect::saved_model::{GlobalTensor, SessionInitializer};
use tensorkiln_tf_dialect::{self as tf, passes::TO_FUNCTIONS};
use tensorkiln_tf_executor::passes::{BREAK_UP_ISLANDS, FROM_FUNCTIONAL, TO_FUNCTIONAL};
use tensorkiln_tf_executor::{Fetch, Graph, Island};

static EXPOSE_READS: Pass = Pass::new("expose-reads", Anchor::Function, "", expose_reads);
static ONE_GRAPH: Pass = Pass::new("one-graph", Anchor::Function, "", one_graph);

pub(super) fn run(ir: &mut Ir) -> PassResult {
    if ir.ops(ir.root_body()).any(|op| ir.is::<GlobalTensor>(op)) {
        Pipeline::of(&[
            &transforms::SYMBOL_DCE,
            &EXPOSE_READS,
            &tf::passes::OPTIMIZE_GLOBAL_TENSORS,
        ])
        .then_with(&tf::passes::FREEZE_GLOBAL_TENSORS, "allow-mutable-tensors")
        .expect("the pass has this option")
        .run(ir)?;
    }
    let errors =
        ir.ops(ir.root_body()).filter_map(|op| Some(check_top_level(ir, op).err()?.of(ir, op)));
    Diagnostics::check(errors.collect())?;
    Pipeline::of(&[&TO_FUNCTIONS]).run(ir)?;
    // Breaking up would add control edges to a graph that is as it was read.
    if ir.ops(ir.root_body()).all(|function| is_broken_up(ir, function)) {
        return Ok(());
    }
    Pipeline::of(&[&ONE_GRAPH, &BREAK_UP_ISLANDS]).run(ir)
}

fn is_broken_up(ir: &Ir, function: OpId) -> bool {
    Graph::filling(ir, function).is_some_and(|graph| {
        let mut islands = ir.ops(graph).filter(|&node| ir.is::<Island>(node));
        islands.all(|island| {
            Island::wrapped_op(ir, island).is_some_and(|op| ir.regions(op).is_empty())
        })
    })
}

fn check_top_level(ir: &Ir, op: OpId) -> Result<(), Diagnostic> {
    Err(if ir.is::<Func>(op) {
        if ir.regions(op).iter().all(|&body| ir.blocks(body).len() <= 1) {
            return Ok(());
        }
        Diagnostic::unsupported("has several blocks, which a GraphDef cannot express")
    } else if ir.is::<GlobalTensor>(op) {
        Diagnostic::unsupported(
            "is a variable that the model may write, and a GraphDef stores no variables",
        )
        .help("if it is only read, run `inline` first, and otherwise keep the SavedModel")
    } else if ir.is::<SessionInitializer>(op) {
        Diagnostic::unsupported("fills tables or variables on loading, which a GraphDef cannot do")
            .help("keep the SavedModel")
    } else if ir.name(op).starts_with("tfg.") {
        Diagnostic::unsupported("is not written as it is").help("run `tfe-legalize-tfg` first")
    } else {
        Diagnostic::unsupported("is no function, and a GraphDef holds nothing else")
    })
}

/// Freezing follows handles through plain functions, and to plain reads only.
fn expose_reads(ir: &mut Ir, function: OpId, context: &mut Context<'_>) -> PassResult {
    // TF1 control flow stays as it is, and the reads in its islands are found all the same.
    let _ = TO_FUNCTIONAL.run_on(ir, function, context);
    for op in ir.walk(function) {
        let passes_on = ir.is::<tf::Cast>(op) || ir.is::<tf::Identity>(op);
        if passes_on && is_resource(ir, ir.result(op)) {
            let handle = ir.operands(op)[0];
            let copy = ir.result(op);
            ir.replace_uses_if(copy, handle, Ir::accepts_refinement);
        }
    }
    Driver::new(rules![gather_from_value]).without_folding().run(ir, function)?;
    Ok(())
}

/// `ResourceGather(variable, indices)` becomes `GatherV2(ReadVariableOp(variable), indices)`.
fn gather_from_value(rw: &mut Rewriter, gather: tf::ResourceGather) -> Rewrite {
    let tf::ResourceGather { resource, indices, batch_dims } = gather;
    let rows = rw.result(rw.root());
    let table = Type::tensor(Shape::UNRANKED, rw.ty(rows).element());
    let params = rw.add_typed(tf::ReadVariableOp { resource }, table);
    let axis = rw.add_constant(Tensor::scalar(DType::I32, batch_dims));
    rw.replace_with(tf::GatherV2 { params, indices, axis, batch_dims })
}

/// Inlining leaves graphs within islands, or beside other ops.
fn one_graph(ir: &mut Ir, function: OpId, context: &mut Context<'_>) -> PassResult {
    let Some(graph) = Graph::filling(ir, function) else {
        TO_FUNCTIONAL.run_on(ir, function, context)?;
        return FROM_FUNCTIONAL.run_on(ir, function, context);
    };
    let (islands, others): (Vec<_>, Vec<_>) =
        ir.ops(graph).partition(|&node| ir.is::<Island>(node));
    let has_dataflow = others.iter().any(|&node| !ir.is::<Fetch>(node));
    for island in islands {
        TO_FUNCTIONAL.run_on(ir, island, context)?;
        if has_dataflow && Island::wrapped_op(ir, island).is_none() {
            wait_for_captures(ir, island);
        }
    }
    Ok(())
}

/// An island is in a TF1 branch or loop if anything that it uses is. Once it is broken up, only its
/// controls keep an op such as a constant there.
fn wait_for_captures(ir: &mut Ir, island: OpId) {
    for input in ir.captures(ir.regions(island)[0]) {
        let Some(mut producer) = ir.defining_op(input) else { continue };
        // The control of a switch is live whichever way it goes.
        if !ir.is::<Island>(producer) {
            let pivot = OpState::of(tf::Identity { input }).returning(&[ir.ty(input)]);
            producer = Island::wrap(ir, At::Before(island), Vec::new(), pivot);
        }
        ir.push_operand(island, Island::control(ir, producer));
    }
}
