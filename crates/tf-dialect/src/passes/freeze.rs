//! Variable freezing: replaces the reads of a variable with its value, across calls and loops. Every
//! use of its handle must be a read, or pass the handle on.

use indexmap::{IndexMap, IndexSet};
use tensorkiln_ir::dialects::func::{Func, retained};
use tensorkiln_ir::{At, Attr, BlockId, Diagnostic, Ir, OpId, OpState, Owner, Use, Value};

use crate::transfer::CallGraph;
use crate::{BatchFunction, Const, ReadVariableOp};

/// Everything that touches a read-only variable.
#[derive(Default)]
pub(super) struct HandleUses {
    reads: Vec<OpId>,
    /// The arguments and loop results that are handles to it.
    handles: IndexSet<Value>,
    /// The operands that pass a handle on.
    handovers: IndexSet<Use>,
}

impl HandleUses {
    /// Follows the handles `roots`. It fails at the first use that might not be a read.
    pub(super) fn trace(ir: &Ir, calls: &CallGraph, roots: &[Value]) -> Result<Self, Diagnostic> {
        let mut uses = Self { handles: roots.iter().copied().collect(), ..Self::default() };
        let mut arrivals = IndexMap::<Value, usize>::new();
        let mut followed = 0;
        while let Some(&handle) = uses.handles.get_index(followed) {
            followed += 1;
            for used in ir.uses(handle) {
                if ir.is::<ReadVariableOp>(used.user) {
                    uses.reads.push(used.user);
                } else if uses.handovers.insert(used) {
                    let unknown_use = || {
                        Diagnostic::unsupported("may change a variable that is being frozen")
                            .of(ir, used.user)
                    };
                    for argument in uses.hand_over(ir, calls, used).ok_or_else(unknown_use)? {
                        *arrivals.entry(argument).or_default() += 1;
                    }
                }
            }
        }
        for (argument, count) in arrivals {
            let owner = ir.defining_block(argument).and_then(|block| ir.block_owner(block));
            if let Some(function) = owner.filter(|&owner| ir.is::<Func>(owner))
                && (calls.mentions(function) != count || !ir.is_private(function))
            {
                return Err(Diagnostic::unsupported("is not always called with the same variable")
                    .help("inline it")
                    .of(ir, function));
            }
        }
        Ok(uses)
    }

    /// Records where the handle in `used` goes, and gives the arguments that receive it.
    fn hand_over(&mut self, ir: &Ir, calls: &CallGraph, used: Use) -> Option<Vec<Value>> {
        let transfer = calls.transfer(ir, used.user)?;
        let position = used.index().checked_sub(transfer.first_operand)?;
        let received = |&entry: &BlockId| ir.arguments(entry).get(position).copied();
        let arguments: Vec<_> = transfer.entries.iter().map(received).collect::<Option<_>>()?;
        if let Some(body) = transfer.loop_body {
            // A condition may yield the loop's values after its own.
            let cond = transfer.entries[0];
            if let Some(&passed) = ir.yielded(cond).get(position + 1) {
                (passed == arguments[0]).then_some(())?;
                self.handovers.insert(Use::new(ir.last_op(cond)?, position + 1));
            }
            // The loop must carry the handle round unchanged.
            (ir.yielded(body)[position] == ir.arguments(body)[position]).then_some(())?;
            self.handovers.insert(Use::new(ir.last_op(body)?, position));
            self.handles.insert(ir.results(used.user)[position]);
        }
        self.handles.extend(&arguments);
        Some(arguments)
    }
}

/// Freezes each variable at its value, and removes its handles.
pub(super) fn freeze(ir: &mut Ir, variables: Vec<(HandleUses, Attr)>) {
    let mut operands = IndexMap::<OpId, IndexSet<usize>>::new();
    let mut results = IndexMap::<OpId, IndexSet<usize>>::new();
    let mut arguments = IndexMap::<BlockId, IndexSet<usize>>::new();
    for (uses, value) in variables {
        uses.reads.into_iter().for_each(|read| replace_read(ir, read, &value));
        for used in uses.handovers {
            operands.entry(used.user).or_default().insert(used.index());
        }
        for handle in uses.handles {
            match ir.owner(handle) {
                Owner::Result(op, index) => results.entry(op).or_default().insert(index),
                Owner::Argument(block, index) => arguments.entry(block).or_default().insert(index),
            };
        }
    }
    operands.into_iter().for_each(|(op, gone)| retain_operands(ir, op, |at| !gone.contains(&at)));
    results.into_iter().for_each(|(op, gone)| ir.retain_results(op, |at| !gone.contains(&at)));
    arguments
        .into_iter()
        .for_each(|(block, gone)| retain_arguments(ir, block, |at| !gone.contains(&at)));
}

fn replace_read(ir: &mut Ir, read: OpId, value: &Attr) {
    let old = ir.result(read);
    let location = ir.location(read).clone();
    let ty = value.ty().unwrap_or(ir.ty(old));
    let constant = ir.build(At::Before(read), &location, Const { value: value.clone() }, &[ty]);
    let new = ir.result(constant);
    if ir.needs_cast(old, new) {
        ir.set_type(new, ir.ty(old));
    }
    ir.replace_op(read, &[new]);
}

fn retain_operands(ir: &mut Ir, op: OpId, keep: impl Fn(usize) -> bool) {
    if let Some(function) = ir.parent_op(op).filter(|&parent| Func::returns(ir, parent) == [op]) {
        return Func::retain_results(ir, function, keep);
    }
    if let Some(BatchFunction { in_tensors, captured_tensors, f }) = ir.get(op) {
        let captured_tensors = retained(captured_tensors, |at| keep(in_tensors.len() + at));
        let regrouped =
            BatchFunction { in_tensors: retained(in_tensors, &keep), captured_tensors, f };
        ir.attrs_mut(op).set_all(&OpState::of(regrouped).attrs);
    }
    ir.set_operands(op, &retained(ir.operands(op).to_vec(), keep));
}

/// Removes the arguments of `block` at the positions that are not to `keep`. For a function, this keeps its
/// type, its recorded input shapes and the attributes on its arguments in step.
pub fn retain_arguments(ir: &mut Ir, block: BlockId, keep: impl Fn(usize) -> bool) {
    const INPUT_SHAPES: &str = "tf._input_shapes";
    let Some(function) = ir.block_owner(block).filter(|&owner| ir.is::<Func>(owner)) else {
        return ir.retain_arguments(block, keep);
    };
    if let Some(shapes) = ir.attrs(function).get::<Vec<Attr>>(INPUT_SHAPES) {
        ir.attrs_mut(function).set(INPUT_SHAPES, retained(shapes, &keep));
    }
    Func::retain_arguments(ir, function, keep);
}
