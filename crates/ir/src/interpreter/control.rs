//! Runs the ops that are a [`Loop`](crate::control::Loop) or a [`Branch`](crate::control::Branch).

use super::{Datum, Interpreter};
use crate::control::is_true;
use crate::{Diagnostic, OpId, tensor};

impl Interpreter<'_> {
    /// The results of `op`, if it is a loop or a branch.
    pub(super) fn run_control_flow(&mut self, op: OpId) -> Result<Option<Vec<Datum>>, Diagnostic> {
        let ir = self.ir;
        let regions = ir.regions(op);
        let undecided = |error: tensor::Error| {
            Diagnostic::execution(format!("cannot decide: {error}")).of(ir, op)
        };
        if let Some((kind, _)) = ir.as_branch(op) {
            let picked =
                kind.pick(self.operands(op)?[0].tensor().map_err(undecided)?, regions.len());
            return self.run_region(op, regions[picked], Vec::new()).map(Some);
        }
        if ir.as_loop(op).is_none() {
            return Ok(None);
        }
        let mut state = self.operands(op)?;
        while is_true(
            self.run_region(op, regions[0], state.clone())?[0].tensor().map_err(undecided)?,
        ) {
            if self.rounds >= self.max_rounds {
                return Err(Diagnostic::execution(format!(
                    "has not ended after {} rounds",
                    self.rounds
                ))
                .of(ir, op));
            }
            self.rounds += 1;
            state = self.run_region(op, regions[1], state)?;
        }
        Ok(Some(state))
    }
}
