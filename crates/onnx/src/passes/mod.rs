//! The passes that bring `onnx` ops to forms that every back end takes.

mod attention;
pub(crate) mod canonical;
mod foreign;
mod integer_layers;
mod layers;
mod narrowing;
mod offsets;
mod recurrent;
mod scales;
mod sizes;
mod widen;

pub use foreign::REFUSE_FOREIGN_OPS;
pub use layers::TO_NN;
pub use recurrent::LOWER_RECURRENT;
pub use scales::DECLARE_SCALES;
pub use sizes::FOLD_SIZES;
pub use widen::WIDEN_FLOATS;

use std::ops::Range;

use tensorkiln_ir::pass::Pass;
use tensorkiln_ir::rewrite::{Declined, Rewriter};
use tensorkiln_ir::tensor::{DType, Dim, Tensor};
use tensorkiln_ir::{Value, require};

pub(crate) static ALL: &[&Pass] =
    &[&DECLARE_SCALES, &FOLD_SIZES, &LOWER_RECURRENT, &REFUSE_FOREIGN_OPS, &TO_NN, &WIDEN_FLOATS];

/// `input` with elements of `dtype`.
fn cast(rw: &mut Rewriter, input: Value, dtype: DType) -> Value {
    let ty = rw.ty(input).with_element(dtype);
    if ty == rw.ty(input) { input } else { rw.add_typed(crate::Cast { input, saturate: true }, ty) }
}

fn list(rw: &mut Rewriter, numbers: impl IntoIterator<Item = i64>) -> Value {
    rw.add_constant(Tensor::vector(DType::I64, numbers.into_iter().collect()))
}

/// `x` under a shape of which at most one size is unknown.
fn view(rw: &mut Rewriter, x: Value, dims: &[Dim]) -> Result<Value, Declined> {
    require!(dims.iter().filter(|dim| !dim.is_known()).count() <= 1);
    let shape = list(rw, dims.iter().map(|dim| dim.signed()));
    rw.add(crate::Reshape { x, shape, allowzero: true })
}

/// `x[rows.start:rows.end]`
fn slice(rw: &mut Rewriter, x: Value, rows: Range<usize>) -> Result<Value, Declined> {
    let starts = list(rw, [rows.start as i64]);
    let ends = list(rw, [rows.end as i64]);
    rw.add(crate::Slice { x, starts, ends, axes: None, steps: None })
}
