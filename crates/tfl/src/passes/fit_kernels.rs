//! Type and rank legalization: rewrites the ops that LiteRT's kernels do not take as they stand.

use tensorkiln_ir::dialects::arith;
use tensorkiln_ir::dialects::tensor::Cast as ShapeCast;
use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Driver, Lowering, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{self, DType, Dim, Tensor};
use tensorkiln_ir::{OpId, OpState, Traits, Type, Value, require, rules};

use crate::kernels::Usage;
use crate::target::in_force;
use crate::{Bitcast, Cast, Concatenation, Movement, Pad, Reshape, Slice, State, TARGET, build};

/// The last axis that the kernels for padding and slicing take.
const LAST_AXIS: usize = Slice::MAX_RANK - 1;

/// Rewrites each op whose kernel lacks its element type or its rank, through the op's definition.
/// An LSTM that starts from constant zeros gets states instead.
pub static FIT_KERNELS: Pass = Pass::new(
    "tfl-fit-kernels",
    Anchor::Function,
    "Rewrite the ops whose kernels lack their type or rank",
    |ir, function, _| {
        Ok(Driver::new(rules![
            as_plain_constant,
            start_from_states,
            lower_shape_cast,
            fold_empty,
            refit,
            move_in_other_type,
            pad_in_fewer_axes,
            slice_in_fewer_axes
        ])
        .without_folding()
        .run(ir, function)
        .map(drop)?)
    },
);

/// Another dialect's constant becomes `arith.constant`, since CSE merges only ops of one kind. A tied weight that
/// looked unshared would be changed for one user, and then stored twice.
fn as_plain_constant(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(!rw.def(op).is_in(&crate::DIALECT) && !rw.is::<arith::Constant>(op));
    let tensor = rw.results(op).first().and_then(|&result| rw.constant(result)).matched()?.clone();
    let plain = rw.add_constant(tensor);
    require!(rw.ty(plain) == rw.ty(rw.output()));
    rw.replace(plain)
}

/// An LSTM's initial states of constant zeros become the state tensors that its kernel needs.
fn start_from_states(rw: &mut Rewriter, op: OpId) -> Rewrite {
    let missing = State::missing(rw, op);
    require!(!missing.is_empty());
    let mut lstm = rw.state(op);
    for at in missing {
        let initial = rw.constant(lstm.operands[at]).matched()?;
        require!(initial.uniform_value() == Some(0.0));
        let ty = Type::tensor(initial.shape(), initial.dtype());
        lstm.operands[at] = rw.add_typed(State {}, ty);
    }
    // The only region is empty, and stays with the old op in case the new one is declined.
    lstm.regions.clear();
    rw.replace_with_state(lstm)
}

/// `tensor.cast(x)` becomes `x`, or `tfl.cast(x)` where that cannot replace it.
fn lower_shape_cast(rw: &mut Rewriter, ShapeCast { source }: ShapeCast) -> Rewrite {
    rw.replace(source).or_else(|_| rw.replace_with(Cast { input: source }))
}

/// An op whose first operand is empty becomes constants. Some kernels fail or crash on such an operand.
fn fold_empty(rw: &mut Rewriter, op: OpId) -> Rewrite {
    let first = *rw.operands(op).first().matched()?;
    require!(rw.ty(first).shape().and_then(tensor::Shape::element_count) == Some(0));
    require!(rw.has(op, Traits::PURE) && !rw.results(op).is_empty());
    let mut l = Lowering::new(rw, &TARGET);
    let results = l.define(op, Lowering::trace).map_err(|_| Declined::NO_MATCH)?;
    let constants = results.iter().map(|result| l.add_known(result).ok());
    let constants = constants.collect::<Option<Vec<Value>>>().matched()?;
    l.replace_all(&constants).map_err(|_| Declined::NO_MATCH)
}

/// An op that its kernel does not take becomes its definition, lowered to kernels that exist.
fn refit(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(Usage::of(rw, op).matched()?.check().is_err());
    Lowering::new(rw, &TARGET).replace_by_definition().map_err(|_| Declined::NO_MATCH)
}

/// A slice, pad or broadcast of an unsupported type becomes `cast(op(cast(x)))`, with bitcasts if the widths agree.
/// With computed bounds it has no definition for `refit` to use.
fn move_in_other_type(rw: &mut Rewriter, op: OpId) -> Rewrite {
    use DType::*;
    require!(Usage::of(rw, op).matched()?.check().is_err());
    require!(matches!(
        Movement::of(rw, op),
        Some(Movement::Slice | Movement::Pad | Movement::Broadcast)
    ));
    let dtype = rw.ty(rw.output()).dtype().matched()?;
    let carrier = match dtype {
        F64 | C64 | U64 => I64,
        I8 | I16 | U16 | U32 => I32,
        F16 | BF16 => F32,
        _ => return Err(Declined::NO_MATCH),
    };
    let retyped = |rw: &mut Rewriter, input: Value, element: DType| {
        let keeps_width = carrier.bits() == dtype.bits();
        let state =
            if keeps_width { OpState::of(Bitcast { input }) } else { OpState::of(Cast { input }) };
        let added = rw.add_state(state.returning(&[rw.ty(input).with_element(element)]));
        rw.result(added)
    };
    let mut state = rw.state(op);
    for operand in &mut state.operands {
        if rw.ty(*operand).dtype() == Some(dtype) {
            *operand = retyped(rw, *operand, carrier);
        }
    }
    let moved = rw.add_state(state.returning(&[rw.ty(rw.output()).with_element(carrier)]));
    require!(in_force::has_kernel(rw, moved));
    let result = retyped(rw, rw.result(moved), dtype);
    rw.replace(result)
}

/// `pad(x)` above rank 5 becomes `reshape(pad(reshape(x)))`, with the unpadded trailing axes merged. With computed
/// amounts it has no definition for `refit` to use.
fn pad_in_fewer_axes(rw: &mut Rewriter, pad: Pad) -> Rewrite {
    require!(is_all_from(rw, pad.padding, 2 * LAST_AXIS, 0));
    with_merged_tail(rw, pad.input, |rw, input, ty| {
        let padding = head(rw, pad.padding, LAST_AXIS + 1)?;
        Ok(rw.add_typed(Pad { input, padding }, ty))
    })
}

/// `slice(x)` above rank 5 becomes `reshape(slice(reshape(x)))`, with the whole trailing axes merged.
fn slice_in_fewer_axes(rw: &mut Rewriter, slice: Slice) -> Rewrite {
    require!(
        is_all_from(rw, slice.begin, LAST_AXIS, 0) && is_all_from(rw, slice.size, LAST_AXIS, -1)
    );
    with_merged_tail(rw, slice.input, |rw, input, ty| {
        let begin = head(rw, slice.begin, LAST_AXIS + 1)?;
        let size = head(rw, slice.size, LAST_AXIS + 1)?;
        Ok(rw.add_typed(Slice { input, begin, size }, ty))
    })
}

fn is_all_from(rw: &Rewriter, list: Value, first: usize, wanted: i64) -> bool {
    let entries = rw.term(list).and_then(|term| term.partial_ints());
    entries.is_ok_and(|entries| entries.iter().skip(first).all(|&entry| entry == Some(wanted)))
}

/// The first `count` rows.
fn head(rw: &mut Rewriter, input: Value, count: usize) -> Result<Value, Declined> {
    let rank = rw.ty(input).term()?.rank()?;
    let begin = build::ints(rw, vec![0; rank])?;
    let size = build::ints(rw, (0..rank).map(|axis| if axis == 0 { count as i64 } else { -1 }))?;
    rw.add(Slice { input, begin, size })
}

/// Replaces the root with what `apply` makes of `x` when all axes from the last one on are merged.
fn with_merged_tail(
    rw: &mut Rewriter,
    x: Value,
    apply: impl FnOnce(&mut Rewriter, Value, Type) -> Result<Value, Declined>,
) -> Rewrite {
    let from = rw.ty(x).term()?;
    let to = rw.ty(rw.output()).term()?;
    require!(from.rank()? > LAST_AXIS + 1 && to.rank()? == from.rank()?);
    let tail = tensor::Shape::new(from.dims()?[LAST_AXIS..].iter().copied()).sizes().matched()?;
    let length: usize = tail.iter().product();
    let merged = |dims: &[Dim]| {
        let dims = dims[..LAST_AXIS].iter().copied().chain([Dim::new(length)]);
        Type::tensor(tensor::Shape::new(dims), from.dtype())
    };
    let shape_ending_in = |rw: &mut Rewriter, input: Value, tail: &[usize]| {
        let sizes = build::shape_of(rw, input, DType::I32)?;
        let tail = Tensor::vector(DType::I32, tail.iter().map(|&size| size as i64).collect());
        let values = vec![head(rw, sizes, LAST_AXIS)?, rw.add_constant(tail)];
        rw.add(Concatenation::of(values, 0))
    };
    let shape = shape_ending_in(rw, x, &[length])?;
    let input = rw.add_typed(Reshape { input: x, shape }, merged(from.dims()?));
    let input = apply(rw, input, merged(to.dims()?))?;
    let shape = shape_ending_in(rw, input, &tail)?;
    rw.replace_with(Reshape { input, shape })
}
