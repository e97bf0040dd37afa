//! Quantized tensors as kernels see them.

use tensorkiln_ir::Type;
use tensorkiln_ir::dialects::quant::{Mapping, Storage};
use tensorkiln_ir::tensor::primitive::Requantize;
use tensorkiln_ir::tensor::{DType, Term};

use super::formula::Formula;
use super::multiplier::{Multiplier, store};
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
        activation.bounds().map_or(self, |(low, high)| self.between(low as f32, high as f32))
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

impl From<Encoding> for Requantize {
    fn from(Encoding { dtype, zero, least, greatest, .. }: Encoding) -> Self {
        Self { dtype, zero, least, greatest }
    }
}

/// A tensor with one scale.
pub(super) struct Quantized {
    pub(super) stored: Term,
    pub(super) encoding: Encoding,
}

impl Quantized {
    /// The stored integers as `i32`.
    pub(super) fn integers(&self) -> Formula {
        Formula::from(&self.stored).to(DType::I32)
    }

    /// How far each element lies above the zero point.
    pub(super) fn steps(&self) -> Formula {
        self.integers() - self.encoding.zero
    }

    pub(super) fn is_negative(&self) -> Formula {
        Formula::from(&self.stored).is_below(self.encoding.zero)
    }

    /// The same numbers as integers of `result`.
    pub(super) fn rescaled(&self, result: Encoding) -> Formula {
        let Encoding { dtype, zero, .. } = self.encoding;
        let ratio = Multiplier::new(self.encoding.ratio_to(result));
        // The kernel doubles and halves to multiply by 1, which overflows only in 32 bits.
        if ratio.whole_logarithm() != Some(0) || dtype.bits() > 16 {
            ratio.times(&self.steps(), result)
        } else if (dtype, zero) == (result.dtype, result.zero) {
            Formula::from(&self.stored).clamp(result.least, result.greatest)
        } else {
            store(&self.steps(), result)
        }
    }

    /// Applies an elementwise `function` to a tensor of 8 or 16 bits. It fills a table of all
    /// integers for 8 bits, and for a known tensor that is much larger than that table.
    pub(super) fn map(&self, function: impl Fn(&Self) -> Formula) -> Formula {
        let Self { ref stored, encoding } = *self;
        let is_large = stored.tensor().is_ok_and(|known| known.len() > 1 << 17);
        if encoding.dtype.bits() > 8 && !is_large {
            return function(self);
        }
        let every = Formula::every(encoding.dtype);
        let table = every.then(|every| function(&Self { stored: every.clone(), encoding }).0);
        table.computed().at(&Formula::from(stored).unsigned())
    }
}
