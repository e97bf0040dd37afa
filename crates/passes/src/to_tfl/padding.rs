//! Padding by amounts that are computed while the model runs.

use tensorkiln_ir::rewrite::{Declined, Lowering};
use tensorkiln_ir::tensor::{Binary, DType, Shape, Span, Term};
use tensorkiln_ir::{Type, Value};
use tensorkiln_tfl as tfl;

/// Pads by the positive `edges`, and trims by the negative ones. They are a row of two `i32` per axis.
pub(crate) fn pad_or_trim(
    l: &mut Lowering,
    input: Value,
    edges: &Term,
    constant_values: Value,
) -> Result<Value, Declined> {
    let cut = edges.scale(-1.0)?.max(&edges.integer(0))?;
    let padding = l.write(&edges.max(&edges.integer(0))?)?;
    let open = Type::tensor(Shape::of_rank(edges.dim(0)?.known()?), l.ty(input).element());
    let padded = l.add_typed(tfl::PadV2 { input, padding, constant_values }, open);
    let kept =
        l.trace(padded)?.shape_vector(DType::I32).sub(&cut.reduce(Binary::Add, &[1], false)?)?;
    let begin = l.write(&cut.slice_axis(1, Span::at(0, 1))?.squeeze(&[1])?)?;
    let size = l.write(&kept)?;
    Ok(l.add_typed(tfl::Slice { input: padded, begin, size }, open))
}
