//! Grid sampling: reading an image between its pixels.

use tensorkiln_ir::string_enum;

use super::*;

string_enum! {
    /// What lies beyond an image.
    pub enum Outside { Zeros = "zeros", Border = "border", Reflection = "reflection" }
}

/// The points to which the matrices `theta` take the pixels of images of `dims`, on a scale from -1 to 1.
pub fn affine_grid(theta: &Term, dims: &[Dim], align_corners: bool) -> Result<Term> {
    let sizes = dims.get(2..).unwrap_or_default();
    let coordinate = |(axis, &size): (usize, &Dim)| {
        let count = Term::of_size(theta.dtype(), size);
        let doubled = Term::positions(theta.dtype(), size, axis, sizes.len())?
            .scale(2.0)?
            .offset(1.0)?
            .sub(&count)?;
        let span =
            if align_corners { count.offset(-1.0)?.clamp(1.0, f64::INFINITY)? } else { count };
        doubled.div(&span)?.expand(sizes)
    };
    let columns = sizes
        .iter()
        .enumerate()
        .rev()
        .map(coordinate)
        .chain([theta.literal(1.0).broadcast_to(sizes)]);
    let points = Term::stack(&columns.collect::<Result<Vec<_>>>()?, -1)?.merged(0..sizes.len())?;
    matmul(theta, &points.swapped(0, 1)?)?.swapped(1, 2)?.regrouped(1..2, sizes)
}

/// A way to sample images. A point has its coordinates from the last axis to the first.
#[derive(Clone, Copy, Debug)]
pub struct Sampler {
    /// How pixels are blended.
    pub kernel: Kernel,
    /// What lies beyond the edges.
    pub outside: Outside,
    /// Whether the edges run through the centres of the outer pixels, and not around them.
    pub align_corners: bool,
}

impl Sampler {
    /// Samples `x` at the points of `grid`, which has -1 and 1 at the edges.
    pub fn on_grid(self, m: &Math, x: &Term, grid: &Term) -> Result<Term> {
        let last = x.axis(2).and(x.axis(-1))?;
        let sizes = sides(x)?;
        let span = if self.align_corners { sizes.offset(-1.0)? } else { sizes };
        let pixels =
            grid.with_rank(last + 1)?.merged(1..last)?.offset(1.0)?.mul(&span.scale(0.5)?)?;
        let pixels = if self.align_corners { pixels } else { pixels.offset(-0.5)? };
        let samples = self.taps(m, x, &pixels)?.sum(&[2], false)?;
        samples.regrouped(1..2, &grid.dims()?[1..last])?.move_axis(last, 1)
    }

    /// The weighted taps whose sum is the sample at each of `[batch, points, coordinates]`, in pixels. One gather reads
    /// them all, as `[batch, points, taps, channels]`.
    pub fn taps(self, m: &Math, x: &Term, points: &Term) -> Result<Term> {
        let last = x.axis(2).and(x.axis(-1))?;
        let count = last - 1;
        let sizes = sides(x)?.expand_dims(1)?;
        let pixels = points.expand_dims(-1)?;
        let has_border = self.outside == Outside::Zeros;
        let offsets = |offsets: &[f64]| Term::from(Tensor::vector(x.dtype(), offsets.to_vec()));
        let (taps, weights) = match self.kernel {
            Kernel::Nearest => (self.resolve(&pixels, &sizes)?.unary(Unary::Round)?, None),
            Kernel::Linear => {
                let inside = self.resolve(&pixels, &sizes)?;
                let taps = inside.unary(Unary::Floor)?.add(&offsets(&[0.0, 1.0]))?;
                let weights = x.literal(1.0).sub(&inside.sub(&taps)?.abs()?)?;
                let furthest = if has_border { sizes } else { sizes.offset(-1.0)? };
                (taps.min(&furthest)?, Some(weights))
            }
            Kernel::Cubic => {
                let taps = pixels.unary(Unary::Floor)?.add(&offsets(&[-1.0, 0.0, 1.0, 2.0]))?;
                (self.resolve(&taps, &sizes)?, Some(cubic(&pixels.sub(&taps)?.abs()?, -0.75)?))
            }
        };

        let border = usize::from(has_border);
        let amounts = Vec::from_iter(
            (0..=last).map(|axis| [if (1..last).contains(&axis) { border } else { 0 }; 2]),
        );
        let image = m.resolved(&x.move_axis(1, last)?.pad(&amounts, &x.literal(0.0))?)?;
        let dims = image.dims()?;
        let strides = Vec::from_iter(
            (2..=last).rev().map(|axis| Term::of_size(DType::I32, Dim::product(&dims[axis..last]))),
        );
        let steps = taps
            .offset(border as f64)?
            .convert(DType::I32)?
            .mul(&Term::stack(&strides, 0)?.expand_dims(1)?)?;
        // Each tap of one coordinate with each of the others.
        let crossed = |each: &Term, function: Binary| {
            let mut parts = each.split_evenly(2, count)?.into_iter();
            let first = parts.next().unwrap_or_else(|| each.clone());
            parts.try_fold(first, |all, part| {
                all.swapped(2, 3)?.binary(function, &part)?.merged(2..4)?.expand_dims(2)
            })
        };
        let read =
            image.merged(1..last)?.gather(&crossed(&steps, Binary::Add)?.squeeze(&[2])?, 1, 1)?;
        read.times(
            &weights.map(|weights| crossed(&weights, Binary::Mul)?.swapped(2, 3)).transpose()?,
        )
    }

    /// Coordinates in pixels, brought into an image of `sizes`. Zeros are a border of one pixel around it.
    fn resolve(self, pixels: &Term, sizes: &Term) -> Result<Term> {
        let last = sizes.offset(-1.0)?;
        match self.outside {
            Outside::Zeros => pixels.max(&pixels.literal(-1.0))?.min(sizes),
            Outside::Border => pixels.max(&pixels.literal(0.0))?.min(&last),
            Outside::Reflection => {
                let (edge, span) = if self.align_corners { (0.0, &last) } else { (-0.5, sizes) };
                let period = span.scale(2.0)?.clamp(1.0, f64::INFINITY)?;
                let phase = pixels.offset(-edge)?.abs()?.binary(Binary::FloorMod, &period)?;
                span.sub(&phase.sub(span)?.abs()?)?
                    .offset(edge)?
                    .max(&pixels.literal(0.0))?
                    .min(&last)
            }
        }
    }
}

/// The spatial sizes of `x`, from the last to the first.
fn sides(x: &Term) -> Result<Term> {
    let sides = x.dims()?[2..].iter().rev().map(|&side| Term::of_size(x.dtype(), side));
    Term::stack(&Vec::from_iter(sides), 0)
}
