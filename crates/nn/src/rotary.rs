//! Rotary position embedding, RoPE (Su et al., 2021).

use tensorkiln_ir::formulas;
use tensorkiln_ir::tensor::{DType, Dim, Result, Span, Tensor, Term, Unary, ensure};

use crate::formulas::scaled;

formulas! { OPS, "nn.", m;
    /// Turns pairs of channels of `x`, which is `[batch, position, head, depth]`, by `position * frequency`, and
    /// multiplies them by `gain`. With `n` frequencies, channel `i` pairs with `i + n`, and those from `2 n` on stay.
    Rotary "rotary"(x, positions) { frequencies: Vec<f32>, gain: f64 } = rotary(x, positions, &frequencies, gain);
}

fn rotary(x: &Term, positions: &Term, frequencies: &[f32], gain: f64) -> Result<Term> {
    let [_, length, _, depth] = x.dims_array()?;
    let half = frequencies.len();
    let rest = depth.known()?.checked_sub(2 * half).filter(|_| half > 0);
    ensure!(rest.is_some(), "{half} frequencies do not suit heads of {depth} channels");
    // The first half turns the other way, which gives its sines the minus sign.
    let signed = frequencies.iter().map(|frequency| -frequency).chain(frequencies.iter().copied());
    let signed = Term::from(Tensor::vector(DType::F32, signed.collect())).convert(x.dtype())?;
    let column = positions.convert(x.dtype())?.reshape(&[Dim::ONE, length, Dim::ONE, Dim::ONE])?;
    let angles = column.mul(&signed)?;
    let wave = |function| scaled(&angles.unary(function)?, gain);
    let channels = |start, count| x.slice_axis(3, Span::at(start, count));
    let partners = Term::concat(&[channels(half, half)?, channels(0, half)?], 3)?;
    let turned =
        channels(0, 2 * half)?.mul(&wave(Unary::Cos)?)?.add(&partners.mul(&wave(Unary::Sin)?)?)?;
    match rest {
        Some(rest @ 1..) => Term::concat(&[turned, channels(2 * half, rest)?], 3),
        _ => Ok(turned),
    }
}
