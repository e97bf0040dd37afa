//! Transpose sinking and hoisting: moves transposes across ops, and cancels inverse pairs.

use tensorkiln_ir::layout::{
    KnownTranspose, Permutation, bypass, restore_results, transpose_operands,
};
use tensorkiln_ir::rewrite::Rewriter;
use tensorkiln_ir::{At, Dense, Ir, OpId, Use, Value};

use super::relayout;

/// Transposes that do not cancel pile up. Letting only so many cross an op keeps the work linear.
const MAX_CROSSINGS: usize = 4;

/// Which way transposes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From an op's result to its operands.
    Begin,
    /// From an op's operands to its results.
    End,
}

/// Moves transposes as far as they go one way. It bypasses those that undo each other or transpose a
/// constant, and leaves them to dead code removal.
#[derive(Clone, Copy)]
pub struct Mover<'a> {
    direction: Direction,
    may_cross: &'a dyn Fn(&Ir, OpId) -> bool,
}

impl<'a> Mover<'a> {
    /// A mover through those of the ops that allow it which pass `may_cross`.
    pub fn new(direction: Direction, may_cross: &'a dyn Fn(&Ir, OpId) -> bool) -> Self {
        Self { direction, may_cross }
    }

    /// Moves the transposes inside `scope`.
    pub fn run(&self, ir: &mut Ir, scope: OpId) {
        let mut ops = ir.walk(scope);
        let cross = match self.direction {
            Direction::Begin => hoist,
            Direction::End => sink,
        };
        if self.direction == Direction::Begin {
            ops.reverse();
        }
        for op in ops {
            if ir.is_erased(op) {
                continue;
            }
            cancel(ir, op);
            if (self.may_cross)(ir, op) {
                let _ = (0..MAX_CROSSINGS).try_for_each(|_| cross(ir, op));
            }
        }
        for op in ir.walk(scope) {
            cancel(ir, op).or_else(|| fold(ir, op));
        }
    }
}

/// If all laid out operands of `op` are transposed alike, transposes its results instead.
fn sink(ir: &mut Ir, op: OpId) -> Option<()> {
    let positions = relayout::laid_out(ir, op)?;
    let found = alike(positions.iter().map(|&at| transpose_giving(ir, ir.operands(op)[at])))?;
    let spent: Vec<&KnownTranspose> =
        found.iter().filter(|transpose| ir.has_one_use(ir.result(transpose.op))).collect();
    let results = relayout::permute(ir, op, &found[0].by.inverse(), |_| true)?;
    for (&at, transpose) in positions.iter().zip(&found) {
        ir.set_operand(Use::new(op, at), transpose.input);
    }
    let added = restore_results(ir, op, &results, &|rw, x, by| found[0].kind.like(rw, x, by));
    spent.iter().rev().zip(added).for_each(|(old, new)| continue_as(old, ir, new));
    spent.iter().for_each(|old| ir.erase(old.op));
    Some(())
}

/// If all users of the first result of `op` transpose it alike, transposes its operands instead.
fn hoist(ir: &mut Ir, op: OpId) -> Option<()> {
    let result = *ir.results(op).first()?;
    let user = |used: Use| KnownTranspose::at(ir, used.user).filter(|_| used.index() == 0);
    let found = alike(ir.uses(result).map(user))?;
    let first = &found[0];
    let before = ir.ty(result);
    let after = ir.ty(ir.result(found[0].op));
    found.iter().all(|transpose| ir.ty(ir.result(transpose.op)) == after).then_some(())?;
    let positions = relayout::transposable_operands(ir, op, &first.by)?;
    relayout::permute(ir, op, &first.by, |results| results == std::slice::from_ref(&first.by))?;
    ir.set_type(result, after);
    let like = |rw: &mut Rewriter<'_>, x, by: &Permutation| first.kind.like(rw, x, by);
    let added = transpose_operands(ir, op, &positions, &first.by, &like);
    if let Some(&same) = added.iter().find(|&&new| ir.ty(ir.operands(new)[0]) == before) {
        continue_as(first, ir, same);
    }
    found.iter().for_each(|old| ir.replace_op(old.op, &[result]));
    added.into_iter().for_each(|new| _ = cancel(ir, new));
    Some(())
}

/// Bypasses `op` if it is a transpose that changes nothing, or that undoes the one before it.
fn cancel(ir: &mut Ir, op: OpId) -> Option<()> {
    let last = KnownTranspose::at(ir, op)?;
    let undone = || transpose_giving(ir, last.input).filter(|first| first.by == last.by.inverse());
    let original = if last.by.is_identity() { last.input } else { undone()?.input };
    bypass(ir, op, original)
}

/// Bypasses `op` if it transposes a constant.
fn fold(ir: &mut Ir, op: OpId) -> Option<()> {
    let input = KnownTranspose::at(ir, op).filter(|_| !ir.is_unused(ir.result(op)))?.input;
    ir.constant(input)?;
    let transposed = ir.result_terms(op).ok()?.first()?.tensor().ok()?.clone();
    let ty = ir.ty(ir.result(op));
    let value = Dense::with_element(transposed, ty.element()).filter(|dense| dense.ty() == ty)?;
    let constant = (ir.def(op).dialect()?.constant)(value).located(ir.location(op));
    let constant = ir.insert(At::Before(op), constant);
    bypass(ir, op, ir.result(constant))
}

fn transpose_giving(ir: &Ir, value: Value) -> Option<KnownTranspose> {
    KnownTranspose::at(ir, ir.defining_op(value)?)
}

/// The transposes, if there are some and all have one permutation.
fn alike(each: impl Iterator<Item = Option<KnownTranspose>>) -> Option<Vec<KnownTranspose>> {
    let all: Vec<KnownTranspose> = each.collect::<Option<_>>()?;
    let by = &all.first()?.by;
    all.iter().all(|other| other.by == *by).then_some(all)
}

/// Hands the location and undeclared attributes, such as the device, to its `successor`.
fn continue_as(transpose: &KnownTranspose, ir: &mut Ir, successor: OpId) {
    let old = ir.state(transpose.op);
    ir.set_location(successor, old.location);
    for (name, attr) in old.attrs.iter().filter(|(name, _)| !old.def.declares_attr(name)) {
        ir.attrs_mut(successor).set(name, attr.clone());
    }
}
