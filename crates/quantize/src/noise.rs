//! Quantization noise: errors, their energy, and decibels.

use std::iter::{Sum, repeat, zip};

use tensorkiln_ir::Type;
use tensorkiln_ir::tensor::{Tensor, Term};

/// The power of noise that is so many `decibels` below a signal, as a share of that.
pub(crate) fn power(decibels: f64) -> f64 {
    10_f64.powf(-decibels / 10.0)
}

/// How far the elements that are `stored` in a value of type `ty` are from the `exact` ones.
pub(crate) fn errors(ty: Type, stored: &Tensor, exact: &Tensor) -> Option<Tensor> {
    (stored.sizes() == exact.sizes() && exact.dtype().is_float()).then_some(())?;
    let numbers = ty.dequantize(stored.clone().into()).ok()?.convert(exact.dtype()).ok()?;
    numbers.sub(&exact.clone().into()).ok()?.tensor().ok().cloned()
}

/// The sums of the squares of a signal and of its error.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Energy {
    signal: f64,
    noise: f64,
}

impl Energy {
    /// A number that is missing or not finite counts as all lost.
    pub(crate) fn between(exact: &Tensor, found: &Tensor) -> Self {
        let parts = |tensor: &Tensor| match Term::from(tensor.clone()).parts() {
            Ok(parts) if tensor.dtype().complex_part().is_some() => {
                Vec::from_iter(parts.iter().flat_map(Term::tensor).map(Tensor::elements::<f32>))
            }
            _ => vec![tensor.elements()],
        };
        // Lists of what was found, such as boxes, may differ in length.
        let found = if exact.sizes().get(1..) == found.sizes().get(1..) {
            parts(found)
        } else {
            Vec::new()
        };
        let exact = parts(exact);
        let [exact, found] =
            [&exact, &found].map(|parts| parts.iter().flat_map(|part| part.iter().copied()));
        let pairs = zip(exact, found.chain(repeat(0.0)));
        let energy = |(exact, found): (f32, f32)| Self {
            signal: f64::from(exact).powi(2),
            noise: (f64::from(exact) - if found.is_finite() { found.into() } else { 0.0 }).powi(2),
        };
        pairs.filter(|(exact, _)| exact.is_finite()).map(energy).sum()
    }

    pub(crate) fn decibels(self) -> f64 {
        if self.noise == 0.0 { f64::INFINITY } else { 10.0 * (self.signal / self.noise).log10() }
    }
}

impl Sum for Energy {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self {
            signal: a.signal + b.signal,
            noise: a.noise + b.noise,
        })
    }
}
