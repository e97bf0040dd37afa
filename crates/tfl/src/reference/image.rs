//! Pools and the bilinear resize. They work on stored integers, whatever the scales.

use tensorkiln_ir::tensor::DType::{self, F32, I8, I32, I64, U8};
use tensorkiln_ir::tensor::{
    Binary, Interpolation, Result, Sampling, Tensor, Term, Window, ensure,
};

use super::Call;
use super::encoding::Encoding;
use super::formula::Formula;
use super::multiplier::store;
use crate::builtin::Opcode;
use crate::ops::windows;

pub(super) fn run(call: &Call<'_>) -> Option<Result<Term>> {
    let (x, result) = call.input_and_result()?;
    let x = x.stored;
    Some(match call.code {
        Opcode::MaxPool2d => max_pool(&x, &pool_windows(call)?, result),
        Opcode::AveragePool2d => average_pool(&x, &pool_windows(call)?, result),
        Opcode::ResizeBilinear => {
            let is_set = |flag| call.attr(flag) == Some(true);
            let sampling =
                Sampling::from_flags(is_set("align_corners"), is_set("half_pixel_centers"));
            resize_bilinear(&x, call.term(1)?, sampling.ok()?)
        }
        _ => return None,
    })
}

fn pool_windows(call: &Call<'_>) -> Option<[(usize, Window); 2]> {
    let strides = [call.attr("stride_h")?, call.attr("stride_w")?];
    let [down, across] = windows(call.attr("padding")?, strides, [1, 1]).ok()?;
    let taps = |name| usize::try_from(call.attr::<i32>(name)?).ok();
    Some([(taps("filter_height")?, down), (taps("filter_width")?, across)])
}

fn max_pool(x: &Term, windows: &[(usize, Window)], result: Encoding) -> Result<Term> {
    Formula(x.max_pool(windows)).clamp(result.least, result.greatest).0
}

/// The sums have 32 bits, and ties round away from the integer 0.
fn average_pool(x: &Term, windows: &[(usize, Window)], result: Encoding) -> Result<Term> {
    let sums = |image: Term| {
        let slide =
            |sums: Term, (axis, &(taps, window))| sums.slide(Binary::Add, axis, taps, window);
        Formula((1..).zip(windows).try_fold(image, slide)).computed()
    };
    let x = x.with_rank(4)?.convert(I32)?;
    let ones = x.literal(1.0).broadcast_to(&x.dims()?[1..3])?.spread(&[1, 2], 4)?;
    let counts = sums(ones).max(1).compact();
    let sums = sums(x);
    let half = (&counts >> 1).computed();
    let nudge = (-&half).computed().unless(&sums.is_above(0), half);
    store(&((sums + nudge) / counts), Encoding { zero: 0, ..result }).0
}

/// For each new pixel along an axis: the old pixels before and after it, and the second one's weight.
type Neighbours = (i64, i64, f64);

/// The bits after the point of a weight that blends signed integers.
const WEIGHT_BITS: i32 = 10;

fn resize_bilinear(x: &Term, size: &Term, sampling: Sampling) -> Result<Term> {
    let shape = Term::unknown(x.dtype(), x.shape().clone());
    let resized = shape.resize(size, Interpolation::Bilinear, sampling)?;
    // Signed integers are blended exactly, and unsigned ones in floats.
    let (dtype, one) = match x.dtype() {
        U8 => (F32, 1),
        I8 => (I32, 1 << WEIGHT_BITS),
        _ => (I64, 1 << WEIGHT_BITS),
    };
    let along = |axis: usize| {
        let from = x.dims()?[axis].known()?;
        let to = resized.dims()?[axis].known()?;
        let pixels = neighbours([from, to].map(|size| size as i64), sampling, dtype);
        ensure!(
            pixels.iter().all(|pixel| pixel.0 < from as i64),
            "LiteRT's kernel reads past the image when it resizes {from} pixels to {to}"
        );
        let list = |dtype: DType, part: &dyn Fn(&Neighbours) -> f64| {
            Term::from(Tensor::vector(dtype, pixels.iter().map(part).collect()))
        };
        let weights = Formula(list(dtype, &|pixel| pixel.2 * f64::from(one)).spread(&[axis], 4));
        let before = (list(I32, &|pixel| pixel.0 as f64), weights.like(one) - &weights);
        Result::<_>::Ok([before, (list(I32, &|pixel| pixel.1 as f64), weights)])
    };
    let rows = along(1)?;
    let shares = along(2)?.map(|(columns, across)| {
        let picked = Formula(x.gather(&columns, 2, 0)).computed();
        rows.each_ref().map(|(rows, down)| {
            let share = picked.then(|picked| picked.gather(rows, 1, 0)).to(dtype) * down * &across;
            // This changes no share, but keeps a compiler from fusing the product with the sum.
            if dtype == F32 { share.min(f64::from(f32::MAX)) } else { share }
        })
    });
    let [[upper_left, lower_left], [upper_right, lower_right]] = shares;
    let sum = (upper_left + lower_left + upper_right + lower_right).computed();
    let rounded = match dtype {
        F32 => sum + 0.5,
        _ => (&sum + one * one / 2 - sum.is_below(0).to(dtype)) >> (2 * WEIGHT_BITS),
    };
    rounded.to(x.dtype()).0
}

fn neighbours([from, to]: [i64; 2], sampling: Sampling, dtype: DType) -> Vec<Neighbours> {
    const ONE: i64 = 1 << WEIGHT_BITS;
    let corners = i64::from(sampling == Sampling::AlignCorners && to > 1);
    let old = from - corners;
    let new = to - corners;
    let half = i64::from(sampling == Sampling::HalfPixel);
    let in_floats = |pixel: i64| {
        let offset = half as f32 / 2.0;
        f64::from((pixel as f32 + offset) * (old as f32 / new as f32) - offset)
    };
    // The step is rounded to 1/1024, so positions drift along the axis.
    let step = (ONE * old + new / 2) / new;
    let in_integers = |pixel: i64| (pixel * step + half * (step / 2 - ONE / 2)) as f64 / ONE as f64;
    let around = |pixel: i64| {
        let position = if dtype == F32 { in_floats(pixel) } else { in_integers(pixel) };
        let before = position.floor().max(0.0);
        (before as i64, (position.ceil() as i64).min(from - 1), position - before)
    };
    (0..to).map(around).collect()
}
