//! A recurrent layer feeds its rounding errors back in each step. So its gates and its cell get 16 bits, as they have
//! in the fused integer kernels.

use rustc_hash::FxHashSet;
use tensorkiln_ir::{Ir, OpId};

use crate::layers::Raises;
use crate::program::{computing_ops, has_floats, is_float};
use crate::{Backend, Layers, Mode, Scheme};

/// Whether `op` is a loop in which a layer with weights reads floats that an earlier round has computed.
fn is_recurrent(ir: &Ir, backend: &dyn Backend, op: OpId) -> bool {
    let Some([_, body]) = ir.as_loop(op) else { return false };
    let carried = ir.arguments(body).iter().zip(ir.yielded(body));
    let state = carried.filter(|&(&argument, &next)| argument != next && is_float(ir, argument));
    let mut reached = FxHashSet::from_iter(state.map(|(&argument, _)| argument));
    ir.ops(body).any(|inner| {
        let reads_state = ir.needed_by(inner).any(|value| reached.contains(&value));
        reached.extend(
            ir.results(inner).iter().filter(|&&result| reads_state && is_float(ir, result)),
        );
        reads_state
            && backend
                .weights(ir, inner)
                .iter()
                .any(|roles| ir.is_constant(ir.operands(inner)[roles.operand]))
    })
}

/// `ir` has the names of `layers`.
pub(super) fn raises(ir: &Ir, backend: &dyn Backend, layers: &Layers) -> Raises {
    let loops = computing_ops(ir).into_iter().filter(|&op| is_recurrent(ir, backend, op));
    let raise = |op: OpId| {
        let layer = &layers.all[layers.position(ir, op)?];
        let Scheme::Integer { bits: 8, format, .. } = layer.scheme else { return None };
        let wide = Scheme::from(Mode::Int16x8).with_format(format);

        let loses_kernel = backend.kernel(ir, op, 16).is_err() && backend.kernel(ir, op, 8).is_ok();
        (has_floats(ir, op)
            && !layer.is_prescribed
            && !loses_kernel
            && backend.refusal(wide).is_none())
        .then(|| (layer.name.clone(), wide))
    };
    loops.flat_map(|op| ir.walk(op)).filter_map(raise).collect()
}
