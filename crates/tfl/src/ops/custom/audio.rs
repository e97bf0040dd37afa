//! The audio features of TensorFlow's speech examples.

use std::f64::consts::{PI, TAU};

use tensorkiln_ir::tensor::{Dim, Shape, Tensor, Unary};

use super::Custom;
use crate::ops::listed::terms;
use crate::ops::prelude::*;

/// The most entries of a matrix that options may ask for.
const MAX_ENTRIES: usize = 1 << 24;
/// The least energy of a band, which keeps its logarithm finite.
const FLOOR: f64 = 1e-12;

/// `AudioSpectrogram`, from `[samples, channels]` to `[channels, frames, frequencies]`.
pub(super) fn spectrogram(op: &Custom, m: &Math) -> Result<Terms> {
    let [samples] = op.floats(m)?;
    let options = op.options()?;
    let size = options.count("window_size")?;
    let stride = options.count("stride")?;
    ensure!(size > 1, "its window needs at least two samples");
    let [length, channels] = samples.dims_array()?;
    let frames = length.map(|length| length.checked_sub(size).map_or(0, |rest| rest / stride + 1));
    let padded = size.next_power_of_two();
    let dims = [channels, frames, Dim::new(padded / 2 + 1)];
    if frames == Dim::new(0) {
        return Ok(samples.literal(0.0).broadcast_to(&dims)?.into());
    } else if samples.is_opaque() {
        return Ok(Term::unknown(F32, Shape::new(dims)).into());
    }
    let offsets = Term::iota(I32, Dim::new(size))?;
    let starts = Term::positions(I32, frames, 0, 2)?.mul(&offsets.integer(stride as i64))?;
    let hann = offsets.convert(F64)?.scale(TAU / size as f64)?.unary(Unary::Cos)?;
    let hann = hann.scale(-0.5)?.offset(0.5)?.convert(F32)?;
    let windows = samples.transpose(&[1, 0])?.gather(&starts.add(&offsets)?, 1, 0)?;
    let magnitudes = windows.mul(&hann)?.real_spectrum(&[padded])?.magnitude()?;
    Ok(if options.flag("magnitude_squared")? { magnitudes.square()? } else { magnitudes }.into())
}

fn mel(hertz: f64) -> f64 {
    1127.0 * (hertz / 700.0).ln_1p()
}

fn matrix(sizes: [usize; 2], entry: &dyn Fn(f64, f64) -> f64) -> Result<Term> {
    let count = sizes[0].saturating_mul(sizes[1]);
    ensure!(count <= MAX_ENTRIES, "its options ask for a matrix of {count} entries");
    let entries = (0..count).map(|at| entry((at / sizes[1]) as f64, (at % sizes[1]) as f64));
    Ok(Tensor::from_values(F32, &sizes, entries.collect())?.into())
}

/// `Mfcc`: the mel-frequency cepstral coefficients of a squared spectrogram, at a sample rate.
pub(super) fn mfcc(op: &Custom, m: &Math) -> Result<Terms> {
    let [powers, rate] = terms(m, &op.input)?;
    let options = op.options()?;
    let bands = options.count("filterbank_channel_count")?;
    let coefficients = options.count("dct_coefficient_count")?;
    ensure!(coefficients <= bands, "{bands} bands do not give {coefficients} coefficients");
    let [channels, frames, bins] = powers.dims_array()?;
    if powers.is_opaque() || rate.is_opaque() {
        return Ok(
            Term::unknown(F32, Shape::new([channels, frames, Dim::new(coefficients)])).into()
        );
    }
    let bins = bins.known()?;
    // The kernel reads these limits as integers.
    let low = options.number("lower_frequency_limit")?.trunc();
    let high = options.number("upper_frequency_limit")?.trunc();
    let spacing: f64 = 0.5 * rate.int()? as f64 / (bins as f64 - 1.0);
    let used = (1.5 + low / spacing).trunc()..=(high / spacing).trunc();
    ensure!(
        bins > 1 && spacing > 0.0 && low >= 0.0 && low < high && *used.end() < bins as f64,
        "its frequency limits must ascend, and lie within half the sample rate"
    );
    let width = (mel(high) - mel(low)) / (bands + 1) as f64;
    let triangles = matrix([bins, bands], &|bin, band| {
        let distance = (mel(bin * spacing) - mel(low)) / width - (band + 1.0);
        if used.contains(&bin) { (1.0 - distance.abs()).max(0.0) } else { 0.0 }
    })?;
    let cosines = matrix([bands, coefficients], &|band, order| {
        (2.0_f64 / bands as f64).sqrt() * (PI * order * (band + 0.5) / bands as f64).cos()
    })?;
    let energies = powers.unary(Unary::Sqrt)?.matmul(&triangles, [false; 2])?;
    Ok(energies.max(&energies.literal(FLOOR))?.log()?.matmul(&cosines, [false; 2])?.into())
}
