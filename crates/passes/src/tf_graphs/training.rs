//! Brings the fused ops of training to forms that have a definition.

use tensorkiln_ir::rewrite::{Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{OpId, OpState, require, rules};
use tensorkiln_tf_dialect as tf;

pub(super) fn rules() -> Vec<Rule> {
    rules![read_before_stepping, drop_scratch_space]
}

/// An optimizer's op becomes reads, its pure step, and writes. A sparse one reads and writes only some rows.
fn read_before_stepping(rw: &mut Rewriter, op: OpId) -> Rewrite {
    let optimizer: tf::Optimizer = *rw.def(op).get().matched()?;
    let mut state = rw.state(op);
    state.def = (optimizer.step)();
    let rows = optimizer.indices.map(|at| state.operands.remove(at));
    if let Some(rows) = rows {
        // TensorFlow takes a step for each mention of a row. Its optimizers sum those first.
        let unique = rw.defining_op(rows).filter(|&op| rw.is::<tf::Unique>(op));
        require!(unique.is_some_and(|unique| rw.result(unique) == rows));
    }
    let variables = state.operands[..state.def.result_count().matched()?].to_vec();
    for operand in &mut state.operands[..variables.len()] {
        *operand = rw.add(tf::ReadVariableOp { resource: *operand })?;
        if let Some(indices) = rows {
            let axis = rw.add_constant(Tensor::scalar(DType::I32, 0_i64));
            *operand = rw.add(tf::GatherV2 { params: *operand, indices, axis, batch_dims: 0 })?;
        }
    }
    let types = rw.types(&state.operands[..variables.len()]);
    let step = rw.add_state(state.returning(&types));
    for (resource, value) in variables.into_iter().zip(rw.results(step).to_vec()) {
        rw.add_state(match rows {
            Some(indices) => {
                OpState::of(tf::ResourceScatterUpdate { resource, indices, updates: value })
            }
            None => OpState::of(tf::AssignVariableOp { resource, value }),
        });
    }
    rw.replace_all(&[])
}

/// The third reserve space of a batch norm is scratch memory of GPU kernels, and has no value.
fn drop_scratch_space(rw: &mut Rewriter, gradient: tf::FusedBatchNormGradV3) -> Rewrite {
    require!(gradient.reserve_spaces.len() == 3);
    let mut state = rw.state(rw.root());
    state.def = <tf::FusedBatchNormGradV2 as tensorkiln_ir::Op>::def();
    state.operands.pop();
    rw.replace_with_state(state)
}
