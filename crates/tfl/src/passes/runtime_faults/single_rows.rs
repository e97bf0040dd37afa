//! A `WHILE` finds out from its first round whether sizes change. It takes first sizes of 0 and 1 for a scalar and a
//! vector of one, which it counts as the same, and then fails to copy one to the other. So a loop that adds a row to
//! nothing, or drops its only one, gets a body whose sizes are known only as it runs.

use std::iter::zip;

use tensorkiln_ir::{BlockId, Ir, OpId, Value};

use super::preparation::{Prepared, hide_shape, is_deferred, open_values};

pub(super) fn keep_resizing(ir: &mut Ir, scope: OpId) {
    for op in ir.walk(scope) {
        let Some([_, body]) = ir.as_loop(op).filter(|&[_, body]| !is_deferred(ir, body)) else {
            continue;
        };
        let open = open_values(ir, body);
        let next = ir.last_op(body).map_or(&[][..], |end| ir.operands(end));
        let mut carried = zip(ir.operands(op), zip(ir.arguments(body), next));
        let mistaken = carried.find(|&(&first, (&before, &after))| {
            let rows = ir.ty(first).shape().and_then(|shape| shape.dims().ok()?.first()?.get());
            let mut starts = (0..2).filter(|&start| rows.is_none_or(|rows| rows == start));
            open.contains(&before)
                && starts.any(|start| {
                    rows_after(ir, body, &open, (before, start), after) == Some(1 - start)
                })
        });
        if let Some((_, (&before, _))) = mistaken {
            hide_shape(ir, body, before);
        }
    }
}

/// The first size of `after` if `before` has so many `rows`, and every other unknown size is 1.
fn rows_after(
    ir: &Ir,
    body: BlockId,
    open: &[Value],
    (before, rows): (Value, usize),
    after: Value,
) -> Option<usize> {
    ir.ty(before).stored().term().ok()?.dim(0).ok().filter(|size| !size.is_known())?;
    let size = |value, axis| if (value, axis) == (before, 0) { rows } else { 1 };
    Prepared::of(ir, body, open, size).term(ir, after).ok()?.dim(0).ok()?.get()
}
