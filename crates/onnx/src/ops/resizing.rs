//! Resizing, and sampling on a grid.

use super::prelude::*;

/// Each tap of a filter that widens is a step of its own.
const MAX_TAPS: f64 = 256.0;
/// Positions are counted in `f32`.
const MAX_SIZE: usize = 1 << 24;

string_enum! {
    /// Where a new position lies on the old axis.
    pub enum Coordinates {
        HalfPixel = "half_pixel", HalfPixelSymmetric = "half_pixel_symmetric", PytorchHalfPixel = "pytorch_half_pixel",
        AlignCorners = "align_corners", Asymmetric = "asymmetric", TfHalfPixel = "tf_half_pixel_for_nn", Crop = "tf_crop_and_resize",
    }
}

string_enum! {
    /// Which neighbour is the nearest. Before opset 11 it is the lower, unless the axis shrinks.
    pub enum Rounding {
        PreferFloor = "round_prefer_floor", PreferCeil = "round_prefer_ceil", Floor = "floor", Ceil = "ceil", Simple = "simple",
    }
}

string_enum! {
    /// Whether `sizes` are met, or only bound an image that keeps its proportions.
    pub enum Aspect { Stretch = "stretch", NotLarger = "not_larger", NotSmaller = "not_smaller" }
}

operators! { OPS, "onnx.", op, m, #[op(pure, with = Role::Layer)];
    Resize(x: Wide, roi: Option<Plain>, scales: Option<Plain>, sizes: Option<Plain>) {
        antialias: bool = false, axes: Option<Vec<i64>>, coordinate_transformation_mode: Coordinates = Coordinates::HalfPixel,
        cubic_coeff_a: f64 = -0.75, exclude_outside: bool = false, extrapolation_value: f64 = 0.0,
        keep_aspect_ratio_policy: Aspect = Aspect::Stretch, mode: Kernel = Kernel::Nearest, nearest_mode: Rounding = Rounding::PreferFloor,
    } = {
        let mut resized = if mode == Kernel::Nearest || x.dtype().is_float() { x.clone() } else { x.convert(DType::F32)? };
        for axis in op.changes(x, [roi, scales, sizes], |size| m.size(size))?.iter().rev() {
            resized = op.along(&resized, axis)?;
        }
        match x.dtype().integer_range().filter(|_| mode != Kernel::Nearest) {
            Some((low, high)) => resized.unary(Unary::Round)?.clamp(low as f64, high as f64),
            None => Ok(resized),
        }
    };
    GridSample(x: Wide, grid: Wide) { align_corners: bool = false, mode: Kernel = Kernel::Linear, padding_mode: Outside = Outside::Zeros } = {
        let x = if x.dtype().is_float() { x.clone() } else { x.convert(grid.dtype())? };
        Sampler { kernel: mode, outside: padding_mode, align_corners }.on_grid(m, &x, &grid.convert(x.dtype())?)
    };
    AffineGrid(theta: Wide, size) { align_corners: bool = false } = affine_grid(theta, &size.to_dims()?, align_corners);
}

/// How a [`Resize`] changes one axis. Its scalars are in `f32`, because ties must break as they do in ONNX Runtime.
pub struct Change {
    /// The axis.
    pub axis: usize,
    /// Its new size.
    pub to: Dim,
    /// The factor that was asked for, or else the ratio of the sizes.
    pub scale: Term,
    /// Whether `scale` is known to be the ratio of the sizes.
    pub is_exact: bool,
    /// The start and the end of a crop, as shares of the axis.
    crop: Option<[Term; 2]>,
}

impl Resize {
    /// The axes of `x` that may change. `as_size` makes a size of a computed scalar.
    pub fn changes(
        &self,
        x: &Term,
        given: [&Option<Term>; 3],
        mut as_size: impl FnMut(&Term) -> Result<Dim>,
    ) -> Result<Vec<Change>> {
        let [roi, scales, sizes] =
            given.map(|list| list.as_ref().filter(|list| list.shape().element_count() != Some(0)));
        let count = self.axes.as_ref().map_or(x.rank()?, Vec::len);
        let axes = listed_axes(x, self.axes.as_deref(), count)?;
        let float = |size: Dim| Term::of_size(DType::F32, size);
        let from = |at: usize| x.dims().map(|dims| dims[axes[at]]);
        let mut whole = |size: Term| as_size(&size.convert(DType::I32)?);
        let mut targets = Vec::new();
        if let Some(sizes) = sizes {
            let sizes = sizes.to_dims()?;
            ensure!(sizes.len() == count, "each of the {count} axes needs a size");
            let ratios = (0..count)
                .map(|at| float(sizes[at]).div(&float(from(at)?)))
                .collect::<Result<Vec<_>>>()?;
            for at in 0..count {
                targets.push(match self.keep_aspect_ratio_policy {
                    Aspect::Stretch => (sizes[at], ratios[at].clone(), true),
                    policy => {
                        let bound =
                            if policy == Aspect::NotLarger { Binary::Min } else { Binary::Max };
                        let scale = Term::stack(&ratios, 0)?.reduce(bound, &[0], false)?;
                        (whole(scale.mul(&float(from(at)?))?.offset(0.5)?)?, scale, false)
                    }
                });
            }
        } else {
            let scales = scales.ok_or_else(|| Error::Invalid("it needs scales or sizes".into()))?;
            for (at, scale) in
                scales.convert(DType::F32)?.unstack(0, count)?.into_iter().enumerate()
            {
                ensure!(
                    scale.number().is_none_or(|scale| scale > 0.0 && scale < 1e9),
                    "a scale is out of range"
                );
                targets.push(match scale.number().filter(|scale| scale.fract() == 0.0) {
                    Some(factor) => (from(at)? * Dim::new(factor as usize), scale, true),
                    None => (whole(scale.mul(&float(from(at)?))?)?, scale, false),
                });
            }
        }
        let crops = roi.filter(|_| self.coordinate_transformation_mode == Coordinates::Crop);
        let crops = crops.map(|roi| roi.convert(DType::F32)?.unstack(0, 2 * count)).transpose()?;
        let mut changes = Vec::new();
        for (at, (to, scale, is_exact)) in targets.into_iter().enumerate() {
            let crop = crops.as_ref().map(|crops| [crops[at].clone(), crops[count + at].clone()]);
            let crop = crop
                .filter(|[start, end]| [start.number(), end.number()] != [Some(0.0), Some(1.0)]);
            // Past `MAX_SIZE`, the ratio of two different sizes may round to 1.
            let ends = [from(at)?.get(), to.get()];
            if crop.is_some() || scale.number() != Some(1.0) || ends[0] != ends[1] {
                ensure!(
                    ends[0].max(ends[1]) <= Some(MAX_SIZE),
                    "an axis has over {MAX_SIZE} positions"
                );
                changes.push(Change { axis: axes[at], to, scale, is_exact, crop });
            }
        }
        Ok(changes)
    }

    /// The position on the old axis of each new one.
    fn centres(&self, from: Dim, Change { to, scale, crop, .. }: &Change) -> Result<Term> {
        let new = Term::iota(DType::F32, *to)?;
        let [from, to] = [from, *to].map(|size| Term::of_size(DType::F32, size));
        let last = from.offset(-1.0)?;
        let half_pixel = || new.offset(0.5)?.div(scale)?.offset(-0.5);
        let spaced = |span: &Term| new.mul(span)?.div(&to.offset(-1.0)?.max(&to.literal(1.0))?);
        match self.coordinate_transformation_mode {
            Coordinates::HalfPixel => half_pixel(),
            Coordinates::PytorchHalfPixel => {
                half_pixel()?.mul(&to.is_above(1.0)?.convert(DType::F32)?)
            }
            Coordinates::HalfPixelSymmetric => {
                half_pixel()?.add(&from.sub(&to.div(scale)?)?.scale(0.5)?)
            }
            Coordinates::TfHalfPixel => new.offset(0.5)?.div(scale),
            Coordinates::Asymmetric => new.div(scale),
            Coordinates::AlignCorners => spaced(&last),
            Coordinates::Crop => {
                let [start, end] =
                    crop.clone().unwrap_or([0.0, 1.0].map(|share| last.literal(share)));
                let middle = start.add(&end)?.scale(0.5)?.mul(&last)?;
                let spread = new
                    .mul(&end.sub(&start)?)?
                    .mul(&last)?
                    .div(&to.offset(-1.0)?.max(&to.literal(1.0))?)?;
                to.is_above(1.0)?.select(&spread.add(&start.mul(&last)?)?, &middle)
            }
        }
    }

    fn along(&self, x: &Term, change: &Change) -> Result<Term> {
        let from = x.dims()?[change.axis];
        let centres = self.centres(from, change)?;
        let last = Term::of_size(DType::F32, from).offset(-1.0)?;
        let source = Source { x, axis: change.axis, last };
        let widens = self.antialias && change.scale.number().is_none_or(|scale| scale < 1.0);
        let resized = match self.mode {
            Kernel::Nearest => source.pick(&self.nearest(&centres, &change.scale)?)?,
            Kernel::Linear if !widens => {
                let below = centres.unary(Unary::Floor)?;
                let share = source.spread(&centres.sub(&below)?.convert(x.dtype())?)?;
                lerp(&source.pick(&below)?, &source.pick(&below.offset(1.0)?)?, &share)?
            }
            _ if widens => {
                let unknown = Error::Unknown("the scale of a filter against aliasing");
                self.filtered(&source, &centres, change.scale.number().ok_or(unknown)?)?
            }
            _ => self.filtered(&source, &centres, 1.0)?,
        };
        if change.crop.is_none() {
            return Ok(resized);
        }
        let is_inside = source.spread(&source.contains(&centres)?)?;
        is_inside.select(&resized, &x.literal(self.extrapolation_value))
    }

    fn nearest(&self, centres: &Term, scale: &Term) -> Result<Term> {
        let floor = || centres.unary(Unary::Floor);
        let ceil = || centres.unary(Unary::Ceil);
        match self.nearest_mode {
            Rounding::Floor => floor(),
            Rounding::Ceil => ceil(),
            Rounding::Simple => scale.is_below(1.0)?.select(&ceil()?, &floor()?),
            Rounding::PreferFloor => centres.offset(-0.5)?.unary(Unary::Ceil),
            Rounding::PreferCeil => centres.offset(0.5)?.unary(Unary::Floor),
        }
    }

    /// The weighted sum of the taps around each of `centres`. A `scale` below 1 widens the filter against aliasing.
    fn filtered(&self, source: &Source, centres: &Term, scale: f64) -> Result<Term> {
        let support = if self.mode == Kernel::Linear { 1.0 } else { 2.0 };
        let reach = (support / scale).ceil();
        ensure!(reach <= MAX_TAPS, "it shrinks too far for a filter against aliasing");
        check_filter_size(2 * reach as usize, centres.dim(0)?)?;
        let below = centres.unary(Unary::Floor)?;
        let places = (1 - reach as i64..=reach as i64).map(|tap| below.offset(tap as f64));
        let places = places.collect::<Result<Vec<_>>>()?;
        let weight = |places: &Term| {
            let distance = scaled(&places.sub(centres)?.abs()?, scale)?;
            let weight = filter_weight(self.mode, &distance, self.cubic_coeff_a)?;
            if self.exclude_outside {
                weight.mul(&source.contains(places)?.convert(DType::F32)?)
            } else {
                Ok(weight)
            }
        };
        let mut weights = places.iter().map(weight).collect::<Result<Vec<_>>>()?;
        if scale < 1.0 || self.exclude_outside {
            // Left deferred, the sum of all taps would be computed again for each.
            let total = Term::stack(&weights, 0)?.sum(&[0], false)?.computed();
            weights = weights.iter().map(|weight| weight.div(&total)).collect::<Result<_>>()?;
        }
        let tap = |at: usize| {
            source.pick(&places[at])?.mul(&source.spread(&weights[at].convert(source.x.dtype())?)?)
        };
        (1..places.len()).try_fold(tap(0)?, |sum, at| sum.add(&tap(at)?))
    }
}

/// The axis of `x` that is being resized. Places along it are vectors of `f32`.
struct Source<'a> {
    x: &'a Term,
    axis: usize,
    /// Its last position.
    last: Term,
}

impl Source<'_> {
    fn clamp(&self, places: &Term) -> Result<Term> {
        places.max(&self.last.literal(0.0))?.min(&self.last)
    }

    fn contains(&self, places: &Term) -> Result<Term> {
        self.clamp(places)?.compare(Comparison::Equal, places)
    }

    /// The elements at `places`, with the edges repeated beyond the ends.
    fn pick(&self, places: &Term) -> Result<Term> {
        self.x.gather(&self.clamp(places)?.convert(DType::I32)?, self.axis, 0)
    }

    /// A vector along the axis, in a shape that broadcasts to the result.
    fn spread(&self, vector: &Term) -> Result<Term> {
        vector.spread(&[0], self.x.rank()? - self.axis)
    }
}
