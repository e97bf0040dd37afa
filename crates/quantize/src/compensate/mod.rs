//! Sequential error-compensating rounding of weights. Each layer is rounded against the inputs that it gets from the
//! layers before it, which are already rounded.

mod lockstep;
mod rounding;
pub(crate) mod tables;

use rustc_hash::FxHashMap;
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::dialects::quant::Uniform;
use tensorkiln_ir::tensor::{Dim, Identity, Tensor, Term};
use tensorkiln_ir::{Ir, OpId, Type, Use, Value};

use crate::program::{channel_count, has_state, replace_constant, tensor_name};
use crate::weights::Runs;
use crate::{Layers, Quantizer, Result, WeightFormat, Weights};
use lockstep::Lockstep;
use rounding::{MAX_BAND, Moments};

pub(crate) struct Compensator<'a> {
    quantizer: &'a Quantizer<'a>,
    /// The float program, with the weights that are done on their grids.
    ir: Ir,
    /// The function that is being run.
    running: Option<(OpId, Lockstep)>,
    /// The second moments of the last input, which several layers may share.
    moments: Option<(Value, Moments)>,
    /// The embedding tables. Each holds the dense layer that shares its weights, if there is one, until it has been
    /// rounded for that layer.
    tables: FxHashMap<Identity, Option<(OpId, Weights)>>,
    done: FxHashMap<(Identity, WeightFormat), (Uniform, Tensor)>,
    /// The layers that have too few samples.
    pub(crate) starved: Vec<String>,
}

/// Whether weights in `format` are worth rounding against samples. In 8 bits the activations' noise hides the gain.
fn is_wanted(format: WeightFormat) -> bool {
    format.bits < 8 || format.method.needs_samples()
}

/// Whether any layer has weights that are worth rounding against samples.
pub(crate) fn is_needed(layers: &Layers) -> bool {
    layers.all.iter().filter_map(|layer| layer.scheme.format()).any(is_wanted)
}

impl<'a> Compensator<'a> {
    /// `None` if no layer wants one, or if calls depend on each other and so cannot run side by side.
    pub(crate) fn new(quantizer: &'a Quantizer<'a>, ir: &Ir, layers: &Layers) -> Option<Self> {
        (is_needed(layers) && !has_state(ir)).then_some(())?;
        let tables = tables::with_products(ir, quantizer.backend, layers);

        Some(Self {
            quantizer,
            ir: ir.clone(),
            running: None,
            moments: None,
            tables,
            done: FxHashMap::default(),
            starved: Vec::new(),
        })
    }

    /// The type for the `weights` of `op`, and floats that it holds exactly. `None` leaves them to plain rounding.
    /// Ops must come in their order.
    pub(crate) fn round(
        &mut self,
        op: OpId,
        roles: Weights,
        weights: &Tensor,
        format: WeightFormat,
    ) -> Result<Option<(Uniform, Tensor)>> {
        let key = (weights.identity(), format);
        if !self.done.contains_key(&key) && is_wanted(format) {
            let fitted = match self.tables.get_mut(&key.0).map(Option::take) {
                None => self.fit(op, roles, weights, format)?,
                Some(None) => None,
                Some(Some((reader, roles))) => {
                    self.moments = None;
                    let fitted = self.fit(reader, roles, weights, format)?;
                    // The samples have run ahead to the reader, and must start again.
                    self.running = None;
                    self.moments = None;
                    fitted
                }
            };
            self.done.extend(fitted.map(|fitted| (key.clone(), fitted)));
        }
        let Some((uniform, floats)) = self.done.get(&key).cloned() else { return Ok(None) };
        replace_constant(
            &mut self.ir,
            self.quantizer.backend,
            Use::new(op, roles.operand),
            floats.clone(),
        );
        Ok(Some((uniform, floats)))
    }

    /// The taps of a convolution count as rows of their own, so only correlations between channels are used.
    fn fit(
        &mut self,
        op: OpId,
        roles: Weights,
        weights: &Tensor,
        format: WeightFormat,
    ) -> Result<Option<(Uniform, Tensor)>> {
        let (Some(input), Some(0), &[_, .., depth]) = (roles.input, roles.axis, weights.sizes())
        else {
            return Ok(None);
        };
        let input = self.ir.operands(op)[input];
        // A dense layer may flatten its input.
        let has_rows = weights.sizes().len() == 2 || channel_count(&self.ir, input) == Some(depth);
        let is_table = self.tables.contains_key(&weights.identity());
        if !has_rows
            || !roles.is_dense
            || weights.is_empty()
            || !self.measure(op, input, depth, is_table)?
        {
            return Ok(None);
        }
        let Some((_, moments)) = &self.moments else { return Ok(None) };
        let runs = Runs::of(weights, roles.axis, format.granularity)?;
        let Some(uniform) = runs.choose(format, &moments.powers) else { return Ok(None) };
        let matrix = Term::from(weights.clone()).reshape(&[Dim::UNKNOWN, Dim::new(depth)])?;
        let stored = moments.round(&matrix, &uniform)?;
        let stored = Tensor::from_bytes(
            uniform.storage.dtype(),
            weights.sizes(),
            bytemuck::cast_vec(stored).into(),
        )?;
        let floats = Type::dialect(uniform.clone()).dequantize(stored.spilled().into())?;
        Ok(Some((uniform, floats.tensor()?.clone())))
    }

    /// Runs the samples up to `op`, and says whether the moments of its `input` could be taken.
    fn measure(&mut self, op: OpId, input: Value, depth: usize, is_table: bool) -> Result<bool> {
        let ir = &self.ir;
        let Some(function) = ir.parent_op(op).filter(|&parent| ir.is::<Func>(parent)) else {
            return Ok(false);
        };
        let Some(body) = ir.body(function) else { return Ok(false) };
        if self
            .moments
            .as_ref()
            .is_some_and(|(value, moments)| *value == input && moments.powers.len() == depth)
        {
            return Ok(true);
        }
        let (_, lockstep) = match &mut self.running {
            Some(running) if running.0 == function => running,
            other => {
                let mut samples = self.quantizer.fitting_samples(ir);
                samples.retain(|sample| ir.symbol(function) == Some(sample.function));
                other.insert((function, Lockstep::start(ir, body, &samples)?))
            }
        };
        lockstep.run_until(ir, self.quantizer.backend, op)?;
        let Some(inputs) = lockstep.tensors(input) else { return Ok(false) };
        if inputs.iter().map(|input| input.len() / depth).sum::<usize>() < depth.min(MAX_BAND) {
            self.starved.push(tensor_name(ir, ir.result(op)));
            return Ok(false);
        }
        self.moments = Some((input, Moments::of(&inputs, depth, is_table)?));
        Ok(true)
    }
}
