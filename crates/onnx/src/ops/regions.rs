//! Boxes and regions of interest, as detectors have them.

use super::prelude::*;

string_enum! {
    /// How the samples of a bin are combined.
    pub enum BinPooling { Average = "avg", Max = "max" }
}

string_enum! {
    /// Whether a region's corners are moved by half a pixel.
    pub enum RegionCoordinates { HalfPixel = "half_pixel", OutputHalfPixel = "output_half_pixel" }
}

operators! { OPS, "onnx.", op, m, #[op(pure)];
    /// Non-maximum suppression for one class of one image. It gives the positions of the boxes that stay.
    #[op(with = SUMS, with = Role::Step)] Suppress "suppress"(boxes, scores, max_output_size, iou_threshold, score_threshold) = {
        let [kept, ..] = boxes.suppress(scores, [max_output_size, iou_threshold, score_threshold, &scores.literal(0.0)], false)?;
        Ok(kept)
    };
    #[op(with = Role::Layer)] RoiAlign(x: Wide, rois: Wide, batch_indices) {
        coordinate_transformation_mode: RegionCoordinates = RegionCoordinates::HalfPixel, mode: BinPooling = BinPooling::Average,
        output_height: i64 = 1, output_width: i64 = 1, sampling_ratio: i64 = 0, spatial_scale: f64 = 1.0,
    } = {
        let [_, channels, height, width] = x.dims_array()?;
        let corners = rois.scale(spatial_scale)?.unstack(1, 4)?;
        let down = op.samples(m, [&corners[1], &corners[3]], height, Dim::new(positive(output_height)?))?;
        let across = op.samples(m, [&corners[0], &corners[2]], width, Dim::new(positive(output_width)?))?;
        // The images lie below one another.
        let tops = batch_indices.convert(x.dtype())?.mul(&Term::of_size(x.dtype(), height))?.spread(&[0], 3)?;
        let rows = |each: &Term| each.spread(&[0, 1, 3], 5);
        let columns = |each: &Term| each.spread(&[0, 2, 4], 5);
        let dims = Dim::common([rows(&down.places)?.dims()?, columns(&across.places)?.dims()?])?;
        let points = Term::stack(&[columns(&across.places)?.expand(&dims)?.flat()?, rows(&down.places.add(&tops)?)?.expand(&dims)?.flat()?], 1)?;
        let sampler = Sampler { kernel: Kernel::Linear, outside: Outside::Border, align_corners: true };
        let taps = sampler.taps(m, &x.swapped(0, 1)?.merged(1..3)?.expand_dims(0)?, &points.expand_dims(0)?)?;
        let by_bin = |each: &Term| each.expand(&dims)?.reshape(&[Dim::product(&dims[..3]), dims[3] * dims[4], Dim::ONE]);
        let weights = by_bin(&rows(&down.weights)?.mul(&columns(&across.weights)?)?)?;
        let samples = |function| taps.reduce(function, &[2], false)?.reshape(&[weights.dim(0)?, weights.dim(1)?, channels]);
        let pooled = match mode {
            BinPooling::Average => samples(Binary::Add)?.mul(&weights)?.sum(&[1], false)?,
            BinPooling::Max => {
                let greatest = weights.is_above(0.0)?.select(&samples(Binary::Max)?, &x.literal(0.0))?;
                let is_taken = by_bin(&rows(&down.is_taken)?.and(&columns(&across.is_taken)?)?)?;
                let greatest = is_taken.select(&greatest, &x.literal(f64::NEG_INFINITY))?.reduce(Binary::Max, &[1], false)?;
                is_taken.reduce(Binary::Or, &[1], false)?.select(&greatest, &x.literal(0.0))?
            }
        };
        pooled.regrouped(0..1, &dims[..3])?.move_axis(3, 1)
    };
}

/// The samples along one axis, as `[regions, bins, samples]`. A region may take fewer than the largest one.
struct Samples {
    places: Term,
    is_taken: Term,
    /// The share of each in the mean of its bin. One outside of the image has none.
    weights: Term,
}

impl RoiAlign {
    fn samples(&self, m: &Math, [start, end]: [&Term; 2], size: Dim, bins: Dim) -> Result<Samples> {
        let dtype = start.dtype();
        let (start, extent) = match self.coordinate_transformation_mode {
            RegionCoordinates::HalfPixel => (start.offset(-0.5)?, end.sub(start)?),
            RegionCoordinates::OutputHalfPixel => {
                (start.clone(), end.sub(start)?.max(&start.literal(1.0))?)
            }
        };
        let bin = extent.div(&Term::of_size(dtype, bins))?.spread(&[0], 3)?;
        let (counts, most) = if self.sampling_ratio > 0 {
            (bin.literal(self.sampling_ratio as f64), Dim::new(positive(self.sampling_ratio)?))
        } else {
            let counts = bin.unary(Unary::Ceil)?;
            let most = counts.reduce(Binary::Max, &[0, 1, 2], false)?.max(&bin.literal(1.0))?;
            (counts, m.size(&most.convert(DType::I32)?)?)
        };
        let numbers = Term::iota(dtype, most)?;
        let is_taken = numbers.compare(Comparison::Less, &counts)?;
        let counts = counts.max(&bin.literal(1.0))?;
        let edges = start.spread(&[0], 3)?.add(&Term::positions(dtype, bins, 1, 3)?.mul(&bin)?)?;
        let places = edges.add(&numbers.offset(0.5)?.mul(&bin)?.div(&counts)?)?;
        let size = Term::of_size(dtype, size);
        let is_inside =
            places.max(&bin.literal(-1.0))?.min(&size)?.compare(Comparison::Equal, &places)?;
        Ok(Samples {
            weights: is_inside.and(&is_taken)?.convert(dtype)?.div(&counts)?,
            is_taken: is_taken.expand(places.dims()?)?,
            places: places.max(&bin.literal(0.0))?.min(&size.offset(-1.0)?)?,
        })
    }
}
