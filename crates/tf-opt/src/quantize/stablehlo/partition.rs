//! Graph partitioning: wraps each run of StableHLO ops in an `XlaCallModule`, since a SavedModel holds
//! only TensorFlow's ops.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use rustc_hash::FxHashSet;
use tensorkiln_ir::{BlockId, Outline};

use super::prelude::*;
use super::xla_call;

/// Replaces each run of StableHLO ops in `@main` or `@serving_default`, and in the functions that it calls,
/// with a `tf.XlaCallModule`.
pub static WRAP_IN_CALLS: Pass = Pass::new(
    "tf-stablehlo-replace-stablehlo-ops-in-main-function-with-xla-call-module-ops",
    Anchor::Module,
    "Wrap each run of StableHLO ops in an XlaCallModule",
    run,
);

/// The attribute of a function that is left as it is, with all that it calls.
const EXEMPT: &str = "_no_xla_call_module";
const PROGRAM: &str = "_stablehlo_main";
/// A constant of no more elements may list sizes, which each program that needs them must hold itself.
const MAX_COPIED: usize = 32;
/// How far below an op its users may lead before they end, for it to join a run with them.
const MAX_DEPTH: usize = 5;

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    let mut symbols = SymbolTable::of(ir, module);
    let main =
        ["main", "serving_default"].into_iter().find_map(|name| symbols.lookup(Symbol::new(name)));
    let Some(main) = main else { return Ok(()) };
    // Taking the bare name makes the first program a numbered one.
    symbols.fresh(PROGRAM);
    let mut pending = vec![main];
    let mut seen = FxHashSet::default();
    while let Some(function) = pending.pop() {
        let is_due = seen.insert(function) && !ir.attrs(function).contains(EXEMPT);
        let Some(body) = ir.body(function).filter(|_| is_due) else { continue };
        for kind in [tf::PartitionedCall::def(), tf::StatefulPartitionedCall::def()] {
            let calls = ir.ops(body).filter(|&op| ir.def(op) == kind);
            pending.extend(calls.filter_map(|call| symbols.lookup(ir.callee(call)?)));
        }
        copy_small_constants(ir, body);
        for outline in Partition::of(ir, body) {
            wrap(ir, module, outline, symbols.fresh(PROGRAM));
        }
    }
    Func::all_in(ir, module)
        .into_iter()
        .for_each(|function| _ = ir.attrs_mut(function).remove(spots::COMPOSITE));
    Ok(())
}

fn copy_small_constants(ir: &mut Ir, body: BlockId) {
    let is_small = |&op: &OpId| {
        ir.is::<hlo::Constant>(op)
            && ir.constant(ir.result(op)).is_some_and(|constant| constant.len() <= MAX_COPIED)
    };
    for op in ir.ops(body).filter(is_small).collect::<Vec<_>>() {
        let mut uses: Vec<_> = ir.uses(ir.result(op)).collect();
        uses.pop();
        for used in uses {
            let copy = ir.copy_op(op, At::After(op), &mut Default::default());
            ir.set_operand(used, ir.result(copy));
        }
    }
}

/// Cuts a block into runs, from its end up.
struct Partition<'a> {
    ir: &'a Ir,
    /// The ops that are neither in a run nor passed over.
    open: FxHashSet<OpId>,
    /// The values that those other ops use, in the order in which they were met.
    used: IndexSet<Value>,
    /// The ops of the current run, the last first.
    run: IndexSet<OpId>,
    /// The values that they use.
    operands: IndexSet<Value>,
    /// The positions among those of the values whose ops may be ready to join.
    candidates: BTreeSet<usize>,
}

impl<'a> Partition<'a> {
    fn of(ir: &'a Ir, body: BlockId) -> Vec<Outline> {
        let ops: Vec<_> = ir.ops(body).collect();

        let mut this = Self {
            ir,
            open: ops.iter().copied().collect(),
            used: IndexSet::new(),
            run: IndexSet::new(),
            operands: IndexSet::new(),
            candidates: BTreeSet::new(),
        };
        let mut runs = Vec::new();
        for op in ops.into_iter().rev() {
            if this.open.contains(&op) {
                if !this.is_stablehlo(op) {
                    runs.extend(this.close_run(body));
                }
                this.take(op);
            }
        }
        runs.extend(this.close_run(body));
        runs
    }

    fn is_stablehlo(&self, op: OpId) -> bool {
        self.ir.def(op).is_in(&hlo::DIALECT)
    }

    fn take(&mut self, op: OpId) {
        let operands = Vec::from_iter(self.ir.needed_by(op));
        self.open.remove(&op);
        self.used.extend(&operands);
        if self.is_stablehlo(op) {
            self.run.insert(op);
            self.candidates
                .extend(operands.into_iter().map(|value| self.operands.insert_full(value).0));
        }
    }

    /// Before it ends, a run takes in the earlier ops that only it needs, since its shapes may follow from them.
    fn close_run(&mut self, body: BlockId) -> Option<Outline> {
        while let Some(at) = self.candidates.pop_first() {
            let joining =
                self.ir.defining_op(self.operands[at]).and_then(|op| self.with_dead_ends(op, body));
            joining.into_iter().flatten().for_each(|op| self.take(op));
        }
        let ir = self.ir;
        let run = std::mem::take(&mut self.run);
        let operands = std::mem::take(&mut self.operands);
        let is_inside =
            |op| ir.ancestor_in(body, op).is_some_and(|ancestor| run.contains(&ancestor));
        let mut outputs: Vec<_> = run.iter().flat_map(|&op| ir.results(op)).copied().collect();
        outputs.retain(|&value| !ir.users(value).all(is_inside));
        outputs.sort_by_key(|value| self.used.get_index_of(value));
        let inputs = operands
            .into_iter()
            .filter(|&value| !ir.defining_op(value).is_some_and(is_inside))
            .collect();
        (!run.is_empty()).then(|| Outline {
            ops: run.iter().rev().copied().collect(),
            inputs,
            outputs,
        })
    }

    /// `op` after all that its results lead to outside the run, if those are open StableHLO ops and soon end.
    fn with_dead_ends(&self, op: OpId, body: BlockId) -> Option<IndexSet<OpId>> {
        let ir = self.ir;
        let mut layers = Vec::new();
        let fits = |op: OpId| (self.is_stablehlo(op) && self.open.contains(&op)).then_some(op);
        let mut layer = vec![fits(op)?];
        while !layer.is_empty() {
            (layers.len() <= MAX_DEPTH).then_some(())?;
            let users = layer
                .iter()
                .flat_map(|&member| ir.results(member))
                .flat_map(|&result| ir.users(result));
            let outside = users
                .map(|user| ir.ancestor_in(body, user).unwrap_or(user))
                .filter(|user| !self.run.contains(user));
            let next: IndexSet<_> = outside.map(fits).collect::<Option<_>>()?;
            layers.push(std::mem::replace(&mut layer, next.into_iter().collect()));
        }
        Some(layers.into_iter().flatten().rev().collect())
    }
}

/// Later runs are wrapped first, so no input of this one has been replaced.
fn wrap(ir: &mut Ir, module: OpId, outline: Outline, name: Symbol) {
    let last = outline.ops[outline.ops.len() - 1];
    let location = ir.location(module).clone();
    let function =
        outline.build(ir, At::Start(ir.body(module).expect("it holds functions")), name, &location);
    take_platform_first(ir, function);
    let mut call = xla_call(ir, function, name, &["CPU", "TPU"]).located(ir.location(last));
    call.operands = outline.inputs;
    let call = ir.insert(At::After(last), call.returning(&ir.types(&outline.outputs)));
    for (at, output) in outline.outputs.into_iter().enumerate() {
        ir.replace_uses(output, ir.results(call)[at]);
    }
    outline.ops.into_iter().for_each(|op| ir.erase(op));
}

/// A program for several platforms is told on which it runs.
fn take_platform_first(ir: &mut Ir, function: OpId) {
    let body = ir.body(function).expect("it was just built");
    let location = ir.location(function).clone();
    let arguments = ir.arguments(body).to_vec();
    ir.add_argument(body, Type::scalar(DType::I32), location.clone());
    for &argument in &arguments {
        let moved = ir.add_argument(body, ir.ty(argument), location.clone());
        ir.replace_uses(argument, moved);
    }
    Func::update_type(ir, function);
    Func::retain_arguments(ir, function, |at| at >= arguments.len());
}
