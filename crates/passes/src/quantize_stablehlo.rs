//! The quantizer's backend for StableHLO.
//!
//! The specification lets almost any op take quantized types, but for most that only means computing on floats
//! and rounding again. So integers are for the products, and for the cheap ops that lie between two of those.

use hlo::layers::Layer;
use hlo::quantized::{self, Bounds};
use rustc_hash::FxHashSet;
use tensorkiln_ir::dialects::quant::Scaling;
use tensorkiln_ir::dialects::shape::ShapeOf;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Diagnostics, Ir, Op, OpId, OpState, Traits, Type, Value};
use tensorkiln_quantize::{
    Backend, Channels, Granularity, Layers, OutputKind, Range, RangeOf, Scheme, WeightFormat,
    Weights,
};
use tensorkiln_stablehlo as hlo;

/// StableHLO with [fused layers](hlo::layers), as a [`Backend`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Stablehlo;

/// The attribute of an op that is to pass integers from one product to another.
const BETWEEN_PRODUCTS: &str = "quant.between_products";

fn is_product(ir: &Ir, op: OpId) -> bool {
    ir.is::<Layer>(op) || ir.def(op).declares_attr("precision_config")
}

/// How an op that is no product computes on integers, if that is cheap.
fn cheap_kernel(ir: &Ir, op: OpId) -> Option<Scaling> {
    let picks = quantized::keeps_scale(ir, op)
        || [hlo::Maximum::def(), hlo::Minimum::def(), hlo::DynamicBroadcastInDim::def()]
            .contains(&ir.def(op));
    let adds =
        ir.is::<hlo::Add>(op) && !ir.operands(op).iter().any(|&operand| is_fixed(ir, operand));
    let gives_floats =
        matches!(*ir.results(op), [result] if ir.ty(result).dtype() == Some(DType::F32));
    picks.then_some(Scaling::Selects).or(adds.then_some(Scaling::Sum)).filter(|_| gives_floats)
}

fn is_fixed(ir: &Ir, value: Value) -> bool {
    ir.is_constant(quantized::as_broadcast(ir, value).map_or(value, |(operand, _)| operand))
}

fn sizes(ir: &Ir, value: Value) -> Vec<usize> {
    ir.ty(value).shape().and_then(|shape| shape.sizes()).unwrap_or_default()
}

impl Backend for Stablehlo {
    /// Products and tables have LiteRT's names, so that one recipe serves both.
    fn kind(&self, ir: &Ir, op: OpId) -> String {
        let layer = ir.get::<Layer>(op).map(|layer| (layer.convolution(), layer.channel_axis()));
        match layer {
            Some((None, _)) => "FULLY_CONNECTED",
            Some((_, 1..)) => "DEPTHWISE_CONV_2D",
            Some((Some(conv), _)) if is_transposed(&conv) => "CONV_2D_TRANSPOSE",
            Some((Some(conv), _)) if conv.dimension_numbers.input_spatial_dimensions.len() == 3 => {
                "CONV_3D"
            }
            Some(_) => "CONV_2D",
            None if ir.is::<hlo::DotGeneral>(op) => "BATCH_MATMUL",
            None if !self.weights(ir, op).is_empty() => "EMBEDDING_LOOKUP",
            None => ir.def(op).short_name(),
        }
        .to_uppercase()
    }

    fn refusal(&self, scheme: Scheme) -> Option<&'static str> {
        match scheme {
            Scheme::Weights { format, is_hybrid: true, .. } if !has_blocks(format) => Some(
                "StableHLO's types have no scales that are found as the model runs; use weight-int8 or int8",
            ),
            Scheme::Integer { bits, format, .. } if bits != 8 || format.bits != 8 => Some(
                "StableHLO multiplies only integers of one width; use int8, with `min_snr` for more precision",
            ),
            Scheme::Integer { format, .. } if !format.is_symmetric => Some(
                "StableHLO multiplies only by weights whose zero point is 0; make them symmetric",
            ),
            _ => None,
        }
    }

    fn is_candidate(&self, ir: &Ir, op: OpId) -> bool {
        is_product(ir, op) || ir.attrs(op).contains(BETWEEN_PRODUCTS)
    }

    fn kernel(&self, ir: &Ir, op: OpId, _: u32) -> Result<Scaling, &'static str> {
        if !is_product(ir, op) {
            return cheap_kernel(ir, op).ok_or("it has no cheap form on integers");
        }
        match self.weights(ir, op).is_empty() {
            true => Err(
                "its weights or its padding are computed, or its types or its algorithm are unusual",
            ),
            false => Ok(Scaling::Product),
        }
    }

    fn reads_elements(&self, ir: &Ir, op: OpId) -> bool {
        !ir.is::<hlo::GetDimensionSize>(op) && !ir.is::<ShapeOf>(op)
    }

    fn weights(&self, ir: &Ir, op: OpId) -> Vec<Weights> {
        let plain = Weights { operand: 1, axis: None, input: Some(0), bias: None, is_dense: false };
        let is_float = |&value: &Value| ir.ty(value).expressed().dtype() == Some(DType::F32);
        if let Some(layer) = ir.get::<Layer>(op) {
            let is_dense = !layer.convolution().is_some_and(|conv| is_transposed(&conv));
            vec![Weights { axis: Some(layer.channel_axis()), bias: Some(2), is_dense, ..plain }]
        } else if let Some(hlo::DotGeneral { lhs, rhs, algorithm: None, .. }) = ir.get(op) {
            Vec::from_iter([lhs, rhs, ir.result(op)].iter().all(is_float).then_some(plain))
        } else if let Some(hlo::Gather { operand, .. }) = ir.get(op) {
            let is_table =
                ir.is_constant(operand) && is_float(&operand) && sizes(ir, operand).len() > 1;
            Vec::from_iter(is_table.then_some(Weights {
                operand: 0,
                axis: Some(0),
                input: None,
                ..plain
            }))
        } else {
            Vec::new()
        }
    }

    fn kind_of_integers(&self, ir: &Ir, op: OpId) -> Option<OutputKind> {
        let hlo::Convert { operand } = ir.get(op)?;
        ir.ty(operand).dtype()?.is_float().then_some(OutputKind::Magnitudes)
    }

    /// Other weights get a cast, which goes again where the product can do without.
    fn has_hybrid_kernel(&self, ir: &Ir, op: OpId, format: WeightFormat) -> bool {
        let (Granularity::Block(length), &[roles]) =
            (format.granularity, &self.weights(ir, op)[..])
        else {
            return false;
        };
        let sizes = sizes(ir, ir.operands(op)[roles.operand]);
        roles.axis == Some(0) && matches!(sizes[..], [_, columns] if columns.is_multiple_of(length))
    }

    fn channels(&self, ir: &Ir, op: OpId) -> Channels {
        let rank = || ir.ty(ir.result(op)).shape().and_then(|shape| shape.rank());
        let ends_in = |name, entry| {
            ir.attrs(op).get::<hlo::Ints>(name).is_some_and(|list| list.last() == Some(&entry))
        };
        let filler = || quantized::repeated_number(ir, ir.operands(op)[1]);
        let keeps_last_axis =
            || rank().is_some_and(|rank| ends_in("broadcast_dimensions", rank as i64 - 1));
        let spares_last_axis = || ends_in("edge_padding_low", 0) && ends_in("interior_padding", 0);
        let joins_last_axis = |axis: i64| Some(axis as usize + 1) == rank();
        if ir.is::<Layer>(op) {
            Channels::Weighed
        } else if ir.is::<hlo::Add>(op) {
            Channels::Kept(vec![0, 1])
        } else if ir.is::<hlo::Reshape>(op)
            || ir.is::<hlo::DynamicReshape>(op)
            || ir.is::<hlo::DynamicBroadcastInDim>(op) && keeps_last_axis()
            || ir.is::<hlo::Maximum>(op) && filler() == Some(0.0)
            || ir.is::<hlo::Pad>(op) && filler() == Some(0.0) && spares_last_axis()
            || ir.is::<hlo::ReduceWindow>(op)
                && filler() == Some(f64::NEG_INFINITY)
                && pools_within_channels(ir, op)
        {
            Channels::Kept(vec![0])
        } else if ir.is::<hlo::Concatenate>(op)
            && ir.attrs(op).get("dimension").is_some_and(joins_last_axis)
        {
            Channels::Joined
        } else {
            Channels::Mixed
        }
    }

    fn bounds(&self, ir: &Ir, op: OpId) -> Option<Range> {
        let Bounds { low, high } = ir.get::<Layer>(op)?.bounds();
        Some(Range { low: low as f32, high: high as f32 })
    }

    fn is_elementwise(&self, ir: &Ir, op: OpId) -> bool {
        ir.has(op, Traits::ELEMENTWISE)
    }

    fn depth_that_matters(&self, _: &Ir, _: OpId) -> Option<f32> {
        None
    }

    fn is_cast(&self, ir: &Ir, op: OpId) -> bool {
        let widens = |convert: hlo::Convert| {
            ir.constant(convert.operand).is_some_and(|stored| stored.dtype() == DType::F16)
        };
        ir.is::<hlo::UniformQuantize>(op)
            || ir.is::<hlo::UniformDequantize>(op)
            || ir.get(op).is_some_and(widens)
    }

    /// One from `f16` becomes a conversion in [`finish`](Self::finish), which can see its operand's type.
    fn cast(&self, operand: Value, to: Type) -> OpState {
        match to.quantization() {
            Some(_) => OpState::of(hlo::UniformQuantize { operand }),
            None => OpState::of(hlo::UniformDequantize { operand }),
        }
        .returning(&[to])
    }

    fn constant(&self, stored: Tensor, ty: Type) -> OpState {
        quantized::constant(stored, ty)
    }

    /// Marks the cheap ops that take nothing but integers from products, and lead to another.
    fn prepare(&self, ir: &mut Ir, layers: &Layers) -> Result<(), Diagnostics> {
        let mut ops = ir.walk(ir.root());
        ops.retain(|&op| {
            layers.scheme(ir, op).activation_bits().is_some() && self.kernel(ir, op, 8).is_ok()
        });
        let mut fed = FxHashSet::default();
        let mut needed = FxHashSet::default();
        for &op in &ops {
            let is_data = |&&operand: &&Value| {
                ir.ty(operand).dtype() == Some(DType::F32) && !is_fixed(ir, operand)
            };
            let mut data = ir.operands(op).iter().filter(is_data).peekable();
            if is_product(ir, op)
                || data.peek().is_some() && data.all(|operand| fed.contains(operand))
            {
                fed.insert(ir.result(op));
            }
        }
        for op in ops.into_iter().rev() {
            let result = ir.result(op);
            if is_product(ir, op) {
                needed.insert(op);
            } else if fed.contains(&result) && ir.users(result).any(|user| needed.contains(&user)) {
                needed.insert(op);
                ir.attrs_mut(op).set(BETWEEN_PRODUCTS, ());
            }
        }
        Ok(())
    }

    fn adapt(
        &self,
        _: &mut Ir,
        _: &Layers,
        _: RangeOf,
    ) -> Result<Vec<(Value, Range)>, Diagnostics> {
        Ok(Vec::new())
    }

    fn finish(&self, ir: &mut Ir) {
        for op in ir.walk(ir.root()) {
            ir.attrs_mut(op).remove(BETWEEN_PRODUCTS);
            if ir.get(op).is_some_and(|cast: hlo::UniformDequantize| {
                ir.ty(cast.operand).quantization().is_none()
            }) {
                ir.set_def(op, hlo::Convert::def());
            }
        }
    }
}

fn has_blocks(format: WeightFormat) -> bool {
    matches!(format.granularity, Granularity::Block(_))
}

fn is_transposed(conv: &hlo::Convolution) -> bool {
    conv.lhs_dilation.as_ref().is_some_and(|steps| steps.iter().any(|&step| step > 1))
}

/// With as many channels out as in, no stride or dilation moves them either.
fn pools_within_channels(ir: &Ir, op: OpId) -> bool {
    ir.get(op).is_some_and(|pool: hlo::ReduceWindow| {
        pool.window_dimensions.last() == Some(&1)
            && pool.padding.is_none_or(|padding| padding.0.last() == Some(&[0, 0]))
    })
}
