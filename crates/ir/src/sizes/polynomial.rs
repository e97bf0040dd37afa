//! Multivariate integer polynomials over symbolic sizes, in a canonical form.

use std::collections::BTreeMap;

/// The most terms, and the most symbols in a term. Shape arithmetic stays far below.
const LIMIT: usize = 8;

/// An integer that only the running model knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Symbol {
    /// The size of an axis.
    Length(usize),
    /// Any other, which may be negative.
    Integer(usize),
}

/// A polynomial in symbolic sizes, as the coefficient of each sorted product of symbols. No
/// coefficient is 0, so equal polynomials compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Polynomial(BTreeMap<Vec<Symbol>, i64>);

impl From<i64> for Polynomial {
    fn from(constant: i64) -> Self {
        Self((constant != 0).then(|| (Vec::new(), constant)).into_iter().collect())
    }
}

impl From<Symbol> for Polynomial {
    fn from(symbol: Symbol) -> Self {
        Self([(vec![symbol], 1)].into())
    }
}

impl Polynomial {
    fn sum(terms: impl IntoIterator<Item = Option<(Vec<Symbol>, i64)>>) -> Option<Self> {
        let mut sum = BTreeMap::<_, i64>::new();
        for term in terms {
            let (mut symbols, factor) = term.filter(|(symbols, _)| symbols.len() <= LIMIT)?;
            symbols.sort_unstable();
            let total = sum.entry(symbols).or_default();
            *total = total.checked_add(factor)?;
        }
        sum.retain(|_, factor| *factor != 0);
        (sum.len() <= LIMIT).then_some(Self(sum))
    }

    /// The value, if it has no symbol.
    pub fn constant(&self) -> Option<i64> {
        self.0.keys().all(Vec::is_empty).then(|| self.0.values().sum())
    }

    /// Whether this is made of sizes, in a way that cannot be negative.
    pub fn is_length(&self) -> bool {
        self.0.values().all(|&factor| factor > 0)
            && self.0.keys().flatten().all(|symbol| matches!(symbol, Symbol::Length(_)))
    }

    /// The sum, unless it has too many terms.
    pub fn plus(&self, other: &Self) -> Option<Self> {
        Self::sum(self.0.clone().into_iter().chain(other.0.clone()).map(Some))
    }

    /// The difference, unless it has too many terms.
    pub fn minus(&self, other: &Self) -> Option<Self> {
        self.plus(&other.times(&Self::from(-1))?)
    }

    /// The product, unless it has too many terms.
    pub fn times(&self, other: &Self) -> Option<Self> {
        Self::sum(self.0.iter().flat_map(|(ours, factor)| {
            let product = |(theirs, &by): (&Vec<_>, _)| {
                Some(([&ours[..], theirs].concat(), factor.checked_mul(by)?))
            };
            other.0.iter().map(product)
        }))
    }

    /// The product of all `factors`, unless it has too many terms.
    pub fn product<'a>(factors: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        factors.into_iter().try_fold(Self::from(1), |product, factor| product.times(factor))
    }

    /// The maximum, if one of the two is at least the other for all sizes.
    pub fn greater(&self, other: &Self) -> Option<Self> {
        let is_never_less =
            |a: &Self, b: &Self| a.minus(b).is_some_and(|excess| excess.is_length());
        [(self, other), (other, self)]
            .into_iter()
            .find(|(a, b)| is_never_less(a, b))
            .map(|(a, _)| a.clone())
    }

    /// The quotient, if `divisor` is one term that divides each of ours.
    pub fn over(&self, divisor: &Self) -> Option<Self> {
        let (cancelled, &by) = divisor.0.first_key_value().filter(|_| divisor.0.len() == 1)?;
        Self::sum(self.0.clone().into_iter().map(|(mut symbols, factor)| {
            for symbol in cancelled {
                symbols.remove(symbols.binary_search(symbol).ok()?);
            }
            (factor.checked_rem(by)? == 0).then(|| (symbols, factor / by))
        }))
    }
}
