//! Dead argument elimination, for private functions whose every use is a direct call.

use tensorkiln_ir::dialects::func::{Call, Func, retained};
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::{Ir, OpId, Owner, Traits};
use tensorkiln_tf_dialect::passes::retain_arguments;
use tensorkiln_tf_dialect::{CallGraph, DIALECT, TpuPartitionedCall};

/// For private functions that are only called, removes each result that is just an argument and then
/// each unused argument. It makes one sweep, so an argument that is only passed on to a call stays.
pub static REMOVE_UNUSED_ARGUMENTS: Pass = Pass::new(
    "tf-remove-unused-arguments",
    Anchor::Module,
    "Remove the arguments that private functions do not use, and the results that they only hand back",
    run,
);

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    for module in ir.walk(module) {
        if ir.has(module, Traits::SYMBOL_TABLE) {
            let calls = CallGraph::of(ir, module);
            let functions = Func::all_in(ir, module).into_iter();
            let plans: Vec<DeadArguments> =
                functions.filter_map(|function| DeadArguments::of(ir, &calls, function)).collect();
            plans.iter().for_each(|plan| plan.apply(ir, &calls));
        }
    }
    Ok(())
}

/// The dead arguments and forwarded results of one function.
struct DeadArguments {
    function: OpId,
    /// For each result, the position of the argument that it always is.
    forwarded: Vec<Option<usize>>,
    /// For each argument, whether it stays.
    is_needed: Vec<bool>,
}

impl DeadArguments {
    fn of(ir: &Ir, calls: &CallGraph, function: OpId) -> Option<Self> {
        let entry = ir.body(function).filter(|_| ir.is_private(function))?;
        let arguments = ir.arguments(entry);
        let (_, results) = Func::signature(ir, function);
        let is_plain_call = |user: OpId| {
            let is_tf_call = ir.def(user).is_in(&DIALECT) && ir.callee(user).is_some();
            (is_tf_call || ir.is::<Call>(user) || ir.is::<TpuPartitionedCall>(user))
                && ir.results(user).len() == results.len()
                && calls.handover(ir, user).is_some_and(|transfer| transfer.functions == [function])
        };
        calls.users(function).all(is_plain_call).then_some(())?;

        let exits = Func::returns(ir, function);
        let forwarded = |at: usize| {
            let value = ir.operands(*exits.first()?)[at];
            let Owner::Argument(block, position) = ir.owner(value) else { return None };
            (block == entry && exits.iter().all(|&exit| ir.operands(exit)[at] == value))
                .then_some(position)
        };
        let forwarded: Vec<_> = (0..results.len()).map(forwarded).collect();
        // As in TensorFlow, an argument that several exits return waits for the next sweep.
        let mut uses: Vec<usize> =
            arguments.iter().map(|&argument| ir.uses(argument).count()).collect();
        forwarded.iter().flatten().for_each(|&position| uses[position] -= 1);
        Some(Self { function, forwarded, is_needed: uses.iter().map(|&left| left > 0).collect() })
    }

    fn apply(&self, ir: &mut Ir, calls: &CallGraph) {
        let keeps_result = |at: usize| self.forwarded[at].is_none();
        // A device's number may follow the arguments.
        let keeps_operand = |at: usize| self.is_needed.get(at) != Some(&false);
        for call in calls.users(self.function) {
            let operands = ir.operands(call).to_vec();
            let results = ir.results(call).to_vec();
            for (result, position) in results.into_iter().zip(&self.forwarded) {
                if let Some(passed) = position.map(|position| operands[position]) {
                    ir.replace_uses_casting(result, passed, Some(&DIALECT));
                }
            }
            ir.retain_results(call, keeps_result);
            ir.set_operands(call, &retained(operands, keeps_operand));
        }
        Func::retain_results(ir, self.function, keeps_result);
        ir.body(self.function).inspect(|&entry| retain_arguments(ir, entry, keeps_operand));
    }
}
