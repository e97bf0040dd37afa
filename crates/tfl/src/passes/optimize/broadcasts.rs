//! Avoids materializing broadcasts, in the file or at run time.

use tensorkiln_ir::dialects::arith;
use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{Dim, Shape};
use tensorkiln_ir::{Ir, OpId, Type, Use, Value, require, rules};

use super::dims;
use crate::kernels;
use crate::{BroadcastTo, Broadcasts, Fill, Tile, Weighted, build};

pub(super) fn rules() -> Vec<Rule> {
    rules![leave_repeating_to_the_user]
}

/// Folding or the other rules would undo these.
pub(super) fn final_rules() -> Vec<Rule> {
    rules![fill_instead_of_storing, merge_axes_to_fit_kernel]
}

/// A smaller tensor of which `value` is a broadcast.
fn unbroadcast(rw: &mut Rewriter, value: Value) -> Result<Value, Declined> {
    if let Some(constant) = rw.constant(value) {
        let element =
            (constant.len() > 1 && constant.is_splat()).then(|| constant.uniform()).flatten();
        return Ok(rw.add_constant(element.matched()?));
    }
    if let Ok(tile) = rw.producer::<Tile>(value) {
        let mut repeats = dims(rw, tile.input)?.iter().zip(rw.known(tile.multiples)?.ints()?);
        require!(repeats.all(|(&size, times)| size == Dim::ONE || times == 1));
        return Ok(tile.input);
    }
    before_broadcast(rw, value).matched()
}

/// What a fill or a broadcast repeats to give `value`.
pub(crate) fn before_broadcast(ir: &Ir, value: Value) -> Option<Value> {
    let filled = ir.producer(value).map(|fill: Fill| fill.input);
    filled.or_else(|| ir.producer(value).map(|to: BroadcastTo| to.input))
}

/// `op(broadcast(x), y)` becomes `op(x, y)`, if `op` broadcasts implicitly and `y` has the sizes that `x` lacks. Tiles
/// and splat constants count as broadcasts.
fn leave_repeating_to_the_user(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.def(op).get::<Broadcasts>().is_some());
    let side = |rw: &mut Rewriter, index: usize| {
        let repeated = rw.operands(op)[index];
        let other = rw.operands(op)[1 - index];
        let source = unbroadcast(rw, repeated)?;
        let small = dims(rw, source)?;
        let full = dims(rw, repeated)?;
        let other = dims(rw, other)?;
        require!(full.len() <= small.len().max(other.len()) && full.len().max(other.len()) <= 4);
        let from_end =
            |sizes: &[Dim], axis: usize| sizes.iter().rev().nth(axis).copied().unwrap_or(Dim::ONE);
        let is_covered = |axis| {
            let size = from_end(full, axis);
            size.get().is_some() && (size == from_end(small, axis) || size == from_end(other, axis))
        };
        require!((0..full.len()).all(is_covered));
        let mut state = rw.state(op);
        state.operands[index] = source;
        rw.replace_with_state(state)
    };
    side(rw, 1).or_else(|_| side(rw, 0))
}

/// A large splat constant becomes `fill(dims, value)`, unless it is a layer's weights, which delegates need to be
/// constant.
fn fill_instead_of_storing(rw: &mut Rewriter, _: arith::Constant) -> Rewrite {
    const MAX_STORED_BYTES: usize = 32 * 1024;
    let constant = rw.constant(rw.output()).matched()?.clone();
    require!(constant.is_splat() && constant.byte_len() > MAX_STORED_BYTES);
    let is_weight = |used: Use| {
        rw.def(used.user).get::<Weighted>().is_some_and(|roles| used.index() != roles.input)
    };
    require!(!rw.uses(rw.output()).any(is_weight));
    let dims = build::ints(rw, constant.sizes().iter().map(|&size| size as i64))?;
    let input = rw.add_constant(constant.uniform().matched()?);
    let filled = rw.add(Fill { dims, input })?;
    let fill = rw.defining_op(filled).matched()?;
    require!(kernels::exists_for(rw, fill));
    rw.replace(filled)
}

/// `op(x, y)` becomes `reshape(op(reshape(x), reshape(y)))`, merging adjacent axes that broadcast alike. Some kernels
/// broadcast at most four axes.
fn merge_axes_to_fit_kernel(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.def(op).get::<Broadcasts>().is_some());
    require!(!kernels::exists_for(rw, op));
    let mut state = rw.state(op);
    let result = dims(rw, rw.output())?;
    let padded =
        |operand| Ok::<_, Declined>([&vec![Dim::ONE; result.len()], dims(rw, operand)?].concat());
    let left = padded(state.operands[0])?;
    let right = padded(state.operands[1])?;
    let mut axes: Vec<[Dim; 2]> =
        left.into_iter().rev().zip(right.into_iter().rev()).map(Into::into).collect();
    axes.retain(|&sizes| sizes != [Dim::ONE; 2]);
    // Two unknown sizes may turn out to differ, so they stay apart.
    let pattern = |sizes: &[Dim; 2]| {
        let repeats = sizes.map(|size| size == Dim::ONE);
        (repeats != [false; 2] || !sizes.contains(&Dim::UNKNOWN)).then_some(repeats)
    };
    let runs: Vec<_> =
        axes.chunk_by(|a, b| pattern(a).is_some() && pattern(a) == pattern(b)).rev().collect();
    require!(runs.len() < result.len());

    let mut merged = Shape::of(&[]);
    for (side, operand) in state.operands.iter_mut().enumerate() {
        let sizes: Vec<Dim> = runs
            .iter()
            .map(|run| run.iter().fold(Dim::ONE, |size, axis| size * axis[side]))
            .collect();
        *operand = build::reshape(rw, *operand, &sizes)?;
        merged = merged.broadcast(&Shape::new(sizes))?;
    }
    let flat = rw.add_state(state.returning(&[Type::tensor(merged, rw.ty(rw.output()).element())]));
    require!(kernels::exists_for(rw, flat));
    let restored = build::reshape(rw, rw.result(flat), result)?;
    rw.replace(restored)
}
