//! Max pooling that tells where each maximum was, and its inverse. MediaPipe's ops number the taps
//! of a window in floats, and LiteRT's number the elements of an image in integers.

use tensorkiln_ir::tensor::{Comparison, Dim, Error, Shape, Window};

use super::{Custom, padding};
use crate::ops::listed::terms;
use crate::ops::prelude::*;
use crate::ops::windows;
use crate::{Activation, Padding};

/// Each tap is a few steps of the formula.
const MAX_TAPS: usize = 1 << 12;

/// A window along the height and the width.
struct Pool {
    taps: [usize; 2],
    windows: [Window; 2],
    padding: Padding,
}

impl Pool {
    fn new(padding: Padding, strides: [i32; 2], taps: [i32; 2]) -> Result<Self> {
        ensure!(taps.iter().all(|&taps| taps > 0), "a window must not be empty");
        let taps = taps.map(|taps| taps as usize);
        if taps[0].saturating_mul(taps[1]) > MAX_TAPS {
            return Err(Error::Unsupported(format!("a window of over {MAX_TAPS} elements")));
        }
        Ok(Self { taps, windows: windows(padding, strides, [1, 1])?, padding })
    }

    /// From the struct that the built-in pools get.
    fn of(op: &Custom) -> Result<Self> {
        let [code, stride_w, stride_h, width, height] = op.fields()?;
        Self::new(padding(code)?, [stride_h, stride_w], [height, width])
    }

    /// The greatest element under each window, and the number of the first tap that has it.
    fn maxima(&self, x: &Term) -> Result<[Term; 2]> {
        let lowest = x.literal(f32::MIN.into());
        let [down, across] = self.windows;
        let [height, width] = self.taps;
        let padded = x.with_rank(4)?.padded_for(1, height, down, &lowest)?;
        let padded = padded.padded_for(2, width, across, &lowest)?.computed();
        let mut best = lowest;
        let mut number = x.literal(0.0);
        for tap in 0..height * width {
            let rows = padded.slice_axis(1, down.span_of(tap / width, height))?;
            let element = rows.slice_axis(2, across.span_of(tap % width, width))?;
            let is_better = element.compare(Comparison::Greater, &best)?.computed();
            best = is_better.select(&element, &best)?.computed();
            number = is_better.select(&x.literal(tap as f64), &number)?.computed();
        }
        Ok([best, number])
    }

    /// For the integer `taps` of each window, the flat position in an image of `sizes`.
    fn positions(&self, taps: &Term, sizes: [Dim; 4]) -> Result<Term> {
        let width = taps.integer(self.taps[1] as i64);
        let row = taps.div(&width)?;
        let along = |axis: usize, tap: &Term| {
            let window = self.windows[axis - 1];
            let [before, _] = window.amounts_for(sizes[axis], self.taps[axis - 1])?;
            let start = Term::positions(I32, taps.dims()?[axis], axis, 4)?;
            start.mul(&tap.integer(window.stride as i64))?.sub(&tap.integer(before))?.add(tap)
        };
        let pixel = along(1, &row)?.mul(&Term::of_size(I32, sizes[2]))?;
        let pixel = pixel.add(&along(2, &taps.sub(&row.mul(&width)?)?)?)?;
        pixel.mul(&Term::of_size(I32, sizes[3]))?.add(&Term::iota(I32, sizes[3])?)
    }

    /// Unpools windows that tile the image, with no scatter, which few runtimes have.
    fn tiled(&self, x: &Term, taps: &Term) -> Result<Term> {
        let [batch, height, width, channels] = x.dims_array()?;
        let [down, across] = self.taps.map(Dim::new);
        let part = |tap: usize| {
            let is_here = taps.is_below(tap as f64 + 1.0)?;
            let is_here =
                is_here.and(&taps.compare(Comparison::GreaterEqual, &x.literal(tap as f64))?)?;
            is_here.select(x, &x.literal(0.0))
        };
        let parts = (0..self.taps[0] * self.taps[1]).map(part).collect::<Result<Vec<_>>>()?;
        let times = |a, b| Dim::product(&[a, b]);
        Term::concat(&parts, 3)?
            .reshape(&[times(batch, height), width, down, times(across, channels)])?
            .transpose(&[0, 2, 1, 3])?
            .reshape(&[batch, times(height, down), times(width, across), channels])
    }
}

/// `MaxPoolingWithArgmax2D`.
pub(super) fn with_taps(op: &Custom, m: &Math) -> Result<Terms> {
    let [x] = op.floats(m)?;
    let [.., code] = op.fields::<6>()?;
    let clamps = [Activation::None, Activation::Relu, Activation::ReluN1To1, Activation::Relu6];
    let activation = clamps.get(code as usize).unwrap_or(&Activation::None);
    let [maxima, taps] = Pool::of(op)?.maxima(x)?;
    // The kernel adds a tenth, so that a number still truncates rightly after it has lost bits.
    Ok(vec![activation.of(maxima)?, taps.offset(0.1)?].into())
}

/// `MaxPoolWithArgmax`.
pub(super) fn with_positions(op: &Custom, m: &Math) -> Result<Terms> {
    let [x] = op.floats(m)?;
    let options = op.options()?;
    ensure!(!options.flag("include_batch_in_index")?, "LiteRT cannot count the batch in an index");
    let spatial = |name: &str| match options.ints(name)?[..] {
        [1, down, across, 1] => Ok([down, across]),
        _ => Err(Error::Invalid(format!("its option {name} must be [1, height, width, 1]"))),
    };
    let code = ["SAME", "VALID"].iter().position(|word| options.says("padding", word));
    let padding = padding(code.map_or(0, |at| at as i32 + 1))?;
    let pool = Pool::new(padding, spatial("strides")?, spatial("ksize")?)?;
    let [maxima, taps] = pool.maxima(x)?;
    Ok(vec![maxima, pool.positions(&taps.convert(I32)?, x.dims_array()?)?].into())
}

/// `MaxUnpooling2D`. The type of its indices tells whose it is.
pub(super) fn unpool(op: &Custom, m: &Math) -> Result<Terms> {
    let [x, indices] = terms(m, &op.input)?;
    let pool = Pool::of(op)?;
    let has_taps = indices.dtype() == F32;
    ensure!(x.dtype() == F32 && (has_taps || indices.dtype() == I32), "its types have no kernel");
    let x = x.with_rank(4)?.with_shape(indices.shape())?;
    let indices = indices.with_shape(x.shape())?;
    if has_taps && pool.windows.map(|window| window.stride) == pool.taps {
        return Ok(pool.tiled(&x, &indices)?.into());
    }
    let mut sizes: [Dim; 4] = x.dims_array()?;
    for ((size, window), taps) in sizes[1..].iter_mut().zip(pool.windows).zip(pool.taps) {
        *size = match pool.padding {
            _ if has_taps => Dim::product(&[*size, Dim::new(taps)]),
            Padding::Same => Dim::product(&[*size, Dim::new(window.stride)]),
            Padding::Valid => size.map(|size| {
                size.saturating_sub(1).saturating_mul(window.stride).saturating_add(taps)
            }),
        };
    }
    if x.is_opaque() {
        return Ok(Term::unknown(F32, Shape::new(sizes)).into());
    }
    let image = Dim::product(&sizes[1..]);
    let positions = if has_taps { pool.positions(&indices.convert(I32)?, sizes)? } else { indices };
    let starts = Term::positions(I32, sizes[0], 0, 4)?.mul(&Term::of_size(I32, image))?;
    let rows = m.checked(&positions, image)?.add(&starts)?.flat()?;
    let zeros = x.literal(0.0).broadcast_to(&[Dim::product(&sizes)])?;
    Ok(zeros.scatter(&rows, &x.flat()?, None)?.reshape(&sizes)?.into())
}
