//! Replaces an op on floats by its definition, if the NPU has all of that.

use tensorkiln_ir::rewrite::{
    Declined, Lowering, LoweringTarget, Matched, Rewrite, Rewriter, Rule, Step,
};
use tensorkiln_ir::tensor::primitive::{self as p, Primitive};
use tensorkiln_ir::tensor::{
    Binary, Comparison, Contraction, DType, Dim, Interpolation, Result as Computed, Sampling, Span,
    Tensor, Term,
};
use tensorkiln_ir::{OpId, Traits, Value, require, rules};

use super::{OnCpu, is_bound_for_npu};
use crate::builtin::Opcode;
use crate::target::in_force::only_adding;
use crate::{BroadcastTo, ResizeBilinear, TARGET};

/// The most slices that stand for a gather.
const MAX_SLICES: usize = 16;
/// The most elements of a matrix that stands for a linear function along one axis.
const MAX_MATRIX: usize = 1 << 16;

/// Like [`TARGET`], without the kernels that only the CPU has.
static NPU: LoweringTarget = LoweringTarget {
    dialect: &crate::DIALECT,
    step,
    size: |rw, x, axis| (TARGET.size)(rw, x, axis),
};

pub(super) fn rules() -> Vec<Rule> {
    rules![resize_by_matrices, replace_by_definition]
}

/// Bilinear resizing is separable, so it becomes a dense layer along each axis.
fn resize_by_matrices(rw: &mut Rewriter, OnCpu(resize): OnCpu<ResizeBilinear>) -> Rewrite {
    require!(rw.ty(resize.input).dtype() == Some(DType::F32));
    let sampling = Sampling::from_flags(resize.align_corners, resize.half_pixel_centers)?;
    let result = rw.ty(rw.output()).term()?;
    only_on_npu(rw, |mut l| {
        let mut image = l.trace(resize.input)?;
        for axis in [2, 1] {
            let size = result.dim(axis as i64)?.known()?;
            image = by_matrix(&image, axis, size, |x| {
                x.resize_axis(1, size, Interpolation::Bilinear, sampling)
            })?;
        }
        l.replace_by(&[image])
    })
}

/// A linear op that Vela would leave to the CPU becomes its definition. For the others the quantizer has better forms.
fn replace_by_definition(rw: &mut Rewriter, OnCpu(op): OnCpu<OpId>) -> Rewrite {
    use Opcode::*;
    require!(matches!(
        Opcode::of(rw, op).matched()?,
        AveragePool2d
            | BatchToSpaceNd
            | Cumsum
            | Dilate
            | Gather
            | GatherNd
            | LogSoftmax
            | Mean
            | ResizeNearestNeighbor
            | ReverseV2
            | SpaceToBatchNd
            | StridedSlice
    ));
    require!(rw.ty(rw.output()).dtype() == Some(DType::F32));
    only_on_npu(rw, |l| l.replace_by_definition())
}

/// Declines unless each op that `lower` adds runs on the NPU, or soon will.
fn only_on_npu(rw: &mut Rewriter, lower: impl FnOnce(Lowering) -> Rewrite) -> Rewrite {
    let fits = |rw: &Rewriter, op: OpId| {
        let is_folded = rw.has(op, Traits::PURE)
            && rw.operands(op).iter().all(|&operand| rw.is_constant(operand));
        is_folded
            || Opcode::of(rw, op).is_none()
            || rw.is::<BroadcastTo>(op)
            || is_bound_for_npu(rw, op)
    };
    only_adding(rw, |rw| lower(Lowering::new(rw, &NPU)), fits)
}

fn step(l: &mut Lowering, step: Step) -> Result<Value, Declined> {
    let detour = match (step.primitive, step.operands) {
        (Primitive::Gather(gather), [x, indices])
            if gather.batch_axes == 0 && !l.is_constant(x) =>
        {
            pick(x, gather.axis, &indices.tensor()?.to_vec())?.reshape(step.result.dims()?)?
        }
        (Primitive::Slice(p::Slice(spans)), [x]) if spans.iter().any(|span| span.step != 1) => {
            (0..spans.len()).try_fold(x.clone(), |x, axis| {
                let (first, count) = spans[axis].resolve(x.dim(axis as i64)?.known()?);
                pick(
                    &x,
                    axis,
                    &Vec::from_iter((0..count as i64).map(|at| first + at * spans[axis].step)),
                )
            })?
        }
        (Primitive::Slide(slide), [x]) if slide.function == Binary::Add && !l.is_constant(x) => {
            let size = step.result.dim(slide.axis as i64)?.known()?;
            by_matrix(x, slide.axis, size, |x| {
                x.slide(slide.function, 1, slide.taps, slide.window)
            })?
        }
        (Primitive::Binary(Binary::Div), [x, y]) if y.tensor().is_ok() => {
            x.mul(&y.literal(1.0).div(y)?)?
        }
        _ => return (TARGET.step)(l, step),
    };
    l.write(&detour)
}

/// The elements of `x` at known `positions` along an axis, without a gather or a step.
fn pick(x: &Term, axis: usize, positions: &[i64]) -> Result<Term, Declined> {
    let length = x.dim(axis as i64)?.known()?;
    require!(!positions.is_empty() && positions.iter().all(|at| (0..length as i64).contains(at)));
    let runs = Vec::from_iter(positions.chunk_by(|a, b| a + 1 == *b));
    if runs.len() <= MAX_SLICES {
        let slices =
            runs.iter().map(|run| x.slice_axis(axis, Span::at(run[0] as usize, run.len())));
        return Ok(Term::concat(&slices.collect::<Computed<Vec<_>>>()?, axis as i64)?);
    }
    let positions = Term::from(Tensor::vector(DType::I32, positions.to_vec()));
    by_matrix(x, axis, positions.dim(0)?.known()?, |x| x.gather(&positions, 1, 0))
}

/// A `linear` function that gives `size` elements along an axis of `x`, as a product with its matrix. The function is
/// asked for the images of the rows of an identity matrix.
fn by_matrix(
    x: &Term,
    axis: usize,
    size: usize,
    linear: impl FnOnce(&Term) -> Computed<Term>,
) -> Result<Term, Declined> {
    let length = x.dim(axis as i64)?.known()?;
    require!(length.saturating_mul(size.max(length)) <= MAX_MATRIX);
    let [rows, columns] = [0, 1].map(|axis| Term::positions(DType::I32, Dim::new(length), axis, 2));
    let matrix =
        linear(&rows?.compare(Comparison::Equal, &columns?)?.convert(x.dtype())?)?.computed();
    let last = x.rank()? - 1;
    let contraction = Contraction { batch: Vec::new(), summed: vec![[last, 0]] };
    Ok(x.move_axis(axis, last)?.dot(&matrix, contraction)?.move_axis(last, axis)?)
}
