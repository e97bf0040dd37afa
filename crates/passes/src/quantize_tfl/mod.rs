//! The quantizer's backend for `tfl`: LiteRT's kernel constraints, and the rewrites that fit a float graph to them.

mod attention;
mod channels;
mod clamps;
mod composites;
mod cost;
mod declared;
mod exempt;
mod expansions;
mod features;
mod gates;
mod hadamard;
mod long_softmax;
mod long_sums;
mod lstm;
mod normalization;
mod pooling;
mod ports;
mod roots;
mod weights;

pub use declared::DECLARE_SCALES;
pub(crate) use declared::DECLARE_UNSIGNED_SCALES;

use tensorkiln_ir::dialects::quant::{Mapping, Scaling, Uniform};
use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::rewrite::Driver;
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Attr, Dense, Diagnostics, Ir, OpId, OpState, Type, transforms};
use tensorkiln_quantize::{
    Backend, Channels, DetectionList, Layers, OutputKind, Range, RangeOf, WeightFormat, Weights,
    Work,
};
use tensorkiln_tfl::kernels::{Kernel, Usage};

use prelude::*;

/// The kernels of LiteRT, as a [`Backend`].
#[derive(Clone, Copy, Debug, Default)]
pub struct LiteRt;

/// A rule that gives what replaces the one result of its root.
type Rule<'a> = &'a dyn Fn(&mut Rewriter, Scheme) -> Replaced;

/// How many ops that only move elements are followed from an angle to its sine.
const MAX_MOVES: usize = 8;

/// Tries each rule in turn on all ops. The driver of plain rules cannot pass them a layer's scheme.
fn rewrite(ir: &mut Ir, layers: &Layers, rules: &[Rule]) -> Result<(), Diagnostics> {
    for rule in rules {
        let mut has_changed = false;
        for op in ir.walk(ir.root()) {
            let scheme = layers.scheme(ir, op);
            if scheme != Scheme::Float
                && exempt::reason(ir, op).is_none()
                && ir.results(op).len() == 1
                && let Ok(value) = Rewriter::before(ir, op, |rw| rule(rw, scheme))
            {
                ir.replace_op(op, &[value]);
                has_changed = true;
            }
        }
        if has_changed {
            Driver::new([]).without_folding().run(ir, ir.root())?;
            Pipeline::of(&[&transforms::CSE]).run(ir)?;
        }
    }
    Ok(())
}

impl Backend for LiteRt {
    fn kind(&self, ir: &Ir, op: OpId) -> String {
        match Opcode::of(ir, op) {
            Some(Opcode::TransposeConv) => "CONV_2D_TRANSPOSE".to_owned(),
            Some(Opcode::Custom) => "CUSTOM_OP".to_owned(),
            _ => ir.def(op).short_name().to_uppercase(),
        }
    }

    fn kernel(&self, ir: &Ir, op: OpId, bits: u32) -> Result<Scaling, &'static str> {
        let operands = ir.operands(op);
        let dtype = |value| ir.ty(value).expressed().dtype();
        if let Some(reason) = exempt::reason(ir, op) {
            return Err(reason);
        } else if ir.is::<tfl::UnidirectionalSequenceLstm>(op) && !lstm::is_plain(ir, op) {
            return Err("only a plain LSTM is converted to integers");
        } else if ir.is::<tfl::State>(op) {
            return Ok(Scaling::Unread);
        } else if let Some(tfl::Cast { input }) = ir.get(op) {
            tfl::target::integer_kernel(ir, op, bits)?;
            return match (dtype(input), dtype(ir.result(op)), bits) {
                (Some(DType::F32), Some(DType::F32), _) => Ok(Scaling::Selects),
                (Some(DType::Bool | DType::I8), _, _) | (Some(DType::I16), _, 16) => {
                    Ok(Scaling::Fixed([Mapping::symmetric(1.0); 2]))
                }
                _ => Err("no kernel converts between plain and quantized integers"),
            };
        } else if let Some(roles) = ir.def(op).get::<tfl::Weighted>() {
            let is_settled = |at: usize| {
                ir.constant(operands[at]).is_some_and(|constant| !constant.is_empty())
                    || ir.ty(operands[at]).is_none()
            };
            if !is_settled(roles.bias)
                || !is_settled(roles.filter) && !ir.is::<tfl::FullyConnected>(op)
            {
                return Err("its weights or its bias are computed");
            }
        }
        tfl::target::integer_kernel(ir, op, bits)
    }

    fn weights(&self, ir: &Ir, op: OpId) -> Vec<Weights> {
        weights::of(ir, op)
    }

    fn sums_products(&self, ir: &Ir, op: OpId) -> bool {
        ir.is::<tfl::BatchMatMul>(op) || !weights::of(ir, op).is_empty()
    }

    fn weight_format(
        &self,
        ir: &Ir,
        op: OpId,
        bits: u32,
        wanted: WeightFormat,
    ) -> Option<WeightFormat> {
        weights::integer_format(ir, op, bits, wanted)
    }

    fn may_overflow(&self, ir: &Ir, op: OpId, bits: u32) -> bool {
        Usage::of(ir, op).is_some_and(|usage| usage.on_integers(bits).may_overflow())
    }

    fn halves_all_or_none(&self, ir: &Ir, op: OpId) -> bool {
        Kernel::of(ir.def(op)).is_some_and(Kernel::needs_like_bias)
    }

    fn computes_angles(&self, ir: &Ir, op: OpId) -> bool {
        let users = |op| ir.results(op).iter().flat_map(|&result| ir.users(result));
        let mut reached = Vec::from_iter(users(op));
        for next in 0..MAX_MOVES {
            let Some(&user) = reached.get(next) else { break };
            match Opcode::of(ir, user) {
                Some(Opcode::Sin | Opcode::Cos) => return true,
                Some(
                    Opcode::Concatenation | Opcode::Reshape | Opcode::Tile | Opcode::Transpose,
                ) => {
                    reached.extend(users(user));
                }
                _ => {}
            }
        }
        false
    }

    fn kind_of_integers(&self, ir: &Ir, op: OpId) -> Option<OutputKind> {
        let takes_floats = || ir.ty(ir.operands(op)[0]).dtype().is_some_and(DType::is_float);
        match Opcode::of(ir, op) {
            Some(Opcode::Cast) if takes_floats() => Some(OutputKind::Magnitudes),
            Some(Opcode::Sum | Opcode::Cumsum | Opcode::UnsortedSegmentSum) => {
                Some(OutputKind::Magnitudes)
            }
            Some(Opcode::TopKV2 | Opcode::NonMaxSuppressionV4 | Opcode::NonMaxSuppressionV5) => {
                Some(OutputKind::Ranking)
            }
            _ => None,
        }
    }

    fn detection_list(&self, ir: &Ir, op: OpId) -> Option<DetectionList> {
        let (rows_each, threshold) = ir.get::<tfl::Custom>(op)?.detection_list()?;
        Some(DetectionList { rows_each, threshold })
    }

    fn has_hybrid_kernel(&self, ir: &Ir, op: OpId, format: WeightFormat) -> bool {
        weights::has_hybrid_kernel(ir, op, format)
    }

    fn misreads(&self, ir: &Ir, op: OpId, stored: &Uniform) -> bool {
        weights::misreads(ir, op, stored)
    }

    fn channels(&self, ir: &Ir, op: OpId) -> Channels {
        channels::of(ir, op)
    }

    fn multiplication(&self, x: Value, factors: Value) -> Option<OpState> {
        Some(OpState::of(tfl::Mul::of(x, factors)))
    }

    fn open_gate(&self, ir: &mut Ir, op: OpId, plain: Value) -> Vec<(Value, Range)> {
        gates::open_hard_swish(ir, op, plain)
    }

    fn bounds(&self, ir: &Ir, op: OpId) -> Option<Range> {
        let fused = ir.attrs(op).get(Activation::ATTRIBUTE);
        match fused.or(ir.is::<tfl::Relu6>(op).then_some(Activation::Relu6))? {
            Activation::None | Activation::Relu => None,
            Activation::Relu6 => Some(Range { low: 0.0, high: 6.0 }),
            Activation::ReluN1To1 | Activation::Tanh => Some(Range { low: -1.0, high: 1.0 }),
        }
    }

    fn is_elementwise(&self, ir: &Ir, op: OpId) -> bool {
        ir.def(op).get::<Pointwise>().is_some()
            || ir.def(op).get::<tfl::Nonlinearity>().is_some()
            || ir.is_any(op, ops![tfl::Add, tfl::Sub, tfl::Mul, tfl::Relu0To1])
    }

    /// How far below its row's maximum a softmax logit matters. Lower ones together get under 1% of the probability.
    fn depth_that_matters(&self, ir: &Ir, op: OpId) -> Option<f32> {
        let tfl::Softmax { input, beta } =
            ir.get(op).filter(|softmax: &tfl::Softmax| softmax.beta > 0.0)?;
        let length = ir.ty(input).shape()?.dims().ok()?.last()?.get().unwrap_or(512).max(8);
        Some((100.0 * length as f32).ln() / beta)
    }

    fn has_fast_floats(&self, ir: &Ir) -> bool {
        cost::has_fast_floats(ir)
    }

    fn cost(&self, ir: &Ir, op: OpId, work: Work) -> f64 {
        cost::of_op(ir, op, work)
    }

    fn cast_cost(&self, ir: &Ir, elements: usize) -> f64 {
        cost::of_cast(ir, elements)
    }

    fn slowdown(&self, float: &Ir, quantized: &Ir) -> Option<f64> {
        cost::slowdown(float, quantized)
    }

    fn is_cast(&self, ir: &Ir, op: OpId) -> bool {
        ir.is::<tfl::Quantize>(op) || ir.is::<tfl::Dequantize>(op)
    }

    fn cast(&self, input: Value, to: Type) -> OpState {
        let mut state = match to.quantization() {
            Some(_) => OpState::of(tfl::Quantize { input }),
            None => OpState::of(tfl::Dequantize { input }),
        };
        state.result_types.push(to);
        state
    }

    fn constant(&self, stored: Tensor, ty: Type) -> OpState {
        match ty.quantization() {
            Some(_) => OpState::of(tfl::PseudoQconst {
                qtype: ty,
                value: Attr::Dense(Dense::from(stored)),
            })
            .returning(&[ty]),
            None => (tfl::DIALECT.constant)(stored.into()),
        }
    }

    fn widen_ports(&self, ir: &mut Ir, is_wanted: [bool; 2]) {
        ports::widen(ir, is_wanted);
    }

    fn prepare(&self, ir: &mut Ir, layers: &Layers) -> Result<(), Diagnostics> {
        composites::inline(ir, layers);
        clamps::fuse(ir, layers);
        let families = [
            weights::RULES,
            hadamard::RULES,
            attention::RULES,
            normalization::RULES,
            features::RULES,
            expansions::RULES,
            roots::RULES,
            // These come last, since the expansions make some long sums.
            long_sums::RULES,
        ];
        rewrite(ir, layers, &families.concat())
    }

    fn adapt(
        &self,
        ir: &mut Ir,
        layers: &Layers,
        range: RangeOf,
    ) -> Result<Vec<(Value, Range)>, Diagnostics> {
        exempt::mark(ir, layers, range);
        let added = std::cell::RefCell::new(attention::moderate_masks(ir, layers, range));
        added.borrow_mut().extend(pooling::padded_ranges(ir, range));
        let rules: [Rule; 6] = [
            &|rw, scheme| roots::root_by_logarithm(rw, scheme, range, &mut added.borrow_mut()),
            &|rw, scheme| roots::narrow_table(rw, scheme, range, &mut added.borrow_mut()),
            &|rw, scheme| roots::divide_by_positive(rw, scheme, range, &mut added.borrow_mut()),
            &|rw, scheme| long_softmax::spell_out(rw, scheme, range, &mut added.borrow_mut()),
            &|rw, _| normalization::drop_negligible_epsilon(rw, range),
            &|rw, scheme| expansions::cast_small_integers(rw, scheme, range),
        ];
        rewrite(ir, layers, &rules)?;
        Ok(added.into_inner())
    }

    fn finish(&self, ir: &mut Ir) {
        for op in ir.walk(ir.root()) {
            ir.attrs_mut(op).remove(exempt::MARK);
            ir.attrs_mut(op).remove(hadamard::MARK);
            lstm::store_parameters(ir, op);
            let bits =
                |at: usize| Some(ir.ty(*ir.operands(op).get(at)?).quantization()?.storage.bits);
            match (Opcode::of(ir, op), bits(0), bits(1)) {
                // Files default to a kernel that takes only powers of two as scales.
                (Some(Opcode::Add | Opcode::Sub), Some(16), _) => {
                    ir.attrs_mut(op).set("pot_scale_int16", false)
                }
                (
                    Some(Opcode::FullyConnected | Opcode::UnidirectionalSequenceLstm),
                    None,
                    Some(_),
                ) => {
                    ir.attrs_mut(op).set("asymmetric_quantize_inputs", true);
                }
                _ => {}
            }
        }
    }
}

/// What every rule needs.
mod prelude {
    pub(super) use tensorkiln_ir::rewrite::{Declined, Matched, Rewriter};
    pub(super) use tensorkiln_ir::tensor::{DType, Dim};
    pub(super) use tensorkiln_ir::{Ir, Op, Value, ops, require};
    pub(super) use tensorkiln_quantize::Scheme;
    pub(super) use tensorkiln_tfl::builtin::Opcode;
    pub(super) use tensorkiln_tfl::{self as tfl, Activation, Movement, build};

    pub(super) type Replaced = Result<Value, Declined>;

    /// The root, which must be a `T` that gives floats and is to run on integers.
    pub(super) fn integer_root<T: Op>(rw: &Rewriter, scheme: Scheme) -> Result<T, Declined> {
        require!(
            scheme.activation_bits().is_some() && rw.ty(rw.output()).dtype() == Some(DType::F32)
        );
        rw.get(rw.root()).matched()
    }

    /// Adds the op that takes the root's place.
    pub(super) fn finish(rw: &mut Rewriter, op: impl Op) -> Replaced {
        Ok(rw.add_typed(op, rw.ty(rw.output())))
    }

    /// The number that `value` is, if it is a constant of one element.
    pub(super) fn number(ir: &Ir, value: Value) -> Option<f64> {
        ir.constant(value).filter(|constant| constant.len() == 1)?.uniform_value()
    }
}
