//! Puts `DENSIFY` between a sparse weight and its layers, in the forms that XNNPACK gets right.
//!
//! XNNPACK computes `DENSIFY` and `DEQUANTIZE` ahead, but in places reads the result as if it were in the file.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{At, BlockId, Ir, Location, OpId, OpState, Use, Value};
use tensorkiln_tfl::builtin::Opcode;
use tensorkiln_tfl::{Activation, DIALECT, Densify, Dequantize, FullyConnected, Reshape, VERSION};

/// Whether this reader of a weight works with the result of a `DENSIFY` in its place.
pub(super) fn suits(ir: &Ir, used: Use, may_round_otherwise: bool) -> bool {
    let Some(Dequantize { input }) = ir.get(used.user) else {
        return is_filter(ir, used)
            && (!is_hybrid_convolution(ir, used)
                || may_round_otherwise && is_delegated(ir, used.user));
    };
    let has_halves = ir.ty(input).dtype() == Some(DType::F16);
    let allows_halves = |floats: &Tensor| {
        let [wide, narrow] = [floats, &halved(floats)].map(Tensor::to_vec::<f32>);
        wide == narrow || may_round_otherwise && narrow.iter().all(|number| number.is_finite())
    };
    ir.uses(ir.result(used.user)).all(|later| {
        is_filter(ir, later)
            && ir.parent_block(later.user) == ir.parent_block(used.user)
            && is_delegated(ir, later.user)
            && (!has_halves || float_bias(ir, later.user).is_none_or(allows_halves))
    })
}

fn is_filter(ir: &Ir, used: Use) -> bool {
    use Opcode::{Conv2d, DepthwiseConv2d, FullyConnected, TransposeConv};
    let opcode = Opcode::of(ir, used.user);
    used.index() == 1
        && matches!(opcode, Some(Conv2d | DepthwiseConv2d | FullyConnected | TransposeConv))
}

/// Whether it convolves floats with a filter of integers.
fn is_hybrid_convolution(ir: &Ir, used: Use) -> bool {
    is_filter(ir, used)
        && !ir.is::<FullyConnected>(used.user)
        && ir.ty(ir.operands(used.user)[1]).stored().dtype() == Some(DType::I8)
        && ir.ty(ir.result(used.user)).dtype() == Some(DType::F32)
}

/// Whether XNNPACK takes this layer of floats. If it does not, it still skips a `DENSIFY` before the layer's
/// `DEQUANTIZE`, which then reads memory that nothing has written.
fn is_delegated(ir: &Ir, layer: OpId) -> bool {
    let &[input, _, bias] = ir.operands(layer) else { return false };
    let stored = ir.producer(bias).map_or(bias, |Dequantize { input }| input);
    let channels = || ir.ty(input).shape()?.dims().ok()?.last()?.get();
    ir.ty(input).dtype() == Some(DType::F32)
        && channels().is_some()
        && (ir.constant(stored).is_some()
            || ir.ty(bias).is_none() && ir.is::<FullyConnected>(layer))
        && Activation::fused_in(ir, layer) != Activation::Tanh
}

fn float_bias(ir: &Ir, layer: OpId) -> Option<&Tensor> {
    ir.constant(*ir.operands(layer).get(2)?).filter(|bias| bias.dtype() == DType::F32)
}

fn halved(floats: &Tensor) -> Tensor {
    let halves = Tensor::from_values(DType::F16, floats.sizes(), floats.to_vec::<f32>());
    halves.expect("the sizes are those of the values")
}

/// Lets each reader of `weight`, which must [suit](suits) that, read it through a `DENSIFY`.
pub(super) fn insert(ir: &mut Ir, weight: Value) {
    let location = ir.value_location(weight).clone();
    let ty = ir.ty(weight);
    let own = ir.defining_op(weight);
    let sizes = Vec::from_iter(
        ir.constant(weight).into_iter().flat_map(Tensor::sizes).map(|&size| size as i64),
    );
    // Inside a loop, the dense weights would otherwise be copied in each round.
    let mut densified = IndexMap::<BlockId, Value, FxBuildHasher>::default();
    for used in Vec::from_iter(ir.uses(weight)) {
        let reader = used.user;
        let Some(block) = ir.parent_block(reader) else { continue };
        let input = *densified.entry(block).or_insert_with(|| {
            let beside = own.filter(|&op| ir.parent_block(op) == Some(block));
            let at = beside.map_or(At::Start(block), At::After);
            let op = ir.build(at, &location, Densify { input: weight }, &[ty]);
            ir.result(op)
        });
        let filter = if is_hybrid_convolution(ir, used) {
            // XNNPACK would fail on the integers.
            ir.attrs_mut(reader).remove(VERSION);
            add(
                ir,
                reader,
                &location,
                OpState::of(Dequantize { input }).returning(&[ty.expressed()]),
            )
        } else if ir.is::<FullyConnected>(reader) && ty.stored().dtype() == Some(DType::I8) {
            // Here too. Behind another op, the weights keep the layer from XNNPACK.
            let shape = (DIALECT.constant)(Tensor::vector(DType::I32, sizes.clone()).into());
            let shape = add(ir, reader, &location, shape);
            add(ir, reader, &location, OpState::of(Reshape { input, shape }).returning(&[ty]))
        } else {
            input
        };
        ir.set_operand(used, filter);
        if ty.dtype() == Some(DType::F16) && ir.is::<Dequantize>(reader) {
            Vec::from_iter(ir.users(ir.result(reader)))
                .into_iter()
                .for_each(|layer| halve_bias(ir, layer));
        }
    }
}

/// In LiteRT 2.20, XNNPACK misreads a densified filter of `f16` unless the bias has that type too.
fn halve_bias(ir: &mut Ir, layer: OpId) {
    let Some(halves) = float_bias(ir, layer).map(halved) else { return };
    let bias = ir.operands(layer)[2];
    let location = ir.value_location(bias).clone();
    let input = add(ir, layer, &location, (DIALECT.constant)(halves.into()));
    let widening = OpState::of(Dequantize { input }).returning(&[ir.ty(bias)]);
    let widened = add(ir, layer, &location, widening);
    ir.set_operand(Use::new(layer, 2), widened);
    if let Some(unused) = ir.defining_op(bias).filter(|&op| ir.is_dead(op)) {
        ir.erase(unused);
    }
}

fn add(ir: &mut Ir, before: OpId, location: &Location, state: OpState) -> Value {
    let op = ir.insert(At::Before(before), state.located(location));
    ir.result(op)
}
