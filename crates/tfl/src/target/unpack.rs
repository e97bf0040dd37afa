//! The compact forms of a file that a target may lack: composites, sparse weights and custom ops.

use tensorkiln_ir::Ir;

use super::{Target, composites};
use crate::kernels::Usage;
use crate::passes::inline_composites;
use crate::{Densify, Reshape, SPARSITY, VERSION};

/// Spells out those that `target` lacks.
pub(super) fn run(ir: &mut Ir, target: Target) {
    if let Target::LiteRt(release) = target {
        inline_composites(ir, |ir, op| {
            Usage::of(ir, op).is_some_and(|usage| usage.oldest_release() > release)
        });
    } else {
        inline_composites(ir, |ir, op| target != Target::Gpu || !composites::has_kernel(ir, op));
        densify(ir);
    }
    crate::passes::lower_custom_ops(ir, target);
    if target.is_microcontroller() {
        super::micro::fit_detection(ir);
    }
}

/// `reshape(densify(w))` to the same type becomes `densify(w)`. Such a reshape only keeps a layer from XNNPACK, and
/// other runtimes need the layer's weights to be a constant.
fn unguard_sparse_weights(ir: &mut Ir) {
    for op in ir.walk(ir.root()) {
        if let Some(Reshape { input, shape }) = ir.get(op)
            && ir.producer::<Densify>(input).is_some()
            && ir.ty(input) == ir.ty(ir.result(op))
        {
            ir.replace_op(op, &[input]);
            if let Some(unused) = ir.defining_op(shape).filter(|&sizes| ir.is_dead(sizes)) {
                ir.erase(unused);
            }
        }
    }
}

fn densify(ir: &mut Ir) {
    unguard_sparse_weights(ir);
    for op in ir.walk(ir.root()) {
        if let Some(Densify { input }) = ir.get(op) {
            ir.replace_op(op, &[input]);
        } else if ir.attrs_mut(op).remove(SPARSITY).is_some() {
            // A kernel for sparse weights has a version of its own.
            for reader in Vec::from_iter(ir.results(op).iter().flat_map(|&value| ir.users(value))) {
                ir.attrs_mut(reader).remove(VERSION);
            }
        }
    }
}
