//! Pooling along the axes after the channels.

use super::convolution::{AutoPad, WindowAttrs, each};
use super::prelude::*;

operators! { OPS, "onnx.", op, m, #[op(pure, with = Role::Layer)];
    /// The second result has the position of each maximum among all elements.
    #[op(with = VALUES_AND_INDICES)] MaxPool(x: Wide) {
        auto_pad: AutoPad = AutoPad::NotSet, ceil_mode: bool = false, dilations: Vec<i64> = Vec::new(), kernel_shape: Vec<i64>,
        pads: Vec<i64> = Vec::new(), storage_order: bool = false, strides: Vec<i64> = Vec::new(),
    } = {
        let slides = slides(x, &kernel_shape, WindowAttrs { auto_pad, strides, dilations, pads }, ceil_mode)?;
        let mut results = vec![pool(x, &slides, Binary::Max)?];
        if has_result(m, 1) {
            results.push(maxima(x, &slides, storage_order)?);
        }
        Ok(results)
    };
    AveragePool(x: Wide) {
        auto_pad: AutoPad = AutoPad::NotSet, ceil_mode: bool = false, count_include_pad: bool = false,
        dilations: Vec<i64> = Vec::new(), kernel_shape: Vec<i64>, pads: Vec<i64> = Vec::new(), strides: Vec<i64> = Vec::new(),
    } = {
        let is_dilated = dilations.iter().any(|&step| step > 1);
        let slides = slides(x, &kernel_shape, WindowAttrs { auto_pad, strides, dilations, pads }, ceil_mode)?;
        // ONNX's reference counts what `ceil_mode` adds, and ONNX Runtime does not. PyTorch, which sides with the
        // runtime, has no dilation.
        if is_dilated && count_include_pad && slides.iter().any(Slide::overhangs) {
            return unsupported("counting the padding under a dilated window that `ceil_mode` adds, on which runtimes disagree,");
        }
        pool(x, &slides, Binary::Add)?.div(&pooled_counts(m, x, &slides, count_include_pad)?)
    };
    LpPool(x: Wide) {
        auto_pad: AutoPad = AutoPad::NotSet, ceil_mode: bool = false, dilations: Vec<i64> = Vec::new(), kernel_shape: Vec<i64>,
        p: i64 = 2, pads: Vec<i64> = Vec::new(), strides: Vec<i64> = Vec::new(),
    } = {
        let slides = slides(x, &kernel_shape, WindowAttrs { auto_pad, strides, dilations, pads }, ceil_mode)?;
        lp_norm(x, p, |powers| pool(powers, &slides, Binary::Add))
    };
    GlobalMaxPool(x: Wide) = x.reduce(Binary::Max, &spatial_axes(x)?, true);
    GlobalAveragePool(x: Wide) = x.mean(&spatial_axes(x)?, true);
    GlobalLpPool(x: Wide) { p: i64 = 2 } = lp_norm(x, p, |powers| powers.sum(&spatial_axes(x)?, true));
    MaxUnpool(x, indices, output_shape: Option<Plain>) { kernel_shape: Vec<i64>, pads: Vec<i64> = Vec::new(), strides: Vec<i64> = Vec::new() } = {
        let count = kernel_shape.len();
        let x = x.with_rank(count + 2)?;
        let taps = each(&kernel_shape, count, 1)?;
        let pads = each(&pads, 2 * count, 0)?;
        let strides = each(&strides, count, 1)?;
        let size = |at: usize| {
            let spare = taps[at] - strides[at] - pads[at] - pads[count + at];
            m.size(&x.size(at + 2)?.mul(&index(strides[at]))?.add(&index(spare))?)
        };
        let dims = match output_shape {
            Some(sizes) => sizes.to_dims()?,
            None => x.dims()?[..2].iter().copied().map(Ok).chain((0..count).map(size)).collect::<Result<_>>()?,
        };
        let updates = x.flat()?;
        x.literal(0.0).broadcast_to(&[Dim::product(&dims)])?.scatter(&indices.reshape(updates.dims()?)?, &updates, None)?.reshape(&dims)
    };
}

fn spatial_axes(x: &Term) -> Result<Vec<usize>> {
    Ok((x.axis(1)? + 1..x.rank()?).collect())
}

fn slides(
    x: &Term,
    kernel_shape: &[i64],
    steps: WindowAttrs,
    ceil_mode: bool,
) -> Result<Vec<Slide>> {
    let x = x.with_rank(kernel_shape.len() + 2)?;
    let taps = kernel_shape.iter().copied().map(positive).collect::<Result<Vec<_>>>()?;
    let ceil_mode = ceil_mode && matches!(steps.auto_pad, AutoPad::NotSet | AutoPad::Valid);
    let windows = steps.windows(&x, &taps)?.into_iter().enumerate();
    windows.map(|(at, window)| Slide::new(&x, at + 2, taps[at], window, ceil_mode)).collect()
}

/// `sum(|x| ^ p) ^ (1 / p)`.
pub(super) fn lp_norm(x: &Term, p: i64, sum: impl FnOnce(&Term) -> Result<Term>) -> Result<Term> {
    let p = positive(p)? as f64;
    let magnitudes = if p == 2.0 { x.clone() } else { x.abs()? };
    power(&sum(&power(&magnitudes, &x.literal(p))?)?, &x.literal(p.recip()))
}

fn maxima(x: &Term, slides: &[Slide], is_column_major: bool) -> Result<Term> {
    let mut places = max_pool_indices(x, slides)?;
    let (planes, plane) = x.dims()?.split_at(2);
    if is_column_major {
        let turned = Vec::from_iter(plane.iter().rev().copied());
        let numbers = Term::iota(DType::I32, Dim::product(plane))?.reshape(&turned)?;
        places = numbers
            .transpose(&Vec::from_iter((0..plane.len()).rev()))?
            .flat()?
            .gather(&places, 0, 0)?;
    }
    let starts = Term::iota(DType::I32, Dim::product(planes))?
        .mul(&Term::of_size(DType::I32, Dim::product(plane)))?;
    places.add(&starts.reshape(&[planes, &vec![Dim::ONE; plane.len()]].concat())?)
}
