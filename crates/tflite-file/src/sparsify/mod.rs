//! Chooses a sparse encoding for each pruned weight.
//!
//! Every encoding lists, for each row, its blocks of neighbours along the last axis that are not all zeros.
//! `FULLY_CONNECTED` has kernels for one length of block. All else is read through `DENSIFY`.

mod densify;
mod kernels;
mod matrix;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;
use tensorkiln_ir::tensor::{Contents, DType, Tensor};
use tensorkiln_ir::{Attrs, Ir, Traits, Value};
use tensorkiln_tfl::kernels::releases::{Release, V2_14};
use tensorkiln_tfl::{Densify, METADATA, RUNTIME, SPARSITY};

use crate::details::Sparsity;
use matrix::Matrix;

/// The oldest runtime that is known to read the encodings rightly.
pub const OLDEST_FOR_SPARSITY: Release = V2_14;
const BLOCK_LENGTHS: [usize; 5] = [1, 2, 4, 8, 16];
/// The most bytes that the tables of a sparse tensor and of the ops that one reader gets take, without names.
const OVERHEAD: usize = 640;
/// The most tensors that those ops add.
const ADDED_TENSORS: usize = 3;
/// A kernel's own encoding spares the dense copy in memory, so it may be larger than the smallest by this factor.
const KERNEL_ALLOWANCE: f64 = 1.25;

/// What limits the encodings.
#[derive(Clone, Copy, Debug, Default)]
pub struct SparsityLimits {
    /// The oldest runtime that must run the file. It is no older than [`OLDEST_FOR_SPARSITY`].
    pub oldest: Option<Release>,
    /// Whether the bias of a filter in `f16` may get that type too, and a convolution with dynamic scales compute in
    /// floats. Otherwise such filters stay dense.
    pub may_round_otherwise: bool,
}

/// Stores the weights of dense and convolution layers sparsely, where that makes the file smaller. It gives their
/// number.
pub fn sparsify(ir: &mut Ir, limits: SparsityLimits) -> usize {
    // Constants with equal elements share a buffer, which only goes away if all of them are sparse.
    let mut buffers = IndexMap::<Contents, Vec<Value>, FxBuildHasher>::default();
    for op in ir.walk(ir.root()) {
        if let Some(Densify { input }) = ir.get(op)
            && !is_sparse(ir, input)
        {
            ir.replace_op(op, &[input]);
        } else if ir.has(op, Traits::CONSTANT)
            && let Some(elements) = ir.constant(ir.result(op))
            && elements.sizes().len() > 1
            && matches!(elements.dtype(), DType::F32 | DType::F16 | DType::I8)
        {
            buffers.entry(elements.identity().into()).or_default().push(ir.result(op));
        }
    }
    buffers.values().filter_map(|constants| store(ir, constants, limits)).count()
}

fn is_sparse(ir: &Ir, constant: Value) -> bool {
    ir.defining_op(constant).is_some_and(|op| Sparsity::of(ir, op).is_some())
}

/// Encodes the buffer of `constants`, if every reader allows that and it pays.
fn store(ir: &mut Ir, constants: &[Value], limits: SparsityLimits) -> Option<()> {
    let dense = ir.constant(constants[0])?.clone();
    let is_weight = |&constant: &Value| {
        ir.constant(constant).map(Tensor::sizes) == Some(dense.sizes())
            && ir.ty(constant).quantization().is_none_or(|uniform| uniform.blocks.is_none())
            && ir.uses(constant).next().is_some()
            && ir.uses(constant).all(|used| densify::suits(ir, used, limits.may_round_otherwise))
            && !is_sparse(ir, constant)
    };
    if !constants.iter().all(is_weight) {
        return None;
    }
    let bytes = dense.to_bytes();
    let matrix = Matrix { bytes: &bytes, dtype: dense.dtype(), sizes: dense.sizes() };
    // Each subgraph that reads the buffer has a tensor, with positions of its own.
    let tensors = constants.iter().map(|&constant| subgraphs(ir, constant)).sum();
    let overhead: usize = constants.iter().map(|&constant| overhead(ir, constant)).sum();
    let depth = *dense.sizes().last()?;
    let lengths = BLOCK_LENGTHS.into_iter().filter(|length| depth % length == 0);
    let sized = |length| (matrix.size(length, tensors) + overhead, length);
    let costs = Vec::from_iter(lengths.map(sized).filter(|&(cost, _)| cost < bytes.len()));
    let &(least, smallest) = costs.iter().min()?;
    let has_kernels = |&&(cost, length): &&(usize, usize)| {
        let mut uses = constants.iter().flat_map(|&constant| ir.uses(constant));
        cost as f64 <= least as f64 * KERNEL_ALLOWANCE
            && uses.all(|used| kernels::block_length(ir, used, limits.oldest) == Some(length))
    };
    let for_kernel = costs.iter().find(has_kernels).map(|&(_, length)| length);
    let sparsity = matrix.encode(for_kernel.unwrap_or(smallest))?;
    require_runtime(ir, OLDEST_FOR_SPARSITY);
    for &constant in constants {
        match for_kernel {
            Some(_) => kernels::select(ir, constant),
            None => densify::insert(ir, constant),
        }
        let readers =
            Some(Vec::from_iter(ir.users(constant).take(1).map(|op| ir.name(op).to_owned())));
        let op = ir.defining_op(constant)?;
        ir.attrs_mut(op).set(SPARSITY, Sparsity { readers, ..sparsity.clone() });
    }
    Some(())
}

/// How many subgraphs define `constant`: its own, and the regions down to each reader.
fn subgraphs(ir: &Ir, constant: Value) -> usize {
    let own = ir.defining_op(constant).and_then(|op| ir.parent_block(op));
    let inner = |user| {
        let blocks = ir.ancestors(user).map(|op| ir.parent_block(op));
        blocks.take_while(|&block| block != own)
    };
    1 + IndexSet::<_, FxBuildHasher>::from_iter(ir.users(constant).flat_map(inner)).len()
}

/// A bound on the bytes that the file gains beside the encoding.
fn overhead(ir: &Ir, constant: Value) -> usize {
    let name = ir.value_location(constant).name().map_or(0, str::len);
    subgraphs(ir, constant).max(ir.uses(constant).count()) * (OVERHEAD + ADDED_TENSORS * name)
}

fn require_runtime(ir: &mut Ir, release: Release) {
    let release = Release::stated_by(ir).map_or(release, |stated| stated.max(release));
    let root = ir.root();
    let entries: Attrs = ir.attrs(root).get(METADATA).unwrap_or_default();
    ir.attrs_mut(root).set(METADATA, entries.with(RUNTIME, release.to_string()));
}
