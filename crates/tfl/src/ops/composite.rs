//! An op with a name that a delegate may know, and a decomposition for every other runtime.

use std::iter::zip;

use tensorkiln_ir::{At, Datum, Diagnostic, Execute, Interpreter, Ir, OpId, RegionId};

use super::prelude::*;

pub(super) const OPS: OpList = ops![Composite];

/// Gives what its decomposition gives for its operands.
#[derive(Clone, Debug, Op)]
#[op(
    name = "tfl.stablehlo_composite",
    variadic_results,
    isolated,
    effects_of_body,
    implements(Execute)
)]
#[op(with = Builtin::new(Opcode::StablehloComposite).options(OptionsTable::StablehloComposite, &[
    Slot::Text("name"),
    Slot::Subgraph(0),
    Slot::Text("composite_attributes"),
    Slot::Choice("composite_attributes_format", &["FLEXBUFFERS"]),
    Slot::Int("version"),
]))]
pub struct Composite {
    /// The arguments of the decomposition.
    pub inputs: Vec<Value>,
    /// The same computation in other ops.
    pub decomposition: RegionId,
}

impl Composite {
    /// Replaces `op` with its decomposition, if it is a composite whose operands and results have
    /// the element types of that. Says whether it did.
    pub fn inline(ir: &mut Ir, op: OpId) -> bool {
        let Some(block) = ir.only_block(op).filter(|_| ir.is::<Self>(op)) else { return false };
        let elements =
            |values: &[Value]| Vec::from_iter(values.iter().map(|&value| ir.ty(value).element()));
        if elements(ir.operands(op)) != elements(ir.arguments(block))
            || elements(ir.results(op)) != elements(ir.yielded(block))
        {
            return false;
        }
        for (argument, operand) in zip(ir.arguments(block).to_vec(), ir.operands(op).to_vec()) {
            ir.replace_uses(argument, operand);
        }
        let results = ir.yielded(block).to_vec();
        ir.move_contents(block, At::Before(op));
        ir.replace_op(op, &results);
        true
    }
}

impl Execute for Composite {
    fn execute(
        &self,
        interpreter: &mut Interpreter<'_>,
        op: OpId,
        operands: Vec<Datum>,
    ) -> Result<Vec<Datum>, Diagnostic> {
        interpreter.run_region(op, self.decomposition, operands)
    }
}
