//! Folds scales, shifts and padding into convolutions and dense layers. A batch norm is a scale
//! and a shift.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{self, Dim, Term, Window};
use tensorkiln_ir::{Value, require, rules};

use super::layer::Layer;
use super::{dims, is_float, keeps_shape, replace_before_reshape};
use crate::{Activation, Add, Conv2d, DepthwiseConv2d, Mul, Pad, Padding, Reshape, build};

pub(super) fn rules() -> Vec<Rule> {
    rules![
        fuse_shift_into_bias,
        fuse_scale_into_filter,
        fuse_input_scale_into_filter,
        fuse_padding_into_conv,
        fuse_padding_into_depthwise_conv,
    ]
}

/// A constant that is combined with the result of a layer, with at most a reshape between.
struct Epilogue {
    layer: Layer,
    /// The constant, as one number for each of the layer's channels.
    per_channel: Term,
    reshape: Option<Reshape>,
}

impl Epilogue {
    fn of(rw: &Rewriter, x: Value, constant: Value) -> Result<Self, Declined> {
        let known = rw.known(constant)?;
        require!(rw.has_one_use(x) && is_float(rw, x) && keeps_shape(rw, x, constant));
        let reshape = rw.producer::<Reshape>(x).ok();
        let output = reshape.as_ref().map_or(x, |reshape| reshape.input);
        let layer = Layer::giving(rw, output)?;
        require!(layer.is_linear());

        // The constant may vary only along the last axes of `x`, those that make up the channels.
        let sizes = dims(rw, x)?;
        let channels = layer.channels(rw)?;
        let per_channel = if known.shape().element_count() == Some(1) {
            known.reshape(&[])?.broadcast_to(&[channels])?
        } else {
            let mut suffixes = (0..sizes.len()).rev().map(|start| &sizes[start..]);
            let block = suffixes.find(|block| Dim::product(block) == channels).matched()?;
            let varying = known.dims()?.iter().skip_while(|&&size| size == Dim::ONE);
            known
                .reshape(&varying.copied().collect::<Vec<_>>())?
                .broadcast_to(block)?
                .reshape(&[channels])?
        };
        Ok(Self { layer, per_channel, reshape })
    }

    fn replace(self, rw: &mut Rewriter, activation: Activation) -> Rewrite {
        let mut state = self.layer.state;
        state.attrs.set(Activation::ATTRIBUTE, activation);
        replace_before_reshape(rw, state, self.reshape)
    }
}

/// `layer(x, w, b) + c` becomes `layer(x, w, b + c)`, for a per-channel constant `c`.
fn fuse_shift_into_bias(rw: &mut Rewriter, add: Add) -> Rewrite {
    let mut epilogue = Epilogue::of(rw, add.lhs, add.rhs)?;
    epilogue.layer.shift_bias(rw, &epilogue.per_channel)?;
    epilogue.replace(rw, add.activation)
}

/// `layer(x, w, b) * c` becomes `layer(x, w * c, b * c)`, for a per-channel constant `c`.
fn fuse_scale_into_filter(rw: &mut Rewriter, mul: Mul) -> Rewrite {
    let mut epilogue = Epilogue::of(rw, mul.lhs, mul.rhs)?;
    let layer = &mut epilogue.layer;
    let scale = &epilogue.per_channel;
    if let Some(bias) = layer.bias(rw)? {
        layer.set(rw, layer.roles.bias, &bias.mul(scale)?)?;
    }
    layer.scale_filter(rw, layer.roles.channel_axis, scale)?;
    epilogue.replace(rw, mul.activation)
}

/// `layer(x * c, w)` becomes `layer(x, w * c)`, for factors of like magnitude. Others would round most columns of
/// quantized weights to 0, so `tfl-fold-normalization` folds them only in a model that stays in floats.
fn fuse_input_scale_into_filter(rw: &mut Rewriter, layer: Layer) -> Rewrite {
    let mul: Mul = rw.single_use_producer(layer.input())?;
    require!(rw.constant(mul.rhs).is_some_and(build::are_alike));
    take_input_scale(rw, layer, mul)
}

/// Folds `mul` into the filter of `layer`. That holds with padding too, because scaled zeros are zeros.
pub(super) fn take_input_scale(rw: &mut Rewriter, mut layer: Layer, mul: Mul) -> Rewrite {
    let scale = layer.per_input_channel(rw, mul.rhs)?;
    require!(
        mul.activation == Activation::None
            && is_float(rw, mul.lhs)
            && keeps_shape(rw, mul.lhs, mul.rhs)
    );
    layer.scale_filter(rw, dims(rw, layer.filter())?.len() - 1, &scale)?;
    layer.state.operands[layer.roles.input] = mul.lhs;
    rw.replace_with_state(layer.state)
}

/// `conv(pad(x), VALID)` becomes `conv(x, SAME)`, if the windows are the same.
fn fuse_padding_into_conv(rw: &mut Rewriter, conv: Conv2d) -> Rewrite {
    let input = without_same_padding(rw, conv.input, conv.filter, conv.windows()?)?;
    rw.replace_with(Conv2d { input, padding: Padding::Same, ..conv })
}

/// `depthwise_conv(pad(x), VALID)` becomes `depthwise_conv(x, SAME)`, if the windows are the same.
fn fuse_padding_into_depthwise_conv(rw: &mut Rewriter, conv: DepthwiseConv2d) -> Rewrite {
    let input = without_same_padding(rw, conv.input, conv.filter, conv.windows()?)?;
    rw.replace_with(DepthwiseConv2d { input, padding: Padding::Same, ..conv })
}

/// The image inside `padded`, if `SAME` windows on it cover what the `VALID` ones cover on `padded`.
fn without_same_padding(
    rw: &Rewriter,
    padded: Value,
    filter: Value,
    windows: [Window; 2],
) -> Result<Value, Declined> {
    let pad: Pad = rw.producer(padded)?;
    let amounts = rw.known(pad.padding)?.to_paddings()?;
    let &[[0, 0], vertical, horizontal, [0, 0]] = amounts.as_slice() else {
        return Err(Declined::NO_MATCH);
    };
    let image = rw.ty(pad.input).term()?.dims_array::<4>()?;
    let taps = rw.ty(filter).term()?.dims_array::<4>()?;

    for (axis, valid, [before, after]) in [(1, windows[0], vertical), (2, windows[1], horizontal)] {
        let same = Window { padding: tensor::Padding::Same, ..valid };
        // With a stride of 1 the amounts are the same for every size.
        let size = image[axis].get().or((valid.stride == 1).then_some(1)).matched()?;
        require!(valid.padding == tensor::Padding::Valid);
        require!(same.padding_amounts(size, taps[axis].known()?)[0] == before as i64);
        let positions = valid.positions(Dim::new(size + before + after), taps[axis])?;
        require!(positions == same.positions(Dim::new(size), taps[axis])?);
    }
    Ok(pad.input)
}
