//! The spellings of a normalization: `(x - mean(x)) * rsqrt(variance + epsilon)`, with the variance and the
//! order of the factors as each framework has them.

use tensorkiln_ir::Location;
use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{Binary, Dim, Unary};

use super::expr::{Expr, Operand};
use super::steps::Definitions;
use crate::{Norm, NormLocations};

pub(super) fn raise(rw: &mut Rewriter, definitions: &Definitions) -> Rewrite {
    let (norm, location) = NormPattern::find(rw, definitions).matched()?.into_op(rw)?;
    let result = rw.add(norm)?;
    rw.locate(result, &location);
    rw.replace(result)
}

/// A norm that is spelled out in the program. A gain or an offset that is applied to its result is no part of it.
pub(super) struct NormPattern {
    plain: Norm,
    gain: Option<Operand>,
    offset: Option<Operand>,
    locations: NormLocations,
}

impl NormPattern {
    pub(super) fn find(rw: &Rewriter, definitions: &Definitions) -> Option<Self> {
        let root = super::root(rw, definitions)?;
        scaled(&root, |numerator, scale| {
            let Some([x, center]) = numerator.binary(Binary::Sub) else {
                return Self::of(&root, numerator, None, scale, numerator);
            };
            // What an RMS norm takes may be a difference too.
            Self::of(&root, &x, Some(&center), scale, numerator)
                .or_else(|| Self::of(&root, numerator, None, scale, numerator))
        })
        .or_else(|| Self::expanded(&root))
    }

    /// `x * s + (offset - mean * s)`, as TensorFlow's `batch_normalization` has it.
    fn expanded(root: &Expr) -> Option<Self> {
        root.commuted(Binary::Add, |product, shift| {
            let (offset, moved) = match shift.binary(Binary::Sub) {
                Some([offset, moved]) => (Some(offset), moved),
                None => (None, shift.clone()),
            };
            scaled(product, |x, scale| {
                let center =
                    scaled(&moved, |center, same| (same == scale).then(|| center.clone()))?;
                // Without an offset, the mean is negated.
                let center = if offset.is_some() { center } else { center.unary(Unary::Neg)? };
                let mut norm = Self::of(root, x, Some(&center), scale, root)?;
                norm.offset =
                    offset.as_ref().map_or(Some(None), |offset| offset.to_operand().map(Some))?;
                Some(norm)
            })
        })
    }

    /// The norm of `x`, if `center` is its mean, and `scale` has the variance around that.
    fn of(
        root: &Expr,
        x: &Expr,
        center: Option<&Expr>,
        scale: &Scale,
        deviations: &Expr,
    ) -> Option<Self> {
        let (variance, epsilon) = scale.padded.with_number(Binary::Add)?;
        let variance = match variance.with_number(Binary::Max) {
            Some((unclamped, 0.0)) => unclamped,
            _ => variance,
        };
        // Flax takes `mean(x²) - mean(x)²`. Keras does so with the deviations, whose mean is a rounding error.
        let (moment, correction) = match variance.binary(Binary::Sub) {
            Some([moment, correction]) => (moment, Some(squared_operand(&correction)?)),
            None => (variance.clone(), None),
        };
        let (squares, axes) = mean(&moment)?;
        let squared = squared_operand(&squares)?;
        let is_mean = |of: &Expr, value: &Expr| {
            mean(value).is_some_and(|found| found.0 == *of && found.1 == axes)
        };
        let is_deviation = |value: &Expr| {
            value.binary(Binary::Sub).is_some_and(|[own, center]| own == *x && is_mean(x, &center))
        };
        let fits = match (center, correction) {
            (None, None) => squared == *x,
            (None, Some(_)) => false,
            (Some(center), None) => is_mean(x, center) && is_deviation(&squared),
            (Some(center), Some(correction)) => {
                is_mean(x, center)
                    && is_mean(&squared, &correction)
                    && (squared == *x || is_deviation(&squared))
            }
        };
        (fits && epsilon > 0.0).then_some(())?;
        let plain = Norm {
            input: x.input()?,
            gain: None,
            offset: None,
            axes: axes.iter().map(|&axis| axis as i64).collect(),
            centered: center.is_some(),
            epsilon: epsilon as f32,
        };
        let locations = NormLocations {
            mean: center.unwrap_or(root).location(),
            deviations: deviations.location(),
            squares: squares.location(),
            variance: moment.location(),
            padded: scale.padded.location(),
            factor: scale.root.location(),
            result: root.location(),
        };
        let gain = scale.gain.as_ref().map_or(Some(None), |gain| gain.to_operand().map(Some))?;
        Some(Self { plain, gain, offset: None, locations })
    }

    pub(super) fn into_op(self, rw: &mut Rewriter) -> Result<(Norm, Location), Declined> {
        let gain = self.gain.map(|gain| gain.add_to(rw)).transpose()?;
        let offset = self.offset.map(|offset| offset.add_to(rw)).transpose()?;
        Ok((Norm { gain, offset, ..self.plain }, self.locations.into()))
    }
}

/// `gain / sqrt(padded)`
#[derive(Clone, PartialEq)]
struct Scale<'a> {
    padded: Expr<'a>,
    root: Expr<'a>,
    gain: Option<Expr<'a>>,
}

impl<'a> Scale<'a> {
    /// `rsqrt(v)`, `v ^ -0.5` or `1 / sqrt(v)`.
    fn reciprocal(value: &Expr<'a>) -> Option<Self> {
        let padded = value.unary(Unary::Rsqrt).or_else(|| power(value, -0.5)).or_else(|| {
            let [one, root] = value.binary(Binary::Div)?;
            Some(Self::divisor(&root).filter(|_| one.number() == Some(1.0))?.padded)
        });
        Some(Self { padded: padded?, root: value.clone(), gain: None })
    }

    /// `sqrt(v)` or `v ^ 0.5`.
    fn divisor(value: &Expr<'a>) -> Option<Self> {
        let padded = value.unary(Unary::Sqrt).or_else(|| power(value, 0.5))?;
        Some(Self { padded, root: value.clone(), gain: None })
    }

    fn times(&self, gain: &Expr<'a>) -> Self {
        Self { gain: Some(gain.clone()), ..self.clone() }
    }
}

/// Tries each way to read `product` as a numerator times a [`Scale`], and gives the first that `matches` accepts.
fn scaled<'a, T>(
    product: &Expr<'a>,
    mut matches: impl FnMut(&Expr<'a>, &Scale<'a>) -> Option<T>,
) -> Option<T> {
    let mut with_any_gain = |numerator: &Expr<'a>, scale: Scale<'a>| {
        matches(numerator, &scale).or_else(|| {
            scale.gain.is_none().then_some(())?;
            numerator.commuted(Binary::Mul, |plain, gain| matches(plain, &scale.times(gain)))
        })
    };
    if let Some([numerator, root]) = product.binary(Binary::Div) {
        return with_any_gain(&numerator, Scale::divisor(&root)?);
    }
    product.commuted(Binary::Mul, |numerator, factor| {
        let with_gain =
            |root: &Expr<'a>, gain: &Expr<'a>| Some(Scale::reciprocal(root)?.times(gain));
        let scale =
            Scale::reciprocal(factor).or_else(|| factor.commuted(Binary::Mul, with_gain))?;
        with_any_gain(numerator, scale)
    })
}

fn power<'a>(value: &Expr<'a>, wanted: f64) -> Option<Expr<'a>> {
    let [base, exponent] = value.binary(Binary::Pow)?;
    (exponent.number()? == wanted).then_some(base)
}

/// The `x` of `x ^ 2` or `x * x`.
fn squared_operand<'a>(value: &Expr<'a>) -> Option<Expr<'a>> {
    power(value, 2.0).or_else(|| value.commuted(Binary::Mul, |x, y| (x == y).then(|| x.clone())))
}

/// The `x` and the axes of `sum(x) / n` or `sum(x) * (1 / n)`.
fn mean<'a>(value: &Expr<'a>) -> Option<(Expr<'a>, Vec<usize>)> {
    let averaged = |sum: &Expr<'a>, is_count: &dyn Fn(Dim) -> bool| {
        let (x, axes) = sum.reduction(Binary::Add)?;
        let dims = sum.step()?.operands[0].dims().ok()?;
        let count = Dim::product(&Vec::from_iter(axes.iter().map(|&axis| dims[axis])));
        is_count(count).then_some((x, axes))
    };
    let as_float = |count: Dim| count.get().map(|count| count as f32);
    if let Some([sum, divisor]) = value.binary(Binary::Div) {
        return averaged(&sum, &|count| match divisor.number() {
            Some(number) => as_float(count) == Some(number as f32),
            None => divisor.node().size() == sum.op().map(|op| (count, op)),
        });
    }
    let (sum, factor) = value.with_number(Binary::Mul)?;
    averaged(&sum, &|count| as_float(count).map(f32::recip) == Some(factor as f32))
}
