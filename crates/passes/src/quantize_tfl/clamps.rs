//! Activation fusion for `.tflite` inputs, which may have an activation apart from the op before it. On integers that
//! rounds twice, and spends half of the first range on numbers that are then cut off.

use tensorkiln_quantize::Layers;
use tensorkiln_tfl::passes::clamp_fusion;

use super::prelude::*;

/// `clamp(op(x))` becomes `op(x)` with a fused activation, if both get integers of one width. The op is changed in
/// place, and so stays the layer that it was.
pub(super) fn fuse(ir: &mut Ir, layers: &Layers) {
    for clamp in ir.walk(ir.root()) {
        let Some((producer, activation)) = clamp_fusion(ir, clamp) else { continue };
        let [before, after] = [producer, clamp].map(|op| layers.asked(ir, op).activation_bits());
        let fused = ir.result(producer);
        let keeps_type = ir.ty(fused) == ir.ty(ir.result(clamp));
        if before.is_some()
            && before == after
            && keeps_type
            && ir.ty(fused).dtype() == Some(DType::F32)
        {
            ir.attrs_mut(producer).set(Activation::ATTRIBUTE, activation);
            ir.replace_op(clamp, &[fused]);
        }
    }
}
