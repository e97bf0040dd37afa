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

    /// The position of each new pixel's centre, in `f32` because ties must break as they do there.
    fn centres(self, from: usize, to: usize) -> impl Iterator<Item = f32> {
        let corners = usize::from(self == Sampling::AlignCorners && to > 1);
        let scale = (from - corners) as f32 / (to - corners) as f32;
        let offset = if self == Sampling::HalfPixel { 0.5 } else { 0.0 };
        (0..to).map(move |pixel| (pixel as f32 + offset) * scale)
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

    fn resize_axis(
        &self,
        axis: usize,
        to: usize,
        interpolation: Interpolation,
        sampling: Sampling,
    ) -> Result<Term> {
        let from = self.dims()?[axis].known()?;
        let shift = if (interpolation, sampling) == (Interpolation::Bilinear, Sampling::HalfPixel) {
            0.5
        } else {
            0.0
        };
        let positions: Vec<f32> = sampling.centres(from, to).map(|centre| centre - shift).collect();
        let pixels = |round: fn(f32) -> f32| {
            let indices = positions
                .iter()
                .map(|&position| (round(position) as i64).clamp(0, from as i64 - 1));
            self.gather(&Tensor::vector(DType::I32, indices.collect()).into(), axis, 0)
        };
        match (interpolation, sampling) {
            (Interpolation::Nearest, Sampling::AlignCorners) => pixels(f32::round),
            (Interpolation::Nearest, _) => pixels(f32::floor),
            (Interpolation::Bilinear, _) => {
                let fractions =
                    positions.iter().map(|position| position - position.floor()).collect();
                let weights =
                    Tensor::from_values(self.dtype(), &[to, 1, 1][..4 - axis], fractions)?;
                let low = pixels(f32::floor)?;
                pixels(f32::ceil)?.sub(&low)?.mul(&weights.into())?.add(&low)
            }
        }
    }
}
