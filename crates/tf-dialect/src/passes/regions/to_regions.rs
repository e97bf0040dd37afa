//! Functional to region-based control flow: each region calls the function that the op named.

use tensorkiln_ir::dialects::func::{Call, Func};
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassOption, PassResult};
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{
    At, Attr, Attrs, Diagnostic, Diagnostics, Ir, OpId, OpState, RegionId, Symbol, SymbolTable,
    Type, Value,
};

use super::{BRANCH_NAMES, copy_notes, inner_ops_first, replace};
use crate::*;

const PASS_THROUGH: PassOption = PassOption::flag(
    "allow-passthrough-args",
    "Let a loop's condition yield the loop's values too, and also turn `GeneratorDataset`",
);

/// Gives `If`, `Case` and `While` regions that call their functions.
pub static TO_REGIONS: Pass = Pass::new(
    "tf-functional-control-flow-to-regions",
    Anchor::Module,
    "Turn control flow that names functions into control flow with regions",
    run,
)
.with_options(&[PASS_THROUGH]);

fn run(ir: &mut Ir, module: OpId, context: &mut Context<'_>) -> PassResult {
    let table = SymbolTable::of(ir, module);
    let converter = Converter { table, passes_through: context.options.flag(PASS_THROUGH) };
    let ops = inner_ops_first(ir, module);
    Diagnostics::check(ops.iter().filter_map(|&op| converter.check(ir, op).err()).collect())?;
    ops.into_iter().for_each(|op| converter.convert(ir, op));
    Ok(())
}

struct Converter {
    table: SymbolTable,
    passes_through: bool,
}

impl Converter {
    /// The argument and result types of a function. Both are empty if there is none.
    fn signature(&self, ir: &Ir, name: Symbol) -> (&'static [Type], &'static [Type]) {
        self.table.lookup(name).map(|function| Func::signature(ir, function)).unwrap_or_default()
    }

    /// Checks that the functions of `op` exist, and take and give what it needs.
    fn check(&self, ir: &Ir, op: OpId) -> Result<(), Diagnostic> {
        let exists = |name| match self.table.lookup(name) {
            Some(function) if ir.is::<Func>(function) => Ok(()),
            _ => Err(ir.error(op, format!("finds no function {name}"))),
        };
        let fits = |name, passed: &[Value], results: usize| {
            exists(name)?;
            let (takes, gives) = self.signature(ir, name);
            let passed = ir.types(passed);
            if Type::unify_all(&passed, takes).is_some() && gives.len() == results {
                return Ok(());
            }
            let needs = format!("needs a function from {passed:?} to {results} result(s)");
            Err(ir.error(op, format!("{needs}, but {name} goes from {takes:?} to {gives:?}")))
        };
        let results = ir.results(op).len();
        if let Some(If { input, then_branch, else_branch, .. }) = ir.get(op) {
            fits(then_branch, &input, results).and(fits(else_branch, &input, results))
        } else if let Some(Case { input, branches, .. }) = ir.get(op) {
            branches.into_iter().try_for_each(|branch| fits(branch, &input, results))
        } else if let Some(While { input, cond, body }) = ir.get(op) {
            fits(cond, &input, 1).and(fits(body, &input, results))
        } else if let Some(dataset) = ir.get::<GeneratorDataset>(op).filter(|_| self.passes_through)
        {
            [dataset.init_func, dataset.next_func, dataset.finalize_func]
                .into_iter()
                .try_for_each(exists)
        } else {
            Ok(())
        }
    }

    fn convert(&self, ir: &mut Ir, op: OpId) {
        let calling = |ir: &mut Ir, name, passed| self.region_calling(ir, op, name, passed);
        let mut state = if let Some(If { cond, input, then_branch, else_branch }) = ir.get(op) {
            let names = [then_branch, else_branch];
            let [then_branch, else_branch] =
                names.map(|name| calling(ir, name, Some(input.clone())));
            let cond = condition(ir, op, cond);
            let mut state = OpState::of(IfRegion { cond, then_branch, else_branch });
            for (key, name) in BRANCH_NAMES.into_iter().zip(names) {
                state.attrs.set(key, Attr::from(name.as_str()));
            }
            state
        } else if let Some(Case { branch_index, input, branches }) = ir.get(op) {
            let branches = branches.into_iter().map(|name| calling(ir, name, Some(input.clone())));
            OpState::of(CaseRegion { branch_index, branches: branches.collect() })
        } else if let Some(While { input, cond, body }) = ir.get(op) {
            let [cond, body] = [cond, body].map(|name| calling(ir, name, None));
            self.yield_truth(ir, cond);
            OpState::of(WhileRegion { input, cond, body })
        } else if let Some(dataset) = ir.get::<GeneratorDataset>(op).filter(|_| self.passes_through)
        {
            let [init, next, finalize] =
                [dataset.init_func, dataset.next_func, dataset.finalize_func]
                    .map(|name| calling(ir, name, None));
            OpState::of(GeneratorDatasetRegion {
                other_args: dataset.other_args,
                init,
                next,
                finalize,
            })
        } else {
            return;
        };
        copy_notes(ir, op, &mut state.attrs);
        replace(ir, op, state, &[]);
    }

    /// A region that calls a function on what is `passed`, or else on arguments of its own.
    fn region_calling(
        &self,
        ir: &mut Ir,
        owner: OpId,
        callee: Symbol,
        passed: Option<Vec<Value>>,
    ) -> RegionId {
        let (inputs, outputs) = self.signature(ir, callee);
        let location = ir.location(owner).clone();
        let (region, block) = ir.new_body(if passed.is_some() { &[] } else { inputs });
        let mut operands = passed.unwrap_or_else(|| ir.arguments(block).to_vec());
        for (x, &ty) in operands.iter_mut().zip(inputs) {
            if ir.ty(*x) != ty {
                let cast =
                    ir.build(At::End(block), &location, Cast { x: *x, truncate: false }, &[ty]);
                *x = ir.result(cast);
            }
        }
        let call = ir.build(At::End(block), &location, Call { callee, operands }, outputs);
        ir.build(At::End(block), &location, Yield { operands: ir.results(call).to_vec() }, &[]);
        region
    }

    /// Makes the condition of a loop yield a scalar boolean.
    fn yield_truth(&self, ir: &mut Ir, cond: RegionId) -> Option<()> {
        let block = ir.entry(cond)?;
        let exit = ir.last_op(block)?;
        let holds = condition(ir, exit, ir.operands(exit)[0]);
        let passed = if self.passes_through { ir.arguments(block) } else { &[] };
        ir.set_operands(exit, &[&[holds], passed].concat());
        Some(())
    }
}

/// `input` as the scalar boolean that `user` needs.
fn condition(ir: &mut Ir, user: OpId, input: Value) -> Value {
    let truth = Type::scalar(DType::Bool);
    if ir.ty(input) == truth {
        return input;
    }
    let mut notes = Attrs::new();
    copy_notes(ir, user, &mut notes);
    let op = ir.build(At::Before(user), &ir.location(user).clone(), ToBool { input }, &[truth]);
    *ir.attrs_mut(op) = notes;
    ir.result(op)
}
