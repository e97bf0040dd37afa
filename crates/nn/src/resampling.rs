//! Ops that make each position along an axis from a few others.

use tensorkiln_ir::tensor::{self, Dim, Mirror, Result, Shape, Term, ensure};
use tensorkiln_ir::{Value, formulas, string_enum};

use crate::formulas::matmul_along;

string_enum! {
    /// How a resized pixel is made from its neighbours.
    pub enum Interpolation { Nearest = "nearest", Linear = "linear" }
}

string_enum! {
    /// Which points of the old and the new image coincide: the first pixels, those and the last, or the edges.
    pub enum Sampling { Origin = "origin", AlignCorners = "align_corners", HalfPixel = "half_pixel" }
}

formulas! { OPS, "nn.", m;
    /// Gives each of `axes` its size among `sizes`.
    Resize "resize"(image) {
        axes: Vec<i64>, sizes: Vec<i64>, interpolation: Interpolation, sampling: Sampling
    } = resize(image, &axes, &sizes, interpolation, sampling);
    /// Pads each axis with its mirror image, which has the edge again if `symmetric`.
    MirrorPad "mirror_pad"(input) { before: Vec<i64>, after: Vec<i64>, symmetric: bool } = {
        let mode = if symmetric { Mirror::Symmetric } else { Mirror::Reflect };
        input.mirror_pad(&MirrorPad::amounts(&before, &after)?, mode)
    };
    /// Multiplies `axis` by a matrix with a row per new position, as a bicubic resize or adaptive pooling does.
    Resample "resample"(input, weights) { axis: i64 } = matmul_along(input, input.axis(axis)?, &weights.with_rank(2)?);
}

fn resize(
    image: &Term,
    axes: &[i64],
    sizes: &[i64],
    interpolation: Interpolation,
    sampling: Sampling,
) -> Result<Term> {
    ensure!(axes.len() == sizes.len(), "each axis needs a size");
    let mut image = image.clone();
    for (&axis, &size) in axes.iter().zip(sizes).rev() {
        let axis = image.axis(axis)?;
        let size = Dim::from_signed(size);
        image = if image.is_opaque() {
            let mut dims = image.dims()?.to_vec();
            dims[axis] = size;
            Term::unknown(image.dtype(), Shape::new(dims))
        } else {
            image.resize_axis(axis, size.known()?, interpolation.into(), sampling.into())?
        };
    }
    Ok(image)
}

impl MirrorPad {
    /// The reflection of `input` by scalar `amounts` before and after each axis, if those are known and trim nothing.
    pub fn reflecting(input: Value, amounts: &[[Term; 2]]) -> Option<Self> {
        let side = |side: usize| {
            amounts
                .iter()
                .map(|pair| pair[side].int().ok().filter(|&amount| amount >= 0))
                .collect::<Option<_>>()
        };
        Some(Self { input, before: side(0)?, after: side(1)?, symmetric: false })
    }

    /// The two lists as a pair per axis.
    pub fn amounts(before: &[i64], after: &[i64]) -> Result<Vec<[usize; 2]>> {
        ensure!(before.len() == after.len(), "each axis needs an amount on both sides");
        let amount = |&signed: &i64| Dim::from_signed(signed).known();
        before.iter().zip(after).map(|(head, tail)| Ok([amount(head)?, amount(tail)?])).collect()
    }
}

impl From<Interpolation> for tensor::Interpolation {
    fn from(interpolation: Interpolation) -> Self {
        match interpolation {
            Interpolation::Nearest => Self::Nearest,
            Interpolation::Linear => Self::Bilinear,
        }
    }
}

impl From<Sampling> for tensor::Sampling {
    fn from(sampling: Sampling) -> Self {
        match sampling {
            Sampling::Origin => Self::Origin,
            Sampling::AlignCorners => Self::AlignCorners,
            Sampling::HalfPixel => Self::HalfPixel,
        }
    }
}
