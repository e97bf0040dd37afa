//! Ops that sample an image at computed points, and MediaPipe's affine crops around landmarks.

use tensorkiln_ir::tensor::{Binary, Dim, Error, Shape, Span, Tensor, Unary};

use super::Custom;
use crate::ops::prelude::*;

/// Blends the four pixels around each point, with zeros beyond the edges. The coordinates have the
/// shape `[batch, height, width, 1]`.
fn bilinear(image: &Term, [y, x]: [&Term; 2]) -> Result<Term> {
    let [batch, height, width, channels] = image.dims_array()?;
    let sizes = [height.known()?, width.known()?];
    // With a border of zeros, every point has its four pixels.
    let padded = image.pad(&[[0, 0], [1, 1], [1, 1], [0, 0]], &image.literal(0.0))?;
    let [rows, columns] = sizes.map(|size| size + 2);
    let pixels = Dim::product(&[Dim::new(rows), Dim::new(columns)]);
    let table = padded.reshape(&[Dim::product(&[batch, pixels]), channels])?.computed();
    let split = |coordinate: &Term, size: usize| {
        let near = coordinate.clamp(-1.0, size as f64)?.computed();
        let floor = near.unary(Unary::Floor)?.min(&near.literal(size as f64 - 1.0))?;
        Result::<_>::Ok((floor.offset(1.0)?.convert(I32)?, near.sub(&floor)?.computed()))
    };
    let (row, down) = split(y, sizes[0])?;
    let (column, across) = split(x, sizes[1])?;
    let mut corner = row.mul(&row.integer(columns as i64))?.add(&column)?;
    if batch != Dim::ONE {
        corner =
            corner.add(&Term::positions(I32, batch, 0, 4)?.mul(&Term::of_size(I32, pixels))?)?;
    }
    let corner = corner.squeeze(&[3])?.computed();
    let read = |offset: usize| table.gather(&corner.add(&corner.integer(offset as i64))?, 0, 0);
    let blend = |from: Term, to: Term, share: &Term| from.add(&to.sub(&from)?.mul(share)?);
    let upper = blend(read(0)?, read(1)?, &across)?;
    blend(upper, blend(read(columns)?, read(columns + 1)?, &across)?, &down)
}

/// The two numbers that `field` has for each pixel of `image`.
fn pairs(image: &Term, field: &Term) -> Result<Vec<Term>> {
    let [batch, height, width, _] = image.dims_array()?;
    field.with_shape(&Shape::new([batch, height, width, Dim::new(2)]))?.split_evenly(3, 2)
}

/// `Resampler`, whose second operand has an `x` and a `y` for each pixel.
pub(super) fn by_points(op: &Custom, m: &Math) -> Result<Terms> {
    let [image, points] = op.floats(m)?;
    let points = pairs(image, points)?;
    Ok(bilinear(image, [&points[1], &points[0]])?.into())
}

/// `DenseImageWarp`, whose second operand says how far each pixel has come. The edges repeat.
pub(super) fn by_flow(op: &Custom, m: &Math) -> Result<Terms> {
    let [image, flow] = op.floats(m)?;
    let flow = pairs(image, flow)?;
    let source = |axis: usize| {
        let size = image.dims()?[axis];
        let last = size.known()?.saturating_sub(1) as f64;
        Term::positions(F32, size, axis, 4)?.sub(&flow[axis - 1])?.clamp(0.0, last)
    };
    Ok(bilinear(image, [&source(1)?, &source(2)?])?.into())
}

/// The first versions of MediaPipe's ops have one more axis, and other formulas.
fn check_version(x: &Term) -> Result<()> {
    match x.rank()? {
        3 => Ok(()),
        _ => Err(Error::Unsupported("any version of the op but 2".into())),
    }
}

/// The point to which a matrix of `[1, 4, 4]` takes `[x, y, 0, 1]`.
fn transformed(matrix: &Term, [x, y]: [&Term; 2]) -> Result<[Term; 2]> {
    check_version(matrix)?;
    let entries = matrix.with_shape(&Shape::of(&[1, 4, 4]))?.flat()?;
    let entry = |at: usize| entries.slice_axis(0, Span::at(at, 1));
    let row = |at| x.mul(&entry(at)?)?.add(&y.mul(&entry(at + 1)?)?)?.add(&entry(at + 3)?);
    Ok([row(0)?, row(4)?])
}

/// `TransformTensorBilinear`. The matrix maps the centers of the result's pixels into the image.
pub(super) fn by_matrix(op: &Custom, m: &Math) -> Result<Terms> {
    let [image, matrix] = op.floats(m)?;
    let image =
        image.with_shape(&Shape::new([Dim::ONE, Dim::UNKNOWN, Dim::UNKNOWN, Dim::UNKNOWN]))?;
    let options = op.options()?;
    let centers =
        |name, axis| Term::positions(F32, Dim::new(options.count(name)?), axis, 4)?.offset(0.5);
    let [x, y] =
        transformed(matrix, [&centers("output_width", 2)?, &centers("output_height", 1)?])?;
    let x = x.offset(-0.5)?.computed();
    let y = y.offset(-0.5)?.computed();
    let is_outside = |coordinate: &Term, axis| {
        coordinate.is_below(0.0)?.or(&coordinate.is_above(image.dim(axis)?.known()? as f64 - 1.0)?)
    };
    let is_outside = is_outside(&y, 1)?.or(&is_outside(&x, 2)?)?;
    Ok(is_outside.select(&image.literal(0.0), &bilinear(&image, [&y, &x])?)?.into())
}

/// `TransformLandmarks`, on rows of `[x, y]` or `[x, y, z]`. It keeps `z`.
pub(super) fn transform_landmarks(op: &Custom, m: &Math) -> Result<Terms> {
    let [landmarks, matrix] = op.floats(m)?;
    check_version(landmarks)?;
    let [batch, _, axes] = landmarks.dims_array()?;
    batch.unify(Dim::ONE)?;
    ensure!(matches!(axes.known()?, 2 | 3), "a landmark has two or three coordinates");
    let mut columns = landmarks.split_evenly(2, axes.known()?)?;
    let moved = transformed(matrix, [&columns[0], &columns[1]])?;
    columns.splice(..2, moved);
    Ok(Term::concat(&columns, 2)?.into())
}

/// `Landmarks2TransformMatrix`: the map from a crop's pixels to the box around some landmarks. The
/// box is turned so that the line between two landmarks has a given angle in it.
pub(super) fn crop_around_landmarks(op: &Custom, m: &Math) -> Result<Terms> {
    let [landmarks] = op.floats(m)?;
    check_version(landmarks)?;
    let options = op.options()?;
    let rows = landmarks.reshape(&[Dim::UNKNOWN, Dim::new(3)])?;
    let points = |indices: Vec<i32>| {
        ensure!(!indices.is_empty(), "its option subset_idxs is empty");
        let picked = rows.gather(&Tensor::vector(I32, indices).into(), 0, 0)?;
        Result::<_>::Ok([
            picked.slice_axis(1, Span::at(0, 1))?,
            picked.slice_axis(1, Span::at(1, 1))?,
        ])
    };
    let left = points(vec![options.number("left_rotation_idx")? as i32])?;
    let right = points(vec![options.number("right_rotation_idx")? as i32])?;
    let slope = right[1].sub(&left[1])?.binary(Binary::Atan2, &right[0].sub(&left[0])?)?;
    let angle = slope.offset(-options.number("target_rotation_radians")?)?;
    let cos = angle.unary(Unary::Cos)?;
    let sin = angle.unary(Unary::Sin)?;

    let [x, y] = points(options.ints("subset_idxs")?)?;
    // Along one side of the box: the size of a pixel, and where the crop starts.
    let side = |along: Term, scale: &str, pixels: &str| {
        let low = along.reduce(Binary::Min, &[0], true)?;
        let high = along.reduce(Binary::Max, &[0], true)?;
        let length = high.sub(&low)?.scale(options.number(scale)?)?;
        let start = low.add(&high)?.sub(&length)?.scale(0.5)?;
        Result::<_>::Ok([length.scale(1.0 / options.count(pixels)? as f64)?, start])
    };
    let [step_x, left] = side(x.mul(&cos)?.add(&y.mul(&sin)?)?, "scale_x", "output_width")?;
    let [step_y, top] = side(y.mul(&cos)?.sub(&x.mul(&sin)?)?, "scale_y", "output_height")?;
    let zero = cos.literal(0.0).broadcast_to(cos.dims()?)?;
    let row = |of_x: &Term, of_y: &Term| {
        let shift = of_x.mul(&left)?.add(&of_y.mul(&top)?)?;
        Term::concat(&[of_x.mul(&step_x)?, of_y.mul(&step_y)?, zero.clone(), shift], 1)
    };
    let rest = Tensor::from_values(F32, &[2, 4], vec![0, 0, 1, 0, 0, 0, 0, 1])?.into();
    let matrix = Term::concat(&[row(&cos, &sin.neg()?)?, row(&sin, &cos)?, rest], 0)?;
    Ok(matrix.expand_dims(0)?.into())
}
