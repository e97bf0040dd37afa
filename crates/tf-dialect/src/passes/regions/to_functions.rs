//! Region-based to functional control flow: outlines each region into a function.

use indexmap::IndexSet;
use tensorkiln_ir::dialects::func::Call;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::{
    At, BlockId, Diagnostic, Diagnostics, Ir, OpId, OpState, Outline, Symbol, SymbolTable, Value,
};

use super::{BRANCH_NAMES, copy_notes, inner_ops_first, replace};
use crate::*;

/// Outlines the regions of control flow into functions, which take what those used from outside.
/// Regions that only call functions on the same values give way to those functions.
pub static TO_FUNCTIONS: Pass = Pass::new(
    "tf-region-control-flow-to-functional",
    Anchor::Module,
    "Outline the regions of control flow into functions",
    run,
);

/// Asks XLA to carry constants into the functions, as the regions could see them.
const PROPAGATE_CONSTANTS: &str = "_xla_propagate_compile_time_consts";

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    let mut ops = inner_ops_first(ir, module);
    ops.retain(|&op| {
        let is_branch = ir.is::<IfRegion>(op) || ir.is::<CaseRegion>(op);
        is_branch || ir.is::<WhileRegion>(op) || ir.is::<GeneratorDatasetRegion>(op)
    });
    Diagnostics::check(ops.iter().filter_map(|&op| check(ir, op).err()).collect())?;
    let Some(body) = ir.body(module) else { return Ok(()) };
    let mut outliner = Outliner { table: SymbolTable::of(ir, module), at: At::Start(body) };
    ops.into_iter().for_each(|op| outliner.convert(ir, op));
    Ok(())
}

fn blocks(ir: &Ir, op: OpId) -> Vec<BlockId> {
    ir.blocks_in(op).collect()
}

fn check(ir: &Ir, op: OpId) -> Result<(), Diagnostic> {
    let obstacle = if ir.regions(op).iter().any(|&region| ir.blocks(region).len() != 1) {
        Diagnostic::unsupported("each region needs exactly one block")
    } else if ir.is::<GeneratorDatasetRegion>(op) && !captures(ir, op).is_empty() {
        Diagnostic::unsupported("its regions use values from outside")
            .help("pass those as operands")
    } else if ir.is::<WhileRegion>(op) && !yields_only_truth(ir, blocks(ir, op)[0]) {
        Diagnostic::unsupported(
            "its condition must yield a boolean, and besides that at most its own arguments",
        )
    } else {
        return Ok(());
    };
    Err(obstacle.context("cannot be turned into functions").of(ir, op))
}

fn yields_only_truth(ir: &Ir, cond: BlockId) -> bool {
    match ir.yielded(cond) {
        [] => false,
        [_] => true,
        [_, passed @ ..] => before_casts(ir, passed) == ir.arguments(cond),
    }
}

/// What the regions of `op` use from outside, apart from constants.
fn captures(ir: &Ir, op: OpId) -> Vec<Value> {
    let used = ir.regions(op).iter().flat_map(|&region| ir.captures(region));
    used.filter(|&value| !ir.is_constant(value)).collect::<IndexSet<_>>().into_iter().collect()
}

/// The values from which `values` came by casts that change no element.
fn before_casts(ir: &Ir, values: &[Value]) -> Vec<Value> {
    let uncast = |&value: &Value| {
        let Cast { x, .. } = ir.producer(value)?;
        (ir.ty(x).element().unify(ir.ty(value).element()).is_some()).then_some(x)
    };
    values.iter().filter_map(|&value| std::iter::successors(Some(value), uncast).last()).collect()
}

/// If all that `block` does to give `results` is to call a function, that and what it passes.
fn only_call(ir: &Ir, block: BlockId, results: &[Value]) -> Option<(Symbol, Vec<Value>)> {
    let is_work = |&op: &OpId| !ir.is::<Cast>(op) && !ir.is::<ToBool>(op) && !ir.is::<Yield>(op);
    let [call] = Vec::from_iter(ir.ops(block).filter(is_work))[..] else { return None };
    let Call { callee, operands } = ir.get(call).filter(|_| ir.results(call) == results)?;
    Some((callee, before_casts(ir, &operands)))
}

/// The function that `block` only calls on its own arguments to give `results`.
fn wrapped(ir: &Ir, block: BlockId, results: &[Value]) -> Option<Symbol> {
    let (callee, passed) = only_call(ir, block, results)?;
    (passed == ir.arguments(block)).then_some(callee)
}

/// The value whose truth `holds` is. Ops that name functions take any tensor as a condition.
fn tested(ir: &Ir, holds: Value) -> Value {
    ir.producer(holds).map_or(holds, |ToBool { input }| input)
}

struct Outliner {
    table: SymbolTable,
    /// Where new functions go.
    at: At,
}

impl Outliner {
    fn convert(&mut self, ir: &mut Ir, op: OpId) {
        if let Some(IfRegion { cond: holds, .. }) = ir.get(op) {
            let ([then_branch, else_branch], input) = self.two_branches(ir, op);
            let cond = tested(ir, holds);
            finish(ir, op, OpState::of(If { cond, input, then_branch, else_branch }), &[]);
            let test = ir.defining_op(holds).filter(|_| cond != holds && ir.is_unused(holds));
            test.into_iter().for_each(|test| ir.erase(test));
        } else if let Some(CaseRegion { branch_index, .. }) = ir.get(op) {
            let input = captures(ir, op);
            let mut branches = Vec::new();
            for (at, block) in blocks(ir, op).into_iter().enumerate() {
                let outline = taking(ir, block, &input);
                branches.push(self.outline(
                    ir,
                    op,
                    &format!("{}_branch{at}", ir.name(op)),
                    &outline,
                ));
            }
            finish(ir, op, OpState::of(Case { branch_index, input, branches }), &[]);
        } else if let Some(WhileRegion { input, .. }) = ir.get(op) {
            let ([cond, body], captured) = self.condition_and_body(ir, op);
            let input = [&input[..], &captured].concat();
            finish(ir, op, OpState::of(While { input, cond, body }), &captured);
        } else if let Some(GeneratorDatasetRegion { other_args, .. }) = ir.get(op) {
            let blocks = blocks(ir, op);
            let [init_func, next_func, finalize_func] = [(0, "init"), (1, "next"), (2, "finalize")]
                .map(|(at, role)| {
                    wrapped(ir, blocks[at], ir.yielded(blocks[at])).unwrap_or_else(|| {
                        let outline = Outline::of_block(ir, blocks[at]);
                        self.outline(ir, op, &format!("{}_{role}", ir.name(op)), &outline)
                    })
                });
            let generator = GeneratorDataset { other_args, init_func, next_func, finalize_func };
            replace(ir, op, OpState::of(generator), &[]);
        }
    }

    /// The functions for an `IfRegion`, and what they take.
    fn two_branches(&mut self, ir: &mut Ir, op: OpId) -> ([Symbol; 2], Vec<Value>) {
        let blocks = blocks(ir, op);
        if let [Some((first, passed)), Some((second, also_passed))] =
            [0, 1].map(|at| only_call(ir, blocks[at], ir.yielded(blocks[at])))
            && passed == also_passed
        {
            return ([first, second], passed);
        }
        let captured = captures(ir, op);
        let functions = [(0, "then"), (1, "else")].map(|(at, role)| {
            let former =
                ir.attrs(op).get::<String>(BRANCH_NAMES[at]).filter(|name| !name.is_empty());
            let name = former.unwrap_or_else(|| format!("{}_{role}", ir.name(op)));
            self.outline(ir, op, &name, &taking(ir, blocks[at], &captured))
        });
        (functions, captured)
    }

    /// The functions for a `WhileRegion`, and what the loop must carry besides its own values.
    fn condition_and_body(&mut self, ir: &mut Ir, op: OpId) -> ([Symbol; 2], Vec<Value>) {
        let [cond, body] = [0, 1].map(|at| blocks(ir, op)[at]);
        if let Some(cond) = wrapped(ir, cond, &[tested(ir, ir.yielded(cond)[0])])
            && let Some(body) = wrapped(ir, body, ir.yielded(body))
        {
            return ([cond, body], Vec::new());
        }
        let captured = captures(ir, op);
        let [mut cond, mut body] = [cond, body].map(|block| taking(ir, block, &captured));
        cond.outputs.truncate(1);
        body.outputs.extend(&captured);
        let functions = [(cond, "cond"), (body, "body")].map(|(outline, role)| {
            self.outline(ir, op, &format!("{}_{role}", ir.name(op)), &outline)
        });
        (functions, captured)
    }

    fn outline(&mut self, ir: &mut Ir, op: OpId, wanted: &str, outline: &Outline) -> Symbol {
        let name = self.table.fresh(wanted);
        outline.build(ir, self.at, name, &ir.location(op).clone());
        name
    }
}

/// What `block` does, for a function that takes `captured` last.
fn taking(ir: &Ir, block: BlockId, captured: &[Value]) -> Outline {
    let mut outline = Outline::of_block(ir, block);
    outline.inputs.extend(captured);
    outline
}

fn finish(ir: &mut Ir, op: OpId, mut state: OpState, also_given: &[Value]) {
    copy_notes(ir, op, &mut state.attrs);
    state.attrs.set(PROPAGATE_CONSTANTS, true);
    replace(ir, op, state, &ir.types(also_given));
}
