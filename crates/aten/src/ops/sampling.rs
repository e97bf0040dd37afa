//! Sampling an image at given points, as spatial transformers do.

use super::prelude::*;
use super::products::matmul;
use super::resizing::cubic;

const BILINEAR: i64 = 0;
const NEAREST: i64 = 1;
const ZEROS: i64 = 0;
const REFLECTION: i64 = 2;

aten_ops! { OPS, m, #[op(pure, with = Role::Layer)];
    /// `interpolation_mode` is bilinear, nearest or bicubic. `padding_mode` is zeros, border or reflection.
    GridSampler "grid_sampler"(x: Num, grid: Num) { interpolation_mode: i64, padding_mode: i64, align_corners: bool } =
        sample(m, x, grid, interpolation_mode, Outside { mode: padding_mode, align_corners });
    AffineGridGenerator "affine_grid_generator"(theta: Num, size) { align_corners: bool } = {
        let dims = size.to_dims()?;
        let sizes = dims.get(2..).unwrap_or_default();
        let coordinate = |(axis, &size): (usize, &Dim)| {
            let count = Term::of_size(theta.dtype(), size);
            let doubled = Term::positions(theta.dtype(), size, axis, sizes.len())?.scale(2.0)?.offset(1.0)?.sub(&count)?;
            let span = if align_corners { count.offset(-1.0)?.clamp(1.0, f64::INFINITY)? } else { count };
            doubled.div(&span)?.expand(sizes)
        };
        let columns = sizes.iter().enumerate().rev().map(coordinate).chain([theta.literal(1.0).broadcast_to(sizes)]);
        let points = Term::stack(&columns.collect::<Result<Vec<_>>>()?, -1)?.merged(0..sizes.len())?;
        matmul(theta, &points.swapped(0, 1)?)?.swapped(1, 2)?.regrouped(1..2, sizes)
    };
}

/// What lies beyond the image.
#[derive(Clone, Copy)]
struct Outside {
    mode: i64,
    align_corners: bool,
}

impl Outside {
    /// Coordinates in pixels, brought into an image of `sizes`. Zeros are a border of one pixel around it.
    fn resolve(self, pixels: &Term, sizes: &Term) -> Result<Term> {
        let last = sizes.offset(-1.0)?;
        match self.mode {
            ZEROS => pixels.max(&pixels.literal(-1.0))?.min(sizes),
            REFLECTION => {
                let (edge, span) = if self.align_corners { (0.0, &last) } else { (-0.5, sizes) };
                let period = span.scale(2.0)?.clamp(1.0, f64::INFINITY)?;
                let phase = pixels.offset(-edge)?.abs()?.binary(Binary::FloorMod, &period)?;
                span.sub(&phase.sub(span)?.abs()?)?
                    .offset(edge)?
                    .max(&pixels.literal(0.0))?
                    .min(&last)
            }
            _ => pixels.max(&pixels.literal(0.0))?.min(&last),
        }
    }
}

/// All taps of all points are read by one gather, from the image with its channels last.
fn sample(m: &Math, x: &Term, grid: &Term, interpolation: i64, outside: Outside) -> Result<Term> {
    let last = x.axis(3).and(x.axis(-1))?;
    let count = last - 1;
    // A point has its coordinates from the last axis to the first.
    let sides =
        Vec::from_iter(x.dims()?[2..].iter().rev().map(|&side| Term::of_size(x.dtype(), side)));
    let sizes = Term::stack(&sides, 0)?.expand_dims(1)?;
    let points = grid.with_rank(last + 1)?.merged(1..last)?.expand_dims(-1)?;
    let span = if outside.align_corners { sizes.offset(-1.0)? } else { sizes.clone() };
    let pixels = points.offset(1.0)?.mul(&span.scale(0.5)?)?;
    let pixels = if outside.align_corners { pixels } else { pixels.offset(-0.5)? };

    let offsets = |offsets: &[f64]| Term::from(Tensor::vector(x.dtype(), offsets.to_vec()));
    let (taps, weights) = match interpolation {
        NEAREST => (outside.resolve(&pixels, &sizes)?.unary(Unary::Round)?, None),
        BILINEAR => {
            let inside = outside.resolve(&pixels, &sizes)?;
            let taps = inside.unary(Unary::Floor)?.add(&offsets(&[0.0, 1.0]))?;
            let weights = x.literal(1.0).sub(&inside.sub(&taps)?.abs()?)?;
            (
                taps.min(&if outside.mode == ZEROS {
                    sizes.clone()
                } else {
                    sizes.offset(-1.0)?
                })?,
                Some(weights),
            )
        }
        _ => {
            let taps = pixels.unary(Unary::Floor)?.add(&offsets(&[-1.0, 0.0, 1.0, 2.0]))?;
            (outside.resolve(&taps, &sizes)?, Some(cubic(&pixels.sub(&taps)?.abs()?, -0.75)?))
        }
    };

    let border = usize::from(outside.mode == ZEROS);
    let amounts = Vec::from_iter(
        (0..=last).map(|axis| [if (1..last).contains(&axis) { border } else { 0 }; 2]),
    );
    let image = m.resolved(&x.move_axis(1, last)?.pad(&amounts, &x.literal(0.0))?)?;
    let strides = Vec::from_iter((2..=last).rev().map(|axis| {
        Term::of_size(DType::I32, Dim::product(&image.dims().unwrap_or_default()[axis..last]))
    }));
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
    let weights =
        weights.map(|weights| crossed(&weights, Binary::Mul)?.swapped(2, 3)).transpose()?;
    read.times(&weights)?
        .sum(&[2], false)?
        .regrouped(1..2, &grid.dims()?[1..last])?
        .move_axis(last, 1)
}
