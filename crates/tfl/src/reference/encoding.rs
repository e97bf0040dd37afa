//! Quantized tensors as kernels see them, and the loops over their elements.

use tensorkiln_ir::Type;
use tensorkiln_ir::dialects::quant::{Mapping, Storage};
use tensorkiln_ir::tensor::{DType, Error, Result, Tensor, Term};

use super::multiplier::truncate;
use crate::Activation;

/// How the integers of a tensor with one scale stand for numbers.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Encoding {
    pub(super) dtype: DType,
    pub(super) scale: f32,
    pub(super) zero: i32,
    /// A kernel saturates to all of its type, since a file does not store a narrower range.
    pub(super) least: i32,
    pub(super) greatest: i32,
}

impl Encoding {
    pub(super) fn of(ty: Type) -> Option<Self> {
        let uniform = ty.quantization()?;
        let mapping = uniform.mappings.only()?;
        Self::new(uniform.storage, mapping)
    }

    pub(super) fn new(storage: Storage, mapping: Mapping) -> Option<Self> {
        let dtype = storage.dtype();
        let (least, greatest) = dtype.integer_range()?;
        let encoding = Self {
            dtype,
            scale: mapping.scale as f32,
            zero: mapping.zero_point.try_into().ok()?,
            least: least.try_into().ok()?,
            greatest: greatest.try_into().ok()?,
        };
        (encoding.least..=encoding.greatest).contains(&encoding.zero).then_some(encoding)
    }

    pub(super) fn activated(self, activation: Activation) -> Self {
        let clamp = Activation::CLAMPS.into_iter().find(|clamp| clamp.0 == activation);
        clamp.map_or(self, |(_, low, high)| self.between(low as f32, high as f32))
    }

    /// The same, but saturating at the numbers `low` and `high`.
    pub(super) fn between(self, low: f32, high: f32) -> Self {
        let stored = |bound: f32| ((bound / self.scale).round() as i32).saturating_add(self.zero);
        Self {
            least: self.least.max(stored(low)),
            greatest: self.greatest.min(stored(high)),
            ..self
        }
    }

    #[inline]
    pub(super) fn saturate(self, stored: i32) -> i32 {
        stored.max(self.least).min(self.greatest)
    }

    /// The integer that lies `steps` above the zero point.
    #[inline]
    pub(super) fn store(self, steps: i32) -> i32 {
        self.saturate(steps.wrapping_add(self.zero))
    }

    /// The integer nearest to `number`, with ties away from zero.
    #[inline]
    pub(super) fn quantize(self, number: f32) -> i32 {
        self.store(truncate((number / self.scale).round()))
    }

    /// The number that lies `steps` above the zero point.
    pub(super) fn number(self, steps: i32) -> f32 {
        self.scale * steps as f32
    }

    /// The size of a step, in steps of `other`.
    pub(super) fn ratio_to(self, other: Self) -> f64 {
        f64::from(self.scale) / f64::from(other.scale)
    }

    /// The most steps between an integer and the zero point.
    pub(super) fn reach(self) -> u32 {
        self.zero.abs_diff(self.least).max(self.zero.abs_diff(self.greatest))
    }
}

/// A tensor with one scale.
pub(super) struct Quantized {
    pub(super) stored: Tensor,
    pub(super) encoding: Encoding,
}

impl Quantized {
    /// How far each element lies above the zero point.
    pub(super) fn steps(&self) -> impl Iterator<Item = i32> + use<> {
        let zero = self.encoding.zero;
        self.stored.to_vec().into_iter().map(move |stored: i64| (stored as i32).wrapping_sub(zero))
    }

    /// Applies `function` to each element's steps. A large tensor goes through a table.
    pub(super) fn map(&self, dtype: DType, function: impl Fn(i32) -> i32) -> Result<Tensor> {
        let Encoding { zero, least, greatest, .. } = self.encoding;
        let mut values = self.stored.to_vec::<i64>();
        let of_stored = |stored: i32| function(stored.wrapping_sub(zero));
        if values.len() > greatest.abs_diff(least) as usize {
            let table: Vec<i32> = (least..=greatest).map(of_stored).collect();
            for value in &mut values {
                let entry = table.get((*value - i64::from(least)) as usize);
                *value = entry.map_or_else(|| of_stored(*value as i32), |&entry| entry).into();
            }
        } else {
            values.iter_mut().for_each(|value| *value = of_stored(*value as i32).into());
        }
        Tensor::from_values(dtype, self.stored.sizes(), values)
    }

    /// Lets `function` turn the steps of each row along the last axis into integers of `dtype`.
    pub(super) fn map_rows(
        &self,
        dtype: DType,
        function: impl FnMut(&mut [i32]) -> Result<()>,
    ) -> Result<Tensor> {
        let sizes = self.stored.sizes();
        let &length = sizes.last().ok_or(Error::Invalid("a scalar has no rows".into()))?;
        let mut values: Vec<i32> = self.steps().collect();
        values.chunks_mut(length).try_for_each(function)?;
        tensor_of(dtype, sizes, values)
    }
}

pub(super) fn tensor_of(
    dtype: DType,
    sizes: &[usize],
    values: impl IntoIterator<Item = i32>,
) -> Result<Tensor> {
    Tensor::from_values(dtype, sizes, values.into_iter().map(i64::from).collect())
}

/// Applies `function` to each pair of integers of `x` and `y`, which broadcast.
pub(super) fn zip(
    [x, y]: [&Tensor; 2],
    dtype: DType,
    function: impl Fn(i32, i32) -> i32,
) -> Result<Tensor> {
    let shape = x.shape().broadcast(&y.shape())?;
    let [x, y] = [x, y].map(|operand| Term::from(operand.clone()).broadcast_to(shape.dims()?));
    let x = x?.tensor()?.clone();
    let mut values = x.to_vec::<i64>();
    for (left, right) in values.iter_mut().zip(y?.tensor()?.to_vec::<i64>()) {
        *left = function(*left as i32, right as i32).into();
    }
    Tensor::from_values(dtype, x.sizes(), values)
}
