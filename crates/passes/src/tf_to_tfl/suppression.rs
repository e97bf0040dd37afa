//! Non-maximum suppression.

use tensorkiln_ir::OpId;

use super::prelude::*;
use crate::to_tfl::suppression::{Operands, suppress};

pub(super) fn rules() -> Vec<Rule> {
    rules![lower_suppression]
}

/// `NonMaxSuppressionV*` becomes LiteRT's op, or a `while` loop for soft suppression or an IoU threshold of 1.
fn lower_suppression(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.name(op).starts_with("tf.NonMaxSuppressionV") && rw.def(op).is_declared());
    check_root(rw)?;
    let given = rw.operands(op).to_vec();
    let mut optional = |at: usize, default| {
        given.get(at).map_or_else(|| build::scalar(rw, given[1], default), |&value| Ok(value))
    };
    let operands = Operands {
        boxes: given[0],
        scores: given[1],
        max_output_size: given[2],
        iou_threshold: given[3],
        score_threshold: optional(4, f64::NEG_INFINITY)?,
        soft_nms_sigma: optional(5, 0.0)?,
    };
    let is_padded = rw.attrs(op).get("pad_to_max_output_size") == Some(true);
    let results = suppress(rw, operands, rw.is::<tf::NonMaxSuppressionV5>(op), is_padded)?;
    rw.replace_all(&results[..rw.results(op).len()])
}
