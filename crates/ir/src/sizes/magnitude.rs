//! Range analysis of the arithmetic on sizes. Runtimes keep a size in 32 bits, but what is computed from it can need
//! more: `length * 16000 / 44100` does for ten seconds of sound.

use crate::tensor::{Binary, Tensor};

/// Bounds on the absolute values of some integers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Magnitude {
    least: f64,
    greatest: f64,
}

impl Magnitude {
    /// The size of an axis, or an index into it. The bound is the number of floats that fit in 2
    /// GiB.
    pub const LENGTH: Self = Self::at_most((1 << 29) as f64);
    /// Any `i32`, such as the number of elements of a tensor.
    pub const I32: Self = Self::at_most(i32::MAX as f64);
    /// Any integers.
    pub const UNBOUNDED: Self = Self::at_most(f64::INFINITY);

    const fn at_most(greatest: f64) -> Self {
        Self { least: 0.0, greatest }
    }

    /// The bounds of the elements of `known`.
    pub fn of(known: &Tensor) -> Self {
        let magnitudes = known.unrepeated().to_vec::<f64>().into_iter().map(f64::abs);
        let least = magnitudes.clone().fold(f64::INFINITY, f64::min);
        Self { least, greatest: magnitudes.fold(0.0, f64::max) }
    }

    /// The bounds that cover both these integers and the `others`.
    pub fn union(self, others: Self) -> Self {
        Self { least: self.least.min(others.least), greatest: self.greatest.max(others.greatest) }
    }

    /// The bounds of `function` applied to these integers and the `other` ones.
    pub fn combined(self, function: Binary, other: Self) -> Self {
        match function {
            Binary::Add | Binary::Sub => Self::at_most(self.greatest + other.greatest),
            Binary::Mul if self.fits_i32() && other.fits_i32() => {
                Self::at_most(self.greatest * other.greatest)
            }
            Binary::Div | Binary::FloorDiv if other.least.is_finite() => {
                Self::at_most((self.greatest / other.least.max(1.0)).ceil())
            }
            Binary::Rem | Binary::FloorMod => Self::at_most(other.greatest),
            Binary::Max | Binary::Min => self.union(other),
            _ => Self::UNBOUNDED,
        }
    }

    /// Whether an `i32` holds each of the integers.
    pub fn fits_i32(self) -> bool {
        self.greatest <= Self::I32.greatest
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::tensor::{DType, Term};

    fn integers() -> impl Strategy<Value = Tensor> {
        let nonzero =
            (1_i64..1 << 31, 0..31_u32, any::<bool>()).prop_map(|(bits, shift, is_negative)| {
                (bits >> shift).max(1) * if is_negative { -1 } else { 1 }
            });
        prop::collection::vec(nonzero, 3).prop_map(|numbers| Tensor::vector(DType::I64, numbers))
    }

    proptest! {
        #[test]
        fn results_stay_within_their_bounds(x in integers(), y in integers()) {
            use Binary::*;
            for function in [Add, Sub, Mul, Div, FloorDiv, Rem, FloorMod, Max, Min] {
                let result = Term::from(x.clone()).binary(function, &y.clone().into()).unwrap();
                let bounds = Magnitude::of(&x).combined(function, Magnitude::of(&y));
                prop_assert_eq!(bounds.union(Magnitude::of(result.tensor().unwrap())), bounds, "{:?}", function);
            }
        }
    }
}
