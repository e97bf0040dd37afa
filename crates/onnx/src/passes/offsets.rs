//! Blockwise 4-bit weights, from asymmetric to symmetric. Kernels take only positive scales without zero points, whereas
//! ONNX Runtime's quantizer gives either zero points or scales of both signs. So each block is split into symmetric
//! codes and an offset, with `(q - zero_point) * scale = code * |scale| + offset`.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{Comparison, DType, Dim, Term};
use tensorkiln_ir::{Value, require};

use super::{cast, list};
use crate::*;

/// A kernel's blocks are a multiple of this long.
const BLOCK_STEP: i64 = 32;

/// A matrix with blocks along its rows, as `codes * scales + offsets`.
struct SymmetricBlocks {
    /// Of `i4`.
    codes: Term,
    /// Positive, and one for each block.
    scales: Term,
    /// One for each block, unless all are zero.
    offsets: Option<Term>,
    length: i64,
}

impl SymmetricBlocks {
    /// The matrix that `op` gives, or its transpose.
    fn of(rw: &Rewriter, op: &DequantizeLinear, is_transposed: bool) -> Result<Self, Declined> {
        let stored = rw.known(op.x)?;
        let dtype = stored.dtype();
        let length = op.block_size;
        require!(matches!(dtype, DType::I4 | DType::U4) && length > 0 && length % BLOCK_STEP == 0);
        require!(stored.rank()? == 2 && stored.axis(op.axis)? == usize::from(!is_transposed));
        let by_row = |x: Term| if is_transposed { x.swapped(0, 1) } else { Ok(x) };
        let middle = if dtype.is_signed() { 0.0 } else { 8.0 };
        let codes = by_row(stored)?.convert(DType::I8)?.offset(-middle)?;
        let [rows, depth] = codes.dims_array()?;
        let blocks = [rows, depth.divide(length as usize)?];
        let per_block = |each| {
            let each = by_row(rw.known(each)?)?.convert(DType::F32)?;
            (each.dims()? == blocks).then_some(each).matched()
        };
        let scales = per_block(op.scale)?;
        let zero = op.zero_point.map_or(Ok(scales.literal(0.0)), per_block)?;

        // With a negative scale, `code * scale` is `(-1 - code) * -scale - scale`.
        let is_negative = scales.compare(Comparison::Less, &scales.literal(0.0))?;
        let is_empty =
            scales.abs()?.compare(Comparison::Less, &scales.literal(f32::MIN_POSITIVE.into()))?;
        let offsets =
            zero.neg()?.offset(middle)?.sub(&is_negative.convert(DType::F32)?)?.mul(&scales)?;
        let codes = codes.regrouped(1..2, &[blocks[1], Dim::from_signed(length)])?;
        let codes = is_negative.expand_dims(2)?.select(&codes.integer(-1).sub(&codes)?, &codes)?;
        let codes = is_empty.expand_dims(2)?.select(&codes.integer(0), &codes)?;
        Ok(Self {
            codes: codes.merged(1..3)?.convert(DType::I4)?,
            scales: is_empty.select(&scales.literal(1.0), &scales.abs()?)?,
            offsets: (offsets.tensor()?.to_vec::<f32>().iter().any(|&offset| offset != 0.0))
                .then_some(offsets),
            length,
        })
    }

    /// Adds `codes * scales`.
    fn floats(&self, rw: &mut Rewriter) -> Result<Value, Declined> {
        let x = rw.add_known(&self.codes)?;
        let scale = rw.add_known(&self.scales)?;
        rw.add(DequantizeLinear { x, scale, zero_point: None, axis: 1, block_size: self.length })
    }
}

/// Whether kernels take the blocks of `op` as they are.
fn is_symmetric(rw: &Rewriter, op: &DequantizeLinear) -> bool {
    let is_positive = |scales: Vec<f32>| scales.iter().all(|&scale| scale >= f32::MIN_POSITIVE);
    (op.axis, op.zero_point, rw.ty(op.x).dtype()) == (1, None, Some(DType::I4))
        && rw.constant(op.scale).is_some_and(|scales| is_positive(scales.to_vec()))
}

/// `x · dequantize(w)` becomes `x · dequantize(codes) + block_sums(x) · offsets`. The second product is small.
pub(super) fn product(rw: &mut Rewriter, MatMul { a, b }: MatMul) -> Rewrite {
    let rows = rw.producer(b).ok().filter(|transpose: &Transpose| {
        transpose.perm.as_deref().is_none_or(|order| order == [1, 0])
    });
    let stored: DequantizeLinear = rw.producer(rows.as_ref().map_or(b, |transpose| transpose.x))?;
    require!(rows.is_none() || !is_symmetric(rw, &stored));
    let weights = SymmetricBlocks::of(rw, &stored, rows.is_none())?;
    let rank = rw.ty(a).term()?.rank()?;
    require!(rank > 0 && rw.ty(a).dtype() != Some(DType::F64));
    let a = cast(rw, a, DType::F32);
    let x = weights.floats(rw)?;
    let b = rw.add(Transpose { x, perm: None })?;
    let mut y = rw.add(MatMul { a, b })?;
    if let Some(offsets) = &weights.offsets {
        let sizes = vec![0; rank - 1].into_iter().chain([offsets.dim(1)?.signed(), weights.length]);
        let shape = list(rw, sizes);
        let axes = Some(list(rw, [-1]));
        let x = rw.add(Reshape { x: a, shape, allowzero: false })?;
        let sums = rw.add(ReduceSum { x, axes, keepdims: false, noop_with_empty_axes: false })?;
        let b = rw.add_known(&offsets.swapped(0, 1)?)?;
        let shift = rw.add(MatMul { a: sums, b })?;
        y = rw.add(Add { a: y, b: shift })?;
    }
    let y = cast(rw, y, rw.ty(rw.output()).dtype().matched()?);
    rw.replace(y)
}

/// `gather(dequantize(w), i)` becomes `gather(dequantize(codes), i) + gather(offsets, i)`.
pub(super) fn lookup(rw: &mut Rewriter, Gather { x, indices, axis }: Gather) -> Rewrite {
    let stored: DequantizeLinear = rw.producer(x)?;
    require!(axis == 0 && !is_symmetric(rw, &stored));
    require!(rw.ty(x).dtype() != Some(DType::F64));
    let weights = SymmetricBlocks::of(rw, &stored, false)?;
    let rank = rw.ty(indices).term()?.rank()?;
    let x = weights.floats(rw)?;
    let mut y = rw.add(Gather { x, indices, axis })?;
    if let Some(offsets) = &weights.offsets {
        let sizes = |rw: &mut Rewriter, last: &[i64]| list(rw, [&vec![0; rank], last].concat());
        let blocks = offsets.dim(1)?.signed();
        let shape = sizes(rw, &[blocks, weights.length]);
        let a = rw.add(Reshape { x: y, shape, allowzero: false })?;
        let x = rw.add_known(&offsets.expand_dims(2)?)?;
        let b = rw.add(Gather { x, indices, axis })?;
        let x = rw.add(Add { a, b })?;
        let shape = sizes(rw, &[blocks * weights.length]);
        y = rw.add(Reshape { x, shape, allowzero: false })?;
    }
    let y = cast(rw, y, rw.ty(rw.output()).dtype().matched()?);
    rw.replace(y)
}
