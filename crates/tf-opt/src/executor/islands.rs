//! Splits `replicate` and `parallel_execute` into islands with no control edges between them.

use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{At, Attr, BlockId, Diagnostic, Ir, Op, OpId, Value, ValueMap};
use tensorkiln_tf_device::{Launch, PARALLEL_IDS, ParallelExecute, Replicate, tpu};
use tensorkiln_tf_dialect as tf;
use tensorkiln_tf_dialect::devices::{DEVICE, DeviceName};
use tensorkiln_tf_executor::{Island, passes::split_island};

use super::launches::LEGACY_EXPORT;

/// Replaces an island that holds just a replicate with an island for each replica.
pub static REPLICATE_TO_ISLAND: Pass = Pass::new(
    "tf-replicate-to-island",
    Anchor::Function,
    "Give each replica an island of its own",
    replicas_to_islands,
)
.with_options(&[LEGACY_EXPORT]);

/// Replaces an island that holds just a parallel_execute with an island for each region.
pub static PARALLEL_EXECUTE_TO_ISLANDS: Pass = Pass::new(
    "tf-parallel-execute-to-islands",
    Anchor::Function,
    "Give each region of a parallel_execute an island of its own",
    regions_to_islands,
)
.with_options(&[LEGACY_EXPORT]);

/// These ops send data to a replica, and so need its id.
const NEED_REPLICA_ID: [&str; 3] = [
    "tf.EnqueueTPUEmbeddingArbitraryTensorBatch",
    "tf.EnqueueTPUEmbeddingRaggedTensorBatch",
    "tf.EnqueueTPUEmbeddingSparseTensorBatch",
];

/// The islands in `function` that hold just a `T`, with that op.
fn wrapping<T: Op>(ir: &Ir, function: OpId) -> Vec<(OpId, OpId, T)> {
    let held = |island| {
        let op = Island::wrapped_op(ir, island)?;
        Some((island, op, ir.get(op)?))
    };
    ir.walk(function).into_iter().filter_map(held).collect()
}

fn replicas_to_islands(ir: &mut Ir, function: OpId, context: &mut Context<'_>) -> PassResult {
    let replicates = wrapping::<Replicate>(ir, function);
    for (_, op, replicate) in &replicates {
        for (inner, replica) in ir
            .walk(*op)
            .into_iter()
            .flat_map(|inner| (0..replicate.replicas()).map(move |at| (inner, at)))
        {
            ordinal(ir, inner, replicate, replica)?;
        }
    }
    for (number, (island, op, replicate)) in replicates.into_iter().enumerate() {
        let Some(body) = ir.entry(replicate.body) else { continue };
        let mut fork = Fork::new(ir, island, op, format!("r{number}"), context);
        for replica in 0..replicate.replicas() {
            let inputs =
                ir.arguments(body).iter().copied().zip(replicate.inputs_of(replica)).collect();
            let copy = fork.add(ir, body, inputs);
            for inner in ir.walk(copy) {
                specialize(ir, inner, &replicate, replica)?;
            }
        }
        let across = |at: usize| fork.islands.iter().map(move |&copy| (copy, at));
        let results =
            (0..ir.yielded(body).len()).flat_map(across).map(|(copy, at)| ir.results(copy)[at]);
        let results: Vec<Value> = results.collect();
        fork.finish(ir, &results);
    }
    Ok(())
}

/// The number for which `op` stands in a replica, if it is a placeholder and devices are assigned.
fn ordinal(
    ir: &Ir,
    op: OpId,
    replicate: &Replicate,
    replica: usize,
) -> Result<Option<u32>, Diagnostic> {
    let placeholder = ir.get::<tf::TpuDeviceOrdinalPlaceholder>(op);
    let Some(placeholder) = placeholder.filter(|_| replicate.devices.is_some()) else {
        return Ok(None);
    };
    let alias = tpu::core_alias(placeholder.logical_core as usize);
    let index = replicate.device(&alias, replica).and_then(|name| DeviceName::parse(&name)?.index);
    let missing =
        || ir.error(op, format!("needs its replicate to list numbered devices for {alias}"));
    index.map(Some).ok_or_else(missing)
}

fn specialize(
    ir: &mut Ir,
    op: OpId,
    replicate: &Replicate,
    replica: usize,
) -> Result<(), Diagnostic> {
    if NEED_REPLICA_ID.contains(&ir.name(op)) {
        ir.attrs_mut(op).set("_xla_replica_id", replica as i64);
    } else if let Some(Launch { device, .. }) = ir.get(op) {
        ir.attrs_mut(op).set(DEVICE, replicate.device(&device, replica).unwrap_or(device));
    } else if let Some(number) = ordinal(ir, op, replicate, replica)? {
        let value = Attr::Dense(Tensor::scalar(DType::I64, i64::from(number)).into());
        let location = ir.location(op).clone();
        let types = ir.types(ir.results(op));
        let constant = ir.build(At::Before(op), &location, tf::Const { value }, &types);
        ir.replace_op(op, &[ir.result(constant)]);
    }
    Ok(())
}

fn regions_to_islands(ir: &mut Ir, function: OpId, context: &mut Context<'_>) -> PassResult {
    for (number, (island, op, parallel)) in
        wrapping::<ParallelExecute>(ir, function).into_iter().enumerate()
    {
        let mut fork = Fork::new(ir, island, op, format!("p{number}"), context);
        let mut results = Vec::new();
        for body in Vec::from_iter(parallel.regions.iter().filter_map(|&region| ir.entry(region))) {
            let copy = fork.add(ir, body, ValueMap::default());
            results.extend(&ir.results(copy)[..ir.yielded(body).len()]);
        }
        fork.finish(ir, &results);
    }
    Ok(())
}

/// The islands that take the place of one.
struct Fork {
    original: OpId,
    islands: Vec<OpId>,
    /// What the tag of each op starts with. There are no tags in the legacy form.
    tag: Option<String>,
}

impl Fork {
    fn new(ir: &Ir, original: OpId, op: OpId, group: String, context: &Context<'_>) -> Self {
        let outer = ir.attrs(op).get::<String>(PARALLEL_IDS).map(|outer| outer + ",");
        let tag = outer.unwrap_or_default() + &group;
        Self {
            original,
            islands: Vec::new(),
            tag: Some(tag).filter(|_| !context.options.flag(LEGACY_EXPORT)),
        }
    }

    /// Adds an island with a copy of `block`.
    fn add(&mut self, ir: &mut Ir, block: BlockId, mut copies: ValueMap) -> OpId {
        let body = ir.new_body(&[]);
        let location = ir.location(self.original).clone();
        for op in Vec::from_iter(ir.ops(block).filter(|&op| ir.next_op(op).is_some())) {
            ir.copy_op(op, At::End(body.1), &mut copies);
        }
        let given =
            ir.yielded(block).iter().map(|value| *copies.get(value).unwrap_or(value)).collect();
        let controls = ir.operands(self.original).to_vec();
        let island = Island::close(ir, At::Before(self.original), &location, body, controls, given);
        if let Some(tag) = &self.tag {
            for op in Vec::from_iter(ir.ops(body.1)) {
                ir.attrs_mut(op).set(PARALLEL_IDS, format!("{tag}:{}", self.islands.len()));
            }
        }
        self.islands.push(island);
        island
    }

    fn finish(self, ir: &mut Ir, results: &[Value]) {
        let original = self.original;
        let control = Island::control(ir, self.original);
        if !ir.is_unused(control) {
            let controls = self.islands.iter().map(|&island| Island::control(ir, island)).collect();
            let body = ir.new_body(&[]);
            let location = ir.location(original).clone();
            let join =
                Island::close(ir, At::Before(original), &location, body, controls, Vec::new());
            ir.replace_uses(control, Island::control(ir, join));
        }
        let fetch = ir.parent_block(original).and_then(|graph| ir.last_op(graph));
        ir.replace_op(original, results);
        for island in self.islands {
            if self.tag.is_some() {
                split_island(ir, island);
            } else if let Some(fetch) = fetch
                && ir.results(island).iter().all(|&result| ir.is_unused(result))
            {
                // The others may wait for it in a collective, so it must not be pruned.
                ir.push_operand(fetch, Island::control(ir, island));
            }
        }
    }
}
