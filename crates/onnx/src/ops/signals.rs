//! Fourier transforms, windows and mel filters. A last axis of two holds the parts of a complex number.

use super::prelude::*;

/// The mel filters are built eagerly.
const MAX_FILTERS: usize = 1 << 24;

operators! { OPS, "onnx.", op, m, #[op(pure)];
    Dft "DFT"(x: Wide, dft_length: Option<Plain>, axis: Option<Plain>) { inverse: bool = false, onesided: bool = false } = {
        let axis = x.axis(axis.as_ref().map_or(Ok(-2), Term::int)?)?;
        let last = x.axis(-2)?;
        ensure!(axis <= last, "the last axis holds the parts of each number");
        let size = x.dims()?[axis].known()?;
        let natural = if inverse && onesided { size.saturating_sub(1) * 2 } else { size };
        let length = dft_length.as_ref().map_or(Ok(natural), |length| positive(length.int()?))?;
        transform(&x.move_axis(axis, last)?, length, inverse, onesided)?.move_axis(last, axis)
    };
    Stft "STFT"(signal: Wide, frame_step, window: Option<Wide>, frame_length: Option<Plain>) { onesided: bool = true } = {
        // PyTorch leaves out the last axis of a real signal.
        let signal = if signal.rank()? == 2 { signal.expand_dims(2)? } else { signal.with_rank(3)? };
        let length = match (frame_length, window) {
            (Some(length), _) => length.int()?,
            (None, Some(window)) => window.dim(0)?.known()? as i64,
            (None, None) => signal.dim(1)?.known()? as i64,
        };
        let frames = windows(m, &signal, 1, [positive(length)? as i64, frame_step.int()?, 1])?;
        let taper = window.as_ref().map(|window| window.expand_dims(1)).transpose()?;
        transform(&frames.times(&taper)?, length as usize, false, onesided)
    };
    #[op(with = FLOATS)] HannWindow(size) { periodic: bool = true } = cosine_window(positive(size.int()?)?, periodic, &[0.5, -0.5]);
    #[op(with = FLOATS)] HammingWindow(size) { alpha: f64 = 0.54, beta: f64 = 0.46, periodic: bool = true } =
        cosine_window(positive(size.int()?)?, periodic, &[alpha, -beta]);
    #[op(with = FLOATS)] BlackmanWindow(size) { periodic: bool = true } =
        cosine_window(positive(size.int()?)?, periodic, &[0.42, -0.5, 0.08]);
    #[op(with = FLOATS)] MelWeightMatrix(num_mel_bins, dft_length, sample_rate, lower_edge_hertz, upper_edge_hertz) = {
        let hertz = |edge: &Term| edge.number().ok_or(Error::Unknown("the edge of a mel scale"));
        let edges = [hertz(lower_edge_hertz)?, hertz(upper_edge_hertz)?];
        mel_filters(positive(num_mel_bins.int()?)?, positive(dft_length.int()?)?, positive(sample_rate.int()?)?, edges)
    };
}

/// The transform of `length` along the axis before the last.
fn transform(x: &Term, length: usize, is_inverse: bool, is_onesided: bool) -> Result<Term> {
    let width = x.dim(-1)?.known()?;
    ensure!(
        matches!(width, 1 | 2) && length > 0,
        "it needs a signal, with one or two parts to each number"
    );
    let parts = x.unstack(-1, width)?;
    let complex = || parts[0].with_imaginary(parts.get(1).unwrap_or(&x.literal(0.0)));
    let spectrum = match (is_onesided, is_inverse) {
        (true, true) => return complex()?.real_signal(&[length])?.expand_dims(-1),
        (true, false) if width == 1 => parts[0].real_spectrum(&[length])?,
        (true, false) => {
            return Err(Error::Invalid("only a real signal has a one-sided spectrum".into()));
        }
        (false, _) => complex()?.with_last_sizes(&[length])?.fourier(is_inverse)?,
    };
    Term::stack(&spectrum.parts()?, -1)
}

/// Triangles between frequency bins that are evenly spaced on the mel scale, as the columns of a matrix.
fn mel_filters(count: usize, length: usize, sample_rate: usize, edges: [f64; 2]) -> Result<Term> {
    let bins = length / 2 + 1;
    ensure!(bins * count <= MAX_FILTERS, "{count} filters of {bins} bins are too many");
    let [low, high] = edges.map(|hertz| (hertz / 700.0).ln_1p());
    let corner = |at: usize| {
        let hertz = 700.0 * (low + (high - low) * at as f64 / (count + 2) as f64).exp_m1();
        ((length + 1) as f64 * hertz / sample_rate as f64).floor()
    };
    let corners = Vec::from_iter((0..count + 2).map(corner));
    let weight = |at: usize| {
        let bin = (at / count) as f64;
        let [start, peak, end] = [0, 1, 2].map(|next| corners[at % count + next]);
        let foot = if bin < peak { start } else { end };
        if bin == peak { 1.0 } else { (1.0 - (bin - peak).abs() / (foot - peak).abs()).max(0.0) }
    };
    Ok(Tensor::from_values(DType::F64, &[bins, count], (0..bins * count).map(weight).collect())?
        .into())
}
