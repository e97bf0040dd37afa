//! Bounded dynamic shapes for the inputs of a TPU program.

use indexmap::IndexSet;
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::tensor::Shape;
use tensorkiln_ir::{
    At, BlockId, Diagnostic, Ir, OpId, Owner, SymbolTable, TypeKind, Value, ValueMap, intern,
};
use tensorkiln_tf_dialect::devices::{Device, DeviceName};
use tensorkiln_tf_dialect::{
    REPLICATION_INFO, TpuAnnotateTensorsWithDynamicShape as Annotate, TpuCopyWithDynamicShape,
};

use super::assignment::Assignment;
use super::{DYNAMIC_ARGUMENTS, core_alias, host_alias};
use crate::ops::{give_also, retain_given};
use crate::passes::inner_first;
use crate::{ClusterFunc, Launch};

/// Moves each `TPUCopyWithDynamicShape` from the host's launch to one on the first core.
pub static EXTRACT_DYNAMIC_COPY: Pass = Pass::new(
    "tf-extract-tpu-copy-with-dynamic-shape-op",
    Anchor::Function,
    "Move copies of bounded tensors from the host's launch to the TPU",
    extract_copies,
);

/// Turns `TPUAnnotateTensorsWithDynamicShape` into bounds on the arguments of a cluster's function.
pub static ANNOTATE_DYNAMIC_INPUTS: Pass = Pass::new(
    "tf-tpu-annotate-dynamic-shape-inputs",
    Anchor::Module,
    "Give the annotated inputs of a TPU computation bounded sizes",
    annotate,
);

fn extract_copies(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    let mut moves = Vec::new();
    for copy in inner_first::<TpuCopyWithDynamicShape>(ir, function) {
        let launch =
            ir.parent_op(copy).and_then(|op| Some((op, ir.get::<Launch>(op)?, ir.body(op)?)));
        let (launch, Launch { device, .. }, body) =
            launch.ok_or_else(|| ir.error(copy, "must be directly in a launch"))?;
        let mut users = ir.results(copy).iter().flat_map(|&result| ir.users(result));
        let is_whole = ir.yielded(body).len() == ir.results(launch).len();
        if is_whole && users.all(|user| Some(user) == ir.last_op(body)) {
            moves.push((copy, launch, body, first_core(ir, copy, &device)?));
        }
    }
    moves.into_iter().for_each(|(copy, launch, body, core)| extract(ir, copy, launch, body, &core));
    Ok(())
}

fn first_core(ir: &Ir, copy: OpId, host: &str) -> Result<String, Diagnostic> {
    if host == host_alias(0) {
        return Ok(core_alias(0));
    }
    let module =
        ir.ancestors(copy).find(|&op| ir.attrs(op).contains("tf.devices")).unwrap_or(ir.root());
    let first = Assignment::whole_machine(&Device::all_of(ir, module)?, 1)
        .map_err(|why| why.of(ir, copy))?;
    let core = &first.cores[0][0];
    match DeviceName::parse(host) == Some(core.sibling("CPU", 0)) {
        true => Ok(core.to_string()),
        false => {
            Err(ir.error(copy, format!("is on {host:?}, which is not the host of the first TPU")))
        }
    }
}

fn extract(ir: &mut Ir, copy: OpId, launch: OpId, body: BlockId, core: &str) {
    let old = ir.results(launch).to_vec();
    let yielded = ir.yielded(body).to_vec();
    let is_inner = |&value: &Value| ir.defining_block(value) == Some(body);
    let kept = yielded.iter().copied().filter(|&value| ir.defining_op(value) != Some(copy));
    let given: IndexSet<Value> =
        kept.chain(ir.operands(copy).iter().copied().filter(is_inner)).collect();
    let mut outside: ValueMap =
        given.into_iter().map(|value| (value, give_also(ir, launch, value))).collect();
    let moved = ir.copy_op(copy, At::After(launch), &mut outside);
    old.iter().zip(yielded).for_each(|(&result, value)| ir.replace_uses(result, outside[&value]));
    retain_given(ir, launch, |at| at >= old.len());
    ir.erase(copy);
    Launch::around(ir, moved, core);
}

fn annotate(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    let symbols = SymbolTable::of(ir, module);
    for call in inner_first::<ClusterFunc>(ir, module) {
        let function = ir.callee(call).and_then(|callee| symbols.lookup(callee));
        let Some(function) = function.filter(|_| ir.attrs(call).contains(REPLICATION_INFO)) else {
            continue;
        };
        let operands = ir.operands(call).iter().zip(0..);
        let dynamic: Vec<i32> =
            operands.filter(|&(&operand, _)| is_annotated(ir, operand)).map(|(_, at)| at).collect();
        for &at in &dynamic {
            let argument =
                ir.body(function).and_then(|body| ir.arguments(body).get(at as usize).copied());
            argument.into_iter().for_each(|argument| bound(ir, argument));
        }
        Func::update_type(ir, function);
        ir.attrs_mut(call).set(DYNAMIC_ARGUMENTS, dynamic);
    }
    for op in inner_first::<Annotate>(ir, module) {
        let launch = ir.parent_op(op).filter(|&parent| ir.is::<Launch>(parent));
        let tensors = ir.operands(op).to_vec();
        ir.replace_op(op, &tensors);
        if let Some(empty) = launch.filter(|&launch| ir.walk(launch).len() == 2) {
            crate::passes::dissolve(ir, empty);
        }
    }
    Ok(())
}

/// Whether `value` is the result of an annotation, or of a launch that gives one.
fn is_annotated(ir: &Ir, value: Value) -> bool {
    let inner = match ir.owner(value) {
        Owner::Result(op, at) if ir.is::<Launch>(op) => {
            ir.body(op).and_then(|body| ir.yielded(body).get(at))
        }
        _ => Some(&value),
    };
    inner.is_some_and(|&inner| ir.producer::<Annotate>(inner).is_some())
}

fn bound(ir: &mut Ir, argument: Value) {
    let ty = ir.ty(argument);
    if let Some(&[size]) = ty.shape().and_then(Shape::sizes).as_deref() {
        let encoding = Some(intern(&format!("#stablehlo.bounds<{size}>")));
        ir.set_type(
            argument,
            TypeKind::Tensor { shape: Shape::of_rank(1), element: ty.element(), encoding }.into(),
        );
    }
}
