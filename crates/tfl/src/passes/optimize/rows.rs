//! Simplifies the row-by-row writes and reads that loop unrolling leaves.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::Dim;
use tensorkiln_ir::{Value, require, rules};

use super::dims;
use crate::{Activation, Concatenation, DynamicUpdateSlice, Gather, Squeeze};

pub(super) fn rules() -> Vec<Rule> {
    rules![concatenate_updates, gather_from_concatenation]
}

/// The position of the one whole row that `op` writes.
fn written_row(rw: &Rewriter, op: &DynamicUpdateSlice) -> Result<usize, Declined> {
    let whole = dims(rw, op.operand)?;
    let part = dims(rw, op.update)?;
    require!(
        part.first() == Some(&Dim::ONE) && part.len() == whole.len() && part[1..] == whole[1..]
    );
    require!(part.iter().all(|size| size.get().is_some()));
    usize::try_from(*rw.known(op.start_indices)?.ints()?.first().matched()?).ok().matched()
}

/// A chain of `dynamic_update_slice`s that writes every row becomes `concatenation(rows)`. Each update copies the whole
/// tensor, so the chain takes quadratic time.
fn concatenate_updates(rw: &mut Rewriter, last: DynamicUpdateSlice) -> Rewrite {
    let count = dims(rw, last.operand)?.first().and_then(|size| size.get()).matched()?;
    let end = written_row(rw, &last)?;
    require!(end == 0 || end + 1 == count);
    let mut values: Vec<Value> = vec![last.update];
    let mut rest = last.operand;
    while values.len() < count {
        let earlier: DynamicUpdateSlice = rw.producer(rest)?;
        let row = written_row(rw, &earlier)?;
        require!(row < count && row.abs_diff(end) == values.len());
        values.push(earlier.update);
        rest = earlier.operand;
    }
    if end > 0 {
        values.reverse();
    }
    rw.replace_with(Concatenation::of(values, 0))
}

/// `gather(concatenation(rows), i)` becomes `squeeze(rows[i])`, for a constant scalar `i`.
fn gather_from_concatenation(rw: &mut Rewriter, gather: Gather) -> Rewrite {
    let rows: Concatenation = rw.producer(gather.params)?;
    require!((gather.axis, gather.batch_dims, rows.axis) == (0, 0, 0));
    require!(rows.activation == Activation::None && dims(rw, gather.indices)?.is_empty());
    let is_row =
        |&value: &Value| dims(rw, value).is_ok_and(|sizes| sizes.first() == Some(&Dim::ONE));
    require!(rows.values.iter().all(is_row));
    let at = usize::try_from(rw.known(gather.indices)?.ints()?[0]).ok();
    let input = *at.and_then(|at| rows.values.get(at)).matched()?;
    rw.replace_with(Squeeze { input, squeeze_dims: vec![0] })
}
