//! Ops that sample NHWC images at computed points: crop-and-resize and projective transforms.

use tensorkiln_ir::string_enum;
use tensorkiln_ir::tensor::{Binary, Comparison, Dim, Unary};

use super::prelude::*;

string_enum! {
    /// How a point between pixels gets its value.
    pub enum CropMethod { Bilinear = "bilinear", Nearest = "nearest" }
}

string_enum! {
    /// How a point between pixels gets its value.
    pub enum WarpMethod { Bilinear = "BILINEAR", Nearest = "NEAREST" }
}

string_enum! {
    /// What lies outside an image.
    pub enum FillMode { Constant = "CONSTANT", Nearest = "NEAREST", Reflect = "REFLECT", Wrap = "WRAP" }
}

fn is_inside(position: &Term, size: Dim) -> Result<Term> {
    position.compare(Comparison::Equal, &position.fitted(Dim::ONE, size)?)
}

/// Reads the image that `batch` names at the points `[y, x]`, all of which broadcast. A pixel outside
/// is `filler`, or without one the nearest pixel inside.
fn sample(
    images: &Term,
    batch: &Term,
    [y, x]: [&Term; 2],
    is_bilinear: bool,
    filler: Option<&Term>,
) -> Result<Term> {
    let [count, height, width, channels] = images.dims_array()?;
    let table = images.convert(DType::F32)?.reshape(&[count * height * width, channels])?;
    let pixel = |y: &Term, x: &Term| {
        let place = |outer: Term, at: &Term, size| {
            outer
                .mul(&Term::of_size(DType::I32, size))?
                .add(&at.fitted(Dim::ONE, size)?.convert(DType::I32)?)
        };
        let found = table.gather(&place(place(batch.clone(), y, height)?, x, width)?, 0, 0)?;
        let Some(filler) = filler else { return Ok(found) };
        is_inside(y, height)?.and(&is_inside(x, width)?)?.expand_dims(-1)?.select(&found, filler)
    };
    if !is_bilinear {
        return pixel(&y.unary(Unary::RoundAway)?, &x.unary(Unary::RoundAway)?);
    }
    let blend = |at: &Term, value: &dyn Fn(&Term) -> Result<Term>| {
        let before = at.unary(Unary::Floor)?;
        let near = value(&before)?;
        let far = value(&before.offset(1.0)?)?;
        far.sub(&near)?.mul(&at.sub(&before)?.expand_dims(-1)?)?.add(&near)
    };
    blend(y, &|row| blend(x, &|column| pixel(row, column)))
}

fn two_sizes(sizes: &Term) -> Result<[Dim; 2]> {
    sizes
        .to_dims()?
        .try_into()
        .map_err(|_| Error::Invalid("the size must be a height and a width".into()))
}

fn crop(
    image: &Term,
    boxes: &Term,
    batch: &Term,
    sizes: [Dim; 2],
    method: CropMethod,
    filler: f32,
) -> Result<Term> {
    let dims = image.dims_array::<4>()?;
    let corners = boxes.with_rank(2)?.unstack(1, 4)?;
    let points = |at: usize| {
        let start = corners[at].spread(&[0], 3)?;
        let end = corners[at + 2].spread(&[0], 3)?;
        let last = Term::of_size(DType::F32, dims[at + 1]).offset(-1.0)?;
        if sizes[at] == Dim::ONE {
            return start.add(&end)?.scale(0.5)?.mul(&last);
        }
        let extent = end.sub(&start)?.mul(&last)?;
        let gaps = Term::of_size(DType::F32, sizes[at]).offset(-1.0)?;
        // One bit decides whether the last point is inside, so the divisor must not look constant:
        // rewrites would merge its reciprocal into the factor before.
        let step = extent.div(&extent.is_nan()?.select(&extent, &gaps)?)?;
        start.mul(&last)?.add(&Term::positions(DType::F32, sizes[at], at + 1, 3)?.mul(&step)?)
    };
    let y = points(0)?;
    let x = points(1)?;
    let found =
        sample(image, &batch.spread(&[0], 3)?, [&y, &x], method == CropMethod::Bilinear, None)?;
    let inside = is_inside(&y, dims[1])?.and(&is_inside(&x, dims[2])?)?;
    inside.expand_dims(-1)?.select(&found, &found.literal(filler.into()))
}

/// Where a position outside an axis of `size` reads it.
fn folded(position: Term, size: Dim, mode: FillMode) -> Result<Term> {
    let length = Term::of_size(DType::F32, size);
    let within = |period: &Term| position.binary(Binary::FloorMod, period);
    let moved = match mode {
        FillMode::Constant => return Ok(position),
        FillMode::Nearest => position.clone(),
        FillMode::Reflect => {
            let period = length.scale(2.0)?;
            let turn = within(&length.scale(2.0)?)?;
            let mirrored = turn
                .compare(Comparison::Less, &length)?
                .select(&turn, &period.sub(&turn)?.offset(-1.0)?)?;
            let is_just_before = position.is_below(0.0)?.and(&position.is_above(-1.0)?)?;
            is_just_before.select(&position.literal(0.0), &mirrored)?
        }
        FillMode::Wrap => {
            let period = length.offset(-1.0)?.max(&length.literal(1.0))?;
            let turns = position.unary(Unary::Abs)?.div(&period)?.unary(Unary::Floor)?;
            let back =
                position.is_below(0.0)?.select(&turns.offset(1.0)?, &turns.unary(Unary::Neg)?)?;
            position.add(&back.mul(&length)?)?
        }
    };
    is_inside(&position, size)?.select(&position, &moved)?.fitted(Dim::ONE, size)
}

fn project(
    images: &Term,
    transforms: &Term,
    sizes: [Dim; 2],
    filler: &Term,
    method: WarpMethod,
    mode: FillMode,
) -> Result<Term> {
    if !images.dtype().is_float() {
        return Err(Error::Unsupported(format!("warping of {}", images.dtype())));
    }
    let dims = images.dims_array::<4>()?;
    let entries = transforms.with_rank(2)?.unstack(1, 8)?;
    let row = Term::positions(DType::F32, sizes[0], 1, 3)?;
    let column = Term::positions(DType::F32, sizes[1], 2, 3)?;
    let entry = |at: usize| entries[at].spread(&[0], 3);
    let linear = |at: usize| entry(at)?.mul(&column)?.add(&entry(at + 1)?.mul(&row)?);
    let depth = linear(6)?.offset(1.0)?;
    let source =
        |at: usize, size| folded(linear(at)?.add(&entry(at + 2)?)?.div(&depth)?, size, mode);
    let batch = Term::positions(DType::I32, dims[0], 0, 3)?;
    let points = [&source(3, dims[1])?, &source(0, dims[2])?];
    let found = sample(images, &batch, points, method == WarpMethod::Bilinear, Some(filler))?;
    depth.equals(0.0)?.expand_dims(-1)?.select(filler, &found)?.convert(images.dtype())
}

formulas! { OPS, "tf.", m;
    /// Cuts out boxes, whose corners are fractions of the image, and gives them one size.
    #[op(with = fixed!(F32))]
    CropAndResize(image, boxes, box_ind, crop_size) {
        #[op(default = CropMethod::Bilinear)] method: CropMethod,
        #[op(default)] extrapolation_value: f32,
    } = crop(image, boxes, box_ind, two_sizes(crop_size)?, method, extrapolation_value);
    /// Reads each new pixel from where a row of eight entries of a homography sends it.
    #[op(with = OF_DTYPE)]
    ImageProjectiveTransformV3(images, transforms, output_shape, fill_value) {
        interpolation: WarpMethod,
        #[op(default = FillMode::Constant)] fill_mode: FillMode,
    } = project(images, transforms, two_sizes(output_shape)?, fill_value, interpolation, fill_mode);
}
