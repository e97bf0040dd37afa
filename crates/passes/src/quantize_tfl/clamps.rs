//! A `.tflite` file may have an activation apart from the op before it. On integers that rounds twice, and spends half
//! of the first range on numbers that are then cut off.

use tensorkiln_ir::OpId;
use tensorkiln_quantize::Layers;
use tensorkiln_tfl::kernels::Kernel;

use super::prelude::*;

/// `relu(op(x))` becomes `op(x)` with a fused activation, and `relu6` likewise. The op stays the layer that it was.
pub(super) fn fuse(ir: &mut Ir, layers: &Layers) {
    for clamp in ir.walk(ir.root()) {
        if let Some((producer, activation)) = fusion(ir, layers, clamp) {
            ir.attrs_mut(producer).set(Activation::ATTRIBUTE, activation);
            ir.replace_op(clamp, &[ir.result(producer)]);
        }
    }
}

fn fusion(ir: &Ir, layers: &Layers, clamp: OpId) -> Option<(OpId, Activation)> {
    let (x, activation) = match (ir.get(clamp), ir.get(clamp)) {
        (Some(tfl::Relu { x }), _) => (x, Activation::Relu),
        (_, Some(tfl::Relu6 { x })) => (x, Activation::Relu6),
        _ => return None,
    };
    let producer =
        ir.defining_op(x).filter(|_| ir.has_one_use(x) && ir.ty(x) == ir.ty(ir.result(clamp)))?;
    let is_free = Kernel::of(ir.def(producer))?.fuses_clamp()
        && ir.attrs(producer).get(Activation::ATTRIBUTE) == Some(Activation::None);
    let [before, after] = [producer, clamp].map(|op| layers.asked(ir, op).activation_bits());
    (is_free && ir.ty(x).dtype() == Some(DType::F32) && before.is_some() && before == after)
        .then_some((producer, activation))
}
