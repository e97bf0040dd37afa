//! What `interpolate` does to the axes after the channels.

use tensorkiln_ir::string_enum;

use super::prelude::*;

string_enum! {
    /// How a new position is made from the old ones around it.
    pub enum Filter { Nearest = "nearest", NearestExact = "nearest-exact", Linear = "linear", Cubic = "cubic" }
}

operators! { OPS, "aten.", op, m, #[op(pure, with = Role::Layer)];
    /// Each `upsample_*` op.
    Upsample "upsample"(x, output_size: Option<Plain>) {
        mode: Filter, antialias: bool = false, align_corners: bool = false, scale_factors: Option<Vec<Real>>,
    } = {
        let spatial = x.axis(2).and(x.rank())? - 2;
        let factors = scale_factors.unwrap_or_default();
        let sizes = match output_size {
            Some(sizes) => sizes.to_dims()?,
            None => x.dims()?[2..].iter().zip(&factors).map(|(&size, factor)| scaled(m, size, factor.0)).collect::<Result<_>>()?,
        };
        ensure!(sizes.len() == spatial, "each of the {spatial} axes needs a size or a factor");
        let is_blended = matches!(mode, Filter::Linear | Filter::Cubic);
        let mut resized = if is_blended && x.dtype() != DType::F64 { x.convert(DType::F32)? } else { x.clone() };
        ensure!(!is_blended || x.dtype().is_float(), "only floats can be blended");
        for (at, &to) in sizes.iter().enumerate().rev() {
            let from = x.dims()?[at + 2];
            let factor = factors.get(at).map(|factor| factor.0);
            // Only such a factor can round down to the same size or to twice the size.
            let is_near_whole = factor.is_some_and(|factor| (1.0..3.0).contains(&factor) && factor.fract() != 0.0);
            let ignores_factor = is_near_whole.then(|| ignores_factor(mode, antialias, from, to, &sizes)).transpose()?;
            let axis = Axis { axis: at + 2, from, to, factor, ignores_factor, align_corners };
            resized = match mode {
                _ if from == to && to.is_known() && axis.step(DType::F64)?.number() == Some(1.0) => resized,
                Filter::Nearest | Filter::NearestExact => axis.nearest(&resized, mode)?,
                _ if antialias => axis.antialiased(&resized, mode)?,
                _ => axis.blended(&resized, mode)?,
            };
        }
        Ok(resized)
    };
}

/// `floor(size * factor)`, as Python computes it.
fn scaled(m: &Math, size: Dim, factor: f64) -> Result<Dim> {
    ensure!((0.0..1e9).contains(&factor), "the factor {factor} is out of range");
    match size.get() {
        Some(size) => Ok(Dim::new((size as f64 * factor) as usize)),
        None if factor.fract() == 0.0 => Ok(size * Dim::new(factor as usize)),
        // With so few bits, the product is exact in `f32`.
        None if (factor * 256.0).fract() == 0.0 => {
            m.size(&Term::of_size(DType::F32, size).scale(factor)?.convert(DType::I32)?)
        }
        None => Ok(Dim::UNKNOWN),
    }
}

/// Whether PyTorch's CPU kernel goes by the sizes of an axis, although it was given a factor.
fn ignores_factor(
    mode: Filter,
    antialias: bool,
    from: Dim,
    to: Dim,
    sizes: &[Dim],
) -> Result<Term> {
    /// Up to this sum of the new height and width, PyTorch takes an older kernel for the nearest neighbour.
    const SMALL_IMAGE: f64 = 128.0;
    let size = |size| Term::of_size(DType::I32, size);
    let is_times = |count| size(to).compare(Comparison::Equal, &size(from).scale(count)?);
    match (mode, sizes) {
        _ if mode == Filter::Linear || antialias => is_times(1.0),
        (Filter::Nearest, &[height, width]) => {
            let is_large = size(height).add(&size(width))?.is_above(SMALL_IMAGE)?;
            is_times(1.0)?.or(&is_times(2.0)?)?.and(&is_large.not()?)
        }
        _ => Ok(Tensor::scalar(DType::Bool, 0_i64).into()),
    }
}

struct Axis {
    axis: usize,
    from: Dim,
    to: Dim,
    factor: Option<f64>,
    ignores_factor: Option<Term>,
    align_corners: bool,
}

impl Axis {
    /// How many old positions lie between two new ones. It is in `f32`, because ties must break as they do in PyTorch.
    fn step(&self, dtype: DType) -> Result<Term> {
        let [from, to] = [self.from, self.to].map(|size| Term::of_size(dtype, size));
        match self.factor {
            _ if self.align_corners => {
                let gaps = to.offset(-1.0)?;
                gaps.equals(0.0)?
                    .select(&gaps, &from.offset(-1.0)?.div(&gaps.clamp(1.0, f64::INFINITY)?)?)
            }
            Some(factor) => {
                let step = Tensor::scalar(dtype, factor.recip()).into();
                match &self.ignores_factor {
                    Some(ignores) => ignores.select(&from.div(&to)?, &step),
                    None => Ok(step),
                }
            }
            None => from.div(&to),
        }
    }

    fn pick(&self, x: &Term, positions: &Term) -> Result<Term> {
        let last = Term::of_size(DType::I32, self.from).offset(-1.0)?;
        x.gather(&positions.convert(DType::I32)?.min(&last)?.max(&last.integer(0))?, self.axis, 0)
    }

    fn nearest(&self, x: &Term, mode: Filter) -> Result<Term> {
        let offset = if mode == Filter::NearestExact { 0.5 } else { 0.0 };
        let step = self.step(DType::F32)?;
        self.pick(x, &Term::iota(DType::F32, self.to)?.offset(offset)?.mul(&step)?)
    }

    fn blended(&self, x: &Term, mode: Filter) -> Result<Term> {
        let offset = if self.align_corners { 0.0 } else { 0.5 };
        let centres = Term::iota(x.dtype(), self.to)?
            .offset(offset)?
            .mul(&self.step(x.dtype())?)?
            .offset(-offset)?;
        let below = centres.unary(Unary::Floor)?;
        let share = centres.sub(&below)?.spread(&[0], x.rank()? - self.axis)?;
        let tap = |at: i32| self.pick(x, &below.offset(at.into())?);
        if mode == Filter::Linear {
            return lerp(&tap(0)?, &tap(1)?, &share);
        }
        check_filter_size(4, self.to)?;
        let term = |at: i32| tap(at)?.mul(&cubic(&share.offset((-at).into())?.abs()?, -0.75)?);
        (0..=2).try_fold(term(-1)?, |sum, at| sum.add(&term(at)?))
    }

    /// The filter widens as the axis shrinks, as in Pillow.
    fn antialiased(&self, x: &Term, mode: Filter) -> Result<Term> {
        resampled(x, self.axis, self.to, || {
            let step = self.step(x.dtype())?;
            let centres = Term::positions(x.dtype(), self.to, 0, 2)?.offset(0.5)?.mul(&step)?;
            let gaps = Term::iota(x.dtype(), self.from)?.offset(0.5)?.sub(&centres)?;
            let distances = gaps.abs()?.div(&step.clamp(1.0, f64::INFINITY)?)?;
            let kernel = if mode == Filter::Linear { Kernel::Linear } else { Kernel::Cubic };
            filter_weight(kernel, &distances, -0.5)
        })
    }
}
