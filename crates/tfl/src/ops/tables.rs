//! Kernels for 16 bits that interpolate in a table. Where a function is steep, they are far from it.

use tensorkiln_ir::tensor::Tensor;

use super::prelude::*;

/// The table has this many even steps over all of the input's integers.
const SEGMENTS: usize = 512;
const SEGMENT_BITS: u32 = 7;

/// `function` of the operand `x`, as the kernel computes it. Outside its domain it counts as `outside`.
pub(super) fn tabulated(
    m: &Math,
    x: Value,
    outside: f64,
    function: impl Fn(&Term) -> Result<Term>,
) -> Result<Term> {
    let scale = |ty: tensorkiln_ir::Type| {
        Some(ty.quantization().filter(|it| it.storage.bits == 16)?.mappings[0].scale)
    };
    let scales = scale(m.ir().ty(x)).zip(m.result_type().ok().and_then(scale));
    let (Some((input, output)), Ok(known)) = (scales, m[x].tensor()) else {
        return function(&m[x]);
    };

    let halves = (0..=2 * SEGMENTS)
        .map(|at| input * (65535.0 * at as f64 / (2 * SEGMENTS) as f64 - 32768.0));
    let in_steps =
        |y: f64| if y.is_nan() { outside } else { y * 65536.0 / 65535.0 / output }.clamp(-1e9, 1e9);
    let exact = function(&Tensor::vector(F64, halves.collect()).into())?;
    let exact: Vec<f64> = exact.tensor()?.to_vec().into_iter().map(in_steps).collect();
    // Each entry makes up for half of the error in the middle of its segment.
    let entry = |at: usize| {
        let start = exact[2 * at].round();
        let miss = exact
            .get(2 * at + 1..2 * at + 3)
            .map_or(0.0, |it| ((start + it[1]) / 2.0).round() - it[0].round());
        (start - (miss / 2.0).round()).clamp(-32768.0, 32767.0) as i64
    };
    let table: Vec<i64> = (0..=SEGMENTS).map(entry).collect();
    let look_up = |x: f64| {
        let position = ((x / input).round() as i64 + 32768).clamp(0, 65535);
        let (at, offset) = ((position >> SEGMENT_BITS) as usize, position % (1 << SEGMENT_BITS));
        (table[at]
            + (((table[at + 1] - table[at]) * offset + (1 << (SEGMENT_BITS - 1))) >> SEGMENT_BITS))
            as f64
            * output
    };
    Ok(Tensor::from_values(
        known.dtype(),
        known.sizes(),
        known.to_vec().into_iter().map(look_up).collect(),
    )?
    .into())
}
