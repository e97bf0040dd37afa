//! The ops that LiteRT's quantizers add to a model.

use tensorkiln_ir::tensor::{Binary, Dim};

use super::Custom;
use crate::ops::listed::terms;
use crate::ops::prelude::*;

/// The kernel checks no tolerance below this many steps.
const LEAST_TOLERANCE: f64 = 0.1;

/// `NumericVerify`: how far a quantized tensor lies above the floats that it stands for.
pub(super) fn difference(op: &Custom, m: &Math) -> Result<Terms> {
    let [quantized, exact] = terms(m, &op.input)?;
    let errors = quantized.convert(F32)?.with_shape(exact.shape())?.sub(exact)?.computed();
    let options = op.options()?;
    let tolerance = options.number("tolerance")? as f32;
    if options.flag("log_if_failed")? && f64::from(tolerance) >= LEAST_TOLERANCE {
        let uniform = m.ir().ty(op.input[0]).quantization();
        let limit = tolerance * uniform.map_or(0.0, |uniform| uniform.mapping().scale as f32);
        let worst = errors.abs()?.flat()?.reduce(Binary::Max, &[0], false)?.number();
        ensure!(
            worst.is_none_or(|worst| worst <= limit.into()),
            "an error exceeds the tolerance of {tolerance} steps"
        );
    }
    Ok(errors.into())
}

/// `aeq.hadamard_rotation`: the orthonormal Walsh-Hadamard transform of each block of a row.
pub(super) fn hadamard_rotation(op: &Custom, m: &Math) -> Result<Terms> {
    let [x] = op.floats(m)?;
    let size = op.options()?.count("hadamard_size")?;
    ensure!(size.is_power_of_two(), "hadamard_size must be a power of two, not {size}");
    ensure!(matches!(x.rank()?, 2 | 3), "its operand must have two or three axes");
    x.dim(-1)?.divide(size)?;
    let count = Dim::product(x.dims()?);
    let butterfly = |x: Term, level: u32| {
        let pairs = [count.divide(2 << level)?, Dim::new(2), Dim::new(1 << level)];
        let halves = x.reshape(&pairs)?.split_evenly(1, 2)?;
        let sums = halves[0].add(&halves[1])?;
        let differences = halves[0].sub(&halves[1])?;
        Result::<_>::Ok(Term::concat(&[sums, differences], 1)?.computed())
    };
    let rotated = (0..size.ilog2()).try_fold(x.clone(), butterfly)?;
    Ok(rotated.reshape(x.dims()?)?.scale((size as f64).sqrt().recip())?.into())
}
