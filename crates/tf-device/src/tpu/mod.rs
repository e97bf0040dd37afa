//! The passes that take a computation from marked ops to a TPU program, roughly in their order.

mod assignment;
mod dynamic_shapes;
mod formation;
mod head_and_tail;
mod metadata;
mod program;
mod reformatting;
mod replicas;
mod rewrite;
mod sharding;
mod site;
mod space_to_depth;
mod tiles;
mod wire;

pub use dynamic_shapes::{ANNOTATE_DYNAMIC_INPUTS, EXTRACT_DYNAMIC_COPY};
pub use formation::CLUSTER_FORMATION;
pub use head_and_tail::EXTRACT_HEAD_AND_TAIL;
pub use reformatting::VARIABLE_REFORMATTING;
pub use rewrite::REWRITE;
pub use space_to_depth::SPACE_TO_DEPTH;

use tensorkiln_ir::{AttrValue, Diagnostic, Ir, OpId};
use tensorkiln_tf_dialect::{COMPILE_DEVICE_TYPE, REPLICATION_INFO};

use crate::{Launch, Replicate};

const CORES_PER_REPLICA: &str = "num_cores_per_replica";
/// On a replicate, the arguments that are variables with the same value in all replicas.
const MIRRORED_VARIABLES: &str = "_mirrored_variable_indices";
/// On a cluster_func, the operands whose size is only a bound.
const DYNAMIC_ARGUMENTS: &str = "_dynamic_arg_index";

/// The name by which a launch in a [`Replicate`] asks for a core of its replica.
pub fn core_alias(core: usize) -> String {
    format!("TPU_REPLICATED_CORE_{core}")
}

/// Likewise for the host of that core.
fn host_alias(core: usize) -> String {
    format!("TPU_REPLICATED_HOST_{core}")
}

/// The innermost replicate around `op`.
fn replicate_around(ir: &Ir, op: OpId) -> Option<(OpId, Replicate)> {
    ir.ancestors(op).find_map(|outer| Some((outer, ir.get(outer)?)))
}

/// The op of a launch that holds only one and has just its results.
fn launched(ir: &Ir, launch: OpId) -> Option<OpId> {
    let body = ir.body(launch).filter(|_| ir.is::<Launch>(launch))?;
    let op = ir.first_op(body).filter(|&op| ir.next_op(op) == ir.last_op(body))?;
    (ir.yielded(body) == ir.results(op)).then_some(op)
}

fn required<T: AttrValue>(ir: &Ir, op: OpId, name: &str) -> Result<T, Diagnostic> {
    let missing =
        || ir.error(op, format!("needs an attribute '{name}' that is {}", T::description()));
    ir.attrs(op).get(name).ok_or_else(missing)
}

/// Checks the attributes that say what `op` is compiled with, and for what.
fn check_marks(ir: &Ir, op: OpId) -> Result<(), Diagnostic> {
    let [cluster, kind] =
        [REPLICATION_INFO, COMPILE_DEVICE_TYPE].map(|name| ir.attrs(op).get::<String>(name));
    let cause = match (cluster.as_deref(), kind.as_deref()) {
        (Some(""), _) => format!("has an empty '{REPLICATION_INFO}'"),
        (Some(_), None) | (None, Some(_)) => {
            format!("needs both '{REPLICATION_INFO}' and '{COMPILE_DEVICE_TYPE}', or neither")
        }
        (_, None | Some("" | "CPU" | "GPU" | "TPU")) => return Ok(()),
        (_, Some(other)) => {
            format!("is to be compiled for {other:?}, which is not CPU, GPU or TPU")
        }
    };
    Err(ir.error(op, cause))
}
