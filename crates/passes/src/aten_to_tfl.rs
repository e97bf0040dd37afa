//! From PyTorch's ops to LiteRT's. Nearly every op is lowered through its own definition, so the rules here are only
//! for kernels that a definition cannot show, and for sizes that are computed as the model runs.

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_aten as aten;
use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Driver, Lowering, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::sizes::Magnitude;
use tensorkiln_ir::tensor::{Binary, DType, Shape, Span, Tensor};
use tensorkiln_ir::{Ir, OpId, Registry, Type, Value, ops, require, rules};
use tensorkiln_tfl as tfl;

use crate::to_tfl::kernels;

/// Replaces the `aten` ops that have a rule. `tfl-legalize` takes the others by their definitions.
pub static LEGALIZE: Pass = Pass::new(
    "tfl-legalize-aten",
    Anchor::Function,
    "Convert the aten ops that LiteRT does better than their definitions say",
    |ir, function, context| {
        let narrow = narrow_ops(ir, function);
        let mut rules = rules![
            lower_cumsum,
            lower_prelu,
            lower_narrow,
            lower_pad,
            lower_upsample,
            lower_rand,
            lower_randn,
        ];
        rules.push(Rule::new("lower_on_sizes", move |rw, op: OpId| match rw.get(op) {
            Some(slice) => lower_slice(rw, slice, narrow.contains(&op)),
            None => lower_quotient(rw, rw.get(op).filter(|_| narrow.contains(&op)).matched()?),
        }));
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

/// A `slice` with computed bounds becomes `strided_slice`.
fn lower_slice(
    rw: &mut Rewriter,
    aten::Slice { x, start, end, dim, step }: aten::Slice,
    is_narrow: bool,
) -> Rewrite {
    require!(start.iter().chain(&end).any(|&bound| rw.constant(bound).is_none()));
    let axis = rw.ty(x).term()?.axis(dim)?;
    let mut l = Lowering::new(rw, &tfl::TARGET);
    // Any other bound is clamped first. A constant may be Python's largest integer.
    let mut bound = |value| {
        l.trace(value).and_then(|bound| {
            if is_narrow && bound.tensor().is_err() { bound.convert(DType::I32) } else { Ok(bound) }
        })
    };
    let bounds = [start.map(&mut bound).transpose()?, end.map(bound).transpose()?];
    kernels::strided_slice(l, x, &[(axis, bounds, step)])
}

/// A `narrow` with a computed length becomes `slice`.
fn lower_narrow(rw: &mut Rewriter, narrow: aten::Narrow) -> Rewrite {
    let x = rw.ty(narrow.x).term()?;
    require!(rw.term(narrow.start)?.int()? >= 0 && rw.constant(narrow.length).is_none());
    kernels::require_sliceable(&x)?;
    let axis = x.axis(narrow.dim)?;
    let rank = x.rank()?;
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let start = l.trace(narrow.start)?;
    let length = l.trace(narrow.length)?;
    let begin = kernels::for_axes(&mut l, rank, &[(axis, start)], 0)?;
    let size = kernels::for_axes(&mut l, rank, &[(axis, length)], -1)?;
    rw.replace_with(tfl::Slice { input: narrow.x, begin, size })
}

/// A constant `pad` by computed amounts becomes `slice(pad(x))`, since an amount may be negative.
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

/// The slices and quotients whose computed integers come from sizes, and fit in 32 bits.
fn narrow_ops(ir: &Ir, function: OpId) -> FxHashSet<OpId> {
    let mut sizes = FxHashMap::default();
    let mut narrow = FxHashSet::default();
    for op in ir.walk(function) {
        let fits = |value: &Value| sizes.get(value).is_some_and(|&size| Magnitude::fits_i32(size));
        let is_narrow = match ir.get(op) {
            Some(aten::Slice { start, end, .. }) => {
                start.iter().chain(&end).all(|bound| fits(bound) || ir.constant(*bound).is_some())
            }
            None => ir.is::<aten::FloorDivide>(op) && ir.operands(op).iter().all(fits),
        };
        narrow.extend(is_narrow.then_some(op));
        sizes.extend(magnitude(ir, &sizes, op).map(|size| (ir.result(op), size)));
    }
    narrow
}

/// A bound on the result of `op`, if it is a scalar that is computed from constants and other `sizes` alone.
fn magnitude(ir: &Ir, sizes: &FxHashMap<Value, Magnitude>, op: OpId) -> Option<Magnitude> {
    use aten::{Add, FloorDivide, Maximum, Minimum, Mul, Neg, Remainder, Sub, SymNumel, SymSize};
    let &[result] = ir.results(op) else { return None };
    (ir.ty(result) == Type::tensor(Shape::of(&[]), DType::I64)).then_some(())?;
    let function = match ir.constant(result) {
        Some(known) => return Some(Magnitude::of(known)),
        _ if ir.is::<SymSize>(op) => return Some(Magnitude::LENGTH),
        _ if ir.is::<SymNumel>(op) => return Some(Magnitude::I32),
        // A third operand would be a factor.
        _ if ir.is_any(op, ops![Add, Sub]) && ir.operands(op).len() == 2 => Binary::Add,
        _ if ir.is::<Mul>(op) => Binary::Mul,
        _ if ir.is::<FloorDivide>(op) => Binary::FloorDiv,
        _ if ir.is::<Remainder>(op) => Binary::FloorMod,
        _ if ir.is_any(op, ops![Neg, Maximum, Minimum]) => Binary::Max,
        _ => return None,
    };
    let operands = ir.operands(op).iter().map(|operand| sizes.get(operand).copied());
    operands.reduce(|all, next| Some(all?.combined(function, next?)))?
}

/// `floor_divide(a, b)` of sizes becomes one in `i32` between casts. LiteRT has no kernel that divides 64 bits, and the
/// formula for that is long.
fn lower_quotient(rw: &mut Rewriter, aten::FloorDivide { x, other }: aten::FloorDivide) -> Rewrite {
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let x = l.trace(x)?.convert(DType::I32)?;
    let other = l.trace(other)?.convert(DType::I32)?;
    l.replace_by(&[x.binary(Binary::FloorDiv, &other)?.convert(DType::I64)?])
}

fn lower_rand(rw: &mut Rewriter, aten::Rand { size }: aten::Rand) -> Rewrite {
    kernels::random(rw, size, false)
}

fn lower_randn(rw: &mut Rewriter, aten::Randn { size }: aten::Randn) -> Rewrite {
    kernels::random(rw, size, true)
}
