//! TPU cluster formation: gathers the ops that are marked as one computation into a cluster.

use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::{Attrs, BlockId, Diagnostic, Ir, OpId};
use tensorkiln_tf_dialect::devices::{DEVICE, DeviceName};
use tensorkiln_tf_dialect::effects::SideEffects;
use tensorkiln_tf_dialect::{self as tf, COMPILE_DEVICE_TYPE, REPLICATION_INFO};

use super::replicas::{remove_markers, replicate};
use super::{check_marks, required};
use crate::Cluster;
use crate::passes::gather::Dependencies;

/// Gathers the ops of each TPU computation in a [`Cluster`], inside a replicate if it has replicas.
pub static CLUSTER_FORMATION: Pass = Pass::new(
    "tf-tpu-cluster-formation",
    Anchor::Module,
    "Gather the ops of each TPU computation in a cluster, and replicate it",
    |ir, module, context| ir.atomically(|ir| run(ir, module, context)),
);

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    // Equal constants get merged, whatever they are marked with.
    for op in ir.walk(module) {
        if let Some(tf::Const { value }) = ir.get(op) {
            *ir.attrs_mut(op) = Attrs::new().with("value", value);
        }
    }
    let effects = SideEffects::of(ir, module);
    for function in Func::all_in(ir, module) {
        form_within(ir, function, &effects)?;
        remove_markers(ir, function)?;
    }
    Ok(())
}

/// Forms clusters in the outermost blocks of `holder` that have metadata.
fn form_within(ir: &mut Ir, holder: OpId, effects: &SideEffects) -> Result<(), Diagnostic> {
    for region in ir.regions(holder).to_vec() {
        let block = match *ir.blocks(region) {
            [] => continue,
            [block] => block,
            _ => return Err(ir.error(holder, "needs each of its regions to be one block")),
        };
        if ir.ops(block).any(|op| ir.is::<tf::TpuReplicateMetadata>(op)) {
            form(ir, block, effects)?;
        } else {
            Vec::from_iter(ir.ops(block))
                .into_iter()
                .try_for_each(|op| form_within(ir, op, effects))?;
        }
    }
    Ok(())
}

fn form(ir: &mut Ir, block: BlockId, effects: &SideEffects) -> Result<(), Diagnostic> {
    let deps = Dependencies { block, order: effects.order(ir, block) };
    let mut metadata = take_metadata(ir, block)?;
    for (name, members) in members(ir, block)? {
        let Some(mut attrs) = metadata.remove(&name) else { continue };
        let cluster = deps.gather(ir, &members, |body| Cluster { body }).map_err(|op| {
            let cause = format!("both needs and feeds the TPU computation {name:?}");
            ir.error(op, cause).help("mark it as a part of that, or split the computation")
        })?;
        for op in ir.walk(cluster) {
            let attrs = ir.attrs_mut(op);
            attrs.remove(REPLICATION_INFO);
            attrs.remove(COMPILE_DEVICE_TYPE);
            // A core of the replica says how to shard; any other device is now the cluster's.
            let device = attrs.get::<String>(DEVICE).map(|name| DeviceName::parse(&name));
            if device
                .is_some_and(|parsed| !parsed.is_some_and(|name| name.is("TPU_REPLICATED_CORE")))
                && ir.def(op).is_in(&tf::DIALECT)
            {
                ir.attrs_mut(op).remove(DEVICE);
            }
        }
        attrs.remove("name");
        *ir.attrs_mut(cluster) = attrs;
        let replicas = required(ir, cluster, "num_replicas")?;
        ir.attrs_mut(cluster).remove("num_replicas");
        replicate(ir, cluster, replicas)?;
    }
    Ok(())
}

fn take_metadata(ir: &mut Ir, block: BlockId) -> Result<FxHashMap<String, Attrs>, Diagnostic> {
    let mut found = FxHashMap::default();
    for op in Vec::from_iter(ir.ops(block).filter(|&op| ir.is::<tf::TpuReplicateMetadata>(op))) {
        let name: String = required(ir, op, REPLICATION_INFO)?;
        if name.is_empty() || found.insert(name, ir.attrs(op).clone()).is_some() {
            return Err(
                ir.error(op, format!("needs a '{REPLICATION_INFO}' that is its own and not empty"))
            );
        }
        ir.erase(op);
    }
    Ok(found)
}

fn members(ir: &Ir, block: BlockId) -> Result<IndexMap<String, Vec<OpId>>, Diagnostic> {
    let mut clusters = IndexMap::<_, Vec<_>>::new();
    let mut first_kind = None;
    for op in ir.ops(block) {
        check_marks(ir, op)?;
        let kind = ir.attrs(op).get::<String>(COMPILE_DEVICE_TYPE);
        let Some(kind) = kind.filter(|kind| !kind.is_empty()) else { continue };
        let first = first_kind.get_or_insert(kind.clone());
        if *first != kind {
            return Err(
                ir.error(op, format!("is for a {kind}, but others of its block are for a {first}"))
            );
        }
        let name = ir.attrs(op).get::<String>(REPLICATION_INFO);
        if let Some(name) = name.filter(|_| kind == "TPU" && ir.next_op(op).is_some()) {
            clusters.entry(name).or_default().push(op);
        }
    }
    Ok(clusters)
}
