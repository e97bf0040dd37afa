//! The operators of Arm's Ethos-U55 and U65, as its compiler Vela 5 places them. The U85 has all of these too.

use tensorkiln_ir::Value;
use tensorkiln_ir::tensor::DType::{self, I8, I16, I32, I64, U8};
use tensorkiln_ir::tensor::{Binary, Term, Unary};

use super::usage::When::{self, *};
use super::{Scales, Usage};
use crate::builtin::Opcode;
use crate::{Pad, Padding, ResizeBilinear, StridedSlice, TransposeConv, Weighted};

/// The longest stride that any window may have.
pub(crate) const MAX_STRIDE: usize = 3;
/// A mean takes only shorter axes.
pub(crate) const MEAN_AXIS_LIMIT: usize = 4096;
/// What most registers for sizes hold.
const MAX_SIZE: usize = 1 << 16;
const MAX_WINDOW_HEIGHT: usize = 256;
/// The largest side of an average pool that pads.
const MAX_PADDED_WINDOW: usize = 8;
const MAX_CLASSES: usize = 127;
const BIAS_BITS: u32 = 40;
/// Of the magnitudes of one channel's weights.
const MAX_WEIGHT_SUM: usize = 127 * MAX_SIZE;

/// A use that sends an op to the CPU, and the words for that.
type Limit = (When, &'static str);

const ONLY_8_BITS: Limit = (Stores(I16), "the NPU has it only in 8 bits");
const COMPUTED_PARAMETERS: Limit =
    (Test(has_computed_parameters), "its sizes, axes or positions are computed");
const PADDED_STRIDE: Limit =
    (Test(has_padded_long_stride), "it has a stride over 3, and padding or dilation");
const LARGE_WINDOW: Limit = (Test(has_large_window), "its window is too large");
const LAYER: &[Limit] = &[
    (Test(has_narrow_weights), "the NPU takes only weights of 8 bits"),
    (Test(has_wide_bias), "its bias is computed, or needs over 40 bits"),
    (Test(has_great_weight_sum), "the weights of a channel add up to too much"),
    (
        All(&[Stores(I16), Test(has_computed_weights)]),
        "its weights are computed, and it has 16 bits",
    ),
];

/// The uses on which Vela fails.
const FAULTS: &[(Opcode, Limit)] = &[(
    Opcode::ArgMax,
    (
        Test(|usage| !matches!(usage.integers, Some(I8 | U8))),
        "makes Vela fail unless its input has 8 bits",
    ),
)];

/// The limits of an operator, if the NPU has it.
#[rustfmt::skip]
fn limits(code: Opcode) -> Option<&'static [Limit]> {
    use Opcode::*;
    Some(match code {
        Abs | Add | Concatenation | Exp | ExpandDims | HardSwish | LeakyRelu | Log | Logistic | Mul | Neg | Pack
        | Prelu | Quantize | ReduceMax | ReduceMin | Relu | Relu0To1 | Relu6 | ReluN1To1 | Reshape | Rsqrt | Split
        | SplitV | SquaredDifference | Squeeze | Sub | Sum | Tanh | Tile | Unpack | FullyConnected => &[],
        MirrorPad | Pad | PadV2 | Slice | Transpose => &[COMPUTED_PARAMETERS],
        BatchMatMul | Elu | Gelu => &[ONLY_8_BITS],
        Maximum | Minimum => &[(Test(rescales), "its operands and its result differ in scale")],
        Conv2d => &[PADDED_STRIDE],
        DepthwiseConv2d => &[(Test(has_long_stride), "it has a stride over 3")],
        TransposeConv => &[(Test(is_odd_transposed), "its strides are not both 1 or both 2, or it crops its result")],
        MaxPool2d => &[PADDED_STRIDE, LARGE_WINDOW],
        AveragePool2d => &[PADDED_STRIDE, LARGE_WINDOW, (Test(pads_large_window), "it pads a window of over 8")],
        Mean => &[COMPUTED_PARAMETERS, (Test(is_odd_mean), "the NPU takes no mean along these axes")],
        ArgMax => &[ONLY_8_BITS, (Test(is_odd_search), "it searches over 127 classes, or not the last axis")],
        Softmax => &[(Test(has_many_rows), "it has over 65,535 rows")],
        ResizeBilinear | ResizeNearestNeighbor => &[(Test(has_odd_factor), "the NPU does not resize by this factor")],
        StridedSlice => &[COMPUTED_PARAMETERS, (Test(has_odd_steps), "it steps backward, or along the channels")],
        UnidirectionalSequenceLstm => &[(Test(super::table::is_lstm_variant), "it is no plain LSTM")],
        _ => return None,
    })
}

impl Usage<'_> {
    /// Says why Vela leaves this to the CPU, if it does.
    pub(crate) fn check_ethos_u(&self) -> Result<(), &'static str> {
        let code = self.kernel.code;
        let limits = limits(code);
        if code == Opcode::Dequantize
            || self.is(Holds(&[DType::F32, DType::F16])) && limits.is_some()
        {
            return Err("the NPU has no floats");
        }
        let limits = limits.ok_or("the NPU has no such operator")?;
        let takes_i32 = matches!(
            code,
            Opcode::Add
                | Opcode::ExpandDims
                | Opcode::Mul
                | Opcode::Reshape
                | Opcode::Squeeze
                | Opcode::Sub
        );
        if !(matches!(self.integers, Some(I8 | U8 | I16)) || takes_i32 && self.holds(I32)) {
            return Err("the NPU takes only quantized tensors of 8 or 16 bits");
        }
        let tensors = self.ir.operands(self.op).iter().chain(self.ir.results(self.op));
        let mut computed = tensors.filter(|&&value| self.ir.constant(value).is_none());
        if computed.any(|&value| self.dims(Some(value)) == Some(&[])) {
            return Err("it takes or gives a scalar");
        }
        let is_layer = self.roles().is_some();
        if !is_layer
            && (self.is(Scaled(Scales::PerChannel))
                || self.stored(self.result()) == Some(I32) && code == Opcode::Quantize)
        {
            return Err("it has a scale per channel, or a result of 32 bits");
        }
        let mut limits = limits.iter().chain(if is_layer { LAYER } else { &[] });
        limits.find(|(when, _)| self.is(*when)).map_or(Ok(()), |(_, why)| Err(why))
    }

    /// The use in which Vela fails on this op, where it leaves other ops to the CPU.
    pub(crate) fn vela_fault(&self) -> Option<&'static str> {
        let mut faults = FAULTS.iter().filter(|(code, _)| *code == self.kernel.code);
        faults.find(|(_, (when, _))| self.is(*when)).map(|&(_, (_, what))| what)
    }

    /// Whether Vela fails on this only as long as its floats are not quantized to 8 bits.
    pub(crate) fn is_vela_fault_of_floats(&self) -> bool {
        self.holds(DType::F32)
            && self.vela_fault().is_some()
            && self.on_integers(8).vela_fault().is_none()
    }

    fn roles(&self) -> Option<&'static Weighted> {
        self.ir.def(self.op).get()
    }

    fn known_sizes(&self, value: Option<Value>) -> Vec<usize> {
        let dims = self.dims(value).unwrap_or_default();
        dims.iter().map(|dim| dim.get().unwrap_or(usize::MAX)).collect()
    }

    /// The attributes with these names, which are 1 where the op has none.
    fn sizes_named(&self, names: [&str; 2]) -> [usize; 2] {
        names.map(|name| {
            self.ir.attrs(self.op).get::<i32>(name).map_or(1, |size| size.max(0) as usize)
        })
    }

    fn strides(&self) -> [usize; 2] {
        self.sizes_named(["stride_h", "stride_w"])
    }

    fn window_sides(&self) -> [usize; 2] {
        self.sizes_named(["filter_height", "filter_width"])
    }

    fn is_padded(&self) -> bool {
        self.ir.attrs(self.op).get("padding") == Some(Padding::Same)
    }

    /// The axes that the second operand lists.
    fn listed_axes(&self) -> Option<Vec<usize>> {
        let listed = self.ir.constant(self.operand(1)?)?.to_vec::<i64>();
        self.ir.ty(self.principal()?).stored().term().ok()?.axes(&listed).ok()
    }
}

fn has_computed_parameters(usage: &Usage<'_>) -> bool {
    usage.ir.operands(usage.op).iter().skip(1).any(|&operand| usage.ir.constant(operand).is_none())
}

fn rescales(usage: &Usage<'_>) -> bool {
    let element = |value: Value| usage.ir.ty(value).element();
    usage
        .ir
        .operands(usage.op)
        .iter()
        .any(|&operand| Some(element(operand)) != usage.result().map(element))
}

fn has_narrow_weights(usage: &Usage<'_>) -> bool {
    usage.weights.is_some_and(|weights| !matches!(weights.dtype, I8 | U8))
}

fn has_computed_weights(usage: &Usage<'_>) -> bool {
    let filter = usage.roles().and_then(|roles| usage.operand(roles.filter));
    filter.is_some_and(|filter| usage.ir.constant(filter).is_none())
}

fn has_wide_bias(usage: &Usage<'_>) -> bool {
    let bias = usage.roles().and_then(|roles| usage.operand(roles.bias));
    bias.is_some_and(|bias| {
        usage.ir.constant(bias).is_none_or(|bias| {
            let is_wide = |value: &i64| value.unsigned_abs() >> (BIAS_BITS - 1) != 0;
            bias.dtype() == I64 && bias.to_vec().iter().any(is_wide)
        })
    })
}

fn has_great_weight_sum(usage: &Usage<'_>) -> bool {
    let greatest = || {
        let roles = usage.roles()?;
        let filter = usage.operand(roles.filter)?;
        let zero_point = usage.ir.ty(filter).quantization()?.mapping().zero_point;
        let stored = usage.ir.constant(filter)?;
        let channels = *stored.sizes().get(roles.channel_axis)?;
        (stored.len() * usize::from(u8::MAX) > MAX_WEIGHT_SUM * channels).then_some(())?;
        let steps =
            Term::from(stored.clone()).convert(I32).ok()?.offset(-zero_point as f64).ok()?;
        let others =
            Vec::from_iter((0..stored.sizes().len()).filter(|&axis| axis != roles.channel_axis));
        let sums = steps.unary(Unary::Abs).ok()?.reduce(Binary::Add, &others, false).ok()?;
        sums.tensor().ok()?.to_vec::<i64>().into_iter().max()
    };
    greatest() > Some(MAX_WEIGHT_SUM as i64)
}

fn has_long_stride(usage: &Usage<'_>) -> bool {
    usage.strides().iter().any(|&stride| stride > MAX_STRIDE)
}

fn has_padded_long_stride(usage: &Usage<'_>) -> bool {
    let dilations = usage.sizes_named(["dilation_h_factor", "dilation_w_factor"]);
    let follows_pad =
        usage.principal().is_some_and(|input| usage.ir.producer::<Pad>(input).is_some());
    let is_padded = usage.is_padded() || follows_pad && usage.kernel.code != Opcode::MaxPool2d;
    has_long_stride(usage) && (is_padded || dilations != [1, 1])
}

fn has_large_window(usage: &Usage<'_>) -> bool {
    let [height, width] = usage.window_sides();
    height > MAX_WINDOW_HEIGHT || height * width > MAX_SIZE
}

fn pads_large_window(usage: &Usage<'_>) -> bool {
    usage.is_padded() && usage.window_sides().iter().any(|&side| side > MAX_PADDED_WINDOW)
}

fn is_odd_transposed(usage: &Usage<'_>) -> bool {
    let Some(TransposeConv { input, weights, .. }) = usage.ir.get(usage.op) else { return true };
    let [input, filter, result] =
        [Some(input), Some(weights), usage.result()].map(|value| usage.known_sizes(value));
    let ([_, height, width, _], [_, rows, columns, _], [_, result @ .., _]) =
        (&input[..], &filter[..], &result[..])
    else {
        return true;
    };
    let is_supported = match usage.strides() {
        [1, 1] | [2, 2] => true,
        [1, 2] => (*height, *rows) == (1, 1),
        [2, 1] => (*width, *columns) == (1, 1),
        _ => false,
    };
    let full = |size: usize, taps: usize, stride: usize| {
        size.saturating_mul(stride).saturating_add(if usage.is_padded() {
            0
        } else {
            taps.saturating_sub(stride)
        })
    };
    let [down, across] = usage.strides();
    !is_supported || result != [full(*height, *rows, down), full(*width, *columns, across)]
}

fn is_odd_mean(usage: &Usage<'_>) -> bool {
    let sizes = usage.known_sizes(usage.principal());
    let Some(axes) = usage.listed_axes() else { return true };
    let image = &sizes[sizes.len().saturating_sub(3)..];
    let is_along_channels = axes.iter().any(|&axis| axis + 1 == sizes.len());
    sizes[..sizes.len() - image.len()].iter().any(|&size| size != 1)
        || axes.iter().any(|&axis| sizes[axis] >= MEAN_AXIS_LIMIT)
        || is_along_channels && image.len() == 3 && !image.contains(&1)
}

fn is_odd_search(usage: &Usage<'_>) -> bool {
    let sizes = usage.known_sizes(usage.principal());
    sizes.last() > Some(&MAX_CLASSES)
        || usage.listed_axes() != Some(vec![sizes.len().wrapping_sub(1)])
}

fn has_many_rows(usage: &Usage<'_>) -> bool {
    let sizes = usage.known_sizes(usage.principal());
    sizes.iter().rev().skip(1).take(2).fold(1, |rows: usize, &size| rows.saturating_mul(size))
        >= MAX_SIZE
}

fn has_odd_factor(usage: &Usage<'_>) -> bool {
    let [from, to] = [usage.principal(), usage.result()].map(|value| usage.known_sizes(value));
    let (Some(from), Some(to)) = (from.get(1..3), to.get(1..3)) else { return true };
    let corner = usize::from(usage.is(Sets("align_corners")));
    let is_centered =
        usage.ir.is::<ResizeBilinear>(usage.op) && usage.is(Sets("half_pixel_centers"));
    let grows_by = |factor: &usize| {
        let grows = |axis: usize| {
            from[axis].saturating_sub(corner).saturating_mul(*factor)
                == to[axis].saturating_sub(corner)
        };
        (0..2).all(|axis| grows(axis) || (from[axis], to[axis]) == (1, 1))
    };
    from != to
        && from != [1, 1]
        && !(if is_centered { &[2][..] } else { &[2, 4, 8] }).iter().any(grows_by)
}

fn has_odd_steps(usage: &Usage<'_>) -> bool {
    let steps =
        usage.ir.get(usage.op).and_then(|slice: StridedSlice| usage.ir.constant(slice.strides));
    let Some(steps) = steps.map(|steps| steps.to_vec::<i64>()) else { return true };
    let rank = usage.known_sizes(usage.principal()).len();
    steps
        .iter()
        .enumerate()
        .any(|(axis, &step)| step != 1 && (step < 1 || !(2..=3).contains(&(rank - axis.min(rank)))))
}
