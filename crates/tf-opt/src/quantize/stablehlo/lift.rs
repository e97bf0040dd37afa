//! Finds the StableHLO ops that can be quantized, with the bias and the activation that follow them.

use tensorkiln_ir::dialects::shape::ShapeOf;

use super::prelude::*;
use super::{remove_dead_ops, xla_call};
use crate::quantize::spots::{Spot, Spots};

/// Lifts each convolution and `dot_general` with its constant bias and its ReLU or ReLU6, each gather from a
/// constant, and each other addition.
pub static LIFT_SPOTS: Pass = Pass::new(
    "tf-stablehlo-lift-quantizable-spots-as-functions",
    Anchor::Module,
    "Lift each StableHLO product, with its bias and activation, into a function to be quantized",
    |ir, module, _| {
        remove_dead_ops(ir, module)?;
        spots::lift(ir, module, &Finder);
        Ok(())
    },
);

/// How a constant gets the shape of what it is combined with.
#[derive(Clone, Copy, PartialEq)]
enum Broadcasting {
    Same,
    Broadcast,
    /// By a dynamic broadcast to the other operand's `shape.shape_of`.
    Dynamic,
}

/// The constant that `value` broadcasts to the shape of `like`.
fn broadcast_constant(ir: &Ir, value: Value, like: Value) -> Option<(Value, Broadcasting)> {
    let (source, broadcasting) =
        if let Some(hlo::BroadcastInDim { operand, .. }) = ir.producer(value) {
            (operand, Broadcasting::Broadcast)
        } else if let Some(hlo::DynamicBroadcastInDim { operand, output_dimensions, .. }) =
            ir.producer(value)
        {
            ir.producer(output_dimensions).filter(|shape_of: &ShapeOf| shape_of.arg == like)?;
            (operand, Broadcasting::Dynamic)
        } else {
            (value, Broadcasting::Same)
        };
    ir.producer(source).map(|_: hlo::Constant| (source, broadcasting))
}

/// A product, and what has been added to it.
struct Fusion {
    product: &'static str,
    bias: Option<Broadcasting>,
    inputs: Vec<Value>,
}

impl Fusion {
    fn product(ir: &Ir, op: OpId) -> Option<Self> {
        let product = if ir.is::<hlo::Convolution>(op) {
            "conv"
        } else {
            ir.is::<hlo::DotGeneral>(op).then_some("dot_general")?
        };
        Some(Self { product, bias: None, inputs: ir.operands(op).to_vec() })
    }

    fn of(ir: &Ir, op: OpId) -> Option<Self> {
        let Some(hlo::Add { lhs, rhs }) = ir.get(op) else { return Self::product(ir, op) };
        let mut fusion = Self::product(ir, ir.defining_op(lhs)?)?;
        let (bias, broadcasting) = broadcast_constant(ir, rhs, lhs)?;
        fusion.inputs.push(bias);
        Some(Self { bias: Some(broadcasting), ..fusion })
    }

    fn spot(self, activation: Option<&str>, is_dynamic: bool) -> Spot {
        let bias = self.bias.map(|broadcasting| {
            if broadcasting == Broadcasting::Same { "bias_same_shape" } else { "bias" }
        });
        let parts = bias.into_iter().chain(activation).collect::<Vec<_>>().join("_and_");
        let joint = if parts.is_empty() { "" } else { "_with_" };
        let suffix =
            if is_dynamic || self.bias == Some(Broadcasting::Dynamic) { "_dynamic" } else { "" };
        Spot { name: format!("{}{joint}{parts}{suffix}", self.product), inputs: self.inputs }
    }
}

fn is_number(ir: &Ir, value: Value, number: f64) -> bool {
    ir.is_constant(value)
        && hlo::quantized::repeated_number(ir, value).map(f64::to_bits) == Some(number.to_bits())
}

fn with_relu(ir: &Ir, root: OpId) -> Option<Spot> {
    let hlo::Maximum { lhs, rhs } = ir.get(root)?;
    let fusion = Fusion::of(ir, ir.defining_op(lhs)?)?;
    let (zero, broadcasting) = broadcast_constant(ir, rhs, lhs)?;
    let is_dynamic = broadcasting == Broadcasting::Dynamic;
    let agrees = fusion.bias.is_none_or(|bias| (bias == Broadcasting::Dynamic) == is_dynamic);
    (is_number(ir, zero, 0.0) && broadcasting != Broadcasting::Broadcast && agrees)
        .then(|| fusion.spot(Some("relu"), is_dynamic))
}

fn with_relu6(ir: &Ir, root: OpId) -> Option<Spot> {
    let hlo::Clamp { min, operand, max } = ir.get(root)?;
    let fusion = Fusion::of(ir, ir.defining_op(operand)?)?;
    // TensorFlow has no function of that name.
    let is_known = (fusion.product, fusion.bias) != ("conv", Some(Broadcasting::Same));
    (is_known && is_number(ir, min, 0.0) && is_number(ir, max, 6.0))
        .then(|| fusion.spot(Some("relu6"), false))
}

fn single(ir: &Ir, root: OpId) -> Option<Spot> {
    let is_in_body = || ir.parent_op(root).is_some_and(|outer| ir.def(outer).is_in(&hlo::DIALECT));
    let fits = match ir.get(root) {
        Some(hlo::Gather { operand, .. }) => ir.producer::<hlo::Constant>(operand).is_some(),
        None => ir.is::<hlo::Add>(root) && !is_in_body(),
    };
    fits.then(|| Spot {
        name: ir.def(root).short_name().to_owned(),
        inputs: ir.operands(root).to_vec(),
    })
}

struct Finder;

impl Spots for Finder {
    fn find(&self, ir: &Ir, root: OpId) -> Option<Spot> {
        let plain = |ir: &Ir, root| Some(Fusion::of(ir, root)?.spot(None, false));
        [with_relu, with_relu6, plain, single].into_iter().find_map(|find| find(ir, root))
    }

    fn call(&self, ir: &mut Ir, function: OpId, name: Symbol) -> OpState {
        let mut call = xla_call(ir, function, name, &["CPU"]);
        // Serializing renames the function, and its name says what it does.
        call.attrs.set("_original_entry_function", name.as_str().to_owned());
        call
    }
}
