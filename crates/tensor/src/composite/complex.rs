//! The parts of complex numbers, and Fourier transforms over several axes.

use crate::primitive::{Concat, Primitive};
use crate::{DType, Dim, Error, Recipe, Result, Span, Term, Unary, ensure};

impl Term {
    /// The complex numbers that have these real parts, with broadcasting.
    pub fn with_imaginary(&self, imaginary: &Term) -> Result<Term> {
        let no_such_type =
            || Error::Invalid(format!("no complex type has parts of {}", self.dtype()));
        let dtype = self.dtype().complex().ok_or_else(no_such_type)?;
        let shape = self.shape().broadcast(imaginary.shape())?;
        let dims = shape.dims()?;
        // A selection broadcasts its operands to sizes that have no name.
        let pairs = if dims.contains(&Dim::UNKNOWN) {
            let column = |x: &Term| x.reshape(&[x.dims()?, &[Dim::ONE]].concat());
            let is_real = Term::iota(DType::I32, Dim::new(2))?.equals(0.0)?;
            is_real.select(&column(self)?, &column(imaginary)?)?
        } else {
            Term::stack(&[self.broadcast_to(dims)?, imaginary.broadcast_to(dims)?], -1)?
        };
        pairs.bitcast(dtype)
    }

    /// The real and the imaginary part. That of a real number is 0.
    pub fn parts(&self) -> Result<[Term; 2]> {
        let Some(part) = self.dtype().complex_part() else {
            return Ok([self.clone(), self.literal(0.0).broadcast_to(self.dims()?)?]);
        };
        // Parts that were just joined need not be taken apart.
        if let Some(Recipe::Step(Primitive::Bitcast(_), pairs)) = self.recipe()
            && let Some(Recipe::Step(Primitive::Concat(Concat(axis)), halves)) = pairs[0].recipe()
            && let [real, imaginary] = &halves[..]
            && (axis, real.dtype(), real.dims()?[axis]) == (self.rank()?, part, Dim::ONE)
        {
            return Ok([real.squeeze(&[-1])?, imaginary.squeeze(&[-1])?]);
        }
        self.bitcast(part)?.unstack_pair()
    }

    /// The complex conjugate. A real number is its own.
    pub fn conjugate(&self) -> Result<Term> {
        if !self.dtype().is_complex() {
            return Ok(self.clone());
        }
        let [real, imaginary] = self.parts()?;
        real.with_imaginary(&imaginary.unary(Unary::Neg)?)
    }

    /// The absolute value, which for a complex number is real.
    pub fn magnitude(&self) -> Result<Term> {
        let Some(part) = self.dtype().complex_part() else { return self.unary(Unary::Abs) };
        // Known numbers are rounded once. A program that is traced may have no wider type.
        let wide = if self.tensor().is_ok() { DType::C128 } else { self.dtype() };
        let [real, imaginary] = self.convert(wide)?.parts()?;
        let a = real.unary(Unary::Abs)?;
        let b = imaginary.unary(Unary::Abs)?;
        // Squaring the ratio cannot overflow.
        let large = a.max(&b)?;
        let small = a.min(&b)?;
        let stretch = small.div(&large)?.square()?.offset(1.0)?.unary(Unary::Sqrt)?;
        stretch.is_nan()?.select(&large, &large.mul(&stretch)?)?.convert(part)
    }

    /// The Fourier transform, or its inverse, along each of `axes`.
    pub fn fourier_along(&self, axes: std::ops::Range<usize>, inverse: bool) -> Result<Term> {
        let last = self.axis(-1)?;
        axes.into_iter().try_fold(self.clone(), |x, axis| {
            x.move_axis(axis, last)?.fourier(inverse)?.move_axis(last, axis)
        })
    }

    /// The first half of the spectrum of real numbers along the last axis. The rest mirrors it.
    pub fn real_fourier(&self) -> Result<Term> {
        let last = self.axis(-1)?;
        let kept = Term::half_spectrum(self.dims()?[last].known()?);
        self.with_imaginary(&self.literal(0.0))?.fourier(false)?.slice_axis(last, Span::at(0, kept))
    }

    /// The inverse of [`real_fourier`](Self::real_fourier) for a signal of `length`.
    pub fn inverse_real_fourier(&self, length: usize) -> Result<Term> {
        let last = self.axis(-1)?;
        let kept = Term::half_spectrum(length);
        let fits = self.dims()?[last].unify(Dim::new(kept)).is_ok();
        ensure!(fits, "a signal of length {length} has {kept} frequencies");
        let mirrored = self.slice_axis(last, Span::at(1, length - kept))?.reverse(&[last])?;
        let spectrum = Term::concat(&[self.clone(), mirrored.conjugate()?], -1)?;
        let [real, _] = spectrum.fourier(true)?.parts()?;
        Ok(real)
    }

    /// [`real_fourier`](Self::real_fourier) along the last axes, after cutting or padding them to
    /// `lengths`.
    pub fn real_spectrum(&self, lengths: &[usize]) -> Result<Term> {
        let axes = self.axis(-(lengths.len().max(1) as i64))?..self.axis(-1)?;
        self.with_last_sizes(lengths)?.real_fourier()?.fourier_along(axes, false)
    }

    /// The inverse of [`real_spectrum`](Self::real_spectrum).
    pub fn real_signal(&self, lengths: &[usize]) -> Result<Term> {
        let (&length, outer) =
            lengths.split_last().ok_or(Error::Invalid("a transform needs an axis".into()))?;
        let axes = self.axis(-(lengths.len() as i64))?..self.axis(-1)?;
        let spectrum = self.with_last_sizes(&[outer, &[Term::half_spectrum(length)]].concat())?;
        spectrum.fourier_along(axes, true)?.inverse_real_fourier(length)
    }

    /// Cuts the last axes to `sizes`, or pads them with zeros.
    pub fn with_last_sizes(&self, sizes: &[usize]) -> Result<Term> {
        let mut x = self.clone();
        let mut dims = self.dims()?.to_vec();
        for (axis, &size) in (0..dims.len()).rev().zip(sizes.iter().rev()) {
            let mut amounts = vec![[0, 0]; dims.len()];
            amounts[axis][1] = size.saturating_sub(dims[axis].get().unwrap_or(0));
            dims[axis] = Dim::new(size);
            x = x.pad(&amounts, &x.literal(0.0))?.slice_axis(axis, Span::at(0, size))?;
        }
        x.with_shape(&crate::Shape::new(dims))
    }

    fn half_spectrum(length: usize) -> usize {
        (length / 2 + 1).min(length)
    }
}
