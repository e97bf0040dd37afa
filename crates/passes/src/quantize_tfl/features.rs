//! Equalizes raw input features of very different magnitudes, such as an age beside an income. A per-tensor scale for
//! them, or for the weights that normalize them, would round most of them to 0.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Ir, Owner};
use tensorkiln_quantize::Backend;

use super::prelude::*;
use super::{LiteRt, Rule};

pub(super) const RULES: &[Rule] = &[&unfold_feature_scales];

/// Columns of weights differ by less than this in a layer that was trained on features of like sizes.
const MAX_COLUMN_RATIO: f32 = 32.0;
/// The most ops between an input and its first layer.
const MAX_PREPROCESSING: usize = 8;

/// Whether `value` holds inputs of the model that were at most mapped one by one, or joined.
pub(super) fn are_raw(ir: &Ir, value: Value) -> bool {
    are_raw_within(ir, value, MAX_PREPROCESSING)
}

fn are_raw_within(ir: &Ir, value: Value, reach: usize) -> bool {
    let op = match ir.owner(value) {
        Owner::Argument(block, _) => {
            return ir.block_owner(block).is_some_and(|op| ir.is::<Func>(op));
        }
        Owner::Result(op, _) => op,
    };
    let keeps_features = LiteRt.is_elementwise(ir, op)
        || ir.is_any(op, ops![tfl::Div, tfl::Cast, tfl::Reshape, tfl::Concatenation]);
    let mut computed = ir.operands(op).iter().filter(|&&operand| ir.constant(operand).is_none());
    reach > 0
        && keeps_features
        && computed.clone().next().is_some()
        && computed.all(|&operand| are_raw_within(ir, operand, reach - 1))
}

/// Takes a normalization that the source has folded into its first layer out again:
/// `dense(x, w)` becomes `dense(x * s, w / s)`, where `s` is the magnitude of each column of `w`.
fn unfold_feature_scales(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let root = rw.root();
    require!(rw.is::<tfl::FullyConnected>(root) || rw.is::<tfl::Conv2d>(root));
    let mut layer = rw.state(root);
    let input = layer.operands[0];
    let weights = rw.known(layer.operands[1])?;
    let is_rounded = match scheme {
        Scheme::Weights { min_elements, .. } => weights.tensor()?.len() >= min_elements,
        other => other.activation_bits().is_some(),
    };
    require!(is_rounded && weights.dtype() == DType::F32 && are_raw(rw, input));
    // Declared scales were trained with these very weights.
    require!(!tensorkiln_quantize::Quantizer::has_declared_scales(rw));
    require!(rw.has_one_use(layer.operands[1]));
    require!(rw.ty(input).term()?.dims()?.last() == weights.dims()?.last());

    let mut scales = column_magnitudes(weights.tensor()?);
    let mut in_use = Vec::from_iter(scales.iter().copied().filter(|scale| scale.is_normal()));
    in_use.sort_by(f32::total_cmp);
    let (&least, &greatest) = in_use.first().zip(in_use.last()).matched()?;
    require!(greatest > MAX_COLUMN_RATIO * least);
    for scale in &mut scales {
        *scale = if scale.is_normal() { *scale / greatest } else { 1.0 };
    }
    let scales = Tensor::vector(DType::F32, scales);
    layer.operands[1] = rw.add_known(&weights.div(&scales.clone().into())?)?;
    let scales = rw.add_constant(scales);
    layer.operands[0] = rw.add(tfl::Mul::of(input, scales))?;
    let layer = rw.add_state(layer);
    Ok(rw.result(layer))
}

/// The greatest magnitude at each position of the last axis. The weights may be too large to hold at once.
fn column_magnitudes(weights: &Tensor) -> Vec<f32> {
    let mut magnitudes = vec![0.0_f32; weights.sizes().last().copied().unwrap_or(1)];
    let slabs = weights.slabs();
    let elements = slabs.iter().flat_map(|slab| slab.to_vec::<f32>());
    for (column, weight) in (0..magnitudes.len()).cycle().zip(elements) {
        magnitudes[column] = magnitudes[column].max(weight.abs());
    }
    magnitudes
}
