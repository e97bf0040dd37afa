//! The fast Fourier transform (FFT) along the last axis, computed in `f64`.

use num_complex::Complex64;
use rustfft::{FftDirection, FftPlannerScalar};

use super::Rule;
use crate::{DType, Result, Shape, Tensor, Term, ensure};

impl Term {
    /// The discrete Fourier transform of complex numbers along the last axis. The inverse divides
    /// by the length.
    pub fn fourier(&self, inverse: bool) -> Result<Term> {
        Term::apply(Fourier { inverse }, &[self])
    }
}

/// See [`Term::fourier`].
#[derive(Clone, Debug, PartialEq)]
pub struct Fourier {
    /// Whether it goes from frequencies back to samples.
    pub inverse: bool,
}

impl Rule for Fourier {
    fn infer(&self, operands: &[&Term]) -> Result<(DType, Shape)> {
        let x = operands[0];
        ensure!(x.dtype().is_complex() && x.rank()? > 0, "a transform needs complex vectors");
        Ok((x.dtype(), x.shape().clone()))
    }

    fn compute(&self, operands: &[Tensor], dtype: DType, sizes: &[usize]) -> Tensor {
        let length = sizes[sizes.len() - 1];
        let (direction, divisor) = match self.inverse {
            true => (FftDirection::Inverse, length as f64),
            false => (FftDirection::Forward, 1.0),
        };
        let mut values = operands[0].to_complex();
        FftPlannerScalar::new().plan_fft(length, direction).process(&mut values);
        Tensor::from_complex(dtype, sizes, values.into_iter().map(|z| z / divisor))
    }
}

impl Tensor {
    pub(super) fn to_complex(&self) -> Vec<Complex64> {
        self.to_vec().into_iter().map(|[re, im]: [f64; 2]| Complex64 { re, im }).collect()
    }

    pub(super) fn from_complex(
        dtype: DType,
        sizes: &[usize],
        values: impl IntoIterator<Item = Complex64>,
    ) -> Tensor {
        Tensor::from_carrier(dtype, sizes, values.into_iter().map(|z| [z.re, z.im]).collect())
    }
}
