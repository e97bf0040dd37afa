//! The scales and zero points of a quantized type.

use std::fmt;
use std::hash::{Hash, Hasher};

use crate::tensor::{self, DType, Tensor, Term};
use crate::text::Float;

/// A list of up to this many mappings is always kept as a `Vec`.
const FEW: usize = 256;

/// The quantization parameters of a tensor, a channel or a block: a scale and a zero point.
#[derive(Clone, Copy, Debug)]
pub struct Mapping {
    /// The real distance between neighbouring integers.
    pub scale: f64,
    /// The integer that stands for zero.
    pub zero_point: i64,
}

/// A list of [`Mapping`]s. Blockwise weights have millions, so a long list of `f16` scales is
/// spilled to a file like other weights.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mappings(Stored);

/// Each list has one form, so that equal lists compare equal.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Stored {
    Listed(Vec<Mapping>),
    /// More than a [`FEW`] scales that are exact in `f16`, without zero points.
    Halves(Tensor),
}

impl Mapping {
    /// The mapping whose zero point is 0.
    pub const fn symmetric(scale: f64) -> Self {
        Self { scale, zero_point: 0 }
    }

    fn of_half(bits: u16) -> Self {
        Self::symmetric(DType::F16.float_from_bits(bits.into()))
    }

    fn as_half(self) -> Option<u16> {
        let bits = DType::F16.float_to_bits(self.scale) as u16;
        (Self::of_half(bits) == self).then_some(bits)
    }
}

impl Mappings {
    /// How many there are.
    pub fn len(&self) -> usize {
        match &self.0 {
            Stored::Listed(all) => all.len(),
            Stored::Halves(scales) => scales.len(),
        }
    }

    /// Whether there are none, as along an axis of size 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Each in turn.
    pub fn iter(&self) -> impl Iterator<Item = Mapping> + Clone {
        let (listed, halves) = match &self.0 {
            Stored::Listed(all) => (&all[..], Default::default()),
            Stored::Halves(scales) => (&[][..], scales.to_bytes()),
        };
        let places = (0..halves.len()).step_by(2);
        let half =
            move |at: usize| Mapping::of_half(u16::from_le_bytes([halves[at], halves[at + 1]]));
        listed.iter().copied().chain(places.map(half))
    }

    /// The one mapping, if there is just one.
    pub fn only(&self) -> Option<Mapping> {
        self.iter().next().filter(|_| self.len() == 1)
    }

    /// Whether all zero points are 0.
    pub fn are_symmetric(&self) -> bool {
        matches!(self.0, Stored::Halves(_)) || self.iter().all(|mapping| mapping.zero_point == 0)
    }

    /// The scales as a vector of `dtype`.
    pub fn scales(&self, dtype: DType) -> tensor::Result<Term> {
        match &self.0 {
            Stored::Listed(all) => {
                Ok(Tensor::vector(dtype, all.iter().map(|mapping| mapping.scale).collect()).into())
            }
            Stored::Halves(scales) => Term::from(scales.clone()).convert(dtype),
        }
    }

    /// The zero points as a vector of `i64`.
    pub fn zero_points(&self) -> tensor::Result<Term> {
        Ok(Term::from(match self.are_symmetric() {
            true => Tensor::scalar(DType::I64, 0_i64).splat(&[self.len()])?,
            false => Tensor::vector(DType::I64, self.iter().map(|own| own.zero_point).collect()),
        }))
    }
}

impl FromIterator<Mapping> for Mappings {
    fn from_iter<I: IntoIterator<Item = Mapping>>(mappings: I) -> Self {
        let mut rest = mappings.into_iter().peekable();
        let mut halves = Vec::new();
        while let Some(bits) = rest.peek().and_then(|mapping| mapping.as_half()) {
            halves.push(bits.to_le_bytes());
            rest.next();
        }
        if halves.len() <= FEW || rest.peek().is_some() {
            let first = halves.into_iter().map(u16::from_le_bytes).map(Mapping::of_half);
            return Self(Stored::Listed(first.chain(rest).collect()));
        }
        let scales =
            Tensor::from_bytes(DType::F16, &[halves.len()], halves.into_flattened().into());
        Self(Stored::Halves(scales.expect("each has two bytes").spilled()))
    }
}

impl From<Mapping> for Mappings {
    fn from(mapping: Mapping) -> Self {
        Self(Stored::Listed(vec![mapping]))
    }
}

/// By the first few, so that interning a type does not read all scales.
impl Hash for Mappings {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.len().hash(state);
        self.iter().take(FEW).for_each(|mapping| mapping.hash(state));
    }
}

impl PartialEq for Mapping {
    fn eq(&self, other: &Self) -> bool {
        (self.scale.to_bits(), self.zero_point) == (other.scale.to_bits(), other.zero_point)
    }
}

impl Eq for Mapping {}

impl Hash for Mapping {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.scale.to_bits(), self.zero_point).hash(state);
    }
}

impl fmt::Display for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.zero_point {
            0 => write!(f, "{}", Float::from(self.scale)),
            zero_point => write!(f, "{}:{zero_point}", Float::from(self.scale)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_list_comes_back_as_it_was(
            halves in prop::collection::vec(1_u16..0x7C00, 0..2 * FEW),
            odd in prop::option::of((any::<prop::sample::Index>(), any::<bool>())),
        ) {
            let mut all = Vec::from_iter(halves.into_iter().map(Mapping::of_half));
            if let Some((at, has_zero_point)) = odd {
                let other = if has_zero_point { Mapping { scale: 0.5, zero_point: 3 } } else { Mapping::symmetric(0.1) };
                all.insert(at.index(all.len() + 1), other);
            }
            let mappings = Mappings::from_iter(all.clone());
            prop_assert_eq!(matches!(mappings.0, Stored::Halves(_)), odd.is_none() && all.len() > FEW);
            prop_assert_eq!(&Vec::from_iter(mappings.iter()), &all);
            let scales = mappings.scales(DType::F64).unwrap().tensor().unwrap().to_vec::<f64>();
            let zeros = mappings.zero_points().unwrap().tensor().unwrap().to_vec::<i64>();
            let rebuilt = scales.into_iter().zip(zeros).map(|(scale, zero_point)| Mapping { scale, zero_point });
            prop_assert_eq!(Vec::from_iter(rebuilt), all);
        }
    }
}
