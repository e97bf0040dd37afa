//! From PyTorch's ops to LiteRT's. Nearly every op is lowered through its own definition, so the rules here are only
//! for kernels that a definition cannot show, and for sizes that are computed as the model runs.

use tensorkiln_aten as aten;
use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Driver, Lowering, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{Binary, DType, Dim, Shape, Span, Tensor, Term};
use tensorkiln_ir::{Ir, Registry, Type, Value, ops, require, rules};
use tensorkiln_tfl::{self as tfl, build};

/// The most axes that the kernels for slices and padding take.
const MAX_RANK: usize = 5;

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

fn result_dtype(rw: &Rewriter) -> Result<DType, Declined> {
    rw.results(rw.root()).first().and_then(|&result| rw.ty(result).dtype()).matched()
}

fn lower_cumsum(rw: &mut Rewriter, aten::Cumsum { x, dim }: aten::Cumsum) -> Rewrite {
    let dtype = result_dtype(rw)?;
    require!(matches!(dtype, DType::F32 | DType::I32 | DType::I64));
    let axis = rw.ty(x).term()?.axis(dim)?;
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let converted = l.trace(x)?.convert(dtype)?;
    let input = l.write(&converted)?;
    let axis = rw.add_constant(Tensor::scalar(DType::I32, axis as i64));
    rw.replace_with(tfl::Cumsum { input, axis, exclusive: false, reverse: false })
}

fn lower_prelu(rw: &mut Rewriter, aten::Prelu { x, weight }: aten::Prelu) -> Rewrite {
    require!(
        [x, weight, rw.output()].iter().all(|&value| rw.ty(value).dtype() == Some(DType::F32))
    );
    let like = rw.ty(x).term()?;
    require!(like.rank()? <= 4);
    let slopes = aten::Prelu::slopes(&like, &rw.known(weight)?)?;
    match slopes.tensor()?.uniform_value() {
        Some(alpha) => rw.replace_with(tfl::LeakyRelu { x, alpha: alpha as f32 }),
        None => {
            let alpha = rw.add_known(&slopes)?;
            rw.replace_with(tfl::Prelu { input: x, alpha })
        }
    }
}

/// A vector of `i32` that has the scalar `entry` for `axis`, and `others` for the other axes of `x`.
fn for_axis(
    l: &mut Lowering,
    x: &Term,
    axis: usize,
    entry: &Term,
    others: i64,
) -> Result<Value, Declined> {
    let entry = entry.convert(DType::I32)?;
    let entries =
        (0..x.rank()?).map(|own| if own == axis { entry.clone() } else { entry.integer(others) });
    l.write(&Term::stack(&Vec::from_iter(entries), 0)?)
}

/// A slice with computed bounds becomes `strided_slice`. The definition would gather.
fn lower_slice(rw: &mut Rewriter, slice: aten::Slice) -> Rewrite {
    let x = rw.ty(slice.x).term()?;
    let bounds = [slice.start, slice.end];
    require!(bounds.iter().flatten().any(|&bound| rw.constant(bound).is_none()));
    require!(x.rank()? <= MAX_RANK && slice.step > 0 && is_movable(x.dtype()));
    let axis = x.axis(slice.dim)?;
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let mut bound = |bound: Option<Value>, default: i64| {
        let entry =
            bound.map_or(Ok(Tensor::scalar(DType::I32, default).into()), |bound| l.trace(bound))?;
        // A size fits, but Python's largest integer stands for the end.
        let entry = if entry.tensor().is_ok() { entry.to_narrow_index()? } else { entry };
        for_axis(&mut l, &x, axis, &entry, default)
    };
    let [begin, end] = [bound(slice.start, 0)?, bound(slice.end, i32::MAX.into())?];
    let strides =
        build::ints(rw, (0..x.rank()?).map(|own| if own == axis { slice.step } else { 1 }))?;
    let mask = |bound: Option<Value>| {
        (1 << x.rank().unwrap_or(0)) - 1 - (i32::from(bound.is_some()) << axis)
    };
    let [begin_mask, end_mask] = bounds.map(mask);
    rw.replace_with(tfl::StridedSlice {
        begin_mask,
        end_mask,
        ..tfl::StridedSlice::of(slice.x, [begin, end, strides])
    })
}

fn lower_narrow(rw: &mut Rewriter, narrow: aten::Narrow) -> Rewrite {
    let x = rw.ty(narrow.x).term()?;
    require!(rw.term(narrow.start)?.int()? >= 0 && rw.constant(narrow.length).is_none());
    require!(x.rank()? <= MAX_RANK && is_movable(x.dtype()));
    let axis = x.axis(narrow.dim)?;
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let [start, length] = [l.trace(narrow.start)?, l.trace(narrow.length)?];
    let [begin, size] =
        [for_axis(&mut l, &x, axis, &start, 0)?, for_axis(&mut l, &x, axis, &length, -1)?];
    rw.replace_with(tfl::Slice { input: narrow.x, begin, size })
}

fn is_movable(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::I32 | DType::I64 | DType::Bool)
}

/// Padding by computed amounts becomes `slice(pad(x))`.
fn lower_pad(rw: &mut Rewriter, pad: aten::Pad) -> Rewrite {
    let x = rw.ty(pad.x).term()?;
    require!(pad.mode == aten::PadMode::Constant && rw.constant(pad.pad).is_none());
    require!(x.rank()? <= MAX_RANK && matches!(x.dtype(), DType::F32 | DType::I32 | DType::I64));
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let listed = l.trace(pad.pad)?.convert(DType::I32)?.reshape(&[Dim::UNKNOWN, Dim::new(2)])?;
    let whole = x.rank()?.checked_sub(listed.dim(0)?.known()?).matched()?;
    let edges = listed.reverse(&[0])?.pad(&[[whole, 0], [0, 0]], &listed.integer(0))?;
    let filler =
        pad.value.map_or(Ok(x.literal(0.0)), |value| l.trace(value)?.convert(x.dtype()))?;
    let constant_values = l.write(&filler)?;
    let padded = crate::to_tfl::pad_or_trim(&mut l, pad.x, &edges, constant_values)?;
    rw.replace(padded)
}

/// A resize of an image whose sizes are open becomes the kernel, with its size computed.
fn lower_upsample(rw: &mut Rewriter, op: aten::Upsample) -> Rewrite {
    let like = rw.ty(op.x).term()?;
    let dims = like.dims_array::<4>()?;
    require!(like.dtype() == DType::F32 && result_dtype(rw)? == DType::F32);
    let (interpolation, sampling) = op.as_resize(&dims).matched()?;
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let sizes = match (op.output_size, op.scale_factors.as_deref()) {
        (Some(sizes), _) => l.trace(sizes)?.convert(DType::I32)?,
        (None, Some([down, across]))
            if [down, across].iter().all(|factor| factor.0.fract() == 0.0) =>
        {
            let own = l.trace(op.x)?.shape_vector(DType::I32).slice_axis(0, Span::at(2, 2))?;
            own.mul(&Tensor::vector(DType::I32, vec![down.0, across.0]).into())?
        }
        _ => return Err(Declined::NO_MATCH),
    };
    let size = l.write(&sizes)?;
    let image = build::transpose(rw, op.x, &[0, 2, 3, 1])?;
    let resized = crate::to_tfl::resize(rw, image, size, interpolation, sampling)?;
    let resized = build::transpose(rw, resized, &[0, 3, 1, 2])?;
    rw.replace(resized)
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

fn drawn_shape(rw: &mut Rewriter, size: Value) -> Result<Value, Declined> {
    require!(result_dtype(rw)? == DType::F32, "LiteRT draws only f32");
    build::narrow(rw, size)
}

fn lower_rand(rw: &mut Rewriter, aten::Rand { size }: aten::Rand) -> Rewrite {
    let shape = drawn_shape(rw, size)?;
    rw.replace_with(tfl::RandomUniform { shape, seed: 0, seed2: 0 })
}

fn lower_randn(rw: &mut Rewriter, aten::Randn { size }: aten::Randn) -> Rewrite {
    let shape = drawn_shape(rw, size)?;
    rw.replace_with(tfl::RandomStandardNormal { shape, seed: 0, seed2: 0 })
}
