//! Fits the custom op for an SSD's post-processing to TFLite Micro's kernel.

use tensorkiln_ir::rewrite::Rewriter;
use tensorkiln_ir::{Ir, OpId, Use, require};

use crate::passes::give_custom_shapes;
use crate::{Custom, Dequantize};

/// The detection kernel takes only floats, and leaves the sizes of its results to the file.
pub(in crate::target) fn fit_detection(ir: &mut Ir) {
    let detects = |op: &OpId| ir.get(*op).is_some_and(|op: Custom| op.detected_classes().is_some());
    let ops = Vec::from_iter(ir.walk(ir.root()).into_iter().filter(detects));
    for &op in &ops {
        for (at, input) in ir.operands(op).to_vec().into_iter().enumerate() {
            if let Ok(floats) = Rewriter::before(ir, op, |rw| {
                require!(rw.ty(input).quantization().is_some());
                Ok(rw.add_typed(Dequantize { input }, rw.ty(input).expressed()))
            }) {
                ir.set_operand(Use::new(op, at), floats);
            }
        }
    }
    if !ops.is_empty() {
        give_custom_shapes(ir);
    }
}
