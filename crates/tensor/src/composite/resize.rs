//! Nearest-neighbour and bilinear resizing, one axis at a time.

use crate::{DType, Result, Shape, Tensor, Term, ensure};

/// How a resized pixel is made from its neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interpolation {
    /// The nearest one is copied.
    Nearest,
    /// The four around it are blended.
    Bilinear,
}

/// Where the pixels of a resized image lie on the original.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampling {
    /// The first pixels coincide.
    Origin,
    /// The first pixels coincide, and so do the last.
    AlignCorners,
    /// The images' outer edges coincide.
    HalfPixel,
}

impl Sampling {
    /// Reads the pair of flags that TensorFlow and TFLite use.
    pub fn from_flags(align_corners: bool, half_pixel_centers: bool) -> Result<Sampling> {
        ensure!(
            !(align_corners && half_pixel_centers),
            "align_corners excludes half_pixel_centers"
        );
        Ok(match (align_corners, half_pixel_centers) {
            (true, _) => Sampling::AlignCorners,
            (_, true) => Sampling::HalfPixel,
            _ => Sampling::Origin,
        })
    }

    /// For each new pixel, the two old ones that it lies between, and the share of the second.
    pub fn blends(
        self,
        interpolation: Interpolation,
        from: usize,
        to: usize,
    ) -> Vec<([usize; 2], f32)> {
        // Positions are in `f32`, because ties must break as they do in the runtimes.
        let corners = usize::from(self == Sampling::AlignCorners && to > 1);
        let scale = (from - corners) as f32 / (to - corners) as f32;
        let offset = if self == Sampling::HalfPixel { 0.5 } else { 0.0 };
        let pixel = |position: f32| (position as usize).min(from - 1);
        let blend = |centre: f32| match (interpolation, self) {
            (Interpolation::Nearest, Sampling::AlignCorners) => ([pixel(centre.round()); 2], 0.0),
            (Interpolation::Nearest, _) => ([pixel(centre); 2], 0.0),
            (Interpolation::Bilinear, _) => {
                let position = centre - offset;
                ([pixel(position), pixel(position.ceil())], position - position.floor())
            }
        };
        (0..to).map(|new| blend((new as f32 + offset) * scale)).collect()
    }
}

/// Keeps the index tables, which are built eagerly, within a few megabytes.
const MAX_SIDE: usize = 1 << 20;

impl Term {
    /// Resizes an NHWC image to the height and width in the vector `size`.
    pub fn resize(
        &self,
        size: &Term,
        interpolation: Interpolation,
        sampling: Sampling,
    ) -> Result<Term> {
        let [batch, height, width, channels] = self.dims_array()?;
        let size = size.with_shape(&Shape::of(&[2]))?.to_dims()?;
        let sides = [height, width, size[0], size[1]];
        ensure!(
            sides.iter().filter_map(|side| side.get()).all(|side| (1..=MAX_SIDE).contains(&side)),
            "cannot resize {height}x{width} to {}x{}",
            size[0],
            size[1]
        );
        if self.is_opaque() || !sides.iter().all(|side| side.is_known()) {
            return Ok(Term::unknown(
                self.dtype(),
                Shape::new([batch, size[0], size[1], channels]),
            ));
        }
        self.resize_axis(2, size[1].known()?, interpolation, sampling)?.resize_axis(
            1,
            size[0].known()?,
            interpolation,
            sampling,
        )
    }

    /// Resizes one axis, whose size must be known.
    pub fn resize_axis(
        &self,
        axis: usize,
        to: usize,
        interpolation: Interpolation,
        sampling: Sampling,
    ) -> Result<Term> {
        let from = self.dim(axis as i64)?.known()?;
        let fits = |side| (1..=MAX_SIDE).contains(&side);
        ensure!(fits(from) && fits(to), "cannot resize {from} to {to}");
        let blends = sampling.blends(interpolation, from, to);
        let pixels = |side: usize| {
            let indices = blends.iter().map(|(pixels, _)| pixels[side] as i64);
            self.gather(&Tensor::vector(DType::I32, indices.collect()).into(), axis, 0)
        };
        let low = pixels(0)?;
        if interpolation == Interpolation::Nearest {
            return Ok(low);
        }
        let mut sizes = vec![1; self.rank()? - axis];
        sizes[0] = to;
        let fractions = blends.iter().map(|&(_, fraction)| fraction).collect();
        let weights = Tensor::from_values(self.dtype(), &sizes, fractions)?;
        pixels(1)?.sub(&low)?.mul(&weights.into())?.add(&low)
    }
}
