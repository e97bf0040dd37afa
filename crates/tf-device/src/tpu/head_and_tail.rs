//! Head and tail outside compilation: host ops move before or after their cluster where dependencies
//! allow, which saves a transfer in the middle of the computation.

use indexmap::IndexSet;
use rustc_hash::FxHashSet;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::{At, BlockId, Diagnostic, Ir, OpId, Value};
use tensorkiln_tf_dialect::devices::{DEVICE, Device};
use tensorkiln_tf_dialect::effects::{Order, SideEffects};

use super::assignment::host_of;
use crate::ops::{enclose, give_also, retain_given};
use crate::passes::inner_first;
use crate::{Cluster, Launch};

/// Moves the ops marked `_xla_outside_compilation` at either end of a cluster into launches.
pub static EXTRACT_HEAD_AND_TAIL: Pass = Pass::new(
    "tf-extract-head-tail-outside-compilation",
    Anchor::Module,
    "Move host ops at either end of a cluster into launches around it",
    run,
);

const ON_HOST: &str = "_xla_outside_compilation";

/// These overlap with the rest of a step by design, so they need keep no order with it.
const EMBEDDING_OPS: [&str; 5] = [
    "tf.EnqueueTPUEmbeddingArbitraryTensorBatch",
    "tf.EnqueueTPUEmbeddingRaggedTensorBatch",
    "tf.EnqueueTPUEmbeddingSparseTensorBatch",
    "tf.RecvTPUEmbeddingActivations",
    "tf.SendTPUEmbeddingGradients",
];

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    let devices = Device::all_of(ir, module)?;
    let effects = SideEffects::of(ir, module);
    let plan = |cluster| {
        let body =
            ir.body(cluster).filter(|&body| ir.yielded(body).len() == ir.results(cluster).len());
        let body = body
            .ok_or_else(|| ir.error(cluster, "does not return a value for each of its results"))?;
        Ok(HeadAndTail {
            cluster,
            body,
            host: host_of(ir, cluster, &devices)?,
            order: effects.order(ir, body),
        })
    };
    let plans: Result<Vec<HeadAndTail>, Diagnostic> =
        inner_first::<Cluster>(ir, module).into_iter().map(plan).collect();
    for ends in plans? {
        if ends.extract_head(ir) | ends.extract_tail(ir) {
            ends.stop_passing_on(ir);
        }
    }
    Ok(())
}

struct HeadAndTail {
    cluster: OpId,
    body: BlockId,
    host: String,
    order: Order,
}

impl HeadAndTail {
    /// The outside-compiled `ops` that can leave the cluster, because all their `neighbours` in it do.
    fn movable(
        &self,
        ir: &Ir,
        ops: impl Iterator<Item = OpId>,
        ordered: fn(&Order, OpId) -> &[OpId],
        neighbours: impl Fn(OpId) -> Vec<OpId>,
    ) -> Vec<OpId> {
        let is_embedding = |op| EMBEDDING_OPS.contains(&ir.name(op));
        let mut chosen = IndexSet::new();
        for op in ops.filter(|&op| ir.attrs(op).get::<String>(ON_HOST).is_some()) {
            let ordered = ordered(&self.order, op).iter().copied();
            let ordered = ordered.filter(|&other| !is_embedding(op) && !is_embedding(other));
            let mut bound =
                ordered.chain(neighbours(op)).filter_map(|other| ir.ancestor_in(self.body, other));
            let is_free = bound
                .all(|other| other == op || chosen.contains(&other) || ir.next_op(other).is_none());
            if is_free
                && ir.next_op(op).is_some()
                && !ir.attrs(op).contains("_xla_map_outside_compilation")
            {
                chosen.insert(op);
            }
        }
        chosen.into_iter().collect()
    }

    fn launch(&self, ir: &mut Ir, at: At, ops: &[OpId]) {
        for &op in ops {
            ir.attrs_mut(op).remove(ON_HOST);
            ir.attrs_mut(op).remove(DEVICE);
        }
        enclose(ir, at, ops, |body| Launch::on(&self.host, body));
    }

    fn extract_head(&self, ir: &mut Ir) -> bool {
        let producers = |op| used_by(ir, op).filter_map(|value| ir.defining_op(value)).collect();
        let head = self.movable(ir, ir.ops(self.body), Order::predecessors, producers);
        if !head.is_empty() {
            self.launch(ir, At::Before(self.cluster), &head);
        }
        !head.is_empty()
    }

    fn extract_tail(&self, ir: &mut Ir) -> bool {
        let users = |op| ir.results(op).iter().flat_map(|&result| ir.users(result)).collect();
        let backwards = std::iter::successors(ir.last_op(self.body), |&op| ir.previous_op(op));
        let mut tail = self.movable(ir, backwards, Order::successors, users);
        if tail.is_empty() {
            return false;
        }
        let moved: FxHashSet<OpId> = tail.iter().copied().collect();
        let stays = |value: &Value| {
            ir.defining_op(*value)
                .is_some_and(|op| ir.parent_block(op) == Some(self.body) && !moved.contains(&op))
        };
        let needed = ir
            .yielded(self.body)
            .iter()
            .copied()
            .chain(tail.iter().flat_map(|&op| used_by(ir, op)));
        let needed: IndexSet<Value> = needed.filter(stays).collect();
        tail.reverse();
        self.launch(ir, At::After(self.cluster), &tail);

        let old = ir.results(self.cluster).to_vec();
        for (&result, yielded) in old.iter().zip(ir.yielded(self.body).to_vec()) {
            ir.replace_uses(result, yielded);
        }
        for value in needed {
            let result = give_also(ir, self.cluster, value);
            ir.replace_uses_if(value, result, |ir, used| {
                ir.ancestor_in(self.body, used.user).is_none()
            });
        }
        retain_given(ir, self.cluster, |at| at >= old.len());
        true
    }

    /// A value from outside need not travel to the device and back.
    fn stop_passing_on(&self, ir: &mut Ir) {
        let pairs = Vec::from_iter(
            ir.results(self.cluster).iter().copied().zip(ir.yielded(self.body).to_vec()),
        );
        let is_own: Vec<bool> =
            pairs.iter().map(|&(_, value)| ir.defining_block(value) == Some(self.body)).collect();
        for (&(result, yielded), _) in pairs.iter().zip(&is_own).filter(|(_, is_own)| !**is_own) {
            ir.replace_uses(result, yielded);
        }
        retain_given(ir, self.cluster, |at| is_own[at]);
    }
}

fn used_by(ir: &Ir, op: OpId) -> impl Iterator<Item = Value> {
    ir.walk(op).into_iter().flat_map(|inner| ir.operands(inner)).copied()
}
