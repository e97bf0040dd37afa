//! Collective ops, such as `all_reduce`. They are parsed and verified, but do not run.

use rustc_hash::FxHashSet;
use tensorkiln_ir::Ir;

use super::body::is_promotable;
use super::prelude::*;

pub(super) const OPS: OpList = ops![
    ReplicaId,
    PartitionId,
    AllGather,
    AllReduce,
    AllToAll,
    ReduceScatter,
    CollectiveBroadcast,
    CollectiveReduce,
    CollectivePermute,
    CrossReplicaSum,
];

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident $text:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("stablehlo.", $text), pure, implements(Verify), syntax = "{attrs} : {result_types}")]
        pub struct $name {}

        impl Verify for $name {
            fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
                check_types("a result", &v.types(v.results(op)), &[Type::scalar(DType::U32)])
            }
        }
    )*};
}

ids! {
    /// The number of this replica.
    ReplicaId "replica_id";
    /// The number of this partition.
    PartitionId "partition_id";
}

/// Checks the groups of `op`, and that its results are like `operands` once `resize` has been
/// applied to their sizes.
fn check_collective(
    ir: &Ir,
    op: OpId,
    operands: &[Value],
    resize: impl Fn(&mut [Dim]) -> Result<()>,
) -> Result<(), String> {
    // Only these groups may differ in size, and -1 fills them up.
    let attrs = ir.attrs(op);
    let is_ragged = ir.is::<AllReduce>(op) || ir.is::<CollectiveReduce>(op);
    check!(!operands.is_empty(), "needs an operand");
    if let Some(Attr::Dense(groups)) = attrs.attr("replica_groups") {
        check!(groups.tensor().sizes().len() == 2, "needs a matrix of replica groups");
        let ids: Vec<i64> = groups
            .tensor()
            .unrepeated()
            .to_vec()
            .into_iter()
            .filter(|&id| id != -1 || !is_ragged)
            .collect();
        check_distinct(ids.iter().copied(), "its replica groups")?;
        let covers_all =
            ir.is::<CollectiveBroadcast>(op) || ids.iter().all(|&id| (id as usize) < ids.len());
        check!(covers_all, "leaves an id out of its replica groups");
    }
    let has_channel =
        attrs.get("channel_handle").is_some_and(|channel: Channel| channel.handle > 0);
    check!(
        has_channel || !attrs.contains("use_global_device_ids"),
        "needs a channel to use global device ids"
    );

    let mut wanted = ir.types(operands);
    if let Some(body) = ir.body(op) {
        let scalar = Type::scalar(
            ir.yielded(body).first().map_or_else(Type::none, |&value| ir.ty(value).element()),
        );
        check_region(ir, ir.regions(op)[0], &[scalar; 2], &[scalar])?;
        let promotes = |ty: &Type| {
            ty.stored()
                .dtype()
                .zip(scalar.stored().dtype())
                .is_some_and(|(from, to)| is_promotable(from, to))
        };
        check!(wanted.iter().all(promotes), "cannot promote its operands to {}", scalar.element());
        wanted.iter_mut().for_each(|ty| *ty = ty.with_element(scalar.element()));
    }
    for ty in &mut wanted {
        if let Ok(dims) = ty.shape().ok_or("works on tensors")?.dims() {
            let mut dims = dims.to_vec();
            resize(&mut dims).map_err(|why| format!("is not valid: {why}"))?;
            *ty = Type::tensor(Shape::new(dims), ty.element());
        }
    }
    check_types("results", &ir.types(ir.results(op)), &wanted)
}

fn check_distinct(mut ids: impl Iterator<Item = i64>, place: &str) -> Result<(), String> {
    let mut seen = FxHashSet::default();
    check!(ids.all(|id| id >= 0 && seen.insert(id)), "has a negative or repeated id in {place}");
    Ok(())
}

fn size_of(dims: &mut [Dim], axis: i64) -> Result<&mut Dim> {
    Ok(&mut dims[axis_in(dims.len(), axis)?])
}

/// The operands that hold data. With a dynamic root, the last one names that root.
fn without_root(operands: &[Value], has_dynamic_root: Option<()>) -> &[Value] {
    &operands[..operands.len().saturating_sub(has_dynamic_root.iter().count())]
}

fn check_root(ir: &Ir, op: OpId) -> Result<(), String> {
    match ir.operands(op).split_last().filter(|_| ir.attrs(op).contains("has_dynamic_root")) {
        Some((&root, data)) => check_types(
            "roots",
            &[ir.ty(root)],
            &[Type::tensor(Shape::of(&[data.len()]), DType::I32)],
        ),
        None => Ok(()),
    }
}

/// The number of processes in each group, if the groups are listed.
fn group_size(groups: &Attr) -> Option<usize> {
    groups.ty()?.shape()?.sizes()?.get(1).copied().filter(|&size| size > 0)
}

macro_rules! collectives {
    ($($(#[$doc:meta])* $name:ident $text:literal { $($field:ident: $ty:ty),* $(,)? } |$this:ident, $dims:pat_param| $data:expr, $resize:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("stablehlo.", $text), variadic_results, implements(Verify))]
        pub struct $name {
            /// This process's tensors.
            pub operands: Vec<Value>,
            /// A matrix of ids, or the axes of a mesh.
            pub replica_groups: Attr,
            /// The channel between the processes.
            pub channel_handle: Option<Channel>,
            $(#[doc = concat!("The specification's `", stringify!($field), "`.")] pub $field: $ty),*
        }

        impl Verify for $name {
            fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
                let $this = self;
                check_root(v, op)?;
                check_collective(v, op, $data, |$dims| {
                    $resize;
                    Ok(())
                })
            }
        }
    )*};
}

collectives! {
    /// Joins the tensors of a group's processes along an axis.
    AllGather "all_gather" { all_gather_dim: i64, use_global_device_ids: Option<()> }
        |op, dims| &op.operands, {
            let joined = size_of(dims, op.all_gather_dim)?;
            ensure!(*joined != Dim::new(0), "an empty axis cannot be gathered");
            *joined = Dim::UNKNOWN;
        };
    /// Combines the tensors of a group's processes, for all of them.
    AllReduce "all_reduce" { use_global_device_ids: Option<()>, computation: RegionId }
        |op, _| &op.operands, {};
    /// Splits each process's tensors among the group, and joins the pieces that arrive.
    AllToAll "all_to_all" { split_dimension: i64, concat_dimension: i64, split_count: i64 }
        |op, dims| &op.operands, {
            let split = size_of(dims, op.split_dimension)?;
            let count = op.split_count.max(0) as usize;
            ensure!(group_size(&op.replica_groups).is_none_or(|size| size == count), "each group must have {count} processes");
            *split = split.divide(count)?;
            let joined = size_of(dims, op.concat_dimension)?;
            *joined = *joined * Dim::new(count);
        };
    /// Combines the tensors of a group's processes, and gives each a piece.
    ReduceScatter "reduce_scatter" { scatter_dimension: i64, use_global_device_ids: Option<()>, computation: RegionId }
        |op, dims| &op.operands, {
            let split = size_of(dims, op.scatter_dimension)?;
            ensure!(*split != Dim::new(0), "an empty axis cannot be scattered");
            *split = Dim::UNKNOWN;
        };
    /// Gives a group's processes the tensors of its root.
    CollectiveBroadcast "collective_broadcast" { has_dynamic_root: Option<()> }
        |op, _| without_root(&op.operands, op.has_dynamic_root), {};
    /// Combines the tensors of a group's processes, for its root.
    CollectiveReduce "collective_reduce" { use_global_device_ids: Option<()>, has_dynamic_root: Option<()>, computation: RegionId }
        |op, _| without_root(&op.operands, op.has_dynamic_root), {};
}

/// Sends each process's tensor to another.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.collective_permute", implements(Verify))]
pub struct CollectivePermute {
    /// This process's tensor.
    pub operand: Value,
    /// For each transfer, the ids of its sender and its receiver.
    pub source_target_pairs: Pairs,
    /// The channel between the processes.
    pub channel_handle: Option<Channel>,
}

impl Verify for CollectivePermute {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        for (side, place) in ["its sources", "its targets"].into_iter().enumerate() {
            check_distinct(self.source_target_pairs.0.iter().map(|pair| pair[side]), place)?;
        }
        check_collective(v, op, &[self.operand], |_| Ok(()))
    }
}

/// The sum of the tensors of a group's processes. [`AllReduce`] has replaced it.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.cross-replica-sum", implements(Verify))]
pub struct CrossReplicaSum {
    /// This process's tensor.
    pub operand: Value,
    /// The ids of each group's processes.
    pub replica_groups: Attr,
}

impl Verify for CrossReplicaSum {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check_collective(v, op, &[self.operand], |_| Ok(()))
    }
}
