//! SVDF on integers of 8 bits. Its state and its weights over time have 16, or on TFLite Micro also 8.

use tensorkiln_ir::tensor::DType::{I8, I16, I32};
use tensorkiln_ir::tensor::primitive::Requantize;
use tensorkiln_ir::tensor::{Result, Term, ensure};

use super::Call;
use super::encoding::{Encoding, Quantized};
use super::formula::Formula;
use super::lstm::biased;
use super::multiplier::Multiplier;
use super::sums::{Factor, by_matrix, sums};
use crate::{Activation, Svdf};

pub(super) fn run(call: &Call<'_>) -> Option<Result<Vec<Term>>> {
    let op = call.ir.get::<Svdf>(call.op)?;
    let bytes = |at: usize| call.quantized(at).filter(|x| x.encoding.dtype == I8);
    let x = bytes(0)?;
    let weights = bytes(1)?;
    let state = call.quantized(4).filter(|state| matches!(state.encoding.dtype, I8 | I16))?;
    let time = call.quantized(2).filter(|time| time.encoding.dtype == state.encoding.dtype)?;
    // The kernel asks for RELU, but leaves it to the range of the result.
    let result = Encoding::of(call.result_type()?).filter(|result| result.dtype == I8)?;
    let step = || {
        ensure!(op.activation == Activation::Relu, "LiteRT needs RELU in an SVDF on integers");
        let Encoding { dtype, scale, zero, .. } = state.encoding;
        let rows = Factor::new(x.stored.with_rank(2)?, x.encoding);
        let matrix = weights.stored.transpose(&[1, 0])?;
        let matrix = Factor::new(matrix, Encoding { zero: 0, ..weights.encoding });
        let products = Formula(sums([&rows, &matrix], 1, I32, &by_matrix));
        let to_state = Multiplier::new(x.encoding.scale * weights.encoding.scale / scale);
        // It saturates before it adds the zero point.
        let steps = to_state.times(&products, Requantize { zero: 0, ..state.encoding.into() });
        let features = (steps.to(I32) + zero).to(dtype).0?;
        let stored = Svdf::advance(&state.stored, &features, &time.stored)?;
        let state = Quantized { stored, ..state };
        let sums = biased(Formula(op.filter(&state.steps().0?, &time.integers().0?)), call.term(3));
        let to_result = Multiplier::new(scale * time.encoding.scale / result.scale);
        Ok(vec![to_result.times(&sums, result).computed().0?, state.stored])
    };
    Some(step())
}
