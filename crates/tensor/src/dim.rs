//! Dimension sizes: static, dynamic or symbolic.

use std::fmt;
use std::ops::{Add, Mul};

use crate::{Error, Result, ensure};

/// The size of one axis, which may be unknown until the model runs.
///
/// While a formula is [traced](crate::Term::input), an unknown size can be a product of symbols, so
/// that the traced program can compute it. Arithmetic saturates, so absurd sizes stay absurd
/// instead of wrapping into plausible ones.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Dim {
    /// -1 if nothing is known.
    factor: i64,
    /// A bit for each symbol that the factor is multiplied by.
    symbols: u64,
}

impl Dim {
    /// A size that is not known.
    pub const UNKNOWN: Dim = Dim { factor: -1, symbols: 0 };
    /// The size that broadcasts.
    pub const ONE: Dim = Dim { factor: 1, symbols: 0 };

    /// A known size.
    pub fn new(size: usize) -> Dim {
        Dim::from_signed(i64::try_from(size).unwrap_or(i64::MAX))
    }

    /// Reads the convention of TensorFlow and TFLite, in which a negative size is unknown.
    pub fn from_signed(size: i64) -> Dim {
        Dim { factor: size.max(-1), symbols: 0 }
    }

    /// The size that the tracer knows by `number`. From 64 on, it is merely unknown.
    pub fn symbol(number: usize) -> Dim {
        if number < 64 { Dim { factor: 1, symbols: 1 << number } } else { Dim::UNKNOWN }
    }

    /// A constant, and the numbers of the symbols that it is multiplied by to give this size.
    pub fn factors(self) -> Option<(usize, impl Iterator<Item = usize>)> {
        let symbols = (0..64).filter(move |number| self.symbols >> number & 1 == 1);
        Some((usize::try_from(self.factor).ok()?, symbols))
    }

    /// The size, or -1 if it is unknown.
    pub fn signed(self) -> i64 {
        if self.is_symbolic() { -1 } else { self.factor }
    }

    /// The size, if it is known.
    pub fn get(self) -> Option<usize> {
        usize::try_from(self.signed()).ok()
    }

    /// Whether the size is known.
    pub fn is_known(self) -> bool {
        self.get().is_some()
    }

    pub(crate) fn is_symbolic(self) -> bool {
        self.symbols != 0
    }

    /// The size, for a computation that cannot go on without it.
    pub fn known(self) -> Result<usize> {
        self.get().ok_or(Error::Unknown("the size of an axis"))
    }

    /// Applies `f` to a known size.
    pub fn map(self, f: impl FnOnce(usize) -> usize) -> Dim {
        self.get().map_or(Dim::UNKNOWN, |size| Dim::new(f(size)))
    }

    /// Combines two descriptions of one size.
    pub fn unify(self, other: Dim) -> Result<Dim> {
        let agree = self == other || !self.is_known() || !other.is_known();
        ensure!(agree, "sizes {self} and {other} must be equal");
        Ok(if other.is_known() || self == Dim::UNKNOWN { other } else { self })
    }

    /// Divides by a factor that must leave no remainder.
    pub fn divide(self, factor: usize) -> Result<Dim> {
        let divides = factor > 0 && self.get().is_none_or(|size| size % factor == 0);
        ensure!(divides, "size {self} is not a multiple of {factor}");
        Ok(match usize::try_from(self.factor) {
            Ok(own) if own % factor == 0 => Dim { factor: (own / factor) as i64, ..self },
            _ => Dim::UNKNOWN,
        })
    }

    /// The product of `dims`.
    pub fn product(dims: &[Dim]) -> Dim {
        dims.iter().fold(Dim::ONE, |product, &dim| product * dim)
    }

    pub(crate) fn broadcast(self, other: Dim) -> Result<Dim> {
        match (self, other) {
            (Dim::ONE, dim) | (dim, Dim::ONE) => Ok(dim),
            // Either may turn out to be 1.
            _ if self != other && !self.is_known() && !other.is_known() => Ok(Dim::UNKNOWN),
            _ => self.unify(other),
        }
    }
}

impl Add for Dim {
    type Output = Dim;

    fn add(self, other: Dim) -> Dim {
        match other.get() {
            Some(0) => self,
            Some(other) => self.map(|size| size.saturating_add(other)),
            None => Dim::UNKNOWN,
        }
    }
}

impl Mul for Dim {
    type Output = Dim;

    fn mul(self, other: Dim) -> Dim {
        if self == Dim::UNKNOWN || other == Dim::UNKNOWN || self.symbols & other.symbols != 0 {
            return Dim::UNKNOWN;
        }
        let factor = self.factor.saturating_mul(other.factor);
        Dim { factor, symbols: if factor == 0 { 0 } else { self.symbols | other.symbols } }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.get() {
            Some(size) => size.fmt(f),
            None => f.write_str("?"),
        }
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
