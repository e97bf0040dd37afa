//! Complex arithmetic from real arithmetic, and the mixed-radix FFT (Cooley and Tukey, 1965) from matrix products.

use std::f64::consts::TAU;

use crate::{Binary, Comparison, Contraction, Dim, Error, Result, Tensor, Term, Unary};

/// A transform up to this length is one matrix product. A longer one is split by its factors.
const DIRECT: usize = 128;
/// The greatest prime length. Its matrices take 128 MB.
const MAX_PRIME: usize = 4096;
/// The table of twiddle factors is as long as the transform.
const MAX_LENGTH: usize = 1 << 24;

type Parts = [Term; 2];

fn product(
    [a, b]: &Parts,
    [c, d]: &Parts,
    times: impl Fn(&Term, &Term) -> Result<Term>,
) -> Result<Parts> {
    Ok([times(a, c)?.sub(&times(b, d)?)?, times(a, d)?.add(&times(b, c)?)?])
}

fn joined([real, imaginary]: Parts) -> Result<Term> {
    real.with_imaginary(&imaginary)
}

pub(super) fn unary(function: Unary, z: &Term) -> Result<Term> {
    let [a, b] = z.parts()?;
    joined(match function {
        Unary::Neg => [a.unary(Unary::Neg)?, b.unary(Unary::Neg)?],
        Unary::Exp => [Unary::Cos, Unary::Sin]
            .map(|function| b.unary(function)?.mul(&a.unary(Unary::Exp)?))
            .try_both()?,
        Unary::Log => [z.magnitude()?.unary(Unary::Log)?, b.binary(Binary::Atan2, &a)?],
        _ => return Err(Error::Unsupported(format!("{function:?} of {}", z.dtype()))),
    })
}

pub(super) fn binary(function: Binary, x: &Term, y: &Term) -> Result<Term> {
    let left = x.parts()?;
    let right = y.parts()?;
    joined(match function {
        Binary::Add | Binary::Sub => {
            [0, 1].map(|at| left[at].binary(function, &right[at])).try_both()?
        }
        Binary::Mul => product(&left, &right, Term::mul)?,
        Binary::Div => {
            let size = y.magnitude()?;
            let unit = [right[0].div(&size)?, right[1].div(&size)?.unary(Unary::Neg)?];
            product(&left, &unit, Term::mul)?.map(|part| part.div(&size)).try_both()?
        }
        Binary::Pow => {
            let power = unary(Unary::Exp, &binary(Binary::Mul, y, &unary(Unary::Log, x)?)?)?;
            // Zero has no logarithm.
            let of_zero =
                [y.magnitude()?.equals(0.0)?.convert(left[0].dtype())?, left[0].literal(0.0)];
            let is_zero = x.magnitude()?.equals(0.0)?;
            let power = power.parts()?;
            [0, 1].map(|at| is_zero.select(&of_zero[at], &power[at])).try_both()?
        }
        _ => return Err(Error::Unsupported(format!("{function:?} of {}", x.dtype()))),
    })
}

pub(super) fn compare(relation: Comparison, x: &Term, y: &Term) -> Result<Term> {
    let [a, b] = x.parts()?;
    let [c, d] = y.parts()?;
    a.compare(Comparison::Equal, &c)?.select(&b.compare(relation, &d)?, &a.compare(relation, &c)?)
}

/// A step that is linear in its one operand works on each part alike.
pub(super) fn by_parts(z: &Term, step: impl Fn(Term) -> Result<Term>) -> Result<Term> {
    joined(z.parts()?.map(step).try_both()?)
}

pub(super) fn dot(contraction: &Contraction, x: &Term, y: &Term) -> Result<Term> {
    joined(product(&x.parts()?, &y.parts()?, |a, b| a.dot(b, contraction.clone()))?)
}

pub(super) fn fourier(z: &Term, inverse: bool) -> Result<Term> {
    let dims = z.dims()?;
    let batch = Dim::product(&dims[..dims.len() - 1]);
    let length = dims[dims.len() - 1].known()?;
    if length > MAX_LENGTH {
        return Err(Error::Unsupported(format!("a transform of over {MAX_LENGTH} points")));
    }
    let rows = z.parts()?.map(|part| part.reshape(&[batch, Dim::new(length)])).try_both()?;
    let spectrum = cooley_tukey(&rows, length, if inverse { 1.0 } else { -1.0 })?;
    let finish =
        |part: Term| if inverse { part.scale(1.0 / length as f64)? } else { part }.reshape(dims);
    joined(spectrum.map(finish).try_both()?)
}

/// `exp(sign · 2πi · row · column / period)` for each row and column.
fn twiddle_factors(like: &Term, sizes: [usize; 2], period: usize, sign: f64) -> Result<Parts> {
    let angle =
        |at: usize| sign * TAU * (at / sizes[1] * (at % sizes[1]) % period) as f64 / period as f64;
    let table = |part: fn(f64) -> f64| (0..sizes[0] * sizes[1]).map(|at| part(angle(at))).collect();
    [f64::cos, f64::sin]
        .map(|part| Ok(Tensor::from_values(like.dtype(), &sizes, table(part))?.into()))
        .try_both()
}

/// Transforms each row of a matrix. With `length = rows · columns`, that is a transform down the
/// columns of a `rows × columns` grid, a rotation of each element, and a transform along the rows.
fn cooley_tukey(z: &Parts, length: usize, sign: f64) -> Result<Parts> {
    let factor = (2..=length.isqrt()).rev().find(|&factor| length.is_multiple_of(factor));
    let Some(rows) = factor.filter(|_| length > DIRECT) else {
        if length > MAX_PRIME {
            return Err(Error::Unsupported(format!(
                "a transform whose length has the prime factor {length}"
            )));
        }
        let contraction = Contraction { batch: Vec::new(), summed: vec![[1, 0]] };
        return product(z, &twiddle_factors(&z[0], [length; 2], length, sign)?, |a, b| {
            a.dot(b, contraction.clone())
        });
    };
    let batch = z[0].dims()?[0];
    let columns = length / rows;
    // Reads the elements as `[batch, height, width]`, and gives them as `[batch, width, height]`.
    let turned = |z: &Parts, [height, width]: [usize; 2], dims: &[Dim]| {
        let grid = [batch, Dim::new(height), Dim::new(width)];
        z.each_ref()
            .map(|part| part.reshape(&grid)?.transpose(&[0, 2, 1])?.reshape(dims))
            .try_both()
    };
    let [height, width] = [rows, columns].map(Dim::new);
    let down = cooley_tukey(&turned(z, [rows, columns], &[batch * width, height])?, rows, sign)?;
    let down = turned(&down, [columns, rows], &[batch, height, width])?;
    let rotated =
        product(&down, &twiddle_factors(&z[0], [rows, columns], length, sign)?, Term::mul)?;
    let rotated = rotated.map(|part| part.reshape(&[batch * height, width])).try_both()?;
    turned(&cooley_tukey(&rotated, columns, sign)?, [rows, columns], &[batch, Dim::new(length)])
}

trait TryBoth {
    fn try_both(self) -> Result<Parts>;
}

impl TryBoth for [Result<Term>; 2] {
    fn try_both(self) -> Result<Parts> {
        let [real, imaginary] = self;
        Ok([real?, imaginary?])
    }
}
