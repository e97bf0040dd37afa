//! The interface through which a dialect describes its kernels to the quantizer.

use tensorkiln_ir::dialects::quant::{Scaling, Uniform};
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Diagnostics, Ir, OpId, OpState, Type, Value};

use crate::{DetectionList, Layers, OutputKind, Range, Scheme, WeightFormat};

/// Gives the range that a tensor was seen to have.
pub type RangeOf<'a> = &'a dyn Fn(&Ir, Value) -> Option<Range>;

/// A dialect that has integer kernels. An op that it adds must have the location of the one that it
/// replaces, since that says which layer it belongs to.
pub trait Backend: Sync {
    /// What recipes call this kind of op.
    fn kind(&self, ir: &Ir, op: OpId) -> String;

    /// Why no layer can have `scheme`, if none can, and what to ask for instead.
    fn refusal(&self, _scheme: Scheme) -> Option<&'static str> {
        None
    }

    /// Whether `op` is meant to run on integers if its layer is. Others stay in floats without a remark,
    /// and reports leave them out.
    fn is_candidate(&self, _ir: &Ir, _op: OpId) -> bool {
        true
    }

    /// What the kernel of `op` for integers of `bits` bits asks of their scales, or why there is none.
    fn kernel(&self, ir: &Ir, op: OpId, bits: u32) -> Result<Scaling, &'static str>;

    /// Whether `op` reads more of its operands than their shapes.
    fn reads_elements(&self, ir: &Ir, op: OpId) -> bool {
        self.kernel(ir, op, 8) != Ok(Scaling::Unread)
    }

    /// The operands of `op` that are weights.
    fn weights(&self, ir: &Ir, op: OpId) -> Vec<Weights>;

    /// Whether `op` is a layer that sums products, as convolutions and matrix products do.
    fn sums_products(&self, ir: &Ir, op: OpId) -> bool {
        !self.weights(ir, op).is_empty()
    }

    /// The format nearest to `wanted` in which the kernel of `op` for integers of `bits` bits takes its weights.
    /// `None` if it takes them as it does any other operand.
    fn weight_format(
        &self,
        _ir: &Ir,
        _op: OpId,
        _bits: u32,
        wanted: WeightFormat,
    ) -> Option<WeightFormat> {
        Some(wanted)
    }

    /// Whether the 32-bit accumulator of the kernel of `op` for integers of `bits` bits can overflow, unless its
    /// weights get coarser scales.
    fn may_overflow(&self, _ir: &Ir, _op: OpId, _bits: u32) -> bool {
        false
    }

    /// Whether the constants of `op` must all be stored in `f16`, or none.
    fn halves_all_or_none(&self, _ir: &Ir, _op: OpId) -> bool {
        false
    }

    /// Whether the result of `op` goes to a sine or a cosine. Its constants then stay exact, since a frequency
    /// that is a little off gives any angle at all after many turns.
    fn computes_angles(&self, _ir: &Ir, _op: OpId) -> bool {
        false
    }

    /// What the integers that `op` gives stand for, if `op` decides that.
    fn kind_of_integers(&self, _ir: &Ir, _op: OpId) -> Option<OutputKind> {
        None
    }

    /// How `op` lists detections, if it does.
    fn detection_list(&self, _ir: &Ir, _op: OpId) -> Option<DetectionList> {
        None
    }

    /// Whether `op` runs on floats with weights in `format`.
    fn has_hybrid_kernel(&self, ir: &Ir, op: OpId, format: WeightFormat) -> bool;

    /// Whether the hybrid kernel of `op` gets weights of type `stored` wrong, so that they must be dequantized first.
    fn misreads(&self, _ir: &Ir, _op: OpId, _stored: &Uniform) -> bool {
        false
    }

    /// What becomes of a factor on each channel of the operands of `op`.
    fn channels(&self, ir: &Ir, op: OpId) -> Channels;

    /// An op that multiplies each channel of `x` by its element of the vector `factors`, if one is cheap.
    fn multiplication(&self, _x: Value, _factors: Value) -> Option<OpState> {
        None
    }

    /// Makes an op that is [`Channels::Gated`] a product of its operand and a gate of `plain`, which is that operand
    /// without factors. Gives the ranges that matter of `plain` and of the tensors that it adds.
    fn open_gate(&self, _ir: &mut Ir, _op: OpId, _plain: Value) -> Vec<(Value, Range)> {
        Vec::new()
    }

    /// The finite range to which `op` limits its result. A factor must not stretch a channel past it.
    fn bounds(&self, ir: &Ir, op: OpId) -> Option<Range>;

    /// Whether each element of the result of `op` depends only on the operands' elements at its place.
    fn is_elementwise(&self, ir: &Ir, op: OpId) -> bool;

    /// For an op like softmax: how far below the greatest in its row an element still matters.
    fn depth_that_matters(&self, ir: &Ir, op: OpId) -> Option<f32>;

    /// Whether the target runs floats and hybrid kernels faster than integers of 16 bits.
    fn has_fast_floats(&self, _ir: &Ir) -> bool {
        true
    }

    /// About how long the target takes for `op` with the types that it has, in multiply-adds of floats. The room
    /// that its constants take counts too.
    fn cost(&self, ir: &Ir, op: OpId, work: Work) -> f64 {
        let bits = ir.results(op).first().and_then(|&result| ir.ty(result).stored().dtype());
        let elements =
            work.operands.iter().chain([&work.result]).map(|sizes| sizes.iter().product::<usize>());
        elements.sum::<usize>() as f64 * bits.map_or(32, DType::bits) as f64
    }

    /// Like [`cost`](Self::cost), for a [`cast`](Self::cast) of so many `elements`.
    fn cast_cost(&self, _ir: &Ir, elements: usize) -> f64 {
        elements as f64 * 8.0
    }

    /// About how many times as long as the `float` program the `quantized` one takes on a CPU, if it is meant for one.
    fn slowdown(&self, _float: &Ir, _quantized: &Ir) -> Option<f64> {
        None
    }

    /// Whether `op` is a [`cast`](Self::cast).
    fn is_cast(&self, ir: &Ir, op: OpId) -> bool;

    /// An op that gives the numbers of `input` in the type `to`.
    fn cast(&self, input: Value, to: Type) -> OpState;

    /// A constant of type `ty` with these stored elements.
    fn constant(&self, stored: Tensor, ty: Type) -> OpState;

    /// Turns the inputs and the outputs that hold narrower floats into `f32`, on each side that `is_wanted`.
    fn widen_ports(&self, _ir: &mut Ir, _is_wanted: [bool; 2]) {}

    /// Before calibration, rewrites what the layers' kernels lack or would compute poorly.
    fn prepare(&self, ir: &mut Ir, layers: &Layers) -> Result<(), Diagnostics>;

    /// Does the rewrites that depend on ranges. It gives the ranges of the float tensors that it adds,
    /// apart from those that take the place of others.
    fn adapt(
        &self,
        ir: &mut Ir,
        layers: &Layers,
        range: RangeOf,
    ) -> Result<Vec<(Value, Range)>, Diagnostics>;

    /// Gives the ops the attributes that go with their new types. It stores the [`Weights`] of kernels that
    /// are no [`Scaling::Product`], which follow rules of their own.
    fn finish(&self, ir: &mut Ir);
}

/// The sizes of the tensors in one run of an op.
#[derive(Clone, Copy, Debug)]
pub struct Work<'a> {
    /// The sizes of each operand. They are empty for one that is no tensor.
    pub operands: &'a [&'a [usize]],
    /// The sizes of its first result.
    pub result: &'a [usize],
}

/// An operand that holds weights. `operand`, `input` and `bias` are positions among the operands.
#[derive(Clone, Copy, Debug)]
pub struct Weights {
    /// The weights.
    pub operand: usize,
    /// Their axis along which the scale may vary.
    pub axis: Option<usize>,
    /// What they multiply. Its channels run along the last axis of both.
    pub input: Option<usize>,
    /// What is added to the products.
    pub bias: Option<usize>,
    /// Whether each output sums over all the weights of its channel, edges aside.
    pub is_dense: bool,
}

/// How an op responds when equalization multiplies each channel of its operands by a positive factor. A channel is a
/// position along the last axis.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Channels {
    /// The op mixes channels or is not linear, so it cannot pass the factors on.
    Mixed,
    /// If the operands at these positions all have the factors, so does the result.
    Kept(Vec<usize>),
    /// The result has the channels of the operands, one after another.
    Joined,
    /// The op's [`Weights`] can undo a factor on its input, and put another on its result.
    Weighed,
    /// The op is the gate of an activation `x * gate(x)`, such as swish. It needs `x` without the factors. That copy
    /// may be rounded coarsely, since the gate only scales the `x` that has them.
    Gate {
        /// Beyond this distance from 0, the gate rounds to its ends in 8 bits.
        reach: f32,
    },
    /// The op is a whole activation `x * gate(x)`. Once the backend has [opened](Backend::open_gate) it, its result has
    /// the factors if its operand has them times `gain`.
    Gated {
        /// The inverse of the greatest value of the gate.
        gain: f32,
    },
}
