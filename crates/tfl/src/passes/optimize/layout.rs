//! Merges and drops transposes.

use tensorkiln_ir::layout::Transposition;
use tensorkiln_ir::rewrite::{Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::Dim;
use tensorkiln_ir::{require, rules};

use super::dims;
use super::reshapes::replace_with_reshape;
use crate::Transpose;
use crate::passes::transposes::absorption;

pub(super) fn rules() -> Vec<Rule> {
    let mut rules = rules![drop_idle_transpose, transpose_as_reshape, merge_transposes];
    rules.extend(absorption::rules());
    rules
}

/// `transpose(x, identity)` becomes `x`.
fn drop_idle_transpose(rw: &mut Rewriter, transpose: Transpose) -> Rewrite {
    require!(transpose.permutation(rw).matched()?.is_identity());
    rw.replace(transpose.input)
}

/// `transpose(transpose(x))` becomes one transpose by the composed permutation.
fn merge_transposes(rw: &mut Rewriter, outer: Transpose) -> Rewrite {
    let inner: Transpose = rw.producer(outer.input)?;
    let first = inner.permutation(rw).matched()?;
    let second = outer.permutation(rw).matched()?;
    require!(first.axes().len() == second.axes().len());
    let merged = Transpose::of(rw, inner.input, &first.then(&second));
    rw.replace_with(merged)
}

/// `transpose(x)` becomes `reshape(x)` if it moves only axes of size 1.
fn transpose_as_reshape(rw: &mut Rewriter, transpose: Transpose) -> Rewrite {
    let sizes = dims(rw, transpose.input)?;
    let by = transpose.permutation(rw).matched()?;
    require!(by.axes().iter().filter(|&&axis| sizes[axis] != Dim::ONE).is_sorted());
    replace_with_reshape(rw, transpose.input)
}
