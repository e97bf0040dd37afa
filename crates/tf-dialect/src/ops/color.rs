//! Ops on the three colours along the last axis.

use tensorkiln_ir::tensor::{Binary, Comparison, Tensor, Unary};

use super::prelude::*;

/// Hue in turns, saturation and value, each with a last axis of size 1.
fn to_hsv(images: &Term) -> Result<[Term; 3]> {
    let colors = images.split_evenly(-1, 3)?;
    let last = [images.axis(-1)?];
    let value = images.reduce(Binary::Max, &last, true)?;
    let range = value.sub(&images.reduce(Binary::Min, &last, true)?)?;
    let hue_near = |at: usize| {
        let lean = colors[(at + 1) % 3].sub(&colors[(at + 2) % 3])?.div(&range.scale(6.0)?)?;
        lean.offset(at as f64 / 3.0)
    };
    let pick = |at: usize, otherwise| {
        colors[at].compare(Comparison::Equal, &value)?.select(&hue_near(at)?, otherwise)
    };
    let blue = hue_near(2)?;
    let zero = images.literal(0.0);
    let not_red = pick(1, &blue)?;
    let hue = range.is_above(0.0)?.select(&pick(0, &not_red)?, &zero)?;
    let saturation = value.is_above(0.0)?.select(&range.div(&value)?, &zero)?;
    Ok([hue.is_below(0.0)?.select(&hue.offset(1.0)?, &hue)?, saturation, value])
}

fn to_rgb([hue, saturation, value]: [&Term; 3]) -> Result<Term> {
    let triple = |numbers: [f64; 3]| Term::from(Tensor::vector(hue.dtype(), numbers.to_vec()));
    let distance = hue.scale(6.0)?.sub(&triple([3.0, 2.0, 4.0]))?.unary(Unary::Abs)?;
    let pure = distance
        .mul(&triple([1.0, -1.0, -1.0]))?
        .add(&triple([-1.0, 2.0, 2.0]))?
        .clamp(0.0, 1.0)?;
    pure.offset(-1.0)?.mul(saturation)?.offset(1.0)?.mul(value)
}

/// Rotates the hue. It keeps the least and greatest colour and not the saturation, which is
/// undefined for negative colours.
fn turn_hue(images: &Term, delta: &Term) -> Result<Term> {
    let [hue, _, top] = to_hsv(images)?;
    let one = images.literal(1.0);
    let bottom = images.reduce(Binary::Min, &[images.axis(-1)?], true)?;
    let pure = to_rgb([&hue.add(delta)?.binary(Binary::FloorMod, &one)?, &one, &one])?;
    pure.mul(&top.sub(&bottom)?)?.add(&bottom)
}

formulas! { OPS, "tf.", m;
    /// From red, green and blue to hue, saturation and value.
    RGBToHSV(images) = Term::concat(&to_hsv(images)?, -1);
    /// The inverse of [`RGBToHSV`].
    HSVToRGB(images) =
        images.split_evenly(-1, 3).and_then(|hsv| to_rgb([&hsv[0], &hsv[1], &hsv[2]]));
    /// Turns the hue.
    AdjustHue(images, delta) = turn_hue(images, &delta.convert(images.dtype())?);
    /// Scales the saturation.
    AdjustSaturation(images, scale) = {
        let [hue, saturation, value] = to_hsv(images)?;
        to_rgb([&hue, &saturation.mul(&scale.convert(images.dtype())?)?.clamp(0.0, 1.0)?, &value])
    };
    /// Scales each channel's distance from its mean over the image.
    AdjustContrastv2(images, contrast_factor) = {
        let mean = images.mean(&images.axes(&[-3, -2])?, true)?;
        images.sub(&mean)?.mul(&contrast_factor.convert(images.dtype())?)?.add(&mean)
    };
}
