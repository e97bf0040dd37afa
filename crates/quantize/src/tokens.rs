//! The logits of a language model, whose signal-to-noise ratio says little: they may share an offset that dwarfs their
//! differences, and only the likely tokens matter. So their Kullback-Leibler divergence is measured too. That is
//! about the logarithm of the factor by which perplexity grows.

use std::f64::consts::LN_2;
use std::iter::zip;

use tensorkiln_ir::tensor::{DType, Dim, Result, Span, Tensor, Term, Unary};
use tensorkiln_ir::{Ir, Value};

use crate::program::{channel_count, computing_ops, is_float};
use crate::sensitivity::random_signs;

/// A table with no more rows than this may hold position embeddings, and its length may equal a hidden size by chance.
const MAX_POSITIONS: usize = 4096;
/// The rows that are worked on together. A softmax of all would take several times the room of the logits.
const SLAB: usize = 8;
/// The divergence that counts as noise as great as the signal. Twice the perplexity is then 10 dB, and 7% more is 20.
pub(crate) const FULL_DIVERGENCE: f64 = 10.0 * LN_2;

/// Whether the output `value` has a number for each row of a large table that the program looks up.
pub(crate) fn are_logits(ir: &Ir, value: Value) -> bool {
    let count = channel_count(ir, value).filter(|&count| count > MAX_POSITIONS);
    let Some(count) = count.filter(|_| is_float(ir, value)) else { return false };
    let is_table = |&operand: &Value| {
        ir.constant(operand)
            .is_some_and(|table| matches!(table.sizes(), &[rows, _] if rows == count))
    };
    let is_index = |&operand: &Value| {
        !ir.is_constant(operand) && ir.ty(operand).dtype().is_some_and(DType::is_integer)
    };
    let mut operands = computing_ops(ir).into_iter().map(|op| ir.operands(op));
    operands.any(|operands| operands.iter().any(is_table) && operands.iter().any(is_index))
}

/// The divergence of each row of the `found` logits from the `expected` one. Rows that have none are left out.
pub(crate) fn divergences(expected: &Tensor, found: &Tensor) -> Result<Vec<f64>> {
    let mut rows = Vec::new();
    for (expected, found) in zip(slabs(expected)?, slabs(found)?) {
        let right = expected.log_softmax(1)?;
        let terms = right.unary(Unary::Exp)?.mul(&right.sub(&found.log_softmax(1)?)?)?;
        // A token that is ruled out adds nothing.
        let terms = right.is_above(-100.0)?.select(&terms, &terms.literal(0.0))?;
        rows.extend(terms.sum(&[1], false)?.tensor()?.to_vec::<f64>());
    }
    rows.retain(|row| !row.is_nan());
    Ok(rows)
}

/// Adds to a `probe` what makes the mean square of an error's projection on it grow by the divergence that the error
/// causes, as a share of [`FULL_DIVERGENCE`]. That is random signs times a root of the softmax's Fisher information.
pub(crate) fn add_divergence(
    probe: &Tensor,
    logits: &Tensor,
    random: &mut fastrand::Rng,
) -> Result<Tensor> {
    let rows = logits.sizes().iter().rev().skip(1).product::<usize>() as f64;
    let scale = (2.0 * rows * FULL_DIVERGENCE).sqrt().recip();
    let mut sum = Vec::<f32>::with_capacity(probe.len());
    for (probe, logits) in zip(slabs(probe)?, slabs(logits)?) {
        let chances = logits.softmax(1)?;
        let weighted = chances
            .unary(Unary::Sqrt)?
            .mul(&random_signs(probe.tensor()?.sizes(), 1.0, random)?.into())?;
        let centred = weighted.sub(&chances.mul(&weighted.sum(&[1], true)?)?)?;
        sum.extend(centred.scale(scale)?.add(&probe)?.tensor()?.to_vec::<f32>());
    }
    Tensor::from_values(DType::F32, probe.sizes(), sum)
}

fn slabs(logits: &Tensor) -> Result<Vec<Term>> {
    let width = logits.sizes().last().copied().unwrap_or(1);
    let matrix = Term::from(logits.clone()).reshape(&[Dim::UNKNOWN, Dim::new(width)])?;
    let rows = matrix.dim(0)?.known()?;
    let slab = |first: usize| matrix.slice_axis(0, Span::at(first, SLAB.min(rows - first)));
    (0..rows).step_by(SLAB).map(slab).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(values: impl Fn(usize) -> f32) -> Tensor {
        Tensor::from_values(DType::F32, &[20, 6], (0..120).map(values).collect()).unwrap()
    }

    #[test]
    fn an_offset_and_a_ruled_out_token_do_not_diverge() {
        let logit =
            |at: usize| if at.is_multiple_of(6) { f32::NEG_INFINITY } else { (at % 7) as f32 };
        let found = divergences(&rows(logit), &rows(|at| logit(at) - 80.0)).unwrap();
        assert!(found.len() == 20 && found.iter().all(|row| row.abs() < 1e-5), "{found:?}");
    }

    #[test]
    fn probes_estimate_the_divergence() {
        let logit = |at: usize| (at % 7) as f32 / 2.0;
        let error = |at: usize| 3.0 + (at % 5) as f32 / 20.0;
        let measured = divergences(&rows(logit), &rows(|at| logit(at) + error(at))).unwrap();
        let measured = measured.iter().sum::<f64>() / 20.0 / FULL_DIVERGENCE;
        let mut random = fastrand::Rng::with_seed(0);
        let mut square = || {
            let probe =
                add_divergence(&rows(|_| 0.0), &rows(logit), &mut random).unwrap().to_vec::<f32>();
            f64::from(probe.iter().enumerate().map(|(at, x)| x * error(at)).sum::<f32>()).powi(2)
        };
        let estimated = (0..1000).map(|_| square()).sum::<f64>() / 1000.0;
        assert!((estimated / measured - 1.0).abs() < 0.15, "{estimated} for {measured}");
    }
}
