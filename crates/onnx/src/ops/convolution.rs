//! Convolutions, and the patches that they are made of.

use tensorkiln_ir::tensor::{Padding, Window};

use super::prelude::*;
use super::products::exact_product;

string_enum! {
    /// How far windows reach past the ends, unless `pads` says.
    pub enum AutoPad { NotSet = "NOTSET", Valid = "VALID", SameUpper = "SAME_UPPER", SameLower = "SAME_LOWER" }
}

operators! { OPS, "onnx.", op, m, #[op(pure, with = Role::Layer)];
    Conv(x: Wide, w: Wide, b: Option<Wide>) {
        auto_pad: AutoPad = AutoPad::NotSet, dilations: Vec<i64> = Vec::new(), group: i64 = 1, pads: Vec<i64> = Vec::new(),
        strides: Vec<i64> = Vec::new(),
    } = {
        let windows = WindowAttrs { auto_pad, strides, dilations, pads }.windows(x, &taps(w)?)?;
        convolution(&grouped(x, w, group)?, w, b, &windows)
    };
    #[op(with = SUMS)] ConvInteger(x, w, x_zero_point: Option<Plain>, w_zero_point: Option<Plain>) {
        auto_pad: AutoPad = AutoPad::NotSet, dilations: Vec<i64> = Vec::new(), group: i64 = 1, pads: Vec<i64> = Vec::new(),
        strides: Vec<i64> = Vec::new(),
    } = {
        let windows = WindowAttrs { auto_pad, strides, dilations, pads }.windows(x, &taps(w)?)?;
        let by_output = w_zero_point.as_ref().map(|points| points.flat()?.spread(&[0], w.rank()?)).transpose()?;
        let factors = [(&grouped(x, w, group)?, x_zero_point), (w, &by_output)];
        exact_product(factors, Dim::product(&w.dims()?[1..]), |x, w| convolution(x, w, &None, &windows))
    };
    ConvTranspose(x: Wide, w: Wide, b: Option<Wide>) {
        auto_pad: AutoPad = AutoPad::NotSet, dilations: Vec<i64> = Vec::new(), group: i64 = 1, output_padding: Vec<i64> = Vec::new(),
        output_shape: Vec<i64> = Vec::new(), pads: Vec<i64> = Vec::new(), strides: Vec<i64> = Vec::new(),
    } = {
        let taps = taps(w)?;
        let extras = each(&output_padding, taps.len(), 0)?;
        // It may list the batch and the channels too.
        let sizes = &output_shape[output_shape.len().saturating_sub(taps.len())..];
        let sizes = (!sizes.is_empty()).then(|| each(sizes, taps.len(), 0)).transpose()?;
        let forward = WindowAttrs { auto_pad: AutoPad::NotSet, strides, dilations, pads }.windows(x, &taps)?;
        let window = |(at, window): (usize, Window)| {
            let stride = window.stride as i64;
            let spare = (taps[at] as i64 - 1) * window.dilation as i64 + 1 + extras[at] - stride;
            let halves = |total: i64| if auto_pad == AutoPad::SameUpper { [total / 2, total - total / 2] } else { [total - total / 2, total / 2] };
            let [before, after] = match (&sizes, auto_pad) {
                (Some(sizes), _) => match (x.dim(at as i64 + 2)?.known()? as i64).saturating_mul(stride).saturating_add(spare - sizes[at]) {
                    total @ ..0 => [0, total],
                    total => halves(total),
                },
                (None, AutoPad::SameUpper | AutoPad::SameLower) => halves(spare.max(0)),
                (None, AutoPad::Valid) => [0, 0],
                (None, AutoPad::NotSet) => window.padding_amounts(1, taps[at]),
            };
            transposed_window(window, Dim::new(taps[at]), [before, after - extras[at]])
        };
        let windows = forward.into_iter().enumerate().map(window).collect::<Result<Vec<_>>>()?;
        let filter = forward_filter(w, positive(group)? as i64)?;
        convolution(&grouped(x, &filter, group)?, &filter, b, &windows)
    };
    DeformConv(x: Wide, w: Wide, offset: Wide, b: Option<Wide>, mask: Option<Wide>) {
        dilations: Vec<i64> = Vec::new(), group: i64 = 1, offset_group: i64 = 1, pads: Vec<i64> = Vec::new(),
        strides: Vec<i64> = Vec::new(),
    } = {
        let taps = taps(w)?;
        let windows = WindowAttrs { auto_pad: AutoPad::NotSet, strides, dilations, pads }.windows(x, &taps)?;
        let columns = deformed(m, &grouped(x, w, group)?, offset, mask, positive(offset_group)?, &taps, &windows)?;
        let filter = w.merged(1..w.rank()?)?.expand_dims(2)?;
        convolution(&columns, &filter, b, &[Window::new(1, 1, Padding::Valid)?])?.regrouped(2..3, &offset.dims()?[2..])
    };
    Col2Im(x: Wide, image_shape, block_shape) {
        dilations: Vec<i64> = Vec::new(), pads: Vec<i64> = Vec::new(), strides: Vec<i64> = Vec::new(),
    } = {
        let taps = block_shape.ints()?.into_iter().map(positive).collect::<Result<Vec<_>>>()?;
        let sizes = image_shape.to_dims()?;
        ensure!(sizes.len() == taps.len(), "the image and the block must have the same axes");
        let windows = WindowAttrs { auto_pad: AutoPad::NotSet, strides, dilations, pads }.windows(x, &taps)?;
        col2im(m, x, &sizes, &Vec::from_iter(taps.iter().map(|&taps| taps as i64).zip(windows)))
    };
    /// A reader applies its activation.
    CausalConvWithState(x: Wide, weight: Wide, bias: Option<Wide>, past_state: Option<Wide>) { dilation: i64 = 1 } = {
        let [batch, channels, length] = x.dims_array()?;
        let window = Window::new(1, dilation, Padding::Valid)?;
        let kept = Dim::new((taps(&weight.with_rank(3)?)?[0] - 1) * window.dilation);
        let past = past_state.clone().map_or_else(|| x.literal(0.0).broadcast_to(&[batch, channels, kept]), Ok)?;
        let history = m.resolved(&Term::concat(&[past, x.clone()], 2)?)?;
        let state = history.slice_from(2, &Term::of_size(DType::I32, length), kept)?;
        let y = if length == Dim::new(0) { x.clone() } else { convolution(&history, weight, bias, &[window])? };
        Ok([y.with_shape(x.shape())?, state])
    };
}

/// The attributes that say how windows move. An empty list stands for the default.
pub(super) struct WindowAttrs {
    pub(super) auto_pad: AutoPad,
    pub(super) strides: Vec<i64>,
    pub(super) dilations: Vec<i64>,
    pub(super) pads: Vec<i64>,
}

impl WindowAttrs {
    /// The window of so many `taps` along each spatial axis of `x`.
    pub(super) fn windows(&self, x: &Term, taps: &[usize]) -> Result<Vec<Window>> {
        let count = taps.len();
        let strides = each(&self.strides, count, 1)?;
        let dilations = each(&self.dilations, count, 1)?;
        let pads = each(&self.pads, 2 * count, 0)?;
        let window = |at: usize| {
            let same = Window::new(strides[at], dilations[at], Padding::Same)?;
            let padding = match self.auto_pad {
                AutoPad::NotSet => Padding::Explicit(pads[at], pads[count + at]),
                AutoPad::Valid => Padding::Valid,
                AutoPad::SameUpper => Padding::Same,
                AutoPad::SameLower => {
                    let [less, more] = same.amounts_for(x.dim(at as i64 + 2)?, taps[at])?;
                    Padding::Explicit(more, less)
                }
            };
            Ok(Window { padding, ..same })
        };
        (0..count).map(window).collect()
    }
}

/// An attribute with `count` entries. The empty list stands for `default`.
pub(super) fn each(list: &[i64], count: usize, default: i64) -> Result<Vec<i64>> {
    ensure!(list.is_empty() || list.len() == count, "{list:?} must have {count} entries");
    ensure!(list.iter().all(|number| (0..1 << 24).contains(number)), "{list:?} is out of range");
    Ok(if list.is_empty() { vec![default; count] } else { list.to_vec() })
}

fn taps(filter: &Term) -> Result<Vec<usize>> {
    let sizes = &filter.dims()?[filter.axis(2)?..];
    sizes.iter().map(|size| positive(size.known()? as i64)).collect()
}

/// `x`, which must have the channels that `groups` groups of `filter` take.
fn grouped(x: &Term, filter: &Term, groups: i64) -> Result<Term> {
    let mut dims = vec![Dim::UNKNOWN; filter.rank()?];
    dims[1] = filter.dim(1)? * Dim::new(positive(groups)?);
    x.with_shape(&tensorkiln_ir::tensor::Shape::new(dims))
}

/// The samples under each tap of each window, moved by `offset`, as `[batch, channels * taps, windows]`.
fn deformed(
    m: &Math,
    x: &Term,
    offset: &Term,
    mask: &Option<Term>,
    groups: usize,
    taps: &[usize],
    windows: &[Window],
) -> Result<Term> {
    let count = taps.len();
    let offset = offset.with_rank(count + 2)?;
    let sizes = &offset.dims()?[2..];
    let grid = [&Vec::from_iter(taps.iter().map(|&taps| Dim::new(taps))), sizes].concat();
    let coordinate = |axis: usize| {
        let positions = |at: usize, step: usize| {
            Term::positions(x.dtype(), grid[at], at, 2 * count)?.scale(step as f64)
        };
        let starts = positions(count + axis, windows[axis].stride)?
            .offset(-windows[axis].padding_amounts(1, taps[axis])[0] as f64)?;
        starts.add(&positions(axis, windows[axis].dilation)?)?.expand(&grid)?.flat()
    };
    let regular = Term::stack(&(0..count).map(coordinate).collect::<Result<Vec<_>>>()?, 1)?;
    let batch = x.dim(0)?;
    let depth = x.dim(1)?.divide(groups)?;
    let images = batch * Dim::new(groups);
    let kernel = Dim::product(&grid[..count]);
    let places = Dim::product(sizes);
    let moves =
        offset.reshape(&[images, kernel, Dim::new(count), places])?.swapped(2, 3)?.merged(1..3)?;
    let sampler = Sampler { kernel: Kernel::Linear, outside: Outside::Zeros, align_corners: true };
    let points = moves.add(&regular)?.reverse(&[2])?;
    let samples =
        sampler.taps(m, &x.regrouped(0..2, &[images, depth])?, &points)?.sum(&[2], false)?;
    let weights =
        mask.as_ref().map(|mask| mask.reshape(&[images, kernel * places, Dim::ONE])).transpose()?;
    samples.times(&weights)?.swapped(1, 2)?.reshape(&[batch, x.dim(1)? * kernel, places])
}
