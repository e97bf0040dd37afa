//! What TensorFlow's quantizers of `tf` and of StableHLO share. Both lift each spot that can be quantized into
//! a function, and later absorb the casts around its call.

mod absorb;
mod lift;

pub(crate) use absorb::{Absorbed, absorb_casts, is_on_integers};
pub(crate) use lift::{Spot, Spots, lift};

use tensorkiln_ir::{Attr, Ir, OpId};

/// The attribute of a call that may be quantized.
pub(crate) const TRAIT: &str = "_tfl_quant_trait";
const FULLY_QUANTIZABLE: &str = "fully_quantizable";
/// The attribute of a function that a spot was lifted into.
pub(crate) const COMPOSITE: &str = "tf_quant.composite_function";
/// How the name of such a function begins.
pub(crate) const PREFIX: &str = "composite_";

pub(crate) fn is_quantizable(ir: &Ir, op: OpId) -> bool {
    ir.attrs(op).attr(TRAIT).and_then(Attr::as_str) == Some(FULLY_QUANTIZABLE)
}
