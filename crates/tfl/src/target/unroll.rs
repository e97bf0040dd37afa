//! Loop unrolling, for accelerators that have no control flow.

use tensorkiln_ir::Ir;
use tensorkiln_ir::pass::{PassResult, Pipeline};
use tensorkiln_ir::transforms::{CANONICALIZE, CSE, SIMPLIFY_CONTROL_FLOW, UNROLL_LOOPS};

use crate::passes::OPTIMIZE;

/// Unrolls the loops if that is possible. Those that stay are listed with the other ops that a target lacks.
pub(super) fn loops(ir: &mut Ir) -> PassResult {
    let has_loops = ir.walk(ir.root()).into_iter().any(|op| ir.as_loop(op).is_some());
    if has_loops && Pipeline::of(&[&UNROLL_LOOPS]).run(ir).is_ok() {
        Pipeline::of(&[&CANONICALIZE, &SIMPLIFY_CONTROL_FLOW, &CSE, &OPTIMIZE]).run(ir)?;
    }
    Ok(())
}
