//! Stores the constants of ops that compute in floats: in `f16`, or as integers for weight-only and dynamic-range
//! quantization.

use tensorkiln_ir::dialects::quant::Uniform;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Ir, OpId, Type, Use};

use super::Store;
use crate::program::tensor_name;
use crate::weights::{Runs, extremes, symmetric};
use crate::{Granularity, Result, Scheme, WeightFormat, Weights};

/// The op that widens a smaller constant takes more room than `f16` saves.
const MIN_HALVED: usize = 128;
/// The greatest magnitudes for which `f16` keeps its precision.
const HALF_RANGE: std::ops::Range<f64> = 1e-3..65_000.0;

impl Store<'_> {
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
