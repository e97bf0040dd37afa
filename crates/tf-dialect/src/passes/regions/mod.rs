//! Converts between functional and region-based control flow.

mod to_functions;
mod to_regions;

pub use to_functions::TO_FUNCTIONS;
pub use to_regions::TO_REGIONS;

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::op::SEGMENT_SIZES;
use tensorkiln_ir::{At, Attr, Attrs, Ir, OpId, OpState, Type};

use crate::devices::DEVICE;
use crate::*;

/// On an `IfRegion`, the names that its regions had as functions.
const BRANCH_NAMES: [&str; 2] = ["_then_func_name", "_else_func_name"];

/// The ops in the functions of `module`, each after the ops that it holds.
fn inner_ops_first(ir: &Ir, module: OpId) -> Vec<OpId> {
    Func::all_in(ir, module)
        .into_iter()
        .flat_map(|function| ir.walk(function).into_iter().rev())
        .collect()
}

/// Copies to `attrs` the device of `op`, and the notes that passes and the runtime left on it.
fn copy_notes(ir: &Ir, op: OpId, attrs: &mut Attrs) {
    attrs.set_all(&ir.attrs(op).filtered(|name| name == DEVICE || name.starts_with('_')));
}

/// Replaces `op` with another form of it, which has results of the types `more` too.
fn replace(ir: &mut Ir, op: OpId, mut state: OpState, more: &[Type]) {
    const SHARED: [&str; 3] = [IS_STATELESS, "parallel_iterations", SHAPE_INVARIANT];
    const OF_DATASETS: [&str; 4] = ["metadata", SEGMENT_SIZES, "output_shapes", "output_types"];
    let is_dataset = ir.is::<GeneratorDataset>(op) || ir.is::<GeneratorDatasetRegion>(op);
    if is_dataset {
        state.attrs.set("metadata", Attr::from(""));
    } else if ir.is::<While>(op) || ir.is::<WhileRegion>(op) {
        state.attrs.set("parallel_iterations", 10_i64);
    }
    for &name in if is_dataset { &OF_DATASETS[..] } else { &SHARED } {
        ir.attrs(op).attr(name).into_iter().for_each(|attr| state.attrs.set(name, attr.clone()));
    }
    let types = [&ir.types(ir.results(op))[..], more].concat();
    let new = ir.insert(At::Before(op), state.located(ir.location(op)).returning(&types));
    let results = ir.results(new).to_vec();
    ir.replace_op(op, &results);
}
