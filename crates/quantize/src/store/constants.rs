//! Quantizes weights, biases and other constants, with bias correction (Nagel et al., 2019).

use tensorkiln_ir::dialects::quant::{Mapping, Mappings, Storage, Uniform};
use tensorkiln_ir::tensor::{Binary, DType, Tensor, Term, Unary};
use tensorkiln_ir::{At, Ir, Location, OpId, Type, Use};

use super::{MAX_RESCALING, Store};
use crate::groups::replace_constant;
use crate::layers::tensor_name;
use crate::ties::Width;
use crate::weights::{Runs, extremes, response, symmetric};
use crate::{Error, Granularity, Range, Result, Scheme, WeightFormat, Weights};

/// Kernels take no lower ratio of the scale of a product to that of their result.
const MIN_RESCALING: f64 = 1e-9;
/// Half of what an `i32` holds, which leaves a bias room for the products that are added to it.
const MAX_BIAS: f64 = (1 << 30) as f64;
/// The op that widens a smaller constant takes more room than `f16` saves.
const MIN_HALVED: usize = 128;
/// The greatest magnitudes for which `f16` keeps its precision.
const HALF_RANGE: std::ops::Range<f64> = 1e-3..65_000.0;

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
    let fits = stored
        .tensor()
        .ok()?
        .to_vec::<i64>()
        .iter()
        .all(|steps| (storage.range.0..=storage.range.1).contains(steps));
    fits.then_some(Uniform { storage, ..exact })
}

impl Store<'_> {
    /// The type for the `weights` of `op`. Rounding them against the samples moves those of the operand.
    fn choose(
        &mut self,
        op: OpId,
        roles: Weights,
        weights: &Tensor,
        format: WeightFormat,
    ) -> Result<Uniform> {
        let compensator = self.plan.compensator.as_mut();
        let fitted = compensator
            .map(|compensator| compensator.round(op, roles, weights, format))
            .transpose()?;
        let key = (weights.identity(), format, roles.axis);
        let fitted = fitted.flatten().map(|(uniform, moved)| (uniform, Some(moved)));
        let (uniform, moved) = match fitted.or_else(|| self.choices.types.get(&key).cloned()) {
            Some(chosen) => chosen,
            None => {
                let name = || self.ir.location(op).name().unwrap_or_default().to_owned();
                let runs = Runs::of(weights, roles.axis, format.granularity)?;
                (runs.choose(format, &[]).ok_or_else(|| Error::NotFinite(name()))?, None)
            }
        };
        self.choices.types.insert(key, (uniform.clone(), moved.clone()));
        if let Some(moved) = moved {
            replace_constant(self.ir, self.plan.backend, Use::new(op, roles.operand), moved);
        }
        Ok(uniform)
    }

    /// Stores the constants of an op that runs on floats.
    pub(super) fn shrink_constants(
        &mut self,
        op: OpId,
        floats: &[usize],
        roles: &[Weights],
        scheme: Scheme,
    ) -> Result<()> {
        let constant = |ir: &Ir, at: usize| {
            ir.constant(ir.operands(op)[at]).filter(|tensor| !tensor.is_empty()).cloned()
        };
        let (mut format, is_hybrid, min_elements) = match scheme {
            Scheme::Weights { format, is_hybrid, min_elements } => {
                (format, is_hybrid, min_elements)
            }
            Scheme::Integer { format, .. } => {
                (format, self.plan.is_lossless && self.declared.is_dynamic, 0)
            }
            Scheme::Float => return Ok(()),
            Scheme::Half if self.plan.backend.computes_angles(self.ir, op) => return Ok(()),
            Scheme::Half => {
                let is_all_or_none = self.plan.backend.halves_all_or_none(self.ir, op);
                let is_weights = |at: usize| roles.iter().any(|role| role.operand == at);
                let has_weights =
                    roles.iter().any(|role| constant(self.ir, role.operand).is_some());
                let fits = |at: usize, tensor: &Tensor| {
                    let slabs = tensor.unrepeated().slabs();
                    let ends = slabs.iter().flat_map(|slab| extremes(&slab.to_vec()));
                    let magnitude = ends.map(f32::abs).fold(0.0, f32::max);
                    // A bias that must be stored as its weights are follows them, however small it is.
                    if is_all_or_none && has_weights && !is_weights(at) {
                        return f64::from(magnitude) < HALF_RANGE.end;
                    }
                    tensor.len() >= MIN_HALVED && HALF_RANGE.contains(&magnitude.into())
                };
                // One repeated number is a coefficient, whose error would move all elements alike.
                let is_coefficient = |at: usize, tensor: &Tensor| {
                    let is_rounded =
                        |x| DType::F16.float_from_bits(DType::F16.float_to_bits(x)) != x;
                    tensor.is_splat()
                        && tensor.uniform_value().is_some_and(is_rounded)
                        && !is_weights(at)
                        && !is_all_or_none
                };
                let halved: Vec<_> = floats
                    .iter()
                    .filter(|&&at| {
                        constant(self.ir, at)
                            .is_some_and(|tensor| !is_coefficient(at, &tensor) && fits(at, &tensor))
                    })
                    .collect();
                let constants = floats.iter().filter(|&&at| constant(self.ir, at).is_some());
                if halved.len() < constants.count() && is_all_or_none {
                    return Ok(());
                }
                return halved
                    .into_iter()
                    .try_for_each(|&at| self.widen_from(Use::new(op, at), DType::F16.into()));
            }
        };
        let all: Option<Vec<Tensor>> =
            roles.iter().map(|role| constant(self.ir, role.operand)).collect();
        let Some(all) =
            all.filter(|all| all.iter().map(Tensor::len).sum::<usize>() >= min_elements)
        else {
            return Ok(());
        };
        let nibbles = match (roles, &all[..]) {
            ([roles], [weights]) if self.plan.is_lossless => {
                self.declared_nibbles(op, *roles, weights)
            }
            _ => None,
        };
        format = nibbles.as_ref().map_or(format, |(format, _)| *format);
        // Only kernels read blocks.
        let has_blocks = matches!(format.granularity, Granularity::Block(_));
        let mut is_hybrid = is_hybrid || has_blocks;
        if has_blocks && !self.plan.backend.has_hybrid_kernel(self.ir, op, format) {
            format.granularity = Granularity::Channel;
        }
        // A kernel that only looks weights up is as exact as widening them first.
        is_hybrid |= roles.iter().all(|role| role.input.is_none());
        is_hybrid &= self.plan.backend.has_hybrid_kernel(self.ir, op, format);
        for (&roles, weights) in roles.iter().zip(all) {
            let runs = Runs::of(&weights, roles.axis, format.granularity)?;
            let exact = (format.bits == 8 && !self.declared.scales.is_empty())
                .then(|| runs.recover(&self.declared.scales))
                .flatten();
            let multiplies = is_hybrid && roles.input.is_some();
            let exact = exact
                .map(|own| if multiplies { Uniform { storage: symmetric(8), ..own } } else { own });
            let uniform = match exact.or_else(|| Some(nibbles.clone()?.1)) {
                Some(exact) => exact,
                None if self.plan.is_lossless => {
                    // A model that rounds its activations as it runs is to keep doing so.
                    if !multiplies || !runs.had_zero_points(&self.declared.scales) {
                        continue;
                    }
                    self.regridded.push(tensor_name(self.ir, self.ir.result(op)));
                    self.choose(op, roles, &weights, format)?
                }
                None => self.choose(op, roles, &weights, format)?,
            };
            let is_misread = self.plan.backend.misreads(self.ir, op, &uniform);
            let used = Use::new(op, roles.operand);
            let element = Type::dialect(uniform);
            if let Some((at, bias)) = roles.bias.zip(self.float_bias(op, &weights, element, roles))
            {
                let stored = Tensor::vector(DType::F32, bias);
                self.set_bias(Use::new(op, at), stored, DType::F32.into());
            }
            if is_hybrid && !is_misread {
                self.convert_operand(used, element)?
            } else {
                self.widen_from(used, element)?
            }
        }
        Ok(())
    }

    /// The corrected bias of an op that runs on floats, which may be that of the precedent.
    fn float_bias(
        &mut self,
        op: OpId,
        weights: &Tensor,
        element: Type,
        roles: Weights,
    ) -> Option<Vec<f64>> {
        let own = self.ir.constant(self.ir.operands(op)[roles.bias?])?;
        let key = (weights.identity(), own.identity().into());
        let corrected = match self.plan.precedent {
            Some(precedent) => precedent.biases.get(&key).cloned(),
            None => self.corrected_bias(op, weights, element, roles),
        };
        corrected.inspect(|bias| _ = self.choices.biases.insert(key, bias.clone()))
    }

    /// The format of 4 bits in which the model had `weights`, with their type in it.
    fn declared_nibbles(
        &self,
        op: OpId,
        roles: Weights,
        weights: &Tensor,
    ) -> Option<(WeightFormat, Uniform)> {
        self.declared.nibble_formats(weights.sizes()).into_iter().find_map(|format| {
            self.plan.backend.has_hybrid_kernel(self.ir, op, format).then_some(())?;
            Some((
                format,
                Runs::of(weights, roles.axis, format.granularity).ok()?.recover_nibbles()?,
            ))
        })
    }

    /// Stores a constant operand in `element`, and gives it to its op as floats.
    fn widen_from(&mut self, used: Use, element: Type) -> Result<()> {
        self.convert_operand(used, element)?;
        self.convert_operand(used, DType::F32.into())
    }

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
            None => {
                let element = self.element(
                    operands[roles.operand],
                    Width { bits: 8, is_symmetric: true },
                    0.0,
                )?;
                let mapping = element
                    .quantization()
                    .map(|uniform| uniform.mapping())
                    .filter(|mapping| mapping.zero_point == 0);
                let range = self
                    .plan
                    .groups
                    .range(operands[roles.operand])
                    .unwrap_or(Range { low: 0.0, high: 0.0 });
                Uniform::new(
                    Storage::full(8, true),
                    mapping.unwrap_or(range.mapping(Storage::full(8, true), true, 0.0)),
                )
            }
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

    fn set_bias(&mut self, used: Use, stored: Tensor, element: Type) {
        let state =
            self.plan.backend.constant(stored.clone(), Type::tensor(stored.shape(), element));
        let location =
            Location::named(&format!("{};bias", tensor_name(self.ir, self.ir.result(used.user))));
        let added = self.ir.insert(At::Before(used.user), state.located(&location));
        self.ir.set_operand(used, self.ir.result(added));
    }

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
        if takes_nibbles
            && self
                .declared
                .nibble_formats(weights.sizes())
                .iter()
                .any(|own| own.granularity == Granularity::Channel)
            && let Some(exact) =
                runs.recover(&self.declared.scales).and_then(|exact| as_nibbles(exact, weights))
        {
            return Ok(exact);
        }
        if !self.declared.scales.is_empty() && format.bits == 8 {
            match runs.recover(&self.declared.scales) {
                Some(exact) => return Ok(exact),
                None => self.regridded.push(tensor_name(self.ir, self.ir.result(op))),
            }
        }
        let chosen = self.choose(op, roles, weights, WeightFormat { granularity, ..format })?;
        Ok(if self.plan.is_lossless {
            runs.recover_some(&self.declared.scales, chosen)
        } else {
            chosen
        })
    }

    /// Bias correction: cancels the shift in the mean of each output channel that storing the operand in
    /// `element` causes, against the exact `weights`.
    fn corrected_bias(
        &self,
        op: OpId,
        weights: &Tensor,
        element: Type,
        roles: Weights,
    ) -> Option<Vec<f64>> {
        let mut input = self.ir.operands(op)[roles.input?];
        if let Some(cast) = self.ir.defining_op(input).filter(|&producer| {
            !self.plan.means.contains_key(&input) && self.plan.backend.is_cast(self.ir, producer)
        }) {
            input = self.ir.operands(cast)[0];
        }
        let means = self.plan.means.get(&input).filter(|_| roles.is_dense)?;
        let moved = self.ir.constant(self.ir.operands(op)[roles.operand])?.clone();
        let rounded =
            element.quantize(moved.into()).and_then(|stored| element.dequantize(stored)).ok()?;
        let drift = response(&rounded.sub(&weights.clone().into()).ok()?, roles.axis?, means)?;
        let bias = Term::from(self.ir.constant(self.ir.operands(op)[roles.bias?])?.clone());
        Some(bias.sub(&drift).ok()?.tensor().ok()?.to_vec())
    }
}
