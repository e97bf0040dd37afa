//! Chooses a sparse encoding for each pruned weight.
//!
//! Every encoding lists, for each row, its blocks of neighbours along the last axis that are not all zeros.
//! `FULLY_CONNECTED` has kernels for one length of block. All else is read through `DENSIFY`.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;
use tensorkiln_ir::tensor::{Contents, DType, Tensor};
use tensorkiln_ir::{At, Attrs, BlockId, Ir, OpId, Traits, Use, Value};
use tensorkiln_tfl::builtin::Opcode;
use tensorkiln_tfl::kernels::Usage;
use tensorkiln_tfl::kernels::releases::{Release, V2_14, V2_18};
use tensorkiln_tfl::{
    Activation, Densify, Dequantize, FullyConnected, METADATA, RUNTIME, SPARSITY, VERSION,
    WeightsFormat,
};

use crate::details::{self, OpDetails, Sparsity};
use crate::sparse::Matrix;
use crate::versions;

/// The oldest runtime on which the encodings are tested.
pub const OLDEST_FOR_SPARSITY: Release = V2_14;
/// Before this, the sparse kernels read only one scale.
const OLDEST_FOR_CHANNELS: Release = V2_18;
/// The version of `FULLY_CONNECTED` with sparse weights. With any other, XNNPACK reads them as if they were dense.
const SPARSE_VERSION: i32 = 8;
const BLOCK_LENGTHS: [usize; 5] = [1, 2, 4, 8, 16];
/// The most bytes that the tables of one sparse tensor and of its `DENSIFY` take, without a name.
const OVERHEAD: usize = 400;
/// A kernel's own encoding spares the dense copy in memory, so it may be larger than the smallest by this factor.
const KERNEL_ALLOWANCE: f64 = 1.25;

/// Stores the weights of dense and convolution layers sparsely, where that makes the file smaller. `oldest` is
/// the oldest runtime that must run it, and no older than [`OLDEST_FOR_SPARSITY`]. It gives the number of such weights.
pub fn sparsify(ir: &mut Ir, oldest: Option<Release>) -> usize {
    // Constants with equal elements share a buffer, which only goes away if all of them are sparse.
    let mut buffers = IndexMap::<Contents, Vec<Value>, FxBuildHasher>::default();
    for op in ir.walk(ir.root()) {
        if let Some(Densify { input }) = ir.get(op)
            && ir.defining_op(input).is_none_or(|weight| Sparsity::of(ir, weight).is_none())
        {
            ir.replace_op(op, &[input]);
        } else if ir.has(op, Traits::CONSTANT)
            && let Some(elements) = ir.constant(ir.result(op))
        {
            buffers.entry(elements.identity().into()).or_default().push(ir.result(op));
        }
    }
    let is_stored = |constants: &&Vec<Value>| {
        constants.iter().all(|&constant| is_weight(ir, constant))
            && store(ir, constants, oldest).is_some()
    };
    buffers.values().filter(is_stored).count()
}

/// Whether every reader of `constant` works with the result of a `DENSIFY` in its place.
fn is_weight(ir: &Ir, constant: Value) -> bool {
    let ty = ir.ty(constant);
    let is_read_as_weight = |used: Use| match ir.get::<Dequantize>(used.user) {
        Some(_) => ir.uses(ir.result(used.user)).all(|used| is_delegated_filter(ir, used)),
        None => is_filter(ir, used),
    };
    matches!(ty.stored().dtype(), Some(DType::F32 | DType::F16 | DType::I8))
        && ty.quantization().is_none_or(|uniform| uniform.blocks.is_none())
        && ir.defining_op(constant).is_some_and(|op| Sparsity::of(ir, op).is_none())
        && ir.uses(constant).next().is_some()
        && ir.uses(constant).all(is_read_as_weight)
}

fn is_filter(ir: &Ir, used: Use) -> bool {
    use Opcode::{Conv2d, DepthwiseConv2d, FullyConnected, TransposeConv};
    let opcode = Opcode::of(ir, used.user);
    used.index() == 1
        && matches!(opcode, Some(Conv2d | DepthwiseConv2d | FullyConnected | TransposeConv))
}

/// Whether XNNPACK takes the layer. If it does not, it still skips a `DENSIFY` before the layer's `DEQUANTIZE`,
/// which then reads memory that nothing has written.
fn is_delegated_filter(ir: &Ir, used: Use) -> bool {
    let layer = used.user;
    let opcode = Opcode::of(ir, layer);
    let &[input, filter, bias] = ir.operands(layer) else { return false };
    let block = |value| ir.defining_op(value).and_then(|op| ir.parent_block(op));
    let is_static = |value| {
        let widened = ir.producer(value).filter(|_| block(value) == ir.parent_block(layer));
        ir.constant(widened.map_or(value, |Dequantize { input }| input)).is_some()
    };
    let channels = |value| ir.ty(value).shape()?.dims().ok()?.last()?.get();
    let activation = ir.attrs(layer).get("fused_activation_function");
    is_filter(ir, used)
        && block(filter) == ir.parent_block(layer)
        && ir.ty(input).dtype() == Some(DType::F32)
        && channels(input).is_some()
        && (is_static(bias) || ir.ty(bias).is_none() && opcode == Some(Opcode::FullyConnected))
        && activation != Some(Activation::Tanh)
}

/// The length of the blocks that the kernel of this reader takes.
fn kernel_block(ir: &Ir, used: Use, oldest: Option<Release>) -> Option<usize> {
    let layer = ir.get::<FullyConnected>(used.user)?;
    let [input, filter] = [layer.input, layer.filter].map(|value| ir.ty(value));
    let depth = *ir.constant(layer.filter)?.sizes().last()?;
    // The kernels take the rows of their input as they are.
    let has_rows = input.shape()?.dims().ok()?.last()?.get() == Some(depth);
    let is_symmetric = filter.quantization().is_some_and(|own| own.mappings.are_symmetric());
    let types = [input, filter, ir.ty(ir.result(used.user))].map(|ty| ty.stored().dtype());
    let length = match types.map(|dtype| dtype.unwrap_or(DType::String)) {
        [DType::F32, DType::F32, DType::F32] => 4,
        [DType::I8, DType::I8, DType::I8] if is_symmetric => 16,
        // This kernel counts the blocks of a row in a byte.
        [DType::F32, DType::I8, DType::F32] if is_symmetric && depth / 16 <= 255 => 16,
        _ => return None,
    };
    let is_known = oldest.is_none_or(|oldest| oldest >= kernel_release(ir, layer.filter));
    (has_rows && is_known && layer.weights_format == WeightsFormat::Default).then_some(length)
}

fn kernel_release(ir: &Ir, weight: Value) -> Release {
    match ir.ty(weight).quantization().and_then(|uniform| uniform.axis) {
        Some(_) => OLDEST_FOR_CHANNELS,
        None => OLDEST_FOR_SPARSITY,
    }
}

/// Encodes the buffer of `constants`, if that pays.
fn store(ir: &mut Ir, constants: &[Value], oldest: Option<Release>) -> Option<()> {
    let dense = ir.constant(constants[0])?.clone();
    let depth = *dense.sizes().last()?;
    if constants.iter().any(|&other| ir.constant(other).map(Tensor::sizes) != Some(dense.sizes())) {
        return None;
    }
    let bytes = dense.to_bytes();
    let matrix = Matrix { bytes: &bytes, dtype: dense.dtype(), sizes: dense.sizes() };
    // Each subgraph that reads the buffer has a tensor, with positions of its own.
    let (mut tensors, mut overhead) = (0, 0);
    for &constant in constants {
        let count = subgraphs(ir, constant);
        tensors += count;
        overhead += count * (OVERHEAD + ir.value_location(constant).name().map_or(0, str::len));
    }
    let lengths = BLOCK_LENGTHS.into_iter().filter(|length| depth % length == 0);
    let sized = |length| (matrix.size(length, tensors) + overhead, length);
    let costs = Vec::from_iter(lengths.map(sized).filter(|&(cost, _)| cost < bytes.len()));
    let &(least, shortest) = costs.iter().min()?;
    let has_kernels = |&&(cost, length): &&(usize, usize)| {
        let mut uses = constants.iter().flat_map(|&constant| ir.uses(constant));
        cost as f64 <= least as f64 * KERNEL_ALLOWANCE
            && uses.all(|used| kernel_block(ir, used, oldest) == Some(length))
    };
    let for_kernel = costs.iter().find(has_kernels).map(|&(_, length)| length);
    let sparsity = matrix.encode(for_kernel.unwrap_or(shortest))?;
    for &constant in constants {
        let reader = match for_kernel {
            Some(_) => use_kernels(ir, constant),
            None => add_densify(ir, constant),
        };
        let readers = Some(vec![reader.to_owned()]);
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

/// Gives the name of the ops that then read `constant`.
fn use_kernels(ir: &mut Ir, constant: Value) -> &'static str {
    let layers = Vec::from_iter(ir.users(constant));
    for &layer in &layers {
        let dense = Usage::of(ir, layer).map_or(OLDEST_FOR_SPARSITY, |own| own.oldest_release());
        require_runtime(ir, kernel_release(ir, constant).max(dense));
        let mut details = OpDetails { version: None, kernel: None, ..details::get(ir, layer) };
        ir.attrs_mut(layer).remove(VERSION);
        versions::remember(ir, layer, SPARSE_VERSION, None, &mut details);
        details::replace(ir, layer, details);
    }
    "tfl.fully_connected"
}

/// Gives the name of the ops that then read `constant`.
fn add_densify(ir: &mut Ir, constant: Value) -> &'static str {
    require_runtime(ir, OLDEST_FOR_SPARSITY);
    let location = ir.value_location(constant).clone();
    let own: Option<OpId> = ir.defining_op(constant);
    // Inside a loop, the dense weights would otherwise be copied in each round.
    let mut densified = IndexMap::<BlockId, Value, FxBuildHasher>::default();
    for used in Vec::from_iter(ir.uses(constant)) {
        let Some(block) = ir.parent_block(used.user) else { continue };
        let dense = *densified.entry(block).or_insert_with(|| {
            let beside = own.filter(|&op| ir.parent_block(op) == Some(block));
            let at = beside.map_or(At::Start(block), At::After);
            let op = ir.build(at, &location, Densify { input: constant }, &[ir.ty(constant)]);
            ir.result(op)
        });
        ir.set_operand(used, dense);
    }
    "tfl.densify"
}

fn require_runtime(ir: &mut Ir, release: Release) {
    let release = versions::stated_runtime(ir).map_or(release, |stated| stated.max(release));
    let root = ir.root();
    let entries: Attrs = ir.attrs(root).get(METADATA).unwrap_or_default();
    ir.attrs_mut(root).set(METADATA, entries.with(RUNTIME, release.to_string()));
}
