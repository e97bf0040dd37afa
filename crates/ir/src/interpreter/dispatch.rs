//! Runs one op, by the first of its interfaces that says how, or else by a kernel or its definition.

use super::{Datum, Execute, Interpreter};
use crate::interfaces::{CallOnce, Lasting, Streaming};
use crate::{Diagnostic, ErrorKind, Ir, OpId, Traits, Value, tensor};

impl Interpreter<'_> {
    pub(super) fn run_op(&mut self, op: OpId) -> Result<Vec<Datum>, Diagnostic> {
        let ir = self.ir;
        if let Some(hook) = ir.interface::<dyn Execute>(op) {
            let operands = self.operands(op)?;
            return hook.execute(self, op, operands);
        }
        if let Some(results) = self.run_control_flow(op)? {
            return Ok(results);
        }
        if let Some(&access) = ir.def(op).get() {
            let results = self.access(op, access, &self.operands(op)?);
            return results.map_err(|error| kernel_error(ir, op, &error));
        }
        if let Some(callee) = ir.def(op).get().and_then(|CallOnce(name)| ir.attrs(op).get(name)) {
            let is_first = self.called_once.insert(callee);
            return if is_first { self.call(op, callee, Vec::new()) } else { Ok(Vec::new()) };
        }
        if let Some(callee) = ir.callee(op) {
            return self.call(op, callee, self.operands(op)?);
        }
        if ir.has(op, Traits::FORWARDS) {
            return self.operands(op);
        }
        if let Some(kept) = ir.results(op).first().and_then(|result| self.streams.get(result)) {
            return Ok(vec![kept.clone()]);
        }
        self.compute(op).map_err(|error| kernel_error(ir, op, &error))
    }

    /// The results of `op` by its dialect's kernel, or else by its definition.
    fn compute(&mut self, op: OpId) -> tensor::Result<Vec<Datum>> {
        let ir = self.ir;
        let operand = |value| {
            let datum = self.frame.get(&value).ok_or(tensor::Error::Unknown("an operand"))?;
            Ok(datum.tensor()?.clone().into())
        };
        // A definition may leave a result open, which matters only if that is used.
        let datum = |(term, &result): (&tensor::Term, &Value)| match term.tensor() {
            Err(_) if ir.is_unused(result) => Ok(Datum::Nothing),
            known => Ok(Datum::Tensor(known?.clone())),
        };
        let operands = Vec::from_iter(ir.operands(op).iter().map(|&value| operand(value).ok()));
        let streams = ir.def(op).get::<Streaming>().is_some();
        let terms = ir.run_kernel(op, &operands).unwrap_or_else(|| match streams {
            true => ir.evaluate_overwriting(op, operand),
            false => ir.evaluate_fully(op, operand),
        })?;

        let next = ir.overwritten_by(op).into_iter().zip(terms.iter().skip(ir.results(op).len()));
        let lasts = |op| streams && ir.def(op).get::<Lasting>().is_some();
        for (state, term) in next.filter(|&(state, _)| ir.defining_op(state).is_some_and(lasts)) {
            let kept = Datum::Tensor(term.tensor()?.computed());
            self.frame.insert(state, kept.clone());
            self.streams.insert(state, kept);
        }
        terms.iter().zip(ir.results(op)).map(datum).collect()
    }
}

/// A kernel that is missing is unsupported. One that rejects its operands has failed to execute.
fn kernel_error(ir: &Ir, op: OpId, error: &tensor::Error) -> Diagnostic {
    let kind = match error {
        tensor::Error::Unsupported(_) => ErrorKind::Unsupported,
        _ => ErrorKind::Execution,
    };
    Diagnostic::new(kind, error).context("cannot run").of(ir, op)
}
