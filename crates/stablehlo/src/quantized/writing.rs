//! Builds quantized dot products and convolutions: they accumulate in 32 bits, add the bias there, and
//! then requantize.

use tensorkiln_ir::dialects::quant::{Mapping, Storage, Uniform};
use tensorkiln_ir::rewrite::{Declined, Matched, Rewriter};
use tensorkiln_ir::tensor::{DType, Dim, Shape, Tensor};
use tensorkiln_ir::{Attr, Ir, OpId, OpState, Type, Value};

use super::repeated_number;
use crate::*;

/// A constant of type `ty` with these `stored` elements.
pub fn constant(stored: Tensor, ty: Type) -> OpState {
    OpState::of(Constant { value: Attr::Dense(stored.into()) }).returning(&[ty])
}

/// The elements in which a convolution or a `dot_general` of quantized operands sums without rounding.
pub fn accumulator(ir: &Ir, product: OpId) -> Option<Uniform> {
    let &[lhs, rhs] = ir.operands(product) else { return None };
    let input = ir.ty(lhs).quantization().filter(|uniform| uniform.axis.is_none())?;
    let weights = ir.ty(rhs).quantization().filter(|uniform| uniform.blocks.is_none())?;
    let axis = match weights.axis {
        Some(axis) => Some(result_axis(ir, product, axis as i64)?),
        None => None,
    };
    let times_input = |mapping: Mapping| Mapping::symmetric(mapping.scale * input.mapping().scale);
    let mappings = weights.mappings.iter().map(times_input).collect();
    Some(Uniform { storage: Storage::full(32, true), axis, mappings, ..input.clone() })
}

/// The axis of the result that `axis` of the weights becomes.
fn result_axis(ir: &Ir, product: OpId, axis: i64) -> Option<usize> {
    if let Some(Convolution { dimension_numbers: dims, .. }) = ir.get(product) {
        return (axis == dims.kernel_output_feature_dimension)
            .then_some(dims.output_feature_dimension as usize);
    }
    let DotGeneral { rhs, dot_dimension_numbers: dims, .. } = ir.get(product)?;
    let rank = |value| ir.ty(value).shape()?.rank();
    let from_end =
        dims.free_rhs_axes(rank(rhs)?).iter().rev().position(|&free| free as i64 == axis);
    let as_batch = dims.rhs_batching_dimensions.iter().position(|&batch| batch == axis);
    as_batch.or_else(|| rank(ir.result(product))?.checked_sub(from_end? + 1))
}

impl DotDims {
    /// A sum over one axis of each operand, without batches.
    pub(crate) fn summing(lhs: usize, rhs: usize) -> Self {
        Self {
            lhs_batching_dimensions: Ints::default(),
            rhs_batching_dimensions: Ints::default(),
            lhs_contracting_dimensions: Ints(vec![lhs as i64]),
            rhs_contracting_dimensions: Ints(vec![rhs as i64]),
        }
    }

    /// The axes of a right operand of this `rank` that are neither summed nor batched.
    pub fn free_rhs_axes(&self, rank: usize) -> Vec<usize> {
        let bound = [&self.rhs_batching_dimensions[..], &self.rhs_contracting_dimensions].concat();
        (0..rank).filter(|&axis| !bound.contains(&(axis as i64))).collect()
    }
}

/// Makes the body of `op` compute in the elements of its first operand.
pub fn quantize_body(ir: &mut Ir, op: OpId) {
    let element = ir.ty(ir.operands(op)[0]).element();
    for value in ir.walk(op).into_iter().flat_map(|inner| ir.defined_by(inner)).collect::<Vec<_>>()
    {
        if ir.defining_op(value) != Some(op) {
            ir.set_type(value, ir.ty(value).with_element(element));
        }
    }
}

/// `operand` along `axes` of a tensor that has the shape and the type of `like`.
pub(crate) fn broadcast_like(
    rw: &mut Rewriter,
    operand: Value,
    axes: &[usize],
    like: Value,
) -> Result<Value, Declined> {
    let ty = rw.ty(like);
    let broadcast_dimensions = axes.iter().copied().collect();
    let dims = ty.shape().matched()?.dims()?;
    if dims.iter().all(|dim| dim.is_known()) {
        return Ok(rw.add_typed(BroadcastInDim { operand, broadcast_dimensions }, ty));
    }
    let list = |length| Type::tensor(Shape::of(&[length]), DType::I32);
    let size = |(axis, dim): (usize, &Dim)| match dim.get() {
        Some(size) => rw.add_typed(
            Constant { value: Attr::Dense(Tensor::vector(DType::I32, vec![size as i64]).into()) },
            list(1),
        ),
        None => {
            let query = GetDimensionSize { operand: like, dimension: axis as i64 };
            let operand = rw.add_typed(query, Type::scalar(DType::I32));
            rw.add_typed(Reshape { operand }, list(1))
        }
    };
    let inputs = dims.iter().enumerate().map(size).collect();
    let broadcast = DynamicBroadcastInDim {
        operand,
        output_dimensions: rw.add_typed(Concatenate { inputs, dimension: 0 }, list(dims.len())),
        broadcast_dimensions,
        known_expanding_dimensions: None,
        known_nonexpanding_dimensions: None,
    };
    Ok(rw.add_typed(broadcast, ty))
}

/// The range to which an activation such as ReLU limits each element. Either end may be infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    /// The least element.
    pub low: f64,
    /// The greatest element.
    pub high: f64,
}

impl Bounds {
    /// No limit.
    pub const NONE: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY };

    /// What `op` limits and to which range, if it is a maximum, a minimum or a clamp with constant bounds.
    pub fn of(ir: &Ir, op: OpId) -> Option<(Value, Self)> {
        let number = |value| repeated_number(ir, value).filter(|bound| !bound.is_nan());
        let with_number =
            |lhs, rhs| number(rhs).map(|bound| (lhs, bound)).or_else(|| Some((rhs, number(lhs)?)));
        if let Some(Maximum { lhs, rhs }) = ir.get(op) {
            with_number(lhs, rhs).map(|(x, low)| (x, Self { low, ..Self::NONE }))
        } else if let Some(Minimum { lhs, rhs }) = ir.get(op) {
            with_number(lhs, rhs).map(|(x, high)| (x, Self { high, ..Self::NONE }))
        } else {
            let Clamp { min, operand, max } = ir.get(op)?;
            Some((operand, Self { low: number(min)?, high: number(max)? }))
        }
    }

    /// Limits `x`. An end that its integers cannot pass needs no op.
    pub fn apply(self, rw: &mut Rewriter, mut x: Value) -> Result<Value, Declined> {
        let ty = rw.ty(x);
        let element = ty.element();
        let stored = |number| {
            element.quantize(Tensor::scalar(element.expressed().term()?.dtype(), number).into())
        };
        let ends = [(self.low, Self::NONE.low), (self.high, Self::NONE.high)];
        for (bound, end) in ends.into_iter().filter(|(bound, end)| bound != end) {
            let bound = stored(bound)?.tensor()?.clone();
            if bound != *stored(end)?.tensor()? {
                let scalar = rw.add_typed(
                    Constant { value: Attr::Dense(bound.into()) },
                    Type::scalar(element),
                );
                let lhs = x;
                let rhs = broadcast_like(rw, scalar, &[], x)?;
                x = if end < 0.0 {
                    rw.add_typed(Maximum { lhs, rhs }, ty)
                } else {
                    rw.add_typed(Minimum { lhs, rhs }, ty)
                };
            }
        }
        Ok(x)
    }
}
