//! Finds the `tf` ops that can be quantized, with the bias and the activation that follow them.

use tensorkiln_ir::OpDef;

use super::prelude::*;
use super::{OPSET, Opset, einsum, lifted_callee, partitioned_call, tidy};
use crate::quantize::spots::{Spot, Spots};

/// Lifts each product with its bias and activation, and each gather from a constant. A call that the opset
/// cannot quantize is not marked as quantizable.
pub static LIFT_SPOTS: Pass = Pass::new(
    "quant-lift-quantizable-spots-as-functions",
    Anchor::Module,
    "Lift each product, with its bias and activation, into a function to be quantized",
    lift_spots,
)
.with_options(&[OPSET]);

/// Lifts each product or gather that has constant weights, and nothing that follows it.
pub static LIFT_WEIGHTED_OPS: Pass = Pass::new(
    "quant-lift-quantizable-spots-as-functions-drq",
    Anchor::Module,
    "Lift each op with constant weights into a function, for quantizing those alone",
    lift_weighted_ops,
)
.with_options(&[OPSET, METHOD, MIN_ELEMENTS]);

const METHOD: PassOption = PassOption::choice(
    "quantization-method",
    "With `weight_only`, batched products and 3D convolutions are marked too",
    &["drq", "weight_only"],
);
const MIN_ELEMENTS: PassOption =
    PassOption::integer("min-num-elements-for-weights", "Ops with fewer weights are not marked");

/// The attribute that numbers those which the op's quantized form takes over.
const ATTR_MAP: &str = "attr_map";

/// A kind of op that has weights.
struct Kind {
    op: fn() -> &'static OpDef,
    /// What the names of lifted functions call it.
    name: &'static str,
    /// The position of its weights.
    weights: usize,
    forwarded: &'static [&'static str],
}

/// A name comes before any that is a part of it, so the first that occurs in a function's name is its kind.
const KINDS: [Kind; 7] = {
    const fn product(
        op: fn() -> &'static OpDef,
        name: &'static str,
        forwarded: &'static [&'static str],
    ) -> Kind {
        Kind { op, name, weights: 1, forwarded }
    }
    [
        product(
            tf::DepthwiseConv2dNative::def,
            "depthwise_conv2d",
            &["strides", "padding", "explicit_paddings", "dilations"],
        ),
        product(
            tf::Conv2D::def,
            "conv2d",
            &["strides", "use_cudnn_on_gpu", "padding", "explicit_paddings", "dilations"],
        ),
        product(tf::Conv3D::def, "conv3d", &["strides", "padding", "dilations"]),
        product(tf::BatchMatMulV2::def, "batch_matmul", &["adj_x", "adj_y"]),
        product(tf::MatMul::def, "matmul", &["transpose_a", "transpose_b"]),
        product(tf::Einsum::def, "einsum", &["equation"]),
        Kind { op: tf::GatherV2::def, name: "gather", weights: 0, forwarded: &["batch_dims"] },
    ]
};

impl Kind {
    fn of(ir: &Ir, op: OpId) -> Option<&'static Self> {
        let is_plain =
            ir.get(op).is_none_or(|sum: tf::Einsum| einsum::is_plain_product(&sum.equation));
        KINDS
            .iter()
            .find(|kind| (kind.op)() == ir.def(op))
            .filter(|_| is_plain && has_channels_last(ir, op))
    }

    /// The kind that a lifted call computes, and its weights.
    fn called_by(ir: &Ir, call: OpId) -> Option<(&'static str, Value)> {
        let callee = lifted_callee(ir, call)?;
        let kind = KINDS.iter().find(|kind| callee.contains(kind.name))?;
        Some((kind.name, *ir.operands(call).get(kind.weights)?))
    }
}

fn has_channels_last(ir: &Ir, op: OpId) -> bool {
    ir.attrs(op)
        .attr("data_format")
        .and_then(Attr::as_str)
        .is_none_or(|format| format.ends_with('C'))
}

struct Finder {
    /// Whether a spot is a single op with constant weights.
    is_for_weights: bool,
}

impl Finder {
    fn single(&self, ir: &Ir, op: OpId) -> Option<Spot> {
        let kind = Kind::of(ir, op)?;
        let has_weights = ir.is_constant(*ir.operands(op).get(kind.weights)?);
        let fits = match kind.name {
            "gather" => has_weights,
            "einsum" => !self.is_for_weights,
            _ => has_weights || !self.is_for_weights,
        };
        fits.then(|| Spot { name: kind.name.to_owned(), inputs: ir.operands(op).to_vec() })
    }

    fn product(&self, ir: &Ir, value: Value) -> Option<Spot> {
        self.single(ir, ir.defining_op(value)?).filter(|spot| spot.name != "gather")
    }

    fn biased(&self, ir: &Ir, op: OpId) -> Option<Spot> {
        let tf::BiasAdd { value, bias, .. } = ir.get(op)?;
        let Spot { name, inputs } = self.product(ir, value)?;
        (name == "conv3d" || has_channels_last(ir, op)).then(|| Spot {
            name: format!("{name}_with_bias"),
            inputs: [inputs, vec![bias]].concat(),
        })
    }

    fn reshaped_and_biased(&self, ir: &Ir, op: OpId) -> Option<Spot> {
        let tf::BiasAdd { value, bias, .. } = ir.get(op).filter(|_| has_channels_last(ir, op))?;
        let tf::Reshape { tensor, shape } = ir.producer(value)?;
        let tf::MatMul { a, b, .. } = ir.producer(tensor)?;
        Some(Spot {
            name: "matmul_with_reshape_and_bias".to_owned(),
            inputs: vec![a, b, bias, shape],
        })
    }

    fn activated(&self, ir: &Ir, op: OpId) -> Option<Spot> {
        let x = *ir.operands(op).first().filter(|_| ir.is_any(op, ops![tf::Relu, tf::Relu6]))?;
        let biased = self.biased(ir, ir.defining_op(x)?).map(|spot| (spot, "and"));
        let (spot, joint) = biased.or_else(|| Some((self.product(ir, x)?, "with")))?;
        Some(Spot {
            name: format!("{}_{joint}_{}", spot.name, ir.def(op).short_name().to_lowercase()),
            ..spot
        })
    }
}

impl Spots for Finder {
    fn find(&self, ir: &Ir, root: OpId) -> Option<Spot> {
        let fused = [Self::activated, Self::biased, Self::reshaped_and_biased];
        let mut fused = fused.into_iter().filter(|_| !self.is_for_weights);
        fused.find_map(|find| find(self, ir, root)).or_else(|| self.single(ir, root))
    }

    /// An attribute that is absent has its default in the quantized op too, and is not listed.
    fn call(&self, ir: &mut Ir, function: OpId, name: Symbol) -> OpState {
        if let Some((op, kind)) =
            ir.walk(function).into_iter().find_map(|op| Some((op, Kind::of(ir, op)?)))
        {
            let present =
                kind.forwarded.iter().enumerate().filter(|(_, name)| ir.attrs(op).contains(name));
            let entries: Vec<_> =
                present.map(|(number, name)| format!("{number}:{name}")).collect();
            if !entries.is_empty() {
                ir.attrs_mut(op).set(ATTR_MAP, entries.join(","));
            }
        }
        partitioned_call(name)
    }
}

fn lift_spots(ir: &mut Ir, module: OpId, context: &mut Context<'_>) -> PassResult {
    tidy(ir, module)?;
    spots::lift(ir, module, &Finder { is_for_weights: false });
    let opset = Opset::chosen(context).unwrap_or(Opset::Tf);
    let symbols = SymbolTable::of(ir, module);
    for call in ir.walk(module) {
        let Some(callee) = lifted_callee(ir, call).filter(|_| !suits(ir, call, opset)) else {
            continue;
        };
        ir.attrs_mut(call).remove(spots::TRAIT);
        for op in symbols
            .lookup(Symbol::new(callee))
            .map(|function| ir.walk(function))
            .unwrap_or_default()
        {
            ir.attrs_mut(op).remove(ATTR_MAP);
        }
    }
    Ok(())
}

/// Whether `opset` gains by quantizing a lifted call.
fn suits(ir: &Ir, call: OpId, opset: Opset) -> bool {
    if matches!(*ir.results(call), [result] if ir.ty(result).dtype() != Some(DType::F32)) {
        return false;
    }
    let Some((kind, weights)) = Kind::called_by(ir, call) else { return true };
    let input = ir.ty(ir.operands(call)[0]).shape().and_then(|shape| shape.dims().ok());
    let uncast = annotations::source(ir, weights).and_then(|source| ir.producer(source));
    let is_constant = ir.is_constant(uncast.map_or(weights, |annotations::Quantize { arg }| arg));
    match (opset, kind) {
        (Opset::Tf, _) => true,
        (Opset::UniformQuantized, _) => kind != "gather",
        (Opset::Xla, "depthwise_conv2d") => false,
        // XLA needs the number of groups, and of batch axes.
        (Opset::Xla, "conv2d" | "conv3d") => {
            is_constant && input.and_then(<[_]>::last).is_some_and(|dim| dim.is_known())
        }
        (Opset::Xla, "batch_matmul") => is_constant && input.is_some(),
        (Opset::Xla, _) => is_constant,
    }
}

fn lift_weighted_ops(ir: &mut Ir, module: OpId, context: &mut Context<'_>) -> PassResult {
    tidy(ir, module)?;
    spots::lift(ir, module, &Finder { is_for_weights: true });
    let least = context.options.integer(MIN_ELEMENTS).unwrap_or(0);
    for call in ir.walk(module) {
        let Some((kind, weights)) = Kind::called_by(ir, call) else { continue };
        let has_kernel = match kind {
            "batch_matmul" | "conv3d" => context.options.text(METHOD) == Some("weight_only"),
            "gather" => Opset::chosen(context) != Some(Opset::UniformQuantized),
            _ => true,
        };
        let count = ir.ty(weights).shape().and_then(|shape| shape.element_count());
        if !has_kernel || count.is_some_and(|count| (count as i64) < least) {
            ir.attrs_mut(call).remove(spots::TRAIT);
        }
    }
    Ok(())
}
