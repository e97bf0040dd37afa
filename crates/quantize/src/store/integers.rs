//! Stores the weights and the bias of a layer that computes in integers. Scales are coarsened where the kernel
//! could otherwise overflow.

use tensorkiln_ir::dialects::quant::{Mapping, Mappings, Storage, Uniform};
use tensorkiln_ir::tensor::{Binary, Tensor, Term, Unary};
use tensorkiln_ir::{OpId, Type, Use, Value};

use super::{MAX_RESCALING, Store};
use crate::ties::Width;
use crate::weights::Runs;
use crate::{Granularity, Range, Result, WeightFormat, Weights};

/// Kernels take no lower ratio of the scale of a product to that of their result.
const MIN_RESCALING: f64 = 1e-9;
/// Half of what an `i32` holds, which leaves a bias room for the products that are added to it.
const MAX_BIAS: f64 = (1 << 30) as f64;

impl Store<'_> {
    /// Stores the weights, the bias and the result of an op whose input is integers already.
    pub(super) fn integer_layer(
        &mut self,
        op: OpId,
        roles: Weights,
        width: Width,
        format: WeightFormat,
    ) -> Result<()> {
        let operands = self.ir.operands(op).to_vec();
        let result = self.ir.result(op);
        let input_scale = roles.input.map_or(1.0, |at| self.scale(operands[at]));
        let weights = self.ir.constant(operands[roles.operand]).cloned();
        let uniform = match &weights {
            Some(weights) => self.weight_type(op, weights, roles, width, format)?,
            None => self.computed_weight_type(operands[roles.operand])?,
        };
        let mut mappings = Vec::from_iter(uniform.mappings.iter());
        if let Some(weights) = &weights
            && self.plan.backend.may_overflow(self.ir, op, width.bits)
        {
            avoid_accumulator_overflow(&mut mappings, weights, roles, width)?;
        }
        let coarsest = mappings.iter().map(|mapping| mapping.scale).fold(0.0, f64::max);
        let element = self.element(result, width, input_scale * coarsest / MAX_RESCALING)?;
        self.ir.set_type(result, self.ir.ty(result).with_element(element));

        let bias =
            roles.bias.and_then(|at| Some((at, self.ir.constant(operands[at])?.to_vec::<f64>())));
        let magnitude = |channel: usize, count: usize| {
            let biases =
                bias.iter().flat_map(|(_, biases)| biases.iter().skip(channel).step_by(count));
            biases.fold(0.0, |most: f64, bias| most.max(bias.abs()))
        };
        let count = mappings.len();
        let least = self.scale(result) * MIN_RESCALING;
        for (channel, Mapping { scale, .. }) in mappings.iter_mut().enumerate() {
            *scale = f64::from(
                scale.max(least.max(magnitude(channel, count) / MAX_BIAS) / input_scale) as f32,
            );
        }
        let uniform = Uniform { mappings: mappings.into_iter().collect(), ..uniform };
        let product =
            |mapping: Mapping| Mapping::symmetric(f64::from((mapping.scale * input_scale) as f32));
        let mappings = Mappings::from_iter(uniform.mappings.iter().map(product));
        let axis = uniform.axis.map(|_| 0);
        let element = Type::dialect(uniform);
        let corrected =
            weights.and_then(|weights| self.corrected_bias(op, &weights, element, roles));
        self.convert_operand(Use::new(op, roles.operand), element)?;

        let Some((at, biases)) = bias else { return Ok(()) };
        let biases = corrected.unwrap_or(biases);
        // Kernels for 16-bit activations accumulate in 64 bits.
        let storage = Storage::full(width.bits * 4, true);
        let steps = biases
            .iter()
            .zip(mappings.iter().cycle())
            .map(|(bias, mapping)| (bias / mapping.scale).round() as i64);
        let stored = Tensor::vector(storage.dtype(), steps.collect());
        let uniform = Uniform { axis, mappings, ..Uniform::new(storage, Mapping::symmetric(1.0)) };
        self.set_bias(Use::new(op, at), stored, Type::dialect(uniform));
        Ok(())
    }

    /// The symmetric type for weights that the program computes.
    fn computed_weight_type(&mut self, weights: Value) -> Result<Uniform> {
        let storage = Storage::full(8, true);
        let element = self.element(weights, Width { bits: 8, is_symmetric: true }, 0.0)?;
        let own = element.quantization().map(Uniform::mapping).filter(|own| own.zero_point == 0);
        let range = self.plan.groups.range(weights).unwrap_or(Range { low: 0.0, high: 0.0 });
        Ok(Uniform::new(storage, own.unwrap_or(range.mapping(storage, true, 0.0))))
    }

    /// The type for constant `weights`: the one that the model declared if they lie on its grid, or else a new one.
    fn weight_type(
        &mut self,
        op: OpId,
        weights: &Tensor,
        roles: Weights,
        width: Width,
        format: WeightFormat,
    ) -> Result<Uniform> {
        let granularity = if format.granularity == Granularity::Tensor {
            format.granularity
        } else {
            Granularity::Channel
        };
        let runs = Runs::of(weights, roles.axis, granularity)?;
        let narrow = WeightFormat { bits: 4, granularity, ..format };
        let takes_nibbles =
            self.plan.backend.weight_format(self.ir, op, width.bits, narrow) == Some(narrow);
        let declared = self.declared.nibble_formats(weights.sizes());
        if takes_nibbles
            && declared.iter().any(|own| own.granularity == Granularity::Channel)
            && let Some(exact) =
                runs.recover(&self.declared.scales).and_then(|exact| as_nibbles(exact, weights))
        {
            return Ok(exact);
        }
        if !self.declared.scales.is_empty() && format.bits == 8 {
            match runs.recover(&self.declared.scales) {
                Some(exact) => return Ok(exact),
                None => self.regridded.push(self.name_of(op)),
            }
        }
        let chosen =
            self.choose_weight_type(op, roles, weights, WeightFormat { granularity, ..format })?;
        Ok(if self.plan.is_lossless {
            runs.recover_some(&self.declared.scales, chosen)
        } else {
            chosen
        })
    }
}

/// Coarsens the scale of each channel whose accumulator could overflow on some input.
fn avoid_accumulator_overflow(
    mappings: &mut [Mapping],
    weights: &Tensor,
    roles: Weights,
    width: Width,
) -> Result<()> {
    let others =
        Vec::from_iter((0..weights.sizes().len()).filter(|&axis| Some(axis) != roles.axis));
    let sums =
        Term::from(weights.clone()).unary(Unary::Abs)?.reduce(Binary::Add, &others, false)?;
    let count = mappings.len();
    for (channel, sum) in sums.tensor()?.to_vec::<f64>().into_iter().enumerate() {
        // Rounding can at most double a weight, but over so many it evens out.
        let least = sum * f64::from(1_u32 << width.bits) / MAX_BIAS;
        let mapping = &mut mappings[channel % count];
        mapping.scale = mapping.scale.max(least);
    }
    Ok(())
}

/// The same mappings in 4 bits, if the integers of `weights` need no more.
fn as_nibbles(exact: Uniform, weights: &Tensor) -> Option<Uniform> {
    let storage = Storage::full(4, true);
    let stored = Type::dialect(exact.clone()).quantize(weights.clone().into()).ok()?;
    let range = storage.range.0..=storage.range.1;
    let fits = stored.tensor().ok()?.to_vec::<i64>().iter().all(|steps| range.contains(steps));
    fits.then_some(Uniform { storage, ..exact })
}
