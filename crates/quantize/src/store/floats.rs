//! Stores the constants of ops that compute in floats: in `f16`, or as integers for weight-only and dynamic-range
//! quantization.

use tensorkiln_ir::dialects::quant::Uniform;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{OpId, Type, Use};

use super::Store;
use crate::program::constant_operand;
use crate::weights::{Runs, extremes, rounded_to, symmetric};
use crate::{Granularity, Result, Scheme, WeightFormat, Weights};

/// The op that widens a smaller constant takes more room than `f16` saves.
const MIN_HALVED: usize = 128;
/// The greatest magnitudes for which `f16` keeps its precision.
const HALF_RANGE: std::ops::Range<f64> = 1e-3..65_000.0;

impl Store<'_> {
    /// Stores the constants of an op that runs on floats. `floats` are the positions of its float operands.
    pub(super) fn shrink_constants(
        &mut self,
        op: OpId,
        floats: &[usize],
        roles: &[Weights],
        scheme: Scheme,
    ) -> Result<()> {
        match scheme {
            Scheme::Float => Ok(()),
            Scheme::Half if self.plan.backend.computes_angles(self.ir, op) => Ok(()),
            Scheme::Half => self.halve_constants(op, floats, roles),
            Scheme::Weights { format, is_hybrid, min_elements } => {
                self.quantize_weights(op, roles, format, is_hybrid, min_elements)
            }
            // The op was meant to run on integers, and cannot.
            Scheme::Integer { format, .. } => {
                let is_hybrid = self.plan.is_lossless && self.declared.is_dynamic;
                self.quantize_weights(op, roles, format, is_hybrid, 0)
            }
        }
    }

    fn nonempty_constant(&self, op: OpId, position: usize) -> Option<&Tensor> {
        constant_operand(self.ir, op, position).filter(|tensor| !tensor.is_empty())
    }

    /// Stores in `f16` the constants that keep their precision in it, and are large enough to gain by that.
    fn halve_constants(&mut self, op: OpId, floats: &[usize], roles: &[Weights]) -> Result<()> {
        let is_all_or_none = self.plan.backend.halves_all_or_none(self.ir, op);
        let is_weights = |at: usize| roles.iter().any(|role| role.operand == at);
        let has_weights =
            roles.iter().any(|role| self.nonempty_constant(op, role.operand).is_some());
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
            tensor.is_splat()
                && tensor.uniform_value().is_some_and(|x| rounded_to(DType::F16, x) != x)
                && !is_weights(at)
                && !is_all_or_none
        };
        let constants = floats.iter().filter_map(|&at| Some((at, self.nonempty_constant(op, at)?)));
        let count = constants.clone().count();
        let halved =
            constants.filter(|&(at, tensor)| !is_coefficient(at, tensor) && fits(at, tensor));
        let halved = Vec::from_iter(halved.map(|(at, _)| Use::new(op, at)));
        if is_all_or_none && halved.len() < count {
            return Ok(());
        }
        halved.into_iter().try_for_each(|used| self.widen_from(used, DType::F16.into()))
    }

    /// Stores the weights of `op` as integers. A hybrid kernel reads those as they are, and others get them dequantized.
    fn quantize_weights(
        &mut self,
        op: OpId,
        roles: &[Weights],
        format: WeightFormat,
        is_hybrid: bool,
        min_elements: usize,
    ) -> Result<()> {
        let all: Option<Vec<Tensor>> =
            roles.iter().map(|role| self.nonempty_constant(op, role.operand).cloned()).collect();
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
        let mut format = nibbles.as_ref().map_or(format, |(format, _)| *format);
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
                    self.regridded.push(self.name_of(op));
                    self.choose_weight_type(op, roles, &weights, format)?
                }
                None => self.choose_weight_type(op, roles, &weights, format)?,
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
}
