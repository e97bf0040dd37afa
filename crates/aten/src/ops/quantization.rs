//! The ops with which PT2E and torchao describe quantized programs. The integers are plain tensors.

use tensorkiln_ir::string_enum;

use super::prelude::*;

string_enum! {
    /// How a scale and a zero point follow from a range.
    pub enum MappingType {
        Asymmetric = "ASYMMETRIC", Symmetric = "SYMMETRIC", WithoutClipping = "SYMMETRIC_NO_CLIPPING_ERR"
    }
}

operators! { OPS, "aten.", op, m, #[op(pure, with = Role::Step)];
    /// There is one scale, or one per position of `axis`, or one per block of `block_size`.
    Quantize "quantize"(x: Wide, scale, zero_point: Option<Plain>, block_size: Option<Plain>) {
        axis: Option<i64>, quant_min: Option<i64>, quant_max: Option<i64>,
    } = {
        let (blocks, params) = with_params(x, scale, zero_point, block_size, axis)?;
        let range = range(m.result_dtype()?, quant_min, quant_max)?;
        quantize(&blocks, &params, range)?.reshape(x.dims()?)
    };
    /// The inverse of [`Quantize`].
    Dequantize "dequantize"(x: Num, scale, zero_point: Option<Plain>, block_size: Option<Plain>) {
        axis: Option<i64>, quant_min: Option<i64>, quant_max: Option<i64>,
    } = {
        let (blocks, params) = with_params(x, scale, zero_point, block_size, axis)?;
        params.dequantize(&blocks)?.reshape(x.dims()?)
    };
    /// [`Quantize`] and then [`Dequantize`], as quantization-aware training has it.
    FakeQuantize "fake_quantize"(x: Wide, scale, zero_point: Option<Plain>) { axis: Option<i64>, quant_min: i64, quant_max: i64 } = {
        let (blocks, params) = with_params(x, scale, zero_point, &None, axis)?;
        params.dequantize(&quantize(&blocks, &params, [quant_min, quant_max])?)
    };
    /// The scales and the zero points of dynamic quantization, for all of `x` or for each of its blocks.
    ChooseQparams "choose_qparams"(x: Wide, block_size: Option<Plain>) {
        mapping_type: MappingType, quant_min: i64 = -128, quant_max: i64 = 127, eps: Real = Real(f32::MIN_POSITIVE.into()),
    } = {
        let (blocks, within) = match block_size {
            Some(sizes) => in_blocks(x, sizes)?,
            None => (x.flat()?.expand_dims(0)?, vec![1]),
        };
        let low = blocks.reduce(Binary::Min, &within, false)?.min(&x.literal(0.0))?;
        let high = blocks.reduce(Binary::Max, &within, false)?.max(&x.literal(0.0))?;
        let [first, last] = [quant_min, quant_max].map(|end| end as f64);
        let scale = match mapping_type {
            MappingType::Asymmetric => high.sub(&low)?.div(&x.literal(last - first))?,
            MappingType::Symmetric => high.max(&low.neg()?)?.div(&x.literal((last - first) / 2.0))?,
            MappingType::WithoutClipping => low.div(&x.literal(first))?.max(&high.div(&x.literal(last))?)?,
        };
        let scale = scale.max(&x.literal(eps.0))?;
        let zero_point = match mapping_type {
            MappingType::Asymmetric => x.literal(first).sub(&low.div(&scale)?.unary(Unary::Round)?)?.clamp(first, last)?,
            _ => x.literal(((first + last + 1.0) / 2.0).trunc()).expand(scale.dims()?)?,
        };
        // Which axes of size 1 stay depends on the overload.
        let mut dims = m.declared()?.dims()?.to_vec();
        let mut open = scale.dims()?.iter().filter(|size| !size.is_known());
        dims.iter_mut().filter(|size| !size.is_known()).for_each(|size| *size = open.next().copied().unwrap_or(*size));
        Ok([scale.reshape(&dims)?, zero_point.reshape(&dims)?])
    };
}

/// The least and the greatest integer.
pub(crate) fn range(dtype: DType, least: Option<i64>, greatest: Option<i64>) -> Result<[i64; 2]> {
    let Some((low, high)) = dtype.integer_range() else {
        return unsupported(format!("quantizing to {dtype}"));
    };
    Ok([least.unwrap_or(low as i64), greatest.unwrap_or(high as i64)])
}

/// `x` with an axis of their own for the elements of its blocks, and those axes.
fn in_blocks(x: &Term, block_size: &Term) -> Result<(Term, Vec<usize>)> {
    let mut dims = Vec::new();
    let mut within = Vec::new();
    for (&size, block) in
        x.with_rank(block_size.dim(0)?.known()?)?.dims()?.iter().zip(block_size.to_dims()?)
    {
        match block.get() {
            Some(1) => dims.push(size),
            Some(length) if size != block => dims.extend([size.divide(length)?, block]),
            _ => dims.push(size),
        }
        within.extend((block != Dim::ONE).then_some(dims.len() - 1));
    }
    Ok((x.reshape(&dims)?, within))
}

/// A view of `x`, with the scales and zero points that broadcast to it.
fn with_params(
    x: &Term,
    scale: &Term,
    zero_point: &Option<Term>,
    block_size: &Option<Term>,
    axis: Option<i64>,
) -> Result<(Term, QuantParams)> {
    let (blocks, within) = match (block_size, axis) {
        (Some(sizes), _) => in_blocks(x, sizes)?,
        (None, Some(axis)) => {
            (x.clone(), (0..x.rank()?).filter(|&other| Ok(other) != x.axis(axis)).collect())
        }
        (None, None) => (x.clone(), (0..x.rank()?).collect()),
    };
    let sizes = blocks.dims()?.iter().enumerate();
    let dims = Vec::from_iter(
        sizes.map(|(axis, &size)| if within.contains(&axis) { Dim::ONE } else { size }),
    );
    let fitted = |each: &Term| each.convert(x.dtype())?.reshape(&dims);
    let zero_point = zero_point.as_ref().filter(|points| points.shape().element_count() != Some(0));
    Ok((blocks, QuantParams::new(scale, zero_point, fitted)?))
}

/// PyTorch multiplies by the reciprocal of the scale, which breaks ties differently from a division.
fn quantize(x: &Term, params: &QuantParams, [least, greatest]: [i64; 2]) -> Result<Term> {
    let quotients = x.mul(&params.scale.literal(1.0).div(&params.scale)?)?;
    params.round(&quotients, least as f64, greatest as f64)
}
