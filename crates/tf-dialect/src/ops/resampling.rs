//! Ops that resize NHWC images with a separable filter, one axis at a time.

use std::f64::consts::PI;

use tensorkiln_ir::string_enum;
use tensorkiln_ir::tensor::{Binary, Comparison, Dim, Span, Unary};

use super::prelude::*;

/// Bounds the tables of taps that a tiny scale would ask for.
const MAX_TAPS: f64 = 65536.0;

string_enum! {
    /// How the weight of a pixel falls with its distance.
    pub enum Kernel {
        Lanczos1 = "lanczos1",
        Lanczos3 = "lanczos3",
        Lanczos5 = "lanczos5",
        Gaussian = "gaussian",
        Box = "box",
        Triangle = "triangle",
        KeysCubic = "keyscubic",
        MitchellCubic = "mitchellcubic",
    }
}

impl Kernel {
    fn radius(self) -> f64 {
        match self {
            Self::Lanczos1 | Self::Box | Self::Triangle => 1.0,
            Self::Gaussian => 1.5,
            Self::KeysCubic | Self::MitchellCubic => 2.0,
            Self::Lanczos3 => 3.0,
            Self::Lanczos5 => 5.0,
        }
    }

    fn weight(self, distance: &Term) -> Result<Term> {
        let x = distance.unary(Unary::Abs)?;
        let radius = self.radius();
        let inside = match self {
            Self::Lanczos1 | Self::Lanczos3 | Self::Lanczos5 => {
                let waves = x
                    .scale(PI)?
                    .unary(Unary::Sin)?
                    .mul(&x.scale(PI / radius)?.unary(Unary::Sin)?)?;
                x.is_above(1e-3)?
                    .select(&waves.scale(radius)?.div(&x.scale(PI)?.square()?)?, &x.literal(1.0))?
            }
            Self::Gaussian => x.square()?.scale(-2.0)?.unary(Unary::Exp)?,
            Self::Box => x.offset(-0.5)?.unary(Unary::Sign)?.scale(-0.5)?.offset(0.5)?,
            Self::Triangle => x.literal(1.0).sub(&x)?,
            Self::KeysCubic => cubic(&x, -0.5)?,
            Self::MitchellCubic => x.is_below(1.0)?.select(
                &x.polynomial(&[8.0 / 9.0, 0.0, -2.0, 7.0 / 6.0])?,
                &x.polynomial(&[16.0 / 9.0, -10.0 / 3.0, 2.0, -7.0 / 18.0])?,
            )?,
        };
        x.is_below(radius)?.select(&inside, &x.literal(0.0))
    }
}

/// Keys' cubic for distances up to 2, whose slope at 1 is `a`.
fn cubic(x: &Term, a: f64) -> Result<Term> {
    let near = x.polynomial(&[1.0, 0.0, -(a + 3.0), a + 2.0])?;
    x.is_below(1.0)?.select(&near, &x.polynomial(&[-4.0 * a, 8.0 * a, -5.0 * a, a])?)
}

/// One axis of a resize. Positions and weights are matrices with a row for each new pixel.
struct Axis {
    from: Dim,
    to: Dim,
}

impl Axis {
    fn pixels(&self) -> Result<Term> {
        Term::positions(DType::F32, self.to, 0, 2)
    }

    /// The old pixels per new one.
    fn step(&self, align_corners: bool) -> Result<Term> {
        let less = if align_corners && self.to != Dim::ONE { -1.0 } else { 0.0 };
        Term::of_size(DType::F32, self.from)
            .offset(less)?
            .div(&Term::of_size(DType::F32, self.to).offset(less)?)
    }

    /// `count` old pixels from each of `first` on.
    fn taps(first: &Term, count: f64) -> Result<Term> {
        ensure!(count <= MAX_TAPS, "a filter of {count} pixels is too wide");
        first.add(&Term::iota(DType::F32, Dim::new(count as usize))?)
    }

    /// Drops the weights of taps outside the image, and scales the others to a sum of 1.
    fn normalized(&self, taps: &Term, weights: &Term) -> Result<Term> {
        let inside = taps.compare(Comparison::Equal, &taps.fitted(Dim::ONE, self.from)?)?;
        let weights = inside.select(weights, &weights.literal(0.0))?;
        let total = weights.reduce(Binary::Add, &[1], true)?;
        total.unary(Unary::Abs)?.is_below(1e-35)?.select(&weights, &weights.div(&total)?)
    }

    fn bicubic(&self, align_corners: bool, half_pixel_centers: bool) -> Result<[Term; 2]> {
        let half = if half_pixel_centers { 0.5 } else { 0.0 };
        let centres =
            self.pixels()?.offset(half)?.mul(&self.step(align_corners)?)?.offset(-half)?;
        let whole = centres.unary(Unary::Floor)?;
        // TensorFlow looks its weights up in a table of 1,024 steps.
        let fraction =
            centres.sub(&whole)?.scale(1024.0)?.unary(Unary::Round)?.scale(1.0 / 1024.0)?;
        let taps = Self::taps(&whole.offset(-1.0)?, 4.0)?;
        let distances = taps.sub(&whole)?.sub(&fraction)?.unary(Unary::Abs)?;
        let weights = match half_pixel_centers {
            true => self.normalized(&taps, &cubic(&distances, -0.5)?)?,
            false => cubic(&distances, -0.75)?,
        };
        Ok([taps, weights])
    }

    fn area(&self, align_corners: bool) -> Result<[Term; 2]> {
        let step = self.step(align_corners)?;
        let start = self.pixels()?.mul(&step)?;
        let end = self.pixels()?.offset(1.0)?.mul(&step)?;
        let taps = Self::taps(&start.unary(Unary::Floor)?, number(&step)?.ceil() + 1.0)?;
        let covered = taps.offset(1.0)?.min(&end)?.sub(&taps.max(&start)?)?.clamp(0.0, 1.0)?;
        Ok([taps, covered.div(&step)?])
    }

    fn filtered(
        &self,
        scale: &Term,
        shift: &Term,
        kernel: Kernel,
        antialias: bool,
    ) -> Result<[Term; 2]> {
        let step = scale.literal(1.0).div(scale)?;
        let stretch = if antialias { number(&step)?.max(1.0) } else { 1.0 };
        let reach = kernel.radius() * stretch;
        let centres = self.pixels()?.offset(0.5)?.mul(&step)?.sub(&step.mul(shift)?)?;
        let first = centres.offset(-reach)?.offset(-0.5)?.unary(Unary::Ceil)?;
        let taps = Self::taps(&first, 2.0 * reach.ceil() + 1.0)?;
        let weights = kernel.weight(&taps.offset(0.5)?.sub(&centres)?.scale(1.0 / stretch)?)?;
        let is_inside =
            centres.compare(Comparison::Equal, &centres.fitted(Dim::new(0), self.from)?)?;
        let weights =
            is_inside.select(&self.normalized(&taps, &weights)?, &weights.literal(0.0))?;
        Ok([taps, weights])
    }
}

fn number(scalar: &Term) -> Result<f64> {
    let known = scalar.tensor().ok().and_then(|tensor| tensor.uniform_value());
    known.ok_or(Error::Unknown("the factor by which the image shrinks"))
}

/// `sample` gives the taps and the weights along the height, which is 0, or along the width.
fn resample(
    images: &Term,
    size: &Term,
    sample: impl Fn(usize, &Axis) -> Result<[Term; 2]>,
) -> Result<Term> {
    let sizes = size.to_dims()?;
    let mut x = images.with_rank(4)?.convert(DType::F32)?;
    ensure!(sizes.len() == 2, "the size must be a height and a width");
    for at in 0..2 {
        let mut dims = x.dims()?.to_vec();
        let axis = Axis { from: dims[at + 1], to: sizes[at] };
        dims[at + 1] = axis.to;
        if axis.from == Dim::UNKNOWN || axis.to == Dim::UNKNOWN {
            x = Term::unknown(DType::F32, tensorkiln_ir::tensor::Shape::new(dims));
            continue;
        }
        let [taps, weights] = sample(at, &axis)?;
        let pixels =
            x.gather(&taps.fitted(Dim::ONE, axis.from)?.convert(DType::I32)?, at + 1, 0)?;
        x = pixels.mul(&weights.spread(&[at + 1, at + 2], 5)?)?.reduce(
            Binary::Add,
            &[at + 2],
            false,
        )?;
    }
    Ok(x)
}

formulas! { OPS, "tf.", m;
    /// Resizes by blending four by four pixels.
    #[op(with = fixed!(F32))]
    ResizeBicubic(images, size) { #[op(default)] align_corners: bool, #[op(default)] half_pixel_centers: bool } =
        resample(images, size, |_, axis| axis.bicubic(align_corners, half_pixel_centers));
    /// Resizes by averaging the area that each new pixel covers.
    #[op(with = fixed!(F32))]
    ResizeArea(images, size) { #[op(default)] align_corners: bool } =
        resample(images, size, |_, axis| axis.area(align_corners));
    /// Scales and shifts along height and width. With `antialias`, shrinking widens the kernel.
    #[op(with = fixed!(F32))]
    ScaleAndTranslate(images, size, scale, translation) {
        #[op(default = Kernel::Lanczos3)] kernel_type: Kernel,
        #[op(default = true)] antialias: bool,
    } = resample(images, size, |at, axis| {
        let [scale, shift] = [scale, translation].map(|pair| pair.slice_axis(0, Span::at(at, 1)));
        axis.filtered(&scale?, &shift?, kernel_type, antialias)
    });
}
