//! Cholesky decomposition and triangular solve by forward substitution, on the matrices in the last two axes.
//! Real matrices are computed as complex ones.

use num_complex::{Complex64, ComplexFloat};

use super::{Rule, common_dtype};
use crate::{DType, Dim, Result, Shape, Tensor, Term, ensure};

impl Term {
    /// The lower triangular `L` for which `L · Lᴴ` has this matrix's lower triangle. It holds NaN
    /// if the matrix is not positive definite.
    pub fn cholesky(&self) -> Result<Term> {
        Term::apply(Cholesky, &[self])
    }

    /// Solves `L · x = right`, where `L` is this matrix's lower triangle, with ones on the diagonal
    /// if `unit_diagonal` says so.
    pub fn substitute(&self, right: &Term, unit_diagonal: bool) -> Result<Term> {
        Term::apply(Substitution { unit_diagonal }, &[self, right])
    }
}

/// The batch of a tensor of square matrices, and their side.
fn square_matrices(x: &Term) -> Result<(&[Dim], Dim)> {
    ensure!(x.dtype().is_float() || x.dtype().is_complex(), "cannot solve in {}", x.dtype());
    let dims = x.dims()?;
    ensure!(dims.len() >= 2, "the shape {} holds no matrices", x.shape());
    let (batch, sides) = dims.split_at(dims.len() - 2);
    Ok((batch, sides[0].unify(sides[1])?))
}

/// See [`Term::cholesky`].
#[derive(Clone, Debug, PartialEq)]
pub struct Cholesky;

impl Rule for Cholesky {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let (batch, side) = square_matrices(operands[0])?;
        Ok((operands[0].dtype(), Shape::new([batch, &[side, side]].concat())))
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        let side = sizes[sizes.len() - 1];
        if dtype.is_complex() {
            let mut values = operands[0].to_complex();
            values.chunks_mut(side * side).for_each(|matrix| factor(matrix, side));
            Tensor::from_complex(dtype, sizes, values)
        } else {
            let mut values = operands[0].to_vec::<f64>();
            values.chunks_mut(side * side).for_each(|matrix| factor(matrix, side));
            Tensor::from_carrier(dtype, sizes, values)
        }
    }
}

/// The Cholesky-Banachiewicz algorithm, in place.
fn factor<T: ComplexFloat<Real = f64> + From<f64>>(matrix: &mut [T], side: usize) {
    const LANES: usize = 8;
    // In lanes, so that it vectorizes.
    let inner_product = |left: &[T], right: &[T]| {
        let mut sums = [T::zero(); LANES];
        let (whole, rest) = right.as_chunks::<LANES>();
        for (left, right) in left.as_chunks::<LANES>().0.iter().zip(whole) {
            (0..LANES).for_each(|lane| sums[lane] = sums[lane] + left[lane] * right[lane].conj());
        }
        let last = left[whole.len() * LANES..].iter().zip(rest).map(|(&a, b)| a * b.conj());
        sums.into_iter().chain(last).fold(T::zero(), |sum, term| sum + term)
    };
    for row in 0..side {
        let (done, own) = matrix[..(row + 1) * side].split_at_mut(row * side);
        for (column, earlier) in done.chunks(side).enumerate() {
            own[column] = (own[column] - inner_product(own, &earlier[..column])) / earlier[column];
        }
        own[row] = (own[row] - inner_product(own, &own[..row])).re().sqrt().into();
        own[row + 1..].fill(T::zero());
    }
}

/// See [`Term::substitute`].
#[derive(Clone, Debug, PartialEq)]
pub struct Substitution {
    /// Whether the diagonal counts as ones, whatever it holds.
    pub unit_diagonal: bool,
}

impl Rule for Substitution {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let (batch, side) = square_matrices(operands[0])?;
        let shape = Shape::new([batch, &[side, Dim::UNKNOWN]].concat());
        Ok((common_dtype(operands)?, operands[1].shape().unify(&shape)?))
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        let side = sizes[sizes.len() - 2];
        let width = sizes[sizes.len() - 1];
        let matrices = operands[0].to_complex();
        let mut values = operands[1].to_complex();
        for (matrix, x) in matrices.chunks(side * side).zip(values.chunks_mut(side * width)) {
            for (row, column) in (0..side * width).map(|at| (at / width, at % width)) {
                let known: Complex64 =
                    (0..row).map(|k| matrix[row * side + k] * x[k * width + column]).sum();
                x[row * width + column] -= known;
                if !self.unit_diagonal {
                    x[row * width + column] /= matrix[row * side + row];
                }
            }
        }
        Tensor::from_complex(dtype, sizes, values)
    }
}
