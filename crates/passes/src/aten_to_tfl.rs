//! From PyTorch's ops to LiteRT's. Nearly every op is lowered through its own definition, so the rules here are only
//! for kernels that a definition cannot show, and for sizes that are computed as the model runs.

use tensorkiln_aten as aten;
use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Driver, Lowering, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{Binary, DType, Shape, Span, Tensor};
use tensorkiln_ir::{Ir, Registry, Type, Value, ops, require, rules};
use tensorkiln_tfl as tfl;

use crate::to_tfl::kernels;

/// Replaces the `aten` ops that have a rule. `tfl-legalize` takes the others by their definitions.
pub static LEGALIZE: Pass = Pass::new(
    "tfl-legalize-aten",
    Anchor::Function,
    "Convert the aten ops that LiteRT does better than their definitions say",
    |ir, function, context| {
        let rules = rules![
            lower_cumsum,
            lower_prelu,
            lower_slice,
            lower_narrow,
            lower_pad,
            lower_upsample,
            lower_quotient_of_sizes,
            lower_rand,
            lower_randn,
        ];
        let reasons = Driver::new(rules).without_folding().run(ir, function)?;
        context.reasons.extend(reasons);
        Ok(())
    },
);

pub(crate) fn register(registry: Registry) -> Registry {
    registry.with_dialect(&aten::DIALECT).with_passes(&[&LEGALIZE])
}

fn lower_cumsum(rw: &mut Rewriter, aten::Cumsum { x, dim }: aten::Cumsum) -> Rewrite {
    kernels::cumsum(rw, x, dim, false, false)
}

fn lower_prelu(rw: &mut Rewriter, aten::Prelu { x, weight }: aten::Prelu) -> Rewrite {
    let slopes = aten::Prelu::slopes(&rw.ty(x).term()?, &rw.known(weight)?)?;
    kernels::prelu(rw, x, &slopes)
}

fn lower_slice(
    rw: &mut Rewriter,
    aten::Slice { x, start, end, dim, step }: aten::Slice,
) -> Rewrite {
    require!(start.iter().chain(&end).any(|&bound| rw.constant(bound).is_none()));
    let axis = rw.ty(x).term()?.axis(dim)?;
    let mut l = Lowering::new(rw, &tfl::TARGET);
    // A computed bound is a size, which fits in 32 bits. A constant may be Python's largest integer.
    let mut bound = |value| {
        l.trace(value).and_then(|bound| {
            if bound.tensor().is_ok() { Ok(bound) } else { bound.convert(DType::I32) }
        })
    };
    let bounds = [start.map(&mut bound).transpose()?, end.map(bound).transpose()?];
    kernels::strided_slice(l, x, &[(axis, bounds, step)])
}

fn lower_narrow(rw: &mut Rewriter, narrow: aten::Narrow) -> Rewrite {
    let x = rw.ty(narrow.x).term()?;
    require!(rw.term(narrow.start)?.int()? >= 0 && rw.constant(narrow.length).is_none());
    kernels::require_sliceable(&x)?;
    let (axis, rank) = (x.axis(narrow.dim)?, x.rank()?);
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let [start, length] = [l.trace(narrow.start)?, l.trace(narrow.length)?];
    let begin = kernels::for_axes(&mut l, rank, &[(axis, start)], 0)?;
    let size = kernels::for_axes(&mut l, rank, &[(axis, length)], -1)?;
    rw.replace_with(tfl::Slice { input: narrow.x, begin, size })
}

fn lower_pad(rw: &mut Rewriter, aten::Pad { x, pad, value, mode }: aten::Pad) -> Rewrite {
    require!(mode == aten::PadMode::Constant && rw.constant(pad).is_none());
    let like = rw.ty(x).term()?;
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let amounts = aten::Pad::amounts(&like, &l.trace(pad)?)?;
    let filler =
        value.map_or(Ok(like.literal(0.0)), |value| l.trace(value)?.convert(like.dtype()))?;
    kernels::pad(l, x, &amounts, &filler)
}

/// A resize of an image whose sizes are open becomes the kernel, with its size computed.
fn lower_upsample(rw: &mut Rewriter, op: aten::Upsample) -> Rewrite {
    let method = op.as_resize(&rw.ty(op.x).term()?.dims_array::<4>()?).matched()?;
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let sizes = match (op.output_size, op.scale_factors.as_deref()) {
        (Some(sizes), _) => l.trace(sizes)?,
        (None, Some([down, across]))
            if [down, across].iter().all(|factor| factor.0.fract() == 0.0) =>
        {
            let own = l.trace(op.x)?.shape_vector(DType::I32).slice_axis(0, Span::at(2, 2))?;
            own.mul(&Tensor::vector(DType::I32, vec![down.0, across.0]).into())?
        }
        _ => return Err(Declined::NO_MATCH),
    };
    kernels::resize(l, op.x, &sizes, method)
}

/// Whether `value` is computed from sizes and constants alone.
fn is_size(ir: &Ir, value: Value, budget: &mut usize) -> bool {
    use aten::{Add, FloorDivide, Maximum, Minimum, Mul, Neg, Remainder, Sub, SymNumel, SymSize};
    let Some(op) = ir.defining_op(value) else { return false };
    let is_small =
        |number: &Tensor| number.uniform_value().is_some_and(|number| number.abs() < 65536.0);
    // A quotient that is lowered already comes from a cast.
    ir.constant(value).is_some_and(is_small)
        || ir.is_any(op, ops![SymSize, SymNumel])
        || ir
            .producer(value)
            .is_some_and(|tfl::Cast { input }| ir.ty(input).dtype() == Some(DType::I32))
        || ir.is_any(op, ops![Add, Sub, Mul, Neg, FloorDivide, Remainder, Maximum, Minimum])
            && budget.checked_sub(1).inspect(|&left| *budget = left).is_some()
            && ir.operands(op).iter().all(|&operand| is_size(ir, operand, budget))
}

/// LiteRT keeps sizes in 32 bits, and has no kernel that divides 64.
fn lower_quotient_of_sizes(
    rw: &mut Rewriter,
    aten::FloorDivide { x, other }: aten::FloorDivide,
) -> Rewrite {
    require!(
        rw.ty(rw.output()) == Type::tensor(Shape::of(&[]), DType::I64)
            && is_size(rw, rw.output(), &mut 64)
    );
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let [x, other] = [l.trace(x)?.convert(DType::I32)?, l.trace(other)?.convert(DType::I32)?];
    l.replace_by(&[x.binary(Binary::FloorDiv, &other)?.convert(DType::I64)?])
}

fn lower_rand(rw: &mut Rewriter, aten::Rand { size }: aten::Rand) -> Rewrite {
    kernels::random(rw, size, false)
}

fn lower_randn(rw: &mut Rewriter, aten::Randn { size }: aten::Randn) -> Rewrite {
    kernels::random(rw, size, true)
}
