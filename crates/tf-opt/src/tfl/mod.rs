//! TensorFlow's passes on `tfl`.

mod alternatives;
mod boundary;
mod pin;
mod post_quantize;
mod reduce_precision;

pub use alternatives::ALTERNATIVE_SUBGRAPHS;
pub use boundary::MODIFY_IO_NODES;
pub use pin::PIN_SIDE_EFFECTS;
pub use post_quantize::{POST_QUANTIZE, REMOVE_QDQ};
pub use reduce_precision::REDUCE_TYPE_PRECISION;

use tensorkiln_ir::pass::Pass;

pub(crate) static PASSES: &[&Pass] = &[
    &POST_QUANTIZE,
    &REMOVE_QDQ,
    &MODIFY_IO_NODES,
    &REDUCE_TYPE_PRECISION,
    &PIN_SIDE_EFFECTS,
    &ALTERNATIVE_SUBGRAPHS,
];
