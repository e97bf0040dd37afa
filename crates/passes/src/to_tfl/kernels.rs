//! Kernels that a definition cannot show, for the rules of the front ends whose images are NCHW. Most take sizes that
//! are computed as the model runs.

use tensorkiln_ir::rewrite::{Declined, Lowering, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{DType, Tensor, Term};
use tensorkiln_ir::{Value, require};
use tensorkiln_nn as nn;
use tensorkiln_tfl::{self as tfl, build};

/// Declines unless the kernels for slices take `x`.
pub(crate) fn require_sliceable(x: &Term) -> Result<(), Declined> {
    require!(
        x.rank()? <= tfl::Slice::MAX_RANK
            && matches!(x.dtype(), DType::F32 | DType::I32 | DType::I64 | DType::Bool)
    );
    Ok(())
}

/// Writes a vector of `i32` with an entry for each of `rank` axes: the scalar that is `given` for it, or else `others`.
pub(crate) fn for_axes(
    l: &mut Lowering,
    rank: usize,
    given: &[(usize, Term)],
    others: i64,
) -> Result<Value, Declined> {
    let entry = |axis: usize| match given.iter().find(|(own, _)| *own == axis) {
        Some((_, entry)) => entry.convert(DType::I32),
        None => Ok(Tensor::scalar(DType::I32, others).into()),
    };
    l.write(&Term::stack(&(0..rank).map(entry).collect::<Result<Vec<_>, _>>()?, 0)?)
}

/// Replaces the root with what Python's `start:end:step` keeps of some axes of `input`. Each cut is an axis, its two
/// scalar bounds and its step. A definition would gather.
pub(crate) fn strided_slice(
    mut l: Lowering,
    input: Value,
    cuts: &[(usize, [Option<Term>; 2], i64)],
) -> Rewrite {
    let x = l.ty(input).term()?;
    require_sliceable(&x)?;
    require!(cuts.iter().all(|&(.., step)| (1..=i32::MAX.into()).contains(&step)));
    let rank = x.rank()?;
    let mut side = |side: usize, default: i64| {
        let bounds =
            cuts.iter().filter_map(|(axis, bounds, _)| Some((*axis, bounds[side].as_ref()?)));
        let mask = bounds.clone().fold((1 << rank) - 1, |mask, (axis, _)| mask & !(1 << axis));
        let bounds = bounds
            .map(|(axis, bound)| Ok((axis, bound.to_narrow_index()?)))
            .collect::<Result<Vec<_>, Declined>>()?;
        Ok::<_, Declined>((for_axes(&mut l, rank, &bounds, default)?, mask))
    };
    let (begin, begin_mask) = side(0, 0)?;
    let (end, end_mask) = side(1, i32::MAX.into())?;
    let step = |axis| cuts.iter().find(|cut| cut.0 == axis).map_or(1, |cut| cut.2);
    let strides = build::ints(&mut l, (0..rank).map(step))?;
    l.replace_with(tfl::StridedSlice {
        begin_mask,
        end_mask,
        ..tfl::StridedSlice::of(input, [begin, end, strides])
    })
}

/// Replaces the root with `slice(pad(input))`. `amounts` are the scalars before and after each axis.
pub(crate) fn pad(mut l: Lowering, input: Value, amounts: &[[Term; 2]], filler: &Term) -> Rewrite {
    require!(
        amounts.len() <= tfl::Pad::MAX_RANK
            && matches!(filler.dtype(), DType::F32 | DType::I32 | DType::I64)
    );
    let entries = amounts.as_flattened().iter().map(|amount| amount.convert(DType::I32));
    let edges = Term::stack(&entries.collect::<Result<Vec<_>, _>>()?, 0)?;
    let edges = edges.reshape(tensorkiln_ir::tensor::Shape::of(&[amounts.len(), 2]).dims()?)?;
    let constant_values = l.write(filler)?;
    let padded = super::pad_or_trim(&mut l, input, &edges, constant_values)?;
    l.replace(padded)
}

/// Replaces the root with the running sum of `x`, in the root's type.
pub(crate) fn cumsum(
    rw: &mut Rewriter,
    x: Value,
    axis: i64,
    exclusive: bool,
    reverse: bool,
) -> Rewrite {
    let dtype = rw.ty(rw.output()).term()?.dtype();
    require!(matches!(dtype, DType::F32 | DType::I32 | DType::I64));
    let axis = rw.ty(x).term()?.axis(axis)?;
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let converted = l.trace(x)?.convert(dtype)?;
    let input = l.write(&converted)?;
    let axis = build::axis(rw, axis);
    rw.replace_with(tfl::Cumsum { input, axis, exclusive, reverse })
}

/// Replaces the root with a leaky ReLU of `x`, whose known `slopes` broadcast to it.
pub(crate) fn prelu(rw: &mut Rewriter, x: Value, slopes: &Term) -> Rewrite {
    let like = rw.ty(x).term()?;
    require!([like.dtype(), slopes.dtype(), rw.ty(rw.output()).term()?.dtype()] == [DType::F32; 3]);
    require!(like.rank()? <= 4 && slopes.expand(like.dims()?)?.dims() == like.dims());
    match slopes.tensor()?.uniform_value() {
        Some(alpha) => rw.replace_with(tfl::LeakyRelu { x, alpha: alpha as f32 }),
        None => {
            let alpha = rw.add_known(slopes)?;
            rw.replace_with(tfl::Prelu { input: x, alpha })
        }
    }
}

/// Replaces the root with `x` in the height and the width that the vector `sizes` has.
pub(crate) fn resize(
    mut l: Lowering,
    x: Value,
    sizes: &Term,
    (interpolation, sampling): (nn::Interpolation, nn::Sampling),
) -> Rewrite {
    require!([x, l.output()].map(|value| l.ty(value).dtype()) == [Some(DType::F32); 2]);
    let size = l.write(&sizes.convert(DType::I32)?)?;
    let image = build::transpose(&mut l, x, &[0, 2, 3, 1])?;
    let resized = super::layers::resize(&mut l, image, size, interpolation, sampling)?;
    let resized = build::transpose(&mut l, resized, &[0, 3, 1, 2])?;
    l.replace(resized)
}

/// Replaces the root with random numbers of the shape `sizes`: standard normal ones, or else from 0 to 1.
pub(crate) fn random(rw: &mut Rewriter, sizes: Value, is_normal: bool) -> Rewrite {
    require!(rw.ty(rw.output()).dtype() == Some(DType::F32), "LiteRT draws only f32");
    let shape = build::narrow(rw, sizes)?;
    match is_normal {
        true => rw.replace_with(tfl::RandomStandardNormal { shape, seed: 0, seed2: 0 }),
        false => rw.replace_with(tfl::RandomUniform { shape, seed: 0, seed2: 0 }),
    }
}
