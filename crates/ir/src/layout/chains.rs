//! Transpose chains: treats a tensor and all its transposes as one value in several layouts.

use rustc_hash::FxHashMap;

use super::{KnownTranspose, Permutation, Transposer};
use crate::rewrite::Rewriter;
use crate::tensor::Dim;
use crate::{BlockId, Ir, OpId, Use, Value};

fn transpose_in(ir: &Ir, block: BlockId, op: OpId) -> Option<KnownTranspose> {
    let has_its_rank = |found: &KnownTranspose| {
        let rank = |value| ir.ty(value).shape()?.rank();
        [found.input, ir.result(op)].map(rank) == [Some(found.by.axes().len()); 2]
    };
    KnownTranspose::at(ir, op)
        .filter(|found| ir.parent_block(op) == Some(block) && has_its_rank(found))
}

pub(super) fn is_transpose_in(ir: &Ir, block: BlockId, op: OpId) -> bool {
    transpose_in(ir, block, op).is_some()
}

fn dims(ir: &Ir, value: Value) -> &'static [Dim] {
    ir.ty(value).shape().and_then(|shape| shape.dims().ok()).unwrap_or_default()
}

/// The value from which transposes in `block` make `value`, and what they amount to.
pub(super) fn source(ir: &Ir, block: BlockId, mut value: Value) -> (Value, Permutation) {
    let mut total = Permutation::identity(dims(ir, value).len());
    while let Some(found) = ir.defining_op(value).and_then(|op| transpose_in(ir, block, op)) {
        value = found.input;
        total = found.by.then(&total);
    }
    (value, total)
}

/// Each use of `source` or of its transposes in `block`, and the layout that it reads.
pub(super) fn readers(ir: &Ir, block: BlockId, source: Value) -> Vec<(Use, Permutation)> {
    let mut pending = vec![(source, Permutation::identity(dims(ir, source).len()))];
    let mut readers = Vec::new();
    while let Some((value, layout)) = pending.pop() {
        for used in ir.uses(value) {
            match transpose_in(ir, block, used.user).filter(|_| used.index() == 0) {
                Some(found) => pending.push((ir.result(found.op), layout.then(&found.by))),
                None => readers.push((used, layout.clone())),
            }
        }
    }
    readers
}

/// Equal for layouts of `source` between which a constant reshape converts.
pub(super) fn element_order(ir: &Ir, source: Value, layout: &Permutation) -> Vec<usize> {
    let dims = dims(ir, source);
    let can_reshape = dims.iter().filter(|size| !size.is_known()).count() <= 1;
    layout.axes().iter().copied().filter(|&axis| !can_reshape || dims[axis] != Dim::ONE).collect()
}

/// Leaves one transpose for each order of elements in which a tensor is read.
pub(super) fn shorten(ir: &mut Ir, block: BlockId, transposer: Transposer) {
    let transposes =
        |ir: &Ir| Vec::from_iter(ir.ops(block).filter(|&op| is_transpose_in(ir, block, op)));
    let erase_unused = |ir: &mut Ir| {
        for op in transposes(ir).into_iter().rev() {
            if ir.is_dead(op) {
                ir.erase(op);
            }
        }
    };
    for op in transposes(ir) {
        let (source, total) = source(ir, block, ir.result(op));
        derive(ir, op, source, &total, transposer);
    }
    erase_unused(ir);

    let mut first: FxHashMap<_, (Value, Permutation)> = FxHashMap::default();
    for op in transposes(ir) {
        let (source, total) = source(ir, block, ir.result(op));
        let key = (source, element_order(ir, source, &total));
        match first.get(&key) {
            Some((like, its)) => derive(ir, op, *like, &its.inverse().then(&total), transposer),
            None => drop(first.insert(key, (ir.result(op), total))),
        }
    }
    erase_unused(ir);
}

/// Makes the users of the transpose `op` read `x`, transposed `by` a permutation.
fn derive(ir: &mut Ir, op: OpId, x: Value, by: &Permutation, transposer: Transposer) {
    if by.is_identity() && super::bypass(ir, op, x).is_some() || x == ir.operands(op)[0] {
        return;
    }
    let ty = ir.ty(ir.result(op));
    let describe = |rw: &mut Rewriter<'_>| Ok(transposer(rw, x, by));
    if let Ok(state) = Rewriter::before(ir, op, describe) {
        super::overwrite(ir, op, state.returning(&[ty]));
    }
}
