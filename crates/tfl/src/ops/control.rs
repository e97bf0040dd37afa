//! Branches and loops. Their regions may use values from outside, and each becomes a subgraph.

use tensorkiln_ir::{Datum, Diagnostic, Execute, Interpreter, OpId, RegionId};

use super::prelude::*;

pub(super) const OPS: OpList = ops![If, While, Yield];

const SUBGRAPHS: &[Slot] = &[Slot::Subgraph(0), Slot::Subgraph(1)];

fn holds(condition: &[Datum]) -> bool {
    condition
        .first()
        .and_then(|datum| datum.tensor().ok()?.uniform_value())
        .is_some_and(|truth| truth != 0.0)
}

/// Runs one of two regions.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.if", variadic_results, effects_of_body, implements(Execute))]
#[op(with = Builtin::new(118, (1, 15)).options(92, SUBGRAPHS).takes(&[Bool]))]
pub struct If {
    pub cond: Value,
    pub then_region: RegionId,
    pub else_region: RegionId,
}

impl Execute for If {
    fn execute(
        &self,
        interpreter: &mut Interpreter<'_>,
        op: OpId,
        operands: Vec<Datum>,
    ) -> Result<Vec<Datum>, Diagnostic> {
        interpreter.run_region(
            op,
            if holds(&operands) { self.then_region } else { self.else_region },
            Vec::new(),
        )
    }
}

/// Applies `body` to the operands for as long as `cond` holds of them.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.while", variadic_results, effects_of_body, implements(Execute))]
#[op(with = Builtin::new(119, (1, 15)).options(93, SUBGRAPHS).takes(DType::ALL))]
pub struct While {
    pub input: Vec<Value>,
    pub cond: RegionId,
    pub body: RegionId,
}

impl Execute for While {
    fn execute(
        &self,
        interpreter: &mut Interpreter<'_>,
        op: OpId,
        mut state: Vec<Datum>,
    ) -> Result<Vec<Datum>, Diagnostic> {
        while holds(&interpreter.run_region(op, self.cond, state.clone())?) {
            state = interpreter.run_region(op, self.body, state)?;
        }
        Ok(state)
    }
}

/// Leaves a region.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.yield", results = 0, pure, terminator)]
pub struct Yield {
    pub operands: Vec<Value>,
}
