//! From the ops of ONNX to LiteRT's. Nearly every op is lowered through its own definition, so the rules here are only
//! for kernels that a definition cannot show, and for sizes that are computed as the model runs.

use std::iter::zip;

use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Driver, Lowering, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{self, DType, Dim, Term};
use tensorkiln_ir::{Registry, Value, require, rules};
use tensorkiln_nn::formulas::Kernel;
use tensorkiln_nn::{Interpolation, Sampling};
use tensorkiln_onnx::{self as onnx, Coordinates, Rounding};
use tensorkiln_tfl::{self as tfl, build};

use crate::to_tfl::kernels;
use crate::to_tfl::suppression::{Operands, suppress};

/// Up to this whole factor, LiteRT's product with its reciprocal picks the pixel that a division picks.
const MAX_EXACT_FACTOR: f64 = 32.0;

/// Replaces the `onnx` ops that have a rule, and those of unknown operators with custom ops. `tfl-legalize` takes the
/// others by their definitions.
pub static LEGALIZE: Pass = Pass::new(
    "tfl-legalize-onnx",
    Anchor::Function,
    "Convert the onnx ops that LiteRT does better than their definitions say",
    |ir, function, context| {
        let rules = rules![
            lower_product,
            lower_cumsum,
            lower_prelu,
            lower_slice,
            lower_pad,
            lower_resize,
            lower_suppression,
            lower_uniform,
            lower_normal,
            lower_foreign,
        ];
        let reasons = Driver::new(rules).without_folding().run(ir, function)?;
        context.reasons.extend(reasons);
        Ok(())
    },
);

pub(crate) fn register(registry: Registry) -> Registry {
    registry.with_dialect(&onnx::DIALECT).with_passes(&[&LEGALIZE])
}

fn trace(l: &mut Lowering, operand: Option<Value>) -> tensor::Result<Option<Term>> {
    operand.map(|operand| l.trace(operand)).transpose()
}

/// A `MatMul` with an unknown batch becomes `batch_matmul`. That batch may turn out to be 1, which the kernel
/// broadcasts by itself, where the definition would copy.
fn lower_product(rw: &mut Rewriter, onnx::MatMul { a: x, b: y }: onnx::MatMul) -> Rewrite {
    let left = rw.ty(x).term()?;
    let right = rw.ty(y).term()?;
    let batches = [&left, &right].map(|stack| {
        stack
            .dims()
            .ok()
            .and_then(|dims| dims.split_last_chunk::<2>())
            .map_or(&[][..], |(batch, _)| batch)
    });
    let may_broadcast = zip(batches[0].iter().rev(), batches[1].iter().rev())
        .any(|(ours, theirs)| !ours.is_known() || !theirs.is_known());
    require!(
        may_broadcast
            && left.dtype() == DType::F32
            && left.rank()?.max(right.rank()?) <= tfl::BatchMatMul::MAX_RANK
    );
    rw.replace_with(tfl::BatchMatMul { x, y, adj_x: false, adj_y: false })
}

fn lower_cumsum(
    rw: &mut Rewriter,
    onnx::CumSum { x, axis, exclusive, reverse }: onnx::CumSum,
) -> Rewrite {
    kernels::cumsum(rw, x, rw.term(axis)?.int()?, exclusive, reverse)
}

fn lower_prelu(rw: &mut Rewriter, onnx::PRelu { x, slope }: onnx::PRelu) -> Rewrite {
    kernels::prelu(rw, x, &rw.known(slope)?)
}

/// A `Slice` with computed bounds becomes `strided_slice`.
fn lower_slice(
    rw: &mut Rewriter,
    onnx::Slice { x, starts, ends, axes, steps }: onnx::Slice,
) -> Rewrite {
    require!([starts, ends].iter().any(|&bounds| rw.constant(bounds).is_none()));
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let starts = l.trace(starts)?;
    let ends = l.trace(ends)?;
    let cuts = onnx::Slice::cuts(
        &l.ty(x).term()?,
        [&starts, &ends],
        &trace(&mut l, axes)?,
        &trace(&mut l, steps)?,
    )?;
    kernels::strided_slice(
        l,
        x,
        &Vec::from_iter(cuts.into_iter().map(|cut| (cut.axis, cut.bounds.map(Some), cut.step))),
    )
}

/// A constant `Pad` by computed amounts becomes `slice(pad(x))`, since an amount may be negative.
fn lower_pad(
    rw: &mut Rewriter,
    onnx::Pad { x, pads, constant_value, axes, mode }: onnx::Pad,
) -> Rewrite {
    require!(mode == onnx::Border::Constant && rw.constant(pads).is_none());
    let like = rw.ty(x).term()?;
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let amounts = onnx::Pad::amounts(&like, &l.trace(pads)?, &trace(&mut l, axes)?)?;
    let filler = onnx::Pad::filler(&like, &trace(&mut l, constant_value)?)?;
    kernels::pad(l, x, &amounts, &filler)
}

/// A resize of an image whose sizes are open becomes the kernel, with its size computed.
fn lower_resize(rw: &mut Rewriter, op: onnx::Resize) -> Rewrite {
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let x = l.trace(op.x)?;
    let given = [None, trace(&mut l, op.scales)?, trace(&mut l, op.sizes)?];
    let mut changes = op.changes(&x, given.each_ref(), |_| Ok(Dim::UNKNOWN))?;
    let mut dims = x.dims_array::<4>()?;
    // A list of sizes has the batch and the channels too. The model's own analysis has found if they stay.
    let result = l.ty(l.output()).term()?.dims_array::<4>()?;
    changes.retain(|change| {
        change.axis > 1
            || !(result[change.axis].is_known() && result[change.axis] == dims[change.axis])
    });
    require!(!op.antialias && changes.iter().all(|change| change.is_exact && change.axis > 1));
    let is_whole = changes.iter().all(|change| {
        change.scale.number().is_some_and(|scale| scale.fract() == 0.0 && scale <= MAX_EXACT_FACTOR)
    });
    let is_wide = is_whole || changes.iter().all(|change| change.to.get() > Some(1));
    let method = match (op.mode, op.coordinate_transformation_mode, op.nearest_mode) {
        (Kernel::Linear, Coordinates::Asymmetric, _) => (Interpolation::Linear, Sampling::Origin),
        (Kernel::Linear, Coordinates::AlignCorners, _) => {
            (Interpolation::Linear, Sampling::AlignCorners)
        }
        (Kernel::Linear, Coordinates::HalfPixel, _) => (Interpolation::Linear, Sampling::HalfPixel),
        (Kernel::Linear, Coordinates::PytorchHalfPixel, _) if is_wide => {
            (Interpolation::Linear, Sampling::HalfPixel)
        }
        (Kernel::Nearest, Coordinates::Asymmetric, Rounding::Floor | Rounding::Simple)
        | (Kernel::Nearest, Coordinates::HalfPixel, Rounding::PreferFloor | Rounding::PreferCeil)
            if is_whole =>
        {
            (Interpolation::Nearest, Sampling::Origin)
        }
        _ => return Err(Declined::NO_MATCH),
    };
    changes.iter().for_each(|change| dims[change.axis] = change.to);
    let sizes = Term::stack(&[dims[2], dims[3]].map(|size| Term::of_size(DType::I32, size)), 0)?;
    kernels::resize(l, op.x, &sizes, method)
}

fn lower_suppression(rw: &mut Rewriter, op: onnx::Suppress) -> Rewrite {
    let onnx::Suppress { boxes, scores, max_output_size, iou_threshold, score_threshold } = op;
    let soft_nms_sigma = build::scalar(rw, scores, 0.0)?;
    let operands =
        Operands { boxes, scores, max_output_size, iou_threshold, score_threshold, soft_nms_sigma };
    let kept = suppress(rw, operands, false, false)?;
    rw.replace(*kept.first().matched()?)
}

fn lower_uniform(rw: &mut Rewriter, onnx::Uniform { shape }: onnx::Uniform) -> Rewrite {
    kernels::random(rw, shape, false)
}

fn lower_normal(rw: &mut Rewriter, onnx::Normal { shape }: onnx::Normal) -> Rewrite {
    kernels::random(rw, shape, true)
}

/// An unknown operator becomes a custom op, whose options are a FlexBuffers map of the node's attributes.
fn lower_foreign(
    rw: &mut Rewriter,
    onnx::Foreign { inputs, op_type, attributes, .. }: onnx::Foreign,
) -> Rewrite {
    let (custom_option, _) =
        tfl::KernelOptions::map(attributes.iter().map(|(name, attr)| (name, attr.clone())));
    rw.replace_with(tfl::Custom { input: inputs, custom_code: op_type, custom_option })
}
