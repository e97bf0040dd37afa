//! Convolutions, and the patches that they are made of. Channels come before the spatial axes.

use tensorkiln_ir::tensor::{Padding, Window};
use tensorkiln_ir::{Attr, AttrValue};

use super::prelude::*;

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

operators! { OPS, "aten.", op, m, #[op(pure)];
    /// The input need not have a batch axis.
    #[op(with = Role::Layer)] Convolution "convolution"(x: Num, weight: Num, bias: Option<Num>) {
        stride: Ints = Ints::default(),
        padding: ConvPadding = ConvPadding::Amounts(Ints::default()),
        dilation: Ints = Ints::default(),
        transposed: bool = false,
        output_padding: Ints = Ints::default(),
        groups: i64 = 1,
    } = {
        let count = weight.axis(2).and(weight.rank())? - 2;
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
            transposed_window(window, weight.dims()?[axis + 2], [amount, amount - extras[axis]])
        };
        let windows = (0..count).map(window).collect::<Result<Vec<_>>>()?;
        let filter = if transposed { forward_filter(weight, groups)? } else { weight.clone() };
        batched(x, count, |x| convolution(x, &filter, bias, &windows))
    };
    #[op(with = Role::Exact)] Im2col "im2col"(x) { kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints } =
        batched(x, 2, |x| im2col(m, x, &planar([&kernel_size, &stride, &dilation, &padding])?, &x.literal(0.0)));
    Col2im "col2im"(x: Num, output_size) { kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints } =
        batched(x, 1, |x| col2im(m, x, &output_size.to_dims()?, &planar([&kernel_size, &stride, &dilation, &padding])?));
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

/// The taps and the window along each axis of an image.
fn planar([taps, stride, dilation, padding]: [&Ints; 4]) -> Result<Vec<(i64, Window)>> {
    let along = |axis: usize| {
        let amount = padding.each(2, 0)?[axis];
        let padding = Padding::Explicit(amount, amount);
        Ok((
            taps.each(2, 1)?[axis],
            Window::new(stride.each(2, 1)?[axis], dilation.each(2, 1)?[axis], padding)?,
        ))
    };
    (0..2).map(along).collect()
}
