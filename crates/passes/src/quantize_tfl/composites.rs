//! The composites that are quantized through their decompositions.

use std::iter::zip;

use tensorkiln_ir::{Ir, OpId};
use tensorkiln_quantize::Layers;

use super::prelude::*;

/// Inlines each composite that is to run on integers, or whose operands hold matrices to be stored
/// in fewer bits. The others stay, since a delegate may have a kernel for them.
pub(super) fn inline(ir: &mut Ir, layers: &Layers) {
    tfl::passes::inline_composites(ir, |ir, composite| {
        let runs_on_integers = |op| layers.scheme(ir, op).activation_bits().is_some();
        ir.walk(composite).into_iter().any(runs_on_integers) || takes_weights(ir, layers, composite)
    });
}

fn takes_weights(ir: &Ir, layers: &Layers, composite: OpId) -> bool {
    let arguments = ir.body(composite).map(|block| ir.arguments(block)).unwrap_or_default();
    zip(ir.operands(composite), arguments)
        .filter(|&(&operand, _)| {
            ir.constant(operand).is_some_and(|weights| weights.sizes().len() > 1)
        })
        .flat_map(|(_, &argument)| ir.users(argument))
        .any(|reader| layers.scheme(ir, reader) != Scheme::Float)
}
