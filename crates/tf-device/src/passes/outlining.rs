//! Outlines the bodies of clusters and launches into functions.

use tensorkiln_ir::pass::{Anchor, Pass, PassResult};
use tensorkiln_ir::{At, Ir, Op, OpId, Outline, SymbolTable};

use super::inner_first;
use crate::{Cluster, ClusterFunc, Launch, LaunchFunc};

/// Makes a function of each [`Cluster`], and a [`ClusterFunc`] that calls it.
pub static CLUSTER_OUTLINING: Pass = Pass::new(
    "tf-device-cluster-outlining",
    Anchor::Module,
    "Move the ops of each cluster into a function",
    |ir, module, _| outline_all::<Cluster, ClusterFunc>(ir, module),
);

/// Makes a function of each [`Launch`], and a [`LaunchFunc`] that calls it.
pub static LAUNCH_OUTLINING: Pass = Pass::new(
    "tf-device-launch-outlining",
    Anchor::Module,
    "Move the ops of each launch into a function",
    |ir, module, _| outline_all::<Launch, LaunchFunc>(ir, module),
);

const WANTED_NAME: &str = "_cluster_outlined_function_name";

fn outline_all<Holder: Op, Caller: Op>(ir: &mut Ir, module: OpId) -> PassResult {
    let mut symbols = SymbolTable::of(ir, module);
    for op in inner_first::<Holder>(ir, module) {
        let Some((body, functions)) = ir.body(op).zip(ir.body(module)) else { continue };
        let mut call = ir.state(op);
        let wanted = call.attrs.remove(WANTED_NAME);
        let name = symbols.fresh(wanted.as_ref().and_then(|name| name.as_str()).unwrap_or("_func"));
        let mut outline = Outline::of_block(ir, body);
        outline.inputs = outline.captures(ir);
        outline.build(ir, At::End(functions), name, &call.location);

        call.def = Caller::def();
        call.operands = outline.inputs;
        call.regions = Vec::new();
        call.attrs.set("func", name);
        let call = ir.insert(At::Before(op), call);
        let results = ir.results(call).to_vec();
        ir.replace_op(op, &results);
    }
    Ok(())
}
