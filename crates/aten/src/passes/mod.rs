//! The passes that bring `aten` ops to forms that every back end takes.

mod assertions;
mod layers;
mod recurrent;
mod scales;
mod widen;

pub use assertions::DROP_ASSERTIONS;
pub use layers::TO_NN;
pub use recurrent::LOWER_RECURRENT;
pub use scales::DECLARE_SCALES;
pub use widen::WIDEN_FLOATS;

use tensorkiln_ir::pass::Pass;
use tensorkiln_ir::rewrite::{Declined, Rewriter};
use tensorkiln_ir::tensor::{DType, Dim, Tensor};
use tensorkiln_ir::{Value, require};

pub(crate) static ALL: &[&Pass] =
    &[&DECLARE_SCALES, &DROP_ASSERTIONS, &LOWER_RECURRENT, &TO_NN, &WIDEN_FLOATS];

/// `x` with elements of `dtype`.
fn cast(rw: &mut Rewriter, x: Value, dtype: DType) -> Value {
    let ty = rw.ty(x).with_element(dtype);
    if ty == rw.ty(x) { x } else { rw.add_typed(crate::To { x }, ty) }
}

/// `x` under a shape of which at most one size is unknown.
fn view(rw: &mut Rewriter, x: Value, dims: &[Dim]) -> Result<Value, Declined> {
    require!(dims.iter().filter(|dim| !dim.is_known()).count() <= 1);
    let size =
        rw.add_constant(Tensor::vector(DType::I64, dims.iter().map(|dim| dim.signed()).collect()));
    rw.add(crate::View { x, size })
}
