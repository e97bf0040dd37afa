//! Makes lifted calls, and the ops that only move elements, take and give integers.

use crate::quantize::annotations::{Dequantize, Quantize, StorageCast};
use tensorkiln_ir::rewrite::{Driver, Rewrite, Rewriter};
use tensorkiln_ir::{require, rules};

use super::prelude::*;
use super::{OPSET, Opset, lifted_callee, tidy};
use crate::quantize::spots::Absorbed;

/// Absorbs `quantization.dcast` and `qcast` into the ops between them, and drops the pairs that are left. A lifted
/// function stays as it is: it computes on the numbers that the operands of its call stand for.
pub static QUANTIZE: Pass = Pass::new(
    "quant-quantize",
    Anchor::Function,
    "Make lifted calls and same-scale ops take the integers that casts declare",
    run,
)
.with_options(&[WEIGHTS_ONLY, OPSET]);

const WEIGHTS_ONLY: PassOption = PassOption::flag(
    "weight-quantization",
    "Let calls take quantized weights beside floats, and change no other op",
);

#[rustfmt::skip]
const SAME_SCALE: OpList = ops![
    tf::AvgPool, tf::Concat, tf::ConcatV2, tf::ExpandDims, tf::Identity, tf::IdentityN, tf::MaxPool,
    tf::PadV2, tf::Rank, tf::Reshape, tf::Select, tf::SelectV2, tf::Shape, tf::ShapeN, tf::Size,
    tf::Squeeze, tf::Transpose,
];

fn run(ir: &mut Ir, function: OpId, context: &mut Context<'_>) -> PassResult {
    let opset = Opset::chosen(context).unwrap_or(Opset::Tf);
    let is_hybrid = context.options.flag(WEIGHTS_ONLY);
    tidy(ir, function)?;
    for op in ir.walk(function) {
        if !ir.is_erased(op) && spots::is_quantizable(ir, op) {
            quantize_call(ir, op, is_hybrid);
        }
    }
    if !is_hybrid && opset != Opset::UniformQuantized {
        spots::absorb_casts(ir, function, |ir, op| {
            let casts = ir.is_any(op, SAME_SCALE).then(|| Absorbed::of(ir, op, false))??;
            // Alone, it would not gain what its casts cost.
            let pays = opset == Opset::Tf
                || casts.neighbours(ir).any(|neighbour| is_quantized(ir, neighbour));
            pays.then(|| compute_on_storage(ir, casts))?
        });
    }
    let mut rules = rules![drop_storage_casts];
    if !is_hybrid || opset != Opset::Xla {
        rules.extend(rules![drop_idle_casts]);
    }
    Driver::new(rules).run(ir, function)?;
    Ok(())
}

/// A gather only reads its weights, so it needs no cast on anything else.
fn quantize_call(ir: &mut Ir, call: OpId, is_hybrid: bool) -> Option<()> {
    let is_gather = ir.callee(call).is_some_and(|name| name.as_str().contains("gather"));
    let casts = Absorbed::of(ir, call, is_hybrid || is_gather)?;
    (!is_hybrid || casts.operands != ir.operands(call)).then_some(())?;
    let quantized = casts.copy(ir);
    casts.replace_with(ir, quantized);
    Some(())
}

fn is_quantized(ir: &Ir, op: OpId) -> bool {
    match ir.get(op) {
        Some(StorageCast { arg }) => {
            ir.ty(arg).stored().dtype().is_some_and(|dtype| dtype.bits() == 8)
        }
        None => lifted_callee(ir, op).is_some() && spots::is_on_integers(ir, op),
    }
}

/// Whether the integers that go into each result stand for numbers as those of the result do.
fn has_one_scale(ir: &Ir, casts: &Absorbed) -> bool {
    let elements =
        |values: &[Value]| values.iter().map(|&value| ir.ty(value).element()).collect::<Vec<_>>();
    let operands = elements(&casts.operands);
    let results = elements(&casts.results);
    let mut quantized = operands.iter().filter_map(|ty| ty.quantization());
    match results.first().and_then(|ty| ty.quantization()) {
        _ if ir.is::<tf::IdentityN>(casts.op) => operands == results,
        Some(result) => {
            result.axis.is_none()
                && quantized.clone().next().is_some()
                && quantized.all(|element| element == result)
        }
        // It only reads shapes.
        None => ir.is_any(casts.op, ops![tf::Rank, tf::Shape, tf::ShapeN, tf::Size]),
    }
}

/// Runs an op on the stored integers.
fn compute_on_storage(ir: &mut Ir, casts: Absorbed) -> Option<Vec<Value>> {
    let op = casts.op;
    has_one_scale(ir, &casts).then_some(())?;
    let results = ir.types(&casts.results);
    let values = Rewriter::before(ir, op, |rw| {
        let mut state = rw.state(op);
        state.operands = casts
            .operands
            .iter()
            .map(|&operand| storage_cast(rw, operand, rw.ty(operand).stored()))
            .collect();
        state.result_types = state
            .result_types
            .iter()
            .zip(&results)
            .map(|(own, far)| own.with_element(far.stored().element()))
            .collect();
        let stored = if rw.is::<tf::AvgPool>(op) {
            vec![average_in_floats(rw, state)]
        } else {
            let added = rw.add_state(state);
            rw.results(added).to_vec()
        };
        Ok(stored
            .into_iter()
            .zip(&results)
            .map(|(value, &ty)| storage_cast(rw, value, ty))
            .collect::<Vec<_>>())
    })
    .ok()?;
    casts.replace(ir, &values);
    Some(values)
}

fn storage_cast(rw: &mut Rewriter, arg: Value, ty: Type) -> Value {
    if rw.ty(arg) == ty { arg } else { rw.add_typed(StorageCast { arg }, ty) }
}

/// TensorFlow has no kernel that averages integers.
fn average_in_floats(rw: &mut Rewriter, mut pool: OpState) -> Value {
    let x = pool.operands[0];
    let ty = pool.result_types[0];
    pool.operands[0] =
        rw.add_typed(tf::Cast { x, truncate: false }, rw.ty(x).with_element(DType::F32));
    let pool = rw.add_state(pool.returning(&[ty.with_element(DType::F32)]));
    let x = rw.add_typed(tf::Round { x: rw.result(pool) }, ty.with_element(DType::F32));
    rw.add_typed(tf::Cast { x, truncate: false }, ty)
}

/// `scast(scast(x))` back to the type of `x` is `x`.
fn drop_storage_casts(rw: &mut Rewriter, back: StorageCast) -> Rewrite {
    let there: StorageCast = rw.producer(back.arg)?;
    require!(rw.ty(there.arg) == rw.ty(rw.output()));
    rw.replace(there.arg)
}

/// `dcast(qcast(x))` becomes `x`.
fn drop_idle_casts(rw: &mut Rewriter, back: Dequantize) -> Rewrite {
    let there: Quantize = rw.producer(back.arg)?;
    rw.replace(there.arg)
}
