//! The ops that each delegate runs, and the rewrites that bring others into that set.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{self, DType};
use tensorkiln_ir::{Ir, OpId, require, rules, string_enum};

use crate::tfl::post_quantize::fold_reshape;
use tensorkiln_tfl::builtin::Opcode;
use tensorkiln_tfl::target::gpu::{RANK, pack_as_concatenation};
use tensorkiln_tfl::target::views::{output_sized, replace_reshaped, reshaped, sizes};
use tensorkiln_tfl::*;

string_enum! {
    pub(super) enum Device { Cpu = "CPU", Gpu = "GPU", Nnapi = "NNAPI" }
}

/// The ops that this pass places on the GPU, on floats. The `gpu` target knows more.
#[rustfmt::skip]
const GPU_OPS: &[Opcode] = {
    use Opcode::*;
    &[
        Abs, Add, AveragePool2d, Concatenation, Conv2d, Cos, Custom, DepthwiseConv2d, Div, Exp,
        FullyConnected, HardSwish, Log, Logistic, MaxPool2d, Maximum, Mean, Minimum, MirrorPad, Mul,
        Pad, Pow, Prelu, Relu, Relu6, Reshape, Rsqrt, Sin, Slice, Softmax, SpaceToDepth, Sqrt,
        Square, SquaredDifference, StridedSlice, Tanh, Transpose, TransposeConv,
    ]
};

impl Device {
    pub(super) fn named(name: &str) -> Option<Self> {
        let all = [Self::Cpu, Self::Gpu, Self::Nnapi];
        all.into_iter().find(|device| device.as_str().eq_ignore_ascii_case(name))
    }

    pub(super) fn runs(self, ir: &Ir, op: OpId) -> bool {
        if self != Self::Gpu || ir.is::<Quantize>(op) || ir.is::<Dequantize>(op) {
            return true;
        }
        let types = ir.types(ir.operands(op));
        ir.def(op).is_in(&DIALECT)
            && Opcode::of(ir, op).is_some_and(|code| GPU_OPS.contains(&code))
            && types.iter().any(|ty| ty.dtype() == Some(DType::F32))
            && types.iter().all(|ty| ty.quantization().is_none())
    }

    pub(super) fn rules(self) -> Vec<Rule> {
        match self {
            Self::Cpu => Vec::new(),
            Self::Gpu => rules![
                pack_as_concatenation,
                split_as_slices,
                sub_as_add,
                add_zero_bias,
                slice_in_four_axes,
                concatenate_in_four_axes,
                dense_as_convolution,
                expand_squared_difference,
                fold_reshape,
            ],
            Self::Nnapi => rules![pack_as_concatenation, expand_squared_difference],
        }
    }
}

/// `values` with as many `filler`s in front as make it [`RANK`] long. It must be shorter.
fn lifted<T: Copy>(values: &[T], filler: T) -> Result<Vec<T>, Declined> {
    require!(values.len() < RANK);
    Ok([&vec![filler; RANK - values.len()], values].concat())
}

/// `split(x)` and `split_v(x)` become one `slice(x)` per result.
fn split_as_slices(rw: &mut Rewriter, op: OpId) -> Rewrite {
    let even = rw.get(op).map(|split: Split| (split.value, split.split_dim));
    let (input, axis) =
        even.or(rw.get(op).map(|split: SplitV| (split.value, split.split_dim))).matched()?;
    let whole = rw.ty(input).stored().term()?;
    let axis = whole.axis(rw.term(axis)?.int()?)?;
    let mut begin = vec![0; whole.rank()?];
    let mut size = vec![-1; whole.rank()?];
    let mut parts = Vec::new();
    for part in rw.results(op).to_vec() {
        size[axis] = *sizes(rw, part)?.get(axis).matched()? as i64;
        let slice = Slice {
            input,
            begin: build::ints(rw, begin.clone())?,
            size: build::ints(rw, size.clone())?,
        };
        parts.push(rw.add_typed(slice, rw.ty(part)));
        begin[axis] += size[axis];
    }
    rw.replace_all(&parts)
}

fn sub_as_add(rw: &mut Rewriter, Sub { lhs, rhs, activation }: Sub) -> Rewrite {
    require!(rw.ty(rhs).dtype().is_some_and(DType::is_float));
    let minus_one = build::scalar(rw, rhs, -1.0)?;
    let rhs = rw.add(Mul::of(rhs, minus_one))?;
    rw.replace_with(Add { lhs, rhs, activation })
}

/// `squared_difference(a, b)` becomes `(a - b) * (a - b)`.
fn expand_squared_difference(rw: &mut Rewriter, op: SquaredDifference) -> Rewrite {
    require!(rw.ty(op.lhs).dtype().is_some());
    let difference = rw.add(Sub::of(op.lhs, op.rhs))?;
    rw.replace_with(Mul::of(difference, difference))
}

/// `conv_2d(x, w, none)` becomes `conv_2d(x, w, zeros)`.
fn add_zero_bias(rw: &mut Rewriter, op: Conv2d) -> Rewrite {
    require!(rw.ty(op.bias).is_none());
    let bias = build::zero_bias(rw, op.input, op.filter)?;
    rw.replace_with(Conv2d { bias, ..op })
}

fn slice_in_four_axes(rw: &mut Rewriter, Slice { input, begin, size }: Slice) -> Rewrite {
    let ty = output_sized(rw, &lifted(&sizes(rw, rw.output())?, 1)?);
    let slice = Slice {
        input: reshaped(rw, input, &lifted(&sizes(rw, input)?, 1)?)?,
        begin: build::ints(rw, lifted(&rw.known(begin)?.ints()?, 0)?)?,
        size: build::ints(rw, lifted(&rw.known(size)?.ints()?, 1)?)?,
    };
    let slice = rw.add_typed(slice, ty);
    replace_reshaped(rw, slice)
}

/// `concatenation(xs)` becomes `reshape(concatenation(reshape(xs)))` on tensors of four axes.
fn concatenate_in_four_axes(rw: &mut Rewriter, mut op: Concatenation) -> Rewrite {
    let joined = sizes(rw, rw.output())?;
    let ty = output_sized(rw, &lifted(&joined, 1)?);
    for value in &mut op.values {
        *value = reshaped(rw, *value, &lifted(&sizes(rw, *value)?, 1)?)?;
    }
    if op.axis >= 0 {
        op.axis = op.axis.saturating_add((RANK - joined.len()) as i32);
    }
    let joined = rw.add_typed(op, ty);
    replace_reshaped(rw, joined)
}

/// `fully_connected(x, w)` becomes a `conv_2d`, in which the rows of `x` are the pixels of one line
/// of an image.
fn dense_as_convolution(rw: &mut Rewriter, op: FullyConnected) -> Rewrite {
    let [units, depth] = sizes(rw, op.filter)?[..] else { return Err(Declined::NO_MATCH) };
    require!(depth > 0 && op.weights_format == WeightsFormat::Default);
    let rows = rw.ty(op.input).shape().and_then(tensor::Shape::element_count).matched()? / depth;
    let convolution = Conv2d {
        input: reshaped(rw, op.input, &[1, 1, rows, depth])?,
        filter: reshaped(rw, op.filter, &[units, 1, 1, depth])?,
        bias: op.bias,
        padding: Padding::Valid,
        stride_h: 1,
        stride_w: 1,
        dilation_h_factor: 1,
        dilation_w_factor: 1,
        activation: op.activation,
    };
    let image = rw.add_typed(convolution, output_sized(rw, &[1, 1, rows, units]));
    replace_reshaped(rw, image)
}
