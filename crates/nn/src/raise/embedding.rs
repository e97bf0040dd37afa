//! `jax.numpy.take` of rows, which is also how torchax looks up an embedding.

use tensorkiln_ir::rewrite::{Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::primitive::Primitive;
use tensorkiln_ir::tensor::{Binary, Comparison};

use super::expr::Expr;
use super::steps::Definitions;
use crate::Embedding;

pub(super) fn raise(rw: &mut Rewriter, definitions: &Definitions) -> Rewrite {
    let embedding = take(&super::root(rw, definitions).matched()?).matched()?;
    rw.replace_with(embedding)
}

/// `where(0 <= i <= last, table[clamp(i)], NaN)` with `i = where(indices < 0, indices + count, indices)`.
fn take(root: &Expr) -> Option<Embedding> {
    let [is_inside, rows, filler] = root.select()?;
    let (clamped, table) = rows.lookup().filter(|_| filler.number().is_some_and(f64::is_nan))?;
    let count = root.graph.ir.ty(table).shape()?.dims().ok()?.first()?.get()? as f64;
    let (position, first, last) = clamped.clamp()?;
    let is = |relation, test: &Expr, left: &Expr, right| {
        test.comparison(relation).is_some_and(|[x, y]| x == *left && y.number() == Some(right))
    };
    let [is_not_below, is_not_above] = is_inside.binary(Binary::And)?;

    let wrapped = match position.step()?.primitive {
        Primitive::Convert(_) => position.operands().map(|[wide]| wide)?,
        _ => position.clone(),
    };
    let [is_negative, from_end, indices] = wrapped.select()?;
    let fits = [first, last] == [0.0, count - 1.0]
        && is(Comparison::GreaterEqual, &is_not_below, &position, first)
        && is(Comparison::LessEqual, &is_not_above, &position, last)
        && is(Comparison::Less, &is_negative, &indices, 0.0)
        && from_end.with_number(Binary::Add)? == (indices.clone(), count);
    let indices = indices.leading_value().filter(|_| fits)?;
    root.graph.ir.ty(indices).dtype()?.is_integer().then_some(Embedding { table, indices })
}
