//! Refines the types of values and functions from the ops' own definitions.

use rustc_hash::FxHashSet;
use tensorkiln_ir::dialects::func::{Func, Return};
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassOption, PassResult};
use tensorkiln_ir::{BlockId, Ir, OpId, Traits, Type, Use, Value};

use crate::transfer::{CallGraph, Transfer};
use crate::{BatchFunction, Cast, DIALECT};

const MAX_ITERATIONS: PassOption =
    PassOption::integer("max-iterations", "How many rounds may pass until nothing changes (10)");

/// Refines types across calls, conditionals and loops. A loop that names functions keeps its types.
pub static SHAPE_INFERENCE: Pass = Pass::new(
    "tf-shape-inference",
    Anchor::Module,
    "Refine the types of values and functions",
    run,
)
.with_options(&[MAX_ITERATIONS]);

/// Callees deeper than this wait for the next round, which bounds the recursion.
const MAX_CALL_DEPTH: usize = 64;

fn run(ir: &mut Ir, module: OpId, context: &mut Context<'_>) -> PassResult {
    let calls = CallGraph::of(ir, module);
    let rounds = context.options.integer(MAX_ITERATIONS).unwrap_or(10);
    for _ in 0..rounds {
        let mut round =
            Round { calls: &calls, visited: FxHashSet::default(), depth: 0, stale: false };
        Func::all_in(ir, module).into_iter().for_each(|function| round.function(ir, function));
        if !round.stale {
            return Ok(());
        }
    }
    Err(ir
        .fault(
            module,
            format!("still changes its types after {rounds} rounds; raise max-iterations"),
        )
        .into())
}

struct Round<'a> {
    calls: &'a CallGraph,
    visited: FxHashSet<OpId>,
    depth: usize,
    /// A function's type changed after something that depends on it was visited.
    stale: bool,
}

impl Round<'_> {
    fn function(&mut self, ir: &mut Ir, function: OpId) {
        if self.depth == MAX_CALL_DEPTH || !self.visited.insert(function) {
            return;
        }
        let (_, results) = Func::signature(ir, function);
        self.depth += 1;
        self.regions(ir, function);
        self.depth -= 1;
        Func::update_type(ir, function);
        let has_changed = Func::signature(ir, function).1 != results;
        self.stale |= has_changed && self.calls.mentions(function) > 0;
    }

    fn regions(&mut self, ir: &mut Ir, owner: OpId) {
        let blocks = ir.regions(owner).iter().flat_map(|&region| ir.blocks(region));
        for op in blocks.flat_map(|&block| ir.ops(block)).collect::<Vec<_>>() {
            let inferred = self.results(ir, op);
            for (result, ty) in ir.results(op).to_vec().into_iter().zip(inferred) {
                // Refining a cast that exists for its users' sake would only add another.
                let is_cast = ir.is::<Cast>(op)
                    || !ir.def(op).is_in(&DIALECT) && ir.has(op, Traits::FORWARDS);
                if !is_cast || ir.uses(result).any(|used| accepts(ir, used)) {
                    refine(ir, result, ty);
                }
            }
        }
    }

    /// Refines what is inside `op`, and gives the types of its results.
    fn results(&mut self, ir: &mut Ir, op: OpId) -> Vec<Type> {
        if let Some(blocks) = ir.as_loop(op).filter(|_| ir.def(op).is_in(&DIALECT)) {
            return self.around_loop(ir, op, blocks);
        }
        self.regions(ir, op);
        match (ir.as_branch(op), self.calls.transfer(ir, op)) {
            (Some((_, blocks)), _) => {
                (0..ir.results(op).len()).map_while(|at| common_result(ir, &blocks, at)).collect()
            }
            (_, Some(transfer)) => self.through_callees(ir, op, &transfer),
            _ => ir.infer_types(op).unwrap_or_default(),
        }
    }

    /// Supposes that the carried values keep the types that they start with, and takes back as
    /// much of that as the body contradicts.
    fn around_loop(&mut self, ir: &mut Ir, op: OpId, [cond, body]: [BlockId; 2]) -> Vec<Type> {
        let inner = ir.walk(op).split_off(1);
        let declared = ir.types(ir.arguments(body));
        // What a callee or a cast learns from a guess could not be taken back.
        let is_plain = |&it: &OpId| {
            ir.def(it).dialect().is_some_and(|own| own.accepts_refined_operands)
                && ir.symbols_named_by(it).is_empty()
                || ir.has(it, Traits::CONSTANT)
        };
        if !inner.iter().all(is_plain) {
            self.regions(ir, op);
            return Vec::new();
        }
        let blocks = ir
            .walk(op)
            .into_iter()
            .flat_map(|it| ir.regions(it))
            .flat_map(|&region| ir.blocks(region));
        let values = blocks
            .flat_map(|&block| ir.arguments(block))
            .chain(inner.iter().flat_map(|&it| ir.results(it)));
        let before: Vec<(Value, Type)> = values.map(|&value| (value, ir.ty(value))).collect();
        let start = ir
            .operands(op)
            .iter()
            .zip(&declared)
            .map(|(&first, &ty)| ty.unify(ir.ty(first)).unwrap_or(ty));
        let mut guess: Vec<Type> = start.collect();
        loop {
            for block in [cond, body] {
                ir.arguments(block)
                    .to_vec()
                    .into_iter()
                    .zip(&guess)
                    .for_each(|(it, &ty)| _ = refine(ir, it, ty));
            }
            self.regions(ir, op);
            let next = |at: usize| {
                let given = ir.ty(ir.yielded(body)[at]);
                let joined = guess[at].join(given.unify(declared[at]).unwrap_or(given));
                joined.and_then(|it| it.unify(declared[at])).unwrap_or(declared[at])
            };
            let widened: Vec<Type> = (0..guess.len()).map(next).collect();
            if widened == guess {
                return guess;
            }
            guess = widened;
            before.iter().for_each(|&(value, ty)| ir.set_type(value, ty));
        }
    }

    /// Refines the functions that only `op` calls, and gives what all that it calls may return.
    fn through_callees(&mut self, ir: &mut Ir, op: OpId, transfer: &Transfer) -> Vec<Type> {
        // A batched function sees more rows than any one caller passes.
        if transfer.loop_body.is_some() || ir.is::<BatchFunction>(op) {
            return Vec::new();
        }
        let passed = ir.types(&ir.operands(op)[transfer.first_operand..]);
        for &entry in &transfer.entries {
            let Some(function) = ir.block_owner(entry) else { continue };
            if self.calls.mentions(function) == 1 && ir.is_private(function) {
                let mut changed = false;
                for (argument, &ty) in ir.arguments(entry).to_vec().into_iter().zip(&passed) {
                    changed |= refine(ir, argument, ty);
                }
                if changed {
                    Func::update_type(ir, function);
                    self.visited.remove(&function);
                    self.stale = true;
                }
            }
            self.function(ir, function);
        }
        (0..ir.results(op).len())
            .map_while(|index| common_result(ir, &transfer.entries, index))
            .collect()
    }
}

/// The most that can be said of result `index`, whichever of `entries` runs.
fn common_result(ir: &Ir, entries: &[BlockId], index: usize) -> Option<Type> {
    let mut types =
        entries.iter().map(|&entry| ir.yielded(entry).get(index).map(|&value| ir.ty(value)));
    let first = types.next()??;
    types.try_fold(first, |common, other| common.join(other?))
}

fn accepts(ir: &Ir, used: Use) -> bool {
    let is_only_return =
        || ir.parent_op(used.user).and_then(|function| ir.only_block(function)).is_some();
    ir.accepts_refinement(used) || ir.is::<Return>(used.user) && is_only_return()
}

/// Gives whether the type changed. A contradiction is left for whoever has to run the op.
fn refine(ir: &mut Ir, value: Value, inferred: Type) -> bool {
    let declared = ir.ty(value);
    let refined = declared.unify(inferred).filter(|&unified| unified != declared);
    refined.inspect(|&ty| ir.refine_type(value, ty, &DIALECT, accepts)).is_some()
}
