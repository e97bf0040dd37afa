//! Softmax in its stable form, its logarithm, and the guard that PyTorch's attention puts around it.

use tensorkiln_ir::Value;
use tensorkiln_ir::rewrite::{Matched, Rewrite, Rewriter};
use tensorkiln_ir::tensor::primitive::Primitive;
use tensorkiln_ir::tensor::{Binary, Comparison, Unary};

use super::expr::{Expr, Operand};
use super::steps::{Definitions, Graph, Node};
use crate::{LogSoftmax, MaskedSoftmax, Softmax};

/// How many steps back scores are followed to the product that they come from.
const MAX_DEPTH: usize = 12;

enum Found {
    Plain(Softmax),
    Logarithm(LogSoftmax),
    Masked { scores: Value, mask: Operand, axis: i64 },
}

pub(super) fn raise(rw: &mut Rewriter, definitions: &Definitions) -> Rewrite {
    let root = super::root(rw, definitions).matched()?;
    let plain = |(logits, axis): (Expr, i64)| Some(Softmax { logits: logits.input()?, axis });
    let found = (softmax(&root).and_then(plain).map(Found::Plain))
        .or_else(|| log_softmax(&root).map(Found::Logarithm))
        .or_else(|| guarded(&root));
    match found.matched()? {
        Found::Plain(op) => rw.replace_with(op),
        Found::Logarithm(op) => rw.replace_with(op),
        Found::Masked { scores, mask, axis } => {
            let mask = mask.add_to(rw)?;
            rw.replace_with(MaskedSoftmax { scores, mask, axis })
        }
    }
}

/// `exp(s) / sum(exp(s))`
fn softmax<'a>(root: &Expr<'a>) -> Option<(Expr<'a>, i64)> {
    let [exponentials, total] = root.binary(Binary::Div)?;
    logits(&exponentials.unary(Unary::Exp)?, &total)
}

/// `s - log(sum(exp(s)))`
fn log_softmax(root: &Expr) -> Option<LogSoftmax> {
    let [shifted, logarithm] = root.binary(Binary::Sub)?;
    let (logits, axis) = logits(&shifted, &logarithm.unary(Unary::Log)?)?;
    Some(LogSoftmax { logits: logits.input()?, axis })
}

/// `x` and the axis, if `shifted` is `x - max(x)` and `total` is `sum(exp(shifted))` along it.
fn logits<'a>(shifted: &Expr<'a>, total: &Expr<'a>) -> Option<(Expr<'a>, i64)> {
    let (exponentials, axes) = total.reduction(Binary::Add)?;
    let [x, peak] = shifted.binary(Binary::Sub)?;
    let &[axis] = &axes[..] else { return None };
    let fits = exponentials.unary(Unary::Exp)? == *shifted
        && peak.reduction(Binary::Max)? == (x.clone(), axes);
    fits.then_some((x, axis as i64))
}

/// `where(all(x == -inf), 0, softmax(x))`. Only a mask makes a row so, since a product is finite but for overflow.
fn guarded(root: &Expr) -> Option<Found> {
    let [condition, first, second] = root.select()?;
    let is_inverted = first.number() != Some(0.0);
    let (zero, weights) = if is_inverted { (second, first) } else { (first, second) };
    let (x, axis) = softmax(&weights).filter(|_| zero.number() == Some(0.0))?;

    let (quantifier, is_negated) = without_negation(condition, is_inverted);
    // `all(p)` is `not any(not p)`.
    let function = if is_negated { Binary::Or } else { Binary::And };
    let (test, axes) = quantifier.reduction(function)?;
    let (test, is_negated) = without_negation(test, is_negated);
    let relation = if is_negated { Comparison::NotEqual } else { Comparison::Equal };
    let [tested, bound] = test.comparison(relation)?;
    (tested == x && bound.number()? == f64::NEG_INFINITY && axes == [axis as usize])
        .then_some(())?;

    let is_product = |scores: &Expr| is_product(scores.graph, scores.node(), MAX_DEPTH);
    if is_product(&x) {
        return Some(Found::Plain(Softmax { logits: x.input()?, axis }));
    }
    x.commuted(Binary::Add, |scores, mask| {
        let scores = scores.input().filter(|_| is_product(scores))?;
        Some(Found::Masked { scores, mask: mask.to_operand()?, axis })
    })
}

fn without_negation(expr: Expr, is_negated: bool) -> (Expr, bool) {
    match expr.unary(Unary::Not) {
        Some(operand) => (operand, !is_negated),
        None => (expr, is_negated),
    }
}

/// Whether `node` is a matrix product, perhaps moved, scaled or capped.
fn is_product(graph: Graph, node: &Node, depth: usize) -> bool {
    let Some(step) = graph.step(node).filter(|_| depth > 0) else { return false };
    let operand = |index| is_product(graph, &step.operand(index), depth - 1);
    let is_factor = |index| {
        let constant = graph.constant(&step.operand(index));
        constant.and_then(|term| term.tensor().ok()?.uniform_value()).is_some_and(f64::is_normal)
    };
    match step.primitive {
        Primitive::Contraction(_) | Primitive::Unary(Unary::Tanh) => true,
        Primitive::Reshape(_) | Primitive::Transpose(_) => operand(0),
        Primitive::Binary(Binary::Mul) if operand(1) => is_factor(0),
        Primitive::Binary(Binary::Mul | Binary::Div) => operand(0) && is_factor(1),
        _ => false,
    }
}
