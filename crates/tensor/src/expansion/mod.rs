//! Primitives in terms of simpler ones, for targets that lack them.

mod complex;
mod elementary;
mod integers;
pub(crate) mod special;
mod structure;

use crate::primitive::{Primitive, Reduce, Scatter};
use crate::{Binary, DType, Error, Result, Term, Unary};

impl Primitive {
    /// The same result by a formula that does not use this primitive on these types.
    pub fn expand(&self, operands: &[Term]) -> Result<Term> {
        let x = operands.first().ok_or_else(|| self.has_no_expansion(None))?;
        let expansion = match (self, operands) {
            (&Self::Unary(function), _) if x.dtype().is_float() => {
                let formula = special::formula(function).or(elementary::formula(function));
                formula.map(|formula| formula(&x.at_least_f32()?)?.convert(x.dtype()))
            }
            (&Self::Unary(function), _) if x.dtype().is_complex() => {
                elementary::on_complex(function, x).or_else(|| Some(complex::unary(function, x)))
            }
            (&Self::Binary(function), [x, y]) if x.dtype().is_complex() => {
                Some(complex::binary(function, x, y))
            }
            (&Self::Comparison(relation), [x, y]) if x.dtype().is_complex() => {
                Some(complex::compare(relation, x, y))
            }
            (Self::Contraction(axes), [x, y]) if x.dtype().is_complex() => {
                Some(complex::dot(axes, x, y))
            }
            (Self::Reduce(Reduce { function: Binary::Add, .. }), _) if x.dtype().is_complex() => {
                Some(complex::by_parts(x, |part| self.apply(&[part])))
            }
            (Self::Fourier(transform), _) => Some(complex::fourier(x, transform.inverse)),
            (&Self::Binary(Binary::FloorDiv), [x, y]) if x.dtype().is_float() => {
                Some(x.div(y)?.unary(Unary::Floor))
            }
            (&Self::Unary(function), _) if x.dtype().is_integer() => integers::unary(function, x),
            (Self::Binary(Binary::Rem), [x, y]) if x.dtype().is_float() => {
                let rest = x.unary(Unary::Abs)?.binary(Binary::FloorMod, &y.unary(Unary::Abs)?)?;
                Some(rest.mul(&x.unary(Unary::Sign)?))
            }
            (&Self::Binary(function), [x, y]) if x.dtype().is_integer() => {
                integers::binary(function, x, y)
            }
            (Self::Requantize(result), [x, fraction, shift]) => {
                Some(result.expand(x, fraction, shift))
            }
            (Self::Reduce(reduce), _) => Some(structure::reduce(reduce, x)),
            (Self::ArgReduce(search), _) => Some(structure::arg_reduce(search, x)),
            (Self::Ranking(ranking), _) => Some(structure::ranking(ranking.count, x)),
            (Self::Slide(slide), _) => Some(structure::slide(slide, x)),
            (Self::Contraction(contraction), [x, y]) => Some(structure::dot(contraction, x, y)),
            (Self::Convolution(windows), [x, y]) => Some(structure::convolve(&windows.0, x, y)),
            (Self::Scatter(Scatter(None)), [x, rows, updates]) => {
                Some(structure::replace_rows(x, rows, updates))
            }
            (Self::DynamicUpdateSlice(_), [x, block, start]) => {
                Some(structure::dynamic_update_slice(x, block, start))
            }
            _ => None,
        };
        expansion.unwrap_or_else(|| Err(self.has_no_expansion(Some(x.dtype()))))
    }

    fn has_no_expansion(&self, dtype: Option<DType>) -> Error {
        let name = match self {
            Self::Unary(function) => format!("{function:?}"),
            Self::Binary(function) => format!("{function:?}"),
            other => format!("{other:?}").chars().take_while(char::is_ascii_alphabetic).collect(),
        };
        Error::Unsupported(dtype.map_or_else(|| name.clone(), |dtype| format!("{name} of {dtype}")))
    }
}

impl Term {
    /// These numbers in `f32` if their type is narrower, since formulas would lose too many digits there.
    pub(crate) fn at_least_f32(&self) -> Result<Term> {
        if self.dtype().bits() < 32 { self.convert(DType::F32) } else { Ok(self.clone()) }
    }

    /// `number / self`.
    fn reciprocal_times(&self, number: f64) -> Result<Term> {
        self.literal(number).div(self)
    }

    /// `number - self`.
    fn subtracted_from(&self, number: f64) -> Result<Term> {
        self.literal(number).sub(self)
    }

    /// The polynomial with these coefficients, from the constant one up.
    pub fn polynomial(&self, coefficients: &[f64]) -> Result<Term> {
        let (&highest, lower) = coefficients.split_last().unwrap_or((&0.0, &[]));
        lower.iter().rev().try_fold(self.literal(highest), |sum, &next| sum.mul(self)?.offset(next))
    }
}
