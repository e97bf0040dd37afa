//! The kernels of `FULLY_CONNECTED` that read sparse weights as they are stored.

use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{Ir, Use, Value};
use tensorkiln_tfl::kernels::Usage;
use tensorkiln_tfl::kernels::releases::{Release, V2_18};
use tensorkiln_tfl::{FullyConnected, VERSION, WeightsFormat};

use super::{OLDEST_FOR_SPARSITY, require_runtime};
use crate::details::{self, OpDetails};
use crate::versions::{self, SPARSE_LAYER};

/// The length of the blocks that the kernel of this reader takes, also in the `oldest` runtime.
pub(super) fn block_length(ir: &Ir, used: Use, oldest: Option<Release>) -> Option<usize> {
    let layer = ir.get::<FullyConnected>(used.user)?;
    let [input, filter] = [layer.input, layer.filter].map(|value| ir.ty(value));
    let depth = *ir.constant(layer.filter)?.sizes().last()?;
    // The kernels take the rows of their input as they are.
    let has_rows = input.shape()?.dims().ok()?.last()?.get() == Some(depth);
    let is_symmetric = filter.quantization().is_some_and(|own| own.mappings.are_symmetric());
    let stored = [input, filter, ir.ty(ir.result(used.user))].map(|ty| ty.stored().dtype());
    let length = match [stored[0]?, stored[1]?, stored[2]?] {
        [DType::F32, DType::F32, DType::F32] => 4,
        [DType::I8, DType::I8, DType::I8] if is_symmetric => 16,
        // This kernel counts the blocks of a row in a byte.
        [DType::F32, DType::I8, DType::F32] if is_symmetric && depth / 16 <= 255 => 16,
        _ => return None,
    };
    let is_known = oldest.is_none_or(|oldest| oldest >= first_release(ir, layer.filter));
    (has_rows && is_known && layer.weights_format == WeightsFormat::Default).then_some(length)
}

/// Older kernels read only one scale.
fn first_release(ir: &Ir, weight: Value) -> Release {
    match ir.ty(weight).quantization().and_then(|uniform| uniform.axis) {
        Some(_) => V2_18,
        None => OLDEST_FOR_SPARSITY,
    }
}

/// Gives each layer that reads `weight` the version of those kernels.
pub(super) fn select(ir: &mut Ir, weight: Value) {
    for layer in Vec::from_iter(ir.users(weight)) {
        let for_types =
            Usage::of(ir, layer).map_or(OLDEST_FOR_SPARSITY, |usage| usage.oldest_release());
        require_runtime(ir, for_types.max(first_release(ir, weight)));
        let mut details = OpDetails { version: None, kernel: None, ..details::get(ir, layer) };
        ir.attrs_mut(layer).remove(VERSION);
        versions::remember(ir, layer, SPARSE_LAYER, None, &mut details);
        details::replace(ir, layer, details);
    }
}
