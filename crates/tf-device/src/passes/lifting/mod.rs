//! Resource op lifting: hoists reads of variables above a cluster and sinks writes below it, which
//! leaves a computation on plain tensors. Loops, branches and calls are lifted innermost first.

mod accesses;
mod functions;
mod regions;

use rustc_hash::FxHashMap;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{BlockId, Diagnostic, Ir, OpId};
use tensorkiln_tf_dialect::effects::is_resource;
use tensorkiln_tf_dialect::{self as tf};

use super::inner_first;
use crate::Cluster;
use crate::builder::Builder;
use functions::Functions;

/// Leaves each cluster without reads or writes of the variables that it does nothing else with.
pub static RESOURCE_LIFTING: Pass = Pass::new(
    "tf-resource-op-lifting",
    Anchor::Module,
    "Move reads of variables to before each cluster, and writes to after it",
    |ir, module, context| ir.atomically(|ir| run(ir, module, context)),
);

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    let mut functions = Functions::of(ir, module);
    for cluster in inner_first::<Cluster>(ir, module) {
        merge_aliased_handles(ir, cluster);
        regions::lift(ir, cluster, &mut functions)?;
    }
    Ok(())
}

/// Gives each variable one handle, since lifting assumes that distinct handles do not alias.
fn merge_aliased_handles(ir: &mut Ir, cluster: OpId) {
    let mut first = FxHashMap::default();
    for handle in ir.captures(ir.regions(cluster)[0]) {
        let opener = ir.defining_op(handle).filter(|&op| !tf::effects::is_anonymous(ir, op));
        let key = opener.and_then(|op| {
            Some((ir.resource_name(op)?, ir.attrs(op).attr(tf::devices::DEVICE).cloned()))
        });
        if let Some(same) = key.map(|key| *first.entry(key).or_insert(handle)) {
            ir.replace_uses_if(handle, same, |ir, used| {
                ir.ancestors(used.user).any(|ancestor| ancestor == cluster)
            });
        }
    }
}

/// Brings the accesses of the control flow and calls in `block` out into `block` itself.
fn lift_within(ir: &mut Ir, block: BlockId, functions: &mut Functions) -> Result<(), Diagnostic> {
    for op in Vec::from_iter(ir.ops(block)) {
        let casts_handle = ir.is::<tf::Cast>(op) && is_resource(ir, ir.result(op));
        if casts_handle || ir.is::<tf::Identity>(op) || ir.is::<tf::IdentityN>(op) {
            for (old, new) in ir.results(op).to_vec().into_iter().zip(ir.operands(op).to_vec()) {
                accesses::replace(ir, old, new);
            }
            ir.erase(op);
        } else if ir.name(op) == "tf.VarIsInitializedOp" {
            // A cluster can only run once all its variables have values.
            let yes = Builder::before(ir, op).constant(Tensor::scalar(DType::Bool, 1_i64));
            ir.replace_op(op, &[yes]);
        } else if !ir.regions(op).is_empty() {
            regions::lift(ir, op, functions)?;
        } else {
            functions.lift(ir, op)?;
        }
    }
    accesses::forward_writes(ir, block);
    Ok(())
}
