//! Which operands are weights, and which ops have hybrid kernels: integer weights with float activations.

use tensorkiln_ir::dialects::quant::{Storage, Uniform};
use tensorkiln_ir::tensor::{Binary, Tensor, Term, Unary};
use tensorkiln_ir::{Ir, OpId};
use tensorkiln_quantize::{Granularity, WeightFormat, Weights};
use tensorkiln_tfl::kernels::{Scales, StoredWeights, Usage};

use super::Rule;
use super::prelude::*;

pub(super) const RULES: &[Rule] = &[&look_rows_up, &unfuse_activation, &widen_sums];

pub(super) fn of(ir: &Ir, op: OpId) -> Vec<Weights> {
    let plain =
        |operand, axis, input| Weights { operand, axis, input, bias: None, is_dense: false };
    if ir.attrs(op).contains(super::hadamard::MARK) {
        return Vec::new();
    } else if let Some(roles) = ir.def(op).get::<tfl::Weighted>() {
        let weights = plain(roles.filter, Some(roles.channel_axis), Some(roles.input));
        return vec![Weights {
            bias: Some(roles.bias),
            is_dense: !ir.is::<tfl::TransposeConv>(op),
            ..weights
        }];
    }
    let is_constant = |at: &usize| {
        ir.operands(op).get(*at).is_some_and(|&operand| ir.constant(operand).is_some())
    };
    match Opcode::of(ir, op) {
        Some(Opcode::BatchMatMul) if let Some(at) = [1, 0].into_iter().find(is_constant) => {
            // The channels are the rows of the left matrices, or the columns of the right.
            let is_transposed = ir.attrs(op).get(["adj_x", "adj_y"][at]) == Some(true);
            let from_end = if (at == 1) != is_transposed { 1 } else { 2 };
            let rank = ir.ty(ir.operands(op)[at]).shape().and_then(|shape| shape.rank());
            vec![plain(at, rank.and_then(|rank| rank.checked_sub(from_end)), Some(1 - at))]
        }
        Some(Opcode::Conv3d) => vec![plain(1, Some(4), Some(0))],
        Some(Opcode::Conv3dTranspose) => vec![plain(1, Some(3), Some(2))],
        Some(Opcode::EmbeddingLookup) => vec![plain(1, Some(0), None)],
        Some(Opcode::Gather) if is_constant(&0) => vec![plain(0, Some(0), None)],
        Some(Opcode::UnidirectionalSequenceLstm) => super::lstm::weights(ir, op),
        _ => Vec::new(),
    }
}

/// Whether every runtime that is aimed at runs `usage` rightly with weights in `format`.
fn takes(ir: &Ir, usage: Usage<'_>, format: WeightFormat) -> bool {
    let dtype = DType::signed(format.bits as usize).unwrap_or(DType::I8);
    let scales = match format.granularity {
        Granularity::Tensor => Scales::PerTensor,
        Granularity::Block(_) => Scales::PerBlock,
        _ => Scales::PerChannel,
    };
    tfl::target::runs_rightly(ir, &usage.with_weights(StoredWeights { dtype, scales }))
}

/// The format nearest to `wanted` in which the kernel for activations of `bits` bits takes the weights of `op`.
pub(super) fn integer_format(
    ir: &Ir,
    op: OpId,
    bits: u32,
    mut wanted: WeightFormat,
) -> Option<WeightFormat> {
    // Only hybrid kernels read 2 bits.
    wanted.bits = if wanted.bits == 2 { 8 } else { wanted.bits };
    let Some(roles) = ir.def(op).get::<tfl::Weighted>() else {
        return (!ir.is::<tfl::BatchMatMul>(op)).then_some(wanted);
    };
    let usage = Usage::of(ir, op)?.on_integers(bits);
    let mut format = wanted;
    let mut one_scale = wanted;
    one_scale.granularity = Granularity::Tensor;
    if !takes(ir, usage, one_scale) {
        format.bits = 8;
        one_scale.bits = 8;
    }
    if format.granularity != Granularity::Tensor {
        format.granularity = Granularity::Channel;
    }
    // Where a target takes only one scale, rows that need their own make the layer a convolution.
    let rows_are_alike = || ir.constant(ir.operands(op)[roles.filter]).is_none_or(has_like_rows);
    Some(if !takes(ir, usage, format) && rows_are_alike() { one_scale } else { format })
}

/// Whether one scale costs no row of a matrix over three bits.
fn has_like_rows(weights: &Tensor) -> bool {
    let magnitudes = Term::from(weights.clone()).unary(Unary::Abs);
    let rows = magnitudes.and_then(|magnitudes| magnitudes.reduce(Binary::Max, &[1], false));
    rows.is_ok_and(|rows| rows.tensor().is_ok_and(build::are_alike))
}

/// `layer(x, w)` becomes `layer(x, w, zeros)`. 16-bit kernels accumulate in 32 bits without a bias, and in 64 with one.
fn widen_sums(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let root = rw.root();
    let roles: tfl::Weighted = *rw.def(root).get().matched()?;
    let mut layer = rw.state(root);
    require!(scheme.activation_bits() == Some(16) && rw.ty(layer.operands[roles.bias]).is_none());
    require!(Usage::of(rw, root).matched()?.on_integers(16).may_overflow());
    let channels = rw.ty(layer.operands[roles.filter]).term()?.dim(roles.channel_axis as i64)?;
    layer.operands[roles.bias] =
        rw.add_constant(Tensor::vector(DType::F32, vec![0.0; channels.known()?]));
    let layer = rw.add_state(layer);
    Ok(rw.result(layer))
}

/// Whether `op` should run on a hybrid kernel. Depthwise convolutions have one, but XNNPACK does not take it, and
/// floats are faster.
pub(super) fn has_hybrid_kernel(ir: &Ir, op: OpId, format: WeightFormat) -> bool {
    let last_size =
        |at: usize| ir.ty(*ir.operands(op).get(at)?).shape()?.dims().ok()?.last()?.get();
    let sizes =
        || ir.ty(ir.operands(op)[1]).shape().and_then(|shape| shape.sizes()).unwrap_or_default();
    let multiple = match format.granularity {
        Granularity::Block(length) if format.bits < 8 => length,
        Granularity::Block(_) => return false,
        _ => 8 / format.bits as usize,
    };
    format.is_symmetric
        && Usage::of(ir, op).is_some_and(|usage| takes(ir, usage, format))
        && match Opcode::of(ir, op) {
            Some(Opcode::FullyConnected) if format.bits < 8 => {
                matches!(sizes()[..], [rows, columns] if rows >= 4 && columns >= 32 && columns.is_multiple_of(multiple))
            }
            Some(Opcode::FullyConnected | Opcode::EmbeddingLookup) => {
                matches!(sizes()[..], [_, columns] if columns.is_multiple_of(multiple))
            }
            Some(Opcode::Conv2d) => format.bits == 8 && last_size(0) == last_size(1),
            Some(Opcode::UnidirectionalSequenceLstm) => format.bits == 8,
            _ => false,
        }
}

/// Without blocks, the hybrid kernel of a dense layer takes 4 bits only from -7 to 7.
pub(super) fn misreads(ir: &Ir, op: OpId, stored: &Uniform) -> bool {
    ir.is::<tfl::FullyConnected>(op)
        && stored.blocks.is_none()
        && stored.storage == Storage::full(4, true)
}

/// `gather(table, ids)` becomes `embedding_lookup`, which dequantizes only the rows that it picks, so the table stays
/// small in memory too.
fn look_rows_up(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let tfl::Gather { params, indices, axis, batch_dims } = rw.get(rw.root()).matched()?;
    let (table, Scheme::Weights { min_elements, .. }) = (rw.constant(params).matched()?, scheme)
    else {
        return Err(Declined::NO_MATCH);
    };
    require!(
        axis == 0
            && batch_dims == 0
            && table.dtype() == DType::F32
            && table.len() >= min_elements.max(1)
    );
    let &[_, columns] = table.sizes() else { return Err(Declined::NO_MATCH) };
    let narrow = build::narrow(rw, indices)?;
    let result = rw.ty(rw.output()).term()?;
    let lookup = build::reshape(rw, narrow, &[Dim::product(rw.ty(indices).term()?.dims()?)])?;
    let input = rw.add(tfl::EmbeddingLookup { lookup, value: params })?;
    if build::is_describable(result.dims()?) {
        return build::reshape(rw, input, result.dims()?);
    }
    let values = vec![rw.add(tfl::Shape { input: indices })?, build::ints(rw, [columns as i64])?];
    let shape = rw.add(tfl::Concatenation::of(values, 0))?;
    finish(rw, tfl::Reshape { input, shape })
}

/// `dense(x, activation)` becomes `activation(dense(x))`, since LiteRT's blockwise kernel ignores a fused activation.
fn unfuse_activation(rw: &mut Rewriter, scheme: Scheme) -> Replaced {
    let dense: tfl::FullyConnected = rw.get(rw.root()).matched()?;
    let Scheme::Weights { format, .. } = scheme else { return Err(Declined::NO_MATCH) };
    require!(
        matches!(format.granularity, Granularity::Block(_))
            && has_hybrid_kernel(rw, rw.root(), format)
    );
    let x = finish(rw, tfl::FullyConnected { activation: Activation::None, ..dense.clone() })?;
    let clamp = dense.activation.as_op(x).matched()?;
    let clamp = rw.add_state(clamp.returning(&[rw.ty(x)]));
    Ok(rw.result(clamp))
}
