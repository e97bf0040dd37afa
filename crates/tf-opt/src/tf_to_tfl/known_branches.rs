//! Removes unused `tf.If`s without side effects, and inlines those whose condition is constant.

use indexmap::IndexSet;
use tensorkiln_ir::control::is_true;
use tensorkiln_ir::dialects::func::{Func, Return};
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::rewrite::Driver;
use tensorkiln_ir::{
    At, BlockId, Diagnostic, Ir, OpId, Symbol, SymbolTable, Traits, Type, Use, ValueMap,
};
use tensorkiln_passes::tf_to_tfl::composites::strictly_called;

use super::prelude::*;

/// Replaces each `tf.If` whose condition is known with a copy of its branch, and erases those that
/// are unused and have no side effects. A function takes the result types of what it then returns,
/// unless a call needs the old ones.
pub static OPTIMIZE_FUNCTIONAL_OPS: Pass = Pass::new(
    "tfl-optimize-functional-ops",
    Anchor::Module,
    "Inline each tf.If whose condition is known, and erase those that do nothing",
    run,
);

/// A few nested branches can describe exponentially many ops. Those beyond this many stay branches.
const MAX_COPIED_OPS: usize = 1_000_000;

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    erase_unused(ir, module)?;
    let symbols = SymbolTable::of(ir, module);
    let fixed = strictly_called(ir, module);
    let mut inliner = Inliner { symbols, budget: MAX_COPIED_OPS };
    for function in Func::all_in(ir, module) {
        if ir.only_block(function).is_some() {
            let may_retype = ir.symbol(function).is_none_or(|name| !fixed.contains(&name));
            inliner.inline_all(ir, function, may_retype);
        }
    }
    Ok(erase_unused(ir, module)?)
}

/// This also folds constants, and removes what only an erased op used.
fn erase_unused(ir: &mut Ir, module: OpId) -> Result<(), Diagnostic> {
    let is_harmless = |op| ir.has(op, Traits::PURE) || ir.has(op, Traits::EFFECTS_OF_BODY);
    let is_pure = |&function: &OpId| {
        ir.body(function).is_some() && ir.walk(function).into_iter().skip(1).all(is_harmless)
    };
    let functions = Func::all_in(ir, module).into_iter();
    let pure: IndexSet<Symbol> =
        functions.filter(is_pure).filter_map(|function| ir.symbol(function)).collect();
    let rule = Rule::new("erase_unused_branch", move |rw: &mut Rewriter, op: tf::If| {
        let is_stateless = rw.attrs(rw.root()).get(tf::IS_STATELESS) == Some(true);
        require!(is_stateless || pure.contains(&op.then_branch) && pure.contains(&op.else_branch));
        rw.replace_all(&[])
    });
    Driver::new([rule]).run(ir, module).map(drop)
}

struct Inliner {
    symbols: SymbolTable,
    budget: usize,
}

impl Inliner {
    fn inline_all(&mut self, ir: &mut Ir, function: OpId, may_retype: bool) {
        // Each op is listed with the number of functions around it in `path`, which finds recursion.
        let mut path = IndexSet::from([function]);
        let mut pending: Vec<_> = ir.walk(function).into_iter().rev().map(|op| (op, 1)).collect();
        while let Some((op, depth)) = pending.pop() {
            path.truncate(depth);
            if let Some((branch, body)) = self.chosen_branch(ir, op)
                && !path.contains(&branch)
                && let Some(left) = self.budget.checked_sub(ir.walk(branch).len())
            {
                self.budget = left;
                path.insert(branch);
                let copies = inline(ir, op, body, may_retype);
                pending.extend(copies.into_iter().rev().map(|copy| (copy, depth + 1)));
            }
        }
        Func::update_type(ir, function);
    }

    fn chosen_branch(&self, ir: &Ir, op: OpId) -> Option<(OpId, BlockId)> {
        let tf::If { cond, input, then_branch, else_branch } = ir.get(op)?;
        let cond = ir
            .term(cond)
            .ok()
            .filter(|term| term.dtype() == DType::Bool && term.rank() == Ok(0))?;
        let name = if is_true(cond.tensor().ok()?) { then_branch } else { else_branch };
        let branch = self.symbols.lookup(name)?;
        let body = ir.only_block(branch).filter(|_| Func::returns(ir, branch).len() == 1)?;
        let (inputs, results) = Func::signature(ir, branch);
        Type::unify_all(inputs, &ir.types(&input))?;
        Type::unify_all(results, &ir.types(ir.results(op)))?;
        Some((branch, body))
    }
}

/// Replaces the `tf.If` with a copy of `body`, and gives the new ops.
fn inline(ir: &mut Ir, op: OpId, body: BlockId, may_retype: bool) -> Vec<OpId> {
    // A cast stands in for each value that crosses the boundary, and stays where it is needed.
    let mut casts = Vec::new();
    let location = ir.location(op).clone();
    let mut cast = |ir: &mut Ir, x: Value, like: Value| {
        let cast =
            ir.build(At::Before(op), &location, tf::Cast { x, truncate: false }, &[ir.ty(like)]);
        casts.push(cast);
        ir.result(cast)
    };
    let passed =
        ir.arguments(body).iter().copied().zip(ir.operands(op)[1..].to_vec()).collect::<Vec<_>>();
    let mut map: ValueMap =
        passed.into_iter().map(|(inner, outer)| (inner, cast(ir, outer, inner))).collect();
    let originals: Vec<OpId> = ir.ops(body).filter(|&inner| !ir.is::<Return>(inner)).collect();
    let copies: Vec<OpId> = originals
        .into_iter()
        .map(|original| ir.copy_op(original, At::Before(op), &mut map))
        .collect();
    let given = ir
        .yielded(body)
        .iter()
        .map(|value| map[value])
        .zip(ir.results(op).to_vec())
        .collect::<Vec<_>>();
    let results: Vec<Value> =
        given.into_iter().map(|(inner, outer)| cast(ir, inner, outer)).collect();
    ir.replace_op(op, &results);
    for cast in casts.into_iter().rev() {
        let source = ir.operands(cast)[0];
        let result = ir.result(cast);
        ir.replace_uses_if(result, source, |ir, used: Use| {
            ir.ty(source) == ir.ty(result)
                || ir.accepts_refinement(used)
                || may_retype && ir.is::<Return>(used.user)
        });
        if ir.is_unused(result) {
            ir.erase(cast);
        }
    }
    copies.into_iter().flat_map(|copy| ir.walk(copy)).collect()
}
