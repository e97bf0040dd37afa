//! Linear quantization. The integers are plain tensors.

use super::arithmetic::saturated;
use super::prelude::*;

operators! { OPS, "onnx.", op, m, #[op(pure, with = Role::Step)];
    /// There is one scale, or one per position of `axis`, or one per block of `block_size` along it.
    #[op(with = Gives(&[Element::LikeOr(2, DType::U8)]))] QuantizeLinear(x: Wide, scale: Wide, zero_point: Option<Plain>) {
        axis: i64 = 1, block_size: i64 = 0, saturate: bool = true,
    } = {
        let to = m.result_dtype()?;
        let (blocks, params) = with_params(&x.convert(scale.dtype())?, scale, zero_point, axis, block_size)?;
        let quotients = blocks.div(&params.scale)?;
        let stored = match to.integer_range() {
            Some((low, high)) => params.round(&quotients, low as f64, high as f64)?,
            None => saturated(&quotients.plus(&params.zero_point)?, to, saturate)?,
        };
        stored.reshape(x.dims()?)
    };
    #[op(with = Gives(&[Element::Like(1)]))] DequantizeLinear(x, scale: Wide, zero_point: Option<Plain>) { axis: i64 = 1, block_size: i64 = 0 } = {
        let (blocks, params) = with_params(&x.convert(scale.dtype())?, scale, zero_point, axis, block_size)?;
        params.dequantize(&blocks)?.reshape(x.dims()?)
    };
    #[op(with = Gives(&[Element::Is(DType::U8), Element::Like(0), Element::Is(DType::U8)]))] DynamicQuantizeLinear(x: Wide) = {
        let extreme = |function| x.reduce(function, &Vec::from_iter(0..x.rank()?), false)?.binary(function, &x.literal(0.0));
        let low = extreme(Binary::Min)?;
        let range = extreme(Binary::Max)?.sub(&low)?;
        let scale = range.equals(0.0)?.select(&x.literal(1.0), &range.div(&x.literal(255.0))?)?;
        let zero_point = low.neg()?.div(&scale)?.clamp(0.0, 255.0)?.unary(Unary::Round)?;
        Ok([x.div(&scale)?.unary(Unary::Round)?.add(&zero_point)?.clamp(0.0, 255.0)?, scale, zero_point])
    };
}

/// A view of `x`, with the scales and zero points that broadcast to it.
fn with_params(
    x: &Term,
    scale: &Term,
    zero_point: &Option<Term>,
    axis: i64,
    block_size: i64,
) -> Result<(Term, QuantParams)> {
    let is_single = |each: &Term| each.shape().element_count() == Some(1) || each.rank() == Ok(0);
    let block = (block_size != 0 && !is_single(scale)).then(|| positive(block_size)).transpose()?;
    // Whole blocks get an axis of their own, so that no scale is repeated.
    let whole = block.and_then(|block| {
        Some([
            x.dim(axis).ok()?.divide(block).ok().filter(|count| count.is_known())?,
            Dim::new(block),
        ])
    });
    let blocks =
        whole.map_or(Ok(x.clone()), |dims| x.regrouped(x.axis(axis)?..x.axis(axis)? + 1, &dims))?;
    let fitted = |each: &Term| {
        let each = each.convert(x.dtype())?;
        match (block, whole) {
            _ if is_single(&each) => scalar(&each),
            (None, _) if each.rank()? == 1 => each.spread(&[x.axis(axis)?], x.rank()?),
            (None, _) => each.with_rank(x.rank()?),
            (Some(_), Some(_)) => each.with_rank(x.rank()?)?.expand_dims(x.axis(axis)? as i64 + 1),
            (Some(block), None) => {
                let places = Term::iota(DType::I32, x.dim(axis)?)?;
                each.with_rank(x.rank()?)?.gather(
                    &places.div(&places.integer(block as i64))?,
                    x.axis(axis)?,
                    0,
                )
            }
        }
    };
    Ok((blocks, QuantParams::new(scale, zero_point.as_ref(), fitted)?))
}
