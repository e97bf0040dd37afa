//! Variables as values. A read gives the node that was written last, and control flow carries the variables
//! that it writes.

use indexmap::IndexSet;
use tensorkiln_ir::interfaces::{Access, CallOnce, Lasting};
use tensorkiln_ir::tensor::{Error, Result, Tensor};
use tensorkiln_ir::{Diagnostic, Interpreter, Ir, OpId, Value};

use super::trace::{Tracer, uncompilable};

/// The variable that `op` reads or writes.
fn variable(ir: &Ir, op: OpId) -> Option<String> {
    let is_variable = match ir.def(op).get()? {
        Access::Read => true,
        Access::Write => ir.operands(op).len() == 2,
        _ => false,
    };
    ir.resource_name(ir.defining_op(*ir.operands(op).first().filter(|_| is_variable)?)?)
}

/// The variable that `value` stands for, if it is a lasting tensor.
pub(super) fn lasting(ir: &Ir, value: Value) -> Option<String> {
    ir.def(ir.defining_op(value)?).get::<Lasting>().map(|_| format!("{value:?}"))
}

/// The variables that are written inside `owner`.
pub(super) fn written_in(ir: &Ir, owner: OpId) -> IndexSet<String> {
    let written = |op: OpId| {
        let assigned = variable(ir, op).filter(|_| ir.def(op).get() == Some(&Access::Write));
        ir.overwritten_by(op).into_iter().filter_map(|value| lasting(ir, value)).chain(assigned)
    };
    ir.walk(owner).into_iter().flat_map(written).collect()
}

/// Each variable of `function`, with what the initializers leave in it. One that they do not set starts as zeros.
pub(super) fn initial_values(ir: &Ir, function: OpId) -> Result<Vec<(String, Tensor)>, Diagnostic> {
    let ops = ir.walk(function);
    let mut interpreter = Interpreter::new(ir);
    for &op in ops.iter().filter(|&&op| ir.def(op).get::<CallOnce>().is_some()) {
        interpreter.run_alone(op, [])?;
    }
    let mut seen = IndexSet::new();
    let first_uses = ops.iter().filter_map(|&op| {
        let name = variable(ir, op).or_else(|| lasting(ir, *ir.results(op).first()?));
        name.filter(|name| seen.insert(name.clone())).map(|name| (name, op))
    });
    let initial = |(name, op): (String, OpId)| {
        let zeros = || {
            let &value = ir.results(op).first().unwrap_or_else(|| &ir.operands(op)[1]);
            let ty = ir.ty(value);
            let zero = ty.quantize(ty.expressed().term()?.literal(0.0))?;
            zero.broadcast_to(ty.stored().term()?.dims()?)?.tensor().cloned()
        };
        let value = interpreter.variable(&name).cloned().map_or_else(zeros, Ok);
        Ok((name, value.map_err(|why| uncompilable(ir, op, why))?))
    };
    first_uses.map(initial).collect()
}

impl Tracer<'_> {
    pub(super) fn access(&mut self, op: OpId, access: Access) -> Result<()> {
        let ir = self.ir;
        if access == Access::Open {
            return Ok(());
        }
        let unsupported =
            || Error::Unsupported("a table, or a variable whose handle is computed".into());
        let name = variable(ir, op).ok_or_else(unsupported)?;
        let held = self.variables[&name];
        if access == Access::Read {
            self.values.insert(ir.result(op), held);
            return Ok(());
        }
        let written = self.values[&ir.operands(op)[1]];
        let [old, new] = [held, written].map(|id| &self.builder.nodes[id]);
        if (old.dtype, &old.sizes) != (new.dtype, &new.sizes) {
            return Err(Error::Unsupported("a variable that changes its type or its shape".into()));
        }
        self.variables.insert(name, written);
        Ok(())
    }
}
