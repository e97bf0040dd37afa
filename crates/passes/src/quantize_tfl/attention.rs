//! Keeps the scores that go into a softmax precise: masks of a moderate size, and no needless steps.

use tensorkiln_ir::tensor::Term;
use tensorkiln_ir::{Ir, OpId};

use super::Rule;
use super::prelude::*;

pub(super) const RULES: &[Rule] = &[&drop_shift_of_all_scores, &moderate_mask];

/// What a mask subtracts: enough for any softmax, and within what kernels can rescale to the scores.
const MASK: f64 = 1024.0;
/// A constant at least this large is taken for a mask, if its place says so too.
const LEAST_MASK: f64 = 9_000.0;
/// The most ops in a row between a mask and its softmax.
const MAX_PATH: usize = 8;

const REARRANGING: [&str; 10] = [
    "reshape",
    "expand_dims",
    "squeeze",
    "transpose",
    "tile",
    "broadcast_to",
    "slice",
    "strided_slice",
    "fill",
    "cast",
];

fn drop_shift_of_all_scores(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let softmax: tfl::Softmax = integer_root(rw, scheme)?;
    let add: tfl::Add = rw.producer(softmax.input)?;
    require!(add.activation == Activation::None && rw.ty(add.lhs) == rw.ty(softmax.input));
    require!(number(rw, add.rhs).is_some_and(|shift| shift.abs() < MASK));
    finish(rw, tfl::Softmax { input: add.lhs, ..softmax })
}

/// A mask of -1e9 would take the whole range of each tensor that it passes through.
fn moderate_mask(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let (root, mut state) = (rw.root(), rw.state(rw.root()));
    require!(scheme.activation_bits().is_some() && rw.ty(rw.output()).dtype() == Some(DType::F32));
    require!(only_reaches_softmax(rw, rw.output(), MAX_PATH));
    // Either it takes the place of some elements, or it is a factor on zeros and ones.
    let is_factor =
        rw.is::<tfl::Mul>(root) && state.operands.iter().any(|&it| is_indicator(rw, it, MAX_PATH));
    require!(is_factor || passes_masks_on(rw, root));
    let is_mask = |elements: &[f64]| {
        let is_large = |x: &f64| *x <= -LEAST_MASK || is_factor && *x >= LEAST_MASK;
        elements.iter().any(is_large)
            && elements.iter().all(|x| is_large(x) || x.abs() < MASK / 4.0)
    };
    let holds_mask = |&it: &Value| {
        rw.constant(it)
            .is_some_and(|it| it.dtype() == DType::F32 && is_mask(&it.unrepeated().to_vec()))
    };
    let at = state.operands.iter().position(holds_mask).matched()?;
    let moderate: Term = rw.known(state.operands[at])?.clamp(-MASK, MASK)?;
    state.operands[at] = rw.add_known(&moderate)?;
    let added = rw.add_state(state);
    Ok(rw.result(added))
}

fn passes_masks_on(ir: &Ir, op: OpId) -> bool {
    let is_plain =
        ir.attrs(op).get(Activation::ATTRIBUTE).is_none_or(|it: Activation| it == Activation::None);
    is_plain
        && REARRANGING
            .iter()
            .chain(&["add", "select", "select_v2"])
            .any(|&name| name == ir.def(op).short_name())
}

fn only_reaches_softmax(ir: &Ir, value: Value, depth: usize) -> bool {
    let leads_there = |op| match ir.def(op).short_name() {
        "shape" => true,
        "softmax" => ir.attrs(op).get("beta") == Some(1.0_f32),
        name => {
            (name == "sub" || passes_masks_on(ir, op))
                && depth > 0
                && only_reaches_softmax(ir, ir.result(op), depth - 1)
        }
    };
    ir.users(value).all(leads_there)
}

/// Whether `value` comes from truth values or integers, or is the complement of something.
fn is_indicator(rw: &Rewriter, value: Value, depth: usize) -> bool {
    let Some(op) = rw.defining_op(value).filter(|_| depth > 0) else { return false };
    let (name, operands) = (rw.def(op).short_name(), rw.operands(op));
    match name {
        "cast" if rw.ty(operands[0]).dtype() != Some(DType::F32) => true,
        "sub" => number(rw, operands[0]) == Some(1.0),
        "add" => number(rw, operands[1]) == Some(-1.0),
        _ => REARRANGING.contains(&name) && is_indicator(rw, operands[0], depth - 1),
    }
}
