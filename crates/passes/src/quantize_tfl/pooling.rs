//! Max pools whose input is padded with minus infinity, as PyTorch's and ONNX's uneven padding is.

use tensorkiln_quantize::{Range, RangeOf};

use super::prelude::*;

/// Gives each such padded tensor the range of what it pads. The filler then saturates at the least integer, which loses
/// no maximum either.
pub(super) fn padded_ranges(ir: &Ir, range: RangeOf) -> Vec<(Value, Range)> {
    let padded = |op| {
        let tfl::PadV2 { input, constant_values, .. } = ir.get(op)?;
        let is_pooled = ir.users(ir.result(op)).all(|user| ir.is::<tfl::MaxPool2d>(user));
        let is_lowest = number(ir, constant_values)? <= f32::MIN.into();
        (is_pooled && is_lowest).then_some((ir.result(op), range(ir, input)?))
    };
    ir.walk(ir.root()).into_iter().filter_map(padded).collect()
}
