//! Keeps attention logits precise under quantization: clamps additive masks, and drops constant shifts.

use indexmap::IndexSet;
use tensorkiln_ir::{Ir, OpId, Use};
use tensorkiln_quantize::{Layers, Range, RangeOf};

use super::Rule;
use super::exempt::{Reason, exempt};
use super::prelude::*;

pub(super) const RULES: &[Rule] = &[&drop_shift_of_all_scores];

/// What a mask subtracts, which is within what kernels can rescale to the scores. It is enough for scores that span
/// half as much, with room for what calibration has not seen.
const MASK: f64 = 1024.0;
/// Where floats are forbidden, it grows with the scores up to this, and their steps get coarser.
const MAX_MASK: f64 = 4096.0;
/// A constant at least this large is taken for a mask, if its place says so too.
const LEAST_MASK: f64 = 9_000.0;
/// The most ops in a row between a mask and its softmax.
const MAX_PATH: usize = 8;

/// `softmax(x + c)` becomes `softmax(x)`, for a scalar `c` smaller than a mask.
fn drop_shift_of_all_scores(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let softmax: tfl::Softmax = integer_root(rw, scheme)?;
    let add: tfl::Add = rw.producer(softmax.input)?;
    require!(add.activation == Activation::None && rw.ty(add.lhs) == rw.ty(softmax.input));
    require!(number(rw, add.rhs).is_some_and(|shift| shift.abs() < MASK));
    finish(rw, tfl::Softmax { input: add.lhs, ..softmax })
}

/// A mask of -1e9 would take the whole range of each tensor that it passes through, so it becomes [`MASK`], or
/// up to [`MAX_MASK`]. If the scores are too great for that, the ops that carry it stay in floats. Gives the ranges
/// that change.
pub(super) fn moderate_masks(ir: &mut Ir, layers: &Layers, range: RangeOf) -> Vec<(Value, Range)> {
    let on_integers = |&op: &OpId| layers.scheme(ir, op).activation_bits().is_some();
    let ops = ir.walk(ir.root()).into_iter().filter(on_integers);
    let masks = Vec::from_iter(ops.filter_map(|op| mask_of(ir, op)));
    let mut carriers = IndexSet::<OpId>::from_iter(masks.iter().map(|mask| mask.user));
    let mut next = 0;
    while let Some(&op) = carriers.get_index(next) {
        let carries = |&user: &OpId| !ir.is::<tfl::Softmax>(user) && !ir.is::<tfl::Shape>(user);
        carriers.extend(ir.users(ir.result(op)).filter(carries));
        next += 1;
    }

    let is_carried = |value: Value| ir.defining_op(value).is_some_and(|op| carriers.contains(&op));
    let operands = carriers.iter().flat_map(|&op| ir.operands(op)).copied();
    let scores = operands.filter(|&value| !is_carried(value)).filter_map(|value| range(ir, value));
    let depth = scores.map(|seen| 2.0 * f64::from(seen.high - seen.low)).fold(MASK, f64::max);
    if depth > if layers.integer_only { MAX_MASK } else { MASK } {
        // Rounding -1e9 for the softmax would overflow.
        let users = Vec::from_iter(carriers.iter().flat_map(|&op| ir.users(ir.result(op))));
        carriers.into_iter().chain(users).for_each(|op| exempt(ir, op, Reason::Mask));
        return Vec::new();
    }
    let mut changed = Vec::new();
    for value in carriers.into_iter().map(|op| ir.result(op)) {
        // Of a softmax's own input, calibration has seen only what is near the greatest of each row.
        let is_trimmed =
            ir.has_one_use(value) && ir.users(value).all(|op| ir.is::<tfl::Softmax>(op));
        let Some(seen) = range(ir, value).filter(|_| !is_trimmed) else { continue };
        let low = if f64::from(seen.high) < LEAST_MASK {
            -depth as f32
        } else {
            seen.low.max(-depth as f32)
        };
        changed.push((value, Range { low, high: seen.high.clamp(0.0, depth as f32) }));
    }
    for mask in masks {
        let moderate = Rewriter::before(ir, mask.user, |rw| {
            let constant = rw.known(rw.operands(mask.user)[mask.index()])?;
            rw.add_known(&constant.clamp(-depth, depth)?)
        });
        moderate.into_iter().for_each(|constant| ir.set_operand(mask, constant));
    }
    changed
}

/// The operand of `op` that is the constant of an attention mask, if one is.
fn mask_of(ir: &Ir, op: OpId) -> Option<Use> {
    let &[result] = ir.results(op) else { return None };
    let operands = ir.operands(op);
    // Either it takes the place of some elements, or it is a factor on zeros and ones.
    let is_factor = ir.is::<tfl::Mul>(op)
        && operands.iter().any(|&operand| is_indicator(ir, operand, MAX_PATH));
    let is_in_place = ir.ty(result).dtype() == Some(DType::F32)
        && (is_factor || passes_masks_on(ir, op))
        && only_reaches_softmax(ir, result, MAX_PATH);
    let is_mask = |elements: &[f64]| {
        let is_large = |x: &f64| *x <= -LEAST_MASK || is_factor && *x >= LEAST_MASK;
        elements.iter().any(is_large)
            && elements.iter().all(|x| is_large(x) || x.abs() < MASK / 4.0)
    };
    let holds_mask = |&operand: &Value| {
        let floats = ir.constant(operand).filter(|constant| constant.dtype() == DType::F32);
        floats.is_some_and(|floats| is_mask(&floats.unrepeated().to_vec()))
    };
    is_in_place.then(|| operands.iter().position(holds_mask))?.map(|at| Use::new(op, at))
}

/// Whether each element of the result of `op` stands for one of an operand.
fn rearranges(ir: &Ir, op: OpId) -> bool {
    use Movement::{Broadcast, Reshape, Slice, Transpose};
    matches!(Movement::of(ir, op), Some(Reshape | Transpose | Broadcast | Slice))
        || ir.is_any(op, ops![tfl::Fill, tfl::Cast])
}

fn passes_masks_on(ir: &Ir, op: OpId) -> bool {
    Activation::fused_in(ir, op) == Activation::None
        && (rearranges(ir, op) || ir.is_any(op, ops![tfl::Add, tfl::Select, tfl::SelectV2]))
}

fn only_reaches_softmax(ir: &Ir, value: Value, depth: usize) -> bool {
    let leads_there = |op| match Opcode::of(ir, op) {
        Some(Opcode::Shape) => true,
        Some(Opcode::Softmax) => ir.attrs(op).get("beta") == Some(1.0_f32),
        _ => {
            (ir.is::<tfl::Sub>(op) || passes_masks_on(ir, op))
                && depth > 0
                && only_reaches_softmax(ir, ir.result(op), depth - 1)
        }
    };
    ir.users(value).all(leads_there)
}

/// Whether `value` comes from truth values or integers, or is the complement of something.
fn is_indicator(ir: &Ir, value: Value, depth: usize) -> bool {
    let Some(op) = ir.defining_op(value).filter(|_| depth > 0) else { return false };
    let operands = ir.operands(op);
    match Opcode::of(ir, op) {
        Some(Opcode::Cast) if ir.ty(operands[0]).dtype() != Some(DType::F32) => true,
        Some(Opcode::Sub) => number(ir, operands[0]) == Some(1.0),
        Some(Opcode::Add) => number(ir, operands[1]) == Some(-1.0),
        _ => rearranges(ir, op) && is_indicator(ir, operands[0], depth - 1),
    }
}
