//! Gives a program the weights that were quantized for another one. A decoder is calibrated on its plain forward
//! pass, and its prefill and decode signatures then store just those integers.

use rustc_hash::FxHashMap;
use tensorkiln_ir::Ir;
use tensorkiln_ir::dialects::quant::Uniform;
use tensorkiln_ir::tensor::{Contents, Identity, Tensor};

use crate::layers::{Layer, Raises};
use crate::program::{computing_ops, constant_operand};
use crate::{Backend, Layers, Scheme, WeightFormat};

/// What has been worked out for some weights, by what they were in floats.
#[derive(Clone, Default)]
pub(crate) struct WeightChoices {
    pub(crate) schemes: FxHashMap<WeightUse, Scheme>,
    /// The type of the weights, for each format and channel axis.
    pub(crate) types: FxHashMap<(Identity, WeightFormat, Option<usize>), Chosen>,
    /// The corrected biases, by their weights and their float values.
    pub(crate) biases: FxHashMap<(Identity, Contents), Vec<f64>>,
}

/// A type, with the weights as rounding against samples has moved them, if it has.
type Chosen = (Uniform, Option<Tensor>);

/// Some weights, and whether an op only looks them up.
pub(crate) type WeightUse = (Identity, bool);

/// Each of the `layers` that has weights, with those.
fn readers<'a>(ir: &Ir, backend: &dyn Backend, layers: &'a Layers) -> Vec<(WeightUse, &'a Layer)> {
    let reader = |op| {
        let roles = *backend.weights(ir, op).first()?;
        let weights = constant_operand(ir, op, roles.operand)?;
        Some(((weights.identity(), roles.input.is_none()), &layers.all[layers.position(ir, op)?]))
    };
    computing_ops(ir).into_iter().filter_map(reader).collect()
}

/// The scheme of each weight of `ir`, which no back end has rewritten yet.
pub(crate) fn schemes(
    ir: &Ir,
    backend: &dyn Backend,
    layers: &Layers,
) -> FxHashMap<WeightUse, Scheme> {
    readers(ir, backend, layers).into_iter().map(|(used, layer)| (used, layer.scheme)).collect()
}

impl WeightChoices {
    /// What gives each of the `layers` of `ir` the scheme that its weights have here.
    pub(crate) fn raises(&self, ir: &Ir, backend: &dyn Backend, layers: &Layers) -> Raises {
        let raise =
            |(used, layer): (_, &Layer)| Some((layer.name.clone(), *self.schemes.get(&used)?));
        readers(ir, backend, layers).into_iter().filter_map(raise).collect()
    }
}
