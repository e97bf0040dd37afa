//! Grouped-query attention, in which a group of query heads shares its keys and values.

use tensorkiln_ir::rewrite::{Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::Dim;
use tensorkiln_ir::{require, rules};

use super::dims;
use crate::{BatchMatMul, BroadcastTo, Reshape, build};

pub(super) fn rules() -> Vec<Rule> {
    rules![stack_rows_instead_of_repeating]
}

/// `matmul(q, broadcast(k))` becomes one matmul per group, with the group's query heads stacked as rows, so the
/// key-value cache is not copied.
fn stack_rows_instead_of_repeating(rw: &mut Rewriter, product: BatchMatMul) -> Rewrite {
    let repeated =
        rw.single_use_producer(product.y).map_or(product.y, |reshape: Reshape| reshape.input);
    let BroadcastTo { input: shared, .. } = rw.single_use_producer(repeated)?;
    let split = |value| dims(rw, value)?.split_last_chunk::<2>().matched();
    let (heads, &[rows, depth]) = split(product.x)?;
    let (their_heads, matrix) = split(product.y)?;
    let (&copies, groups) = split(repeated)?.0.split_last().matched()?;
    require!(!product.adj_x && heads == their_heads && split(repeated)?.1 == matrix);
    require!(dims(rw, shared)? == [groups, &[Dim::ONE], matrix].concat());
    // Only then do equal sizes in the types mean equal sizes.
    require!(heads.iter().chain(groups).chain([&copies]).all(|size| size.is_known()));
    require!(Dim::product(heads) == Dim::product(groups) * copies && groups.len() <= 2);
    let result = dims(rw, rw.output())?;
    let x = build::reshape(rw, product.x, &[groups, &[copies * rows, depth]].concat())?;
    let y = build::reshape(rw, shared, &[groups, matrix].concat())?;
    let stacked = rw.add(BatchMatMul { x, y, ..product })?;
    let restored = build::reshape(rw, stacked, result)?;
    rw.replace(restored)
}
