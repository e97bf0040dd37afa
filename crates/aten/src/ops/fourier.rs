//! Complex numbers and Fourier transforms.

use std::f64::consts::PI;

use tensorkiln_ir::{Attr, AttrValue};

use super::prelude::*;
use super::slicing::roll;

/// How a transform is scaled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FftNorm {
    /// The inverse divides by the length.
    Backward,
    /// Each direction divides by its root.
    Ortho,
    /// The forward transform divides by the length.
    Forward,
    /// It divides by this power of the length's root, whatever its direction.
    Power(i64),
}

impl AttrValue for FftNorm {
    fn description() -> String {
        "one of backward, ortho, forward, 0, 1, 2".to_owned()
    }

    fn from_attr(attr: &Attr) -> Option<Self> {
        match attr.as_str() {
            Some("backward") => Some(Self::Backward),
            Some("ortho") => Some(Self::Ortho),
            Some("forward") => Some(Self::Forward),
            _ => i64::from_attr(attr).filter(|power| (0..=2).contains(power)).map(Self::Power),
        }
    }

    fn into_attr(self) -> Attr {
        match self {
            Self::Backward => "backward".into(),
            Self::Ortho => "ortho".into(),
            Self::Forward => "forward".into(),
            Self::Power(power) => power.into_attr(),
        }
    }
}

operators! { OPS, "aten.", op, m, #[op(pure)];
    #[op(with = Aliases::Always)] RealPart "real"(x) = x.parts().map(|[real, _]| real);
    #[op(with = Aliases::Always)] ImaginaryPart "imag"(x) = x.parts().map(|[_, imaginary]| imaginary);
    #[op(with = Aliases::Always)] ViewAsReal "view_as_real"(x) = Term::stack(&x.parts()?, -1);
    #[op(with = Aliases::Always)] ViewAsComplex "view_as_complex"(x) = x.bitcast(m.result_dtype()?);
    Complex "complex"(real, imag) = real.with_imaginary(imag);
    Polar "polar"(abs, angle) = abs.mul(&angle.unary(Unary::Cos)?)?.with_imaginary(&abs.mul(&angle.unary(Unary::Sin)?)?);
    Conj "conj"(x) = x.conjugate();
    Angle "angle"(x: Wide) = if x.dtype().is_complex() {
        let [real, imaginary] = x.parts()?;
        imaginary.binary(Binary::Atan2, &real)
    } else {
        let x = x.convert(m.result_dtype()?)?;
        x.is_nan()?.select(&x, &x.is_below(0.0)?.select(&x.literal(PI), &x.literal(0.0))?)
    };
    /// Each transform of `torch.fft`. The axes `dim` are first cut or padded to the sizes `s`. With `onesided`, the
    /// signal is real, and the spectrum has half of the last axis.
    Fft "fft"(x: Wide) {
        s: Ints = Ints::default(), dim: Option<Ints>, norm: FftNorm = FftNorm::Backward, forward: bool, onesided: bool = false,
    } = {
        let count = if s.is_empty() { x.rank()? } else { s.len() };
        let dims = dim.map_or_else(|| Vec::from_iter(-(count as i64)..0), |dim| dim.0);
        transform(x, &dims, &s, norm, forward, onesided)
    };
    /// It has no padding, which `torch.stft` adds before.
    Stft "stft"(x: Wide, window: Option<Wide>) {
        n_fft: i64, hop_length: Option<i64>, win_length: Option<i64>, normalized: bool = false, onesided: Option<bool>,
    } = {
        let last = x.axis(-1)?;
        let frames = windows(m, x, last, [n_fft, hop_length.unwrap_or(n_fft / 4), 1])?;
        let taper = taper(window, x.dtype(), n_fft, win_length)?;
        let norm = if normalized { FftNorm::Ortho } else { FftNorm::Backward };
        let spectra = transform(&frames.mul(&taper)?, &[-1], &[], norm, true, onesided.unwrap_or(!x.dtype().is_complex()))?;
        let [real, imaginary] = spectra.parts()?.map(|part| part.swapped(-2, -1));
        if m.result_dtype()?.is_complex() { real?.with_imaginary(&imaginary?) } else { Term::stack(&[real?, imaginary?], -1) }
    };
    /// Only real signals are given back.
    Istft "istft"(x, window: Option<Wide>) {
        n_fft: i64, hop_length: Option<i64>, win_length: Option<i64>, center: bool = true, normalized: bool = false,
        length: Option<i64>,
    } = {
        let dtype = m.result_dtype()?;
        let hop = hop_length.unwrap_or(n_fft / 4);
        ensure!(dtype.is_float() && (1..=n_fft).contains(&hop), "the signal must be real, and its frames must touch");
        let norm = if normalized { FftNorm::Ortho } else { FftNorm::Backward };
        let [real, imaginary] = x.parts()?.map(|part| part.swapped(-2, -1));
        let frames = transform(&real?.with_imaginary(&imaginary?)?, &[-1], &[n_fft], norm, false, true)?;
        let taper = taper(window, frames.dtype(), n_fft, win_length)?;
        let margin = if center { n_fft / 2 } else { 0 };
        let signal = |frames: &Term| {
            let (whole, spare) = overlap_add(m, frames, hop as usize)?;
            let end = Some(margin + spare as i64).filter(|&cut| cut > 0 && length.is_none()).map(|cut| index(-cut));
            let kept = slice(m, &whole, whole.axis(-1)?, [Some(index(margin)), end], 1)?;
            length.map_or(Ok(kept.clone()), |length| with_length(&kept, Dim::from_signed(length)))
        };
        let envelope = signal(&taper.square()?.expand(&[frames.dim(-2)?, frames.dim(-1)?])?)?;
        let envelope = envelope.equals(0.0)?.select(&envelope.literal(1.0), &envelope)?;
        signal(&frames.mul(&taper)?)?.div(&envelope)
    };
    /// Without `forward`, it is `ifftshift`.
    Fftshift "fftshift"(x) { dim: Ints = Ints::default(), forward: bool } = all_axes(x, &dim)?.into_iter().try_fold(x.clone(), |x, axis| {
        let half = (x.dims()?[axis].known()? / 2) as i64;
        roll(m, &x, axis, &index(if forward { half } else { -half }))
    });
}

/// The window of a short-time transform, in the middle of a frame.
fn taper(window: &Option<Term>, dtype: DType, n_fft: i64, length: Option<i64>) -> Result<Term> {
    let ones = || {
        Term::from(Tensor::scalar(dtype, 1.0))
            .broadcast_to(&[Dim::from_signed(length.unwrap_or(n_fft))])
    };
    let taper = window.clone().map_or_else(ones, Ok)?;
    let spare = (n_fft as usize).saturating_sub(taper.dim(0)?.known()?);
    taper.pad(&[[spare / 2, spare - spare / 2]], &taper.literal(0.0))?.convert(dtype)
}

/// The sum of the rows of `frames`, each `hop` after the one before, and the number of zeros that follow it.
fn overlap_add(m: &Math, frames: &Term, hop: usize) -> Result<(Term, usize)> {
    const MAX_OVERLAP: usize = 256;
    let rows = frames.axis(-2)?;
    let last = frames.axis(-1)?;
    let width = frames.dim(-1)?.known()?;
    let count = width.div_ceil(hop);
    ensure!(count <= MAX_OVERLAP, "over {MAX_OVERLAP} frames overlap");
    let filled = frames.with_last_sizes(&[count * hop])?;
    let shifted = |part: usize| {
        let mut edges = vec![[0, 0]; last + 1];
        edges[rows] = [part, count - 1 - part];
        filled.slice_axis(last, Span::at(part * hop, hop))?.pad(&edges, &frames.literal(0.0))
    };
    let sum = (1..count).try_fold(shifted(0)?, |sum, part| sum.add(&shifted(part)?))?;
    Ok((m.resolved(&sum)?.merged(rows..last + 1)?, count * hop - width))
}

/// `x` with its last axis cut, or filled with zeros.
fn with_length(x: &Term, length: Dim) -> Result<Term> {
    match (length.get(), x.dim(-1)?.is_known()) {
        (Some(length), true) => x.with_last_sizes(&[length]),
        _ => gather_padded(
            x,
            x.axis(-1)?,
            &Term::iota(DType::I32, length)?,
            PadMode::Constant,
            &x.literal(0.0),
        ),
    }
}

fn transform(
    x: &Term,
    dims: &[i64],
    sizes: &[i64],
    norm: FftNorm,
    forward: bool,
    onesided: bool,
) -> Result<Term> {
    let axes = dims.iter().map(|&dim| x.axis(dim)).collect::<Result<Vec<_>>>()?;
    ensure!(
        !axes.is_empty() && sizes.len() <= axes.len(),
        "a transform needs an axis for each size"
    );
    let mut lengths =
        axes.iter().map(|&axis| x.dims()?[axis].known()).collect::<Result<Vec<_>>>()?;
    if let Some(last) = lengths.last_mut().filter(|_| onesided && !forward) {
        *last = last.saturating_sub(1).saturating_mul(2);
    }
    // Fewer sizes are those of the last axes, and -1 keeps a size.
    for (length, &size) in lengths.iter_mut().rev().zip(sizes.iter().rev()) {
        *length = usize::try_from(size).unwrap_or(*length);
    }
    let order = Vec::from_iter(
        (0..x.rank()?).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()),
    );
    let x = if x.dtype().is_float() || x.dtype().is_complex() {
        x.clone()
    } else {
        x.convert(DType::F32)?
    };
    let x = x.transpose(&order)?;
    let complex =
        || if x.dtype().is_complex() { Ok(x.clone()) } else { x.with_imaginary(&x.literal(0.0)) };
    let transformed = match (onesided, forward) {
        (true, true) => x.real_spectrum(&lengths)?,
        (true, false) => complex()?.real_signal(&lengths)?,
        (false, _) => complex()?
            .with_last_sizes(&lengths)?
            .fourier_along(order.len() - axes.len()..order.len(), !forward)?,
    };
    let power = match (norm, forward) {
        (FftNorm::Power(power), _) => power,
        (FftNorm::Ortho, _) => 1,
        (FftNorm::Backward, true) | (FftNorm::Forward, false) => 0,
        _ => 2,
    };
    // The inverse has divided already.
    let power = power - if forward { 0 } else { 2 };
    let factor = lengths.iter().map(|&length| (length as f64).powf(-0.5 * power as f64)).product();
    transformed.times(&Some(transformed.literal(factor)))?.transpose_to(&order)
}
