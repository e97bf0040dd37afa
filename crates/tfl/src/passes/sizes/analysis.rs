//! What the ops of LiteRT do to symbolic [`Sizes`].

use std::iter::zip;

use rustc_hash::FxHashSet;
use tensorkiln_ir::sizes::{Polynomial, Sizes, lengths, listed};
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Ir, OpId, Value};

use crate::builtin::Opcode;
use crate::{self as tfl, Activation, Movement};

/// Visits just the arithmetic that gives `lists`.
pub(crate) fn behind(ir: &Ir, lists: &[Value]) -> Sizes {
    let mut sizes = Sizes::default();
    let mut seen = FxHashSet::default();
    let mut pending: Vec<_> = lists.iter().map(|&list| (list, false)).collect();
    while let Some((value, is_ready)) = pending.pop() {
        let Some(op) = listed(ir, value).and(ir.defining_op(value)) else { continue };
        if is_ready {
            visit(&mut sizes, ir, op);
        } else if seen.insert(op) {
            pending.push((value, true));
            pending.extend(ir.operands(op).iter().map(|&operand| (operand, false)));
        }
    }
    sizes
}

/// Finds what follows for the results of `op`. Its operands' ops must have come first.
pub(super) fn visit(sizes: &mut Sizes, ir: &Ir, op: OpId) {
    let results = ir.results(op);
    let is_open =
        |&result: &Value| ir.ty(result).shape().is_some_and(|shape| shape.sizes().is_none());
    if results.iter().any(is_open) {
        for (&result, found) in zip(results, result_shapes(sizes, ir, op).unwrap_or_default()) {
            sizes.describe(ir, result, &found);
        }
    } else if results.iter().all(|&result| listed(ir, result).is_some()) {
        let found = moved(sizes, ir, op).or_else(|| Some(vec![computed(sizes, ir, op)?]));
        for (&result, list) in zip(results, found.unwrap_or_default()) {
            sizes.list(ir, result, list.into_iter().map(Some).collect());
        }
    }
}

fn result_shapes(sizes: &mut Sizes, ir: &Ir, op: OpId) -> Option<Vec<Vec<Option<Polynomial>>>> {
    let list = if let Some(tfl::Reshape { input, shape }) = ir.get(op) {
        let wanted = sizes.elements(ir, shape)?;
        sizes.reshaped(ir, input, wanted)
    } else if let Some(tfl::Fill { dims, .. }) = ir.get(op) {
        sizes.elements(ir, dims)?
    } else if let Some(tfl::BroadcastTo { shape, .. }) = ir.get(op) {
        sizes.elements(ir, shape)?
    } else if let Some(tfl::BatchMatMul { x, y, adj_x, adj_y }) = ir.get(op) {
        sizes.batch_product(ir, [(x, adj_x), (y, adj_y)])?
    } else if ir.def(op).get::<tfl::Broadcasts>().is_some() || ir.is::<tfl::SelectV2>(op) {
        sizes.elementwise(ir, op)?
    } else if let Some(tfl::Range { start, limit, delta }) = ir.get(op) {
        let is = |value, wanted| ir.constant(value).and_then(Tensor::uniform_value) == Some(wanted);
        sizes.elements(ir, limit).filter(|_| is(start, 0.0) && is(delta, 1.0))?
    } else {
        return sizes.by_definition(ir, op);
    };
    Some(vec![lengths(list)])
}

fn moved(sizes: &mut Sizes, ir: &Ir, op: OpId) -> Option<Vec<Vec<Polynomial>>> {
    let operands = ir.operands(op);
    let data = match Movement::of(ir, op)? {
        Movement::Concatenate if is_plain(ir, op) => operands,
        Movement::Concatenate | Movement::Broadcast | Movement::Pad => return None,
        _ if ir.is::<tfl::Split>(op) => operands.get(1..)?,
        _ => operands.get(..1)?,
    };
    sizes.moved(ir, op, data)
}

fn computed(sizes: &mut Sizes, ir: &Ir, op: OpId) -> Option<Vec<Polynomial>> {
    let &first = ir.operands(op).first()?;
    let function = match Opcode::of(ir, op)? {
        Opcode::Shape => return sizes.shape(ir, first),
        Opcode::Cast => {
            return sizes.elements(ir, first).filter(|list| list.iter().all(Polynomial::is_length));
        }
        Opcode::ReduceProd if listed(ir, ir.result(op)) == Some(1) => {
            return Some(vec![Polynomial::product(&sizes.elements(ir, first)?)?]);
        }
        Opcode::SelectV2 => {
            let [x, y] = [1, 2].map(|at| sizes.elements(ir, ir.operands(op)[at]));
            return x.filter(|x| Some(x) == y.as_ref());
        }
        Opcode::Add => Polynomial::plus,
        Opcode::Sub => Polynomial::minus,
        Opcode::Mul => Polynomial::times,
        Opcode::Maximum => Polynomial::greater,
        Opcode::FloorDiv | Opcode::Div => {
            |x: &Polynomial, by: &Polynomial| x.over(by).filter(|_| x.is_length())
        }
        _ => return None,
    };
    sizes.combined(ir, op, function).filter(|_| is_plain(ir, op))?.into_iter().collect()
}

fn is_plain(ir: &Ir, op: OpId) -> bool {
    Activation::fused_in(ir, op) == Activation::None
}
