//! Gives a program the weights that were quantized for another one. A decoder is calibrated on its plain forward
//! pass, and its prefill and decode signatures then store just those integers.

use rustc_hash::FxHashMap;
use tensorkiln_ir::dialects::quant::Uniform;
use tensorkiln_ir::tensor::{Contents, Identity, Tensor};
use tensorkiln_ir::{Ir, OpId};

use crate::layers::{Raises, computing_ops};
use crate::{Backend, Layers, Quantized, WeightFormat};

/// What has been worked out for some weights, by what they were in floats.
#[derive(Clone, Default)]
pub(crate) struct Choices {
    /// By format and axis of the channels: the type, and the weights after rounding against samples has moved them.
    pub(crate) types: FxHashMap<(Identity, WeightFormat, Option<usize>), (Uniform, Option<Tensor>)>,
    /// The corrected form of each bias beside them.
    pub(crate) biases: FxHashMap<(Identity, Contents), Vec<f64>>,
}

/// The weights of `op`, and whether it only looks them up.
fn weights_of(ir: &Ir, backend: &dyn Backend, op: OpId) -> Option<(Identity, bool)> {
    let roles = *backend.weights(ir, op).first()?;
    Some((ir.constant(ir.operands(op)[roles.operand])?.identity(), roles.input.is_none()))
}

impl Quantized {
    /// What gives each of the `layers` of `ir` the scheme that its weights have here.
    pub(crate) fn raises_for(&self, ir: &Ir, backend: &dyn Backend, layers: &Layers) -> Raises {
        let own =
            |op| Some((weights_of(&self.exact, backend, op)?, self.layers.scheme(&self.exact, op)));
        let schemes = FxHashMap::from_iter(computing_ops(&self.exact).into_iter().filter_map(own));
        let raise = |op| {
            let scheme = *schemes.get(&weights_of(ir, backend, op)?)?;
            Some((layers.all[layers.position(ir, op)?].name.clone(), scheme))
        };
        computing_ops(ir).into_iter().filter_map(raise).collect()
    }
}
