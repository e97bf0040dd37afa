//! Convolutions, and the patches that they are made of. Channels come before the spatial axes.

use tensorkiln_ir::tensor::{Padding, Window};
use tensorkiln_ir::{Attr, AttrValue};

use super::prelude::*;
use super::slicing::windows;

/// How far a convolution reaches past the ends of its input.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConvPadding {
    /// This far at both ends of each axis.
    Amounts(Ints),
    /// So far that the result has the size of the input.
    Same,
}

impl AttrValue for ConvPadding {
    fn description() -> String {
        "integers, same or valid".to_owned()
    }

    fn from_attr(attr: &Attr) -> Option<Self> {
        match attr.as_str() {
            Some("same") => Some(Self::Same),
            Some("valid") => Some(Self::Amounts(Ints::default())),
            _ => Ints::from_attr(attr).map(Self::Amounts),
        }
    }

    fn into_attr(self) -> Attr {
        match self {
            Self::Amounts(amounts) => amounts.into_attr(),
            Self::Same => "same".into(),
        }
    }
}

aten_ops! { OPS, m, #[op(pure)];
    /// The input need not have a batch axis.
    #[op(with = Role::Layer)] Convolution "convolution"(x: Num, weight: Num, bias: Option<Num>) {
        stride: Ints = Ints::default(),
        padding: ConvPadding = ConvPadding::Amounts(Ints::default()),
        dilation: Ints = Ints::default(),
        transposed: bool = false,
        output_padding: Ints = Ints::default(),
        groups: i64 = 1,
    } = {
        let last = weight.axis(-1)?;
        let count = weight.axis(2).map(|_| last - 1)?;
        let strides = stride.each(count, 1)?;
        let dilations = dilation.each(count, 1)?;
        let extras = output_padding.each(count, 0)?;
        let window = |axis: usize| {
            let window = Window::new(strides[axis], dilations[axis], Padding::Same)?;
            let ConvPadding::Amounts(amounts) = &padding else { return Ok(window) };
            let amount = amounts.each(count, 0)?[axis];
            if !transposed {
                return Ok(Window { padding: Padding::Explicit(amount, amount), ..window });
            }
            let reach = (weight.dims()?[axis + 2].known()? as i64 - 1).saturating_mul(dilations[axis]) - amount;
            let padding = Padding::Explicit(reach, reach.saturating_add(extras[axis]));
            Ok(Window { stride: 1, input_dilation: window.stride, padding, ..window })
        };
        let windows = (0..count).map(window).collect::<Result<Vec<_>>>()?;
        let filter = if transposed { forward_filter(weight, groups)? } else { weight.clone() };
        let filter = filter.transpose(&Vec::from_iter((2..=last).chain([1, 0])))?;
        batched(x, count, |x| x.move_axis(1, last)?.convolve(&filter, &windows)?.plus(bias)?.move_axis(last, 1))
    };
    #[op(with = Role::Exact)] Im2col "im2col"(x) { kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints } =
        batched(x, 2, |x| patches(m, x, [&kernel_size, &stride, &dilation], &padding, &x.literal(0.0)));
    Col2im "col2im"(x: Num, output_size) { kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints } = {
        let sizes = output_size.to_dims()?;
        let area = Dim::product(&sizes);
        let pixels = Term::iota(DType::I32, area)?.reshape(&[&[Dim::ONE; 2], &sizes[..]].concat())?;
        let targets = patches(m, &pixels, [&kernel_size, &stride, &dilation], &padding, &pixels.integer(-1))?;
        batched(x, 1, |x| {
            let taps = targets.dim(1)?;
            let rows = x.regrouped(1..3, &[x.dim(1)?.divide(taps.known()?)?, taps * x.dim(2)?])?.move_axis(2, 0)?;
            let zeros = x.literal(0.0).broadcast_to(&[&[area], &rows.dims()?[1..]].concat())?;
            zeros.scatter(&targets.flat()?, &rows, Some(Binary::Add))?.move_axis(0, 2)?.regrouped(2..3, &sizes)
        })
    };
}

/// Applies a layer for `[batch, channels, spatial..]` to a tensor that may lack the batch.
pub(super) fn batched(
    x: &Term,
    spatial: usize,
    layer: impl FnOnce(&Term) -> Result<Term>,
) -> Result<Term> {
    if x.rank()? == spatial + 1 {
        layer(&x.expand_dims(0)?)?.squeeze(&[0])
    } else {
        layer(&x.with_rank(spatial + 2)?)
    }
}

/// A transposed convolution is that of the dilated input with this filter.
fn forward_filter(weight: &Term, groups: i64) -> Result<Term> {
    let reversed = weight.reverse(&Vec::from_iter(2..weight.rank()?))?;
    if groups == 1 {
        return reversed.swapped(0, 1);
    }
    let groups = Dim::from_signed(groups);
    reversed
        .regrouped(0..1, &[groups, weight.dim(0)?.divide(groups.known()?)?])?
        .swapped(1, 2)?
        .merged(0..2)
}

/// Each patch of an image as a column.
fn patches(m: &Math, x: &Term, steps: [&Ints; 3], padding: &Ints, filler: &Term) -> Result<Term> {
    let [taps, strides, dilations] =
        [steps[0].each(2, 1)?, steps[1].each(2, 1)?, steps[2].each(2, 1)?];
    let amounts = [0, 0].into_iter().chain(padding.each(2, 0)?).map(|amount| [amount as usize; 2]);
    let mut x = m.resolved(&x.pad(&Vec::from_iter(amounts), filler)?)?;
    for axis in [1, 0] {
        x = windows(m, &x, axis + 2, [taps[axis], strides[axis], dilations[axis]])?;
    }
    x.transpose(&[0, 1, 3, 5, 2, 4])?.merged(4..6)?.merged(1..4)
}
