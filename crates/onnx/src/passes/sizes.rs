//! Simplifies the shape arithmetic that exporters leave behind, by symbolic shape inference. Each size is a polynomial
//! of the unknown sizes, and two lists with equal polynomials are the same value.

use std::iter::zip;

use rustc_hash::FxHashMap;
use tensorkiln_ir::dialects::arith;
use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Declined, Matched, Rewriter};
use tensorkiln_ir::sizes::{Polynomial, Sizes};
use tensorkiln_ir::tensor::{Dim, Tensor};
use tensorkiln_ir::{At, Ir, OpId, OpState, Traits, Type, Use, Value, ops};

use super::narrowing::narrow_sizes;
use crate::*;

/// Folds what [`Inference`] finds, and computes sizes in `i32`, as every runtime keeps them, where they fit.
pub static FOLD_SIZES: Pass = Pass::new(
    "onnx-fold-sizes",
    Anchor::Function,
    "Fold the arithmetic on unknown sizes, and compute the rest in 32 bits where it fits",
    |ir, function, _| {
        let mut inference = Inference::default();
        let mut origins = Origins::default();
        for op in ir.walk(function) {
            // An op that cannot run is reported where it has to.
            if ir.def(op).is_in(&DIALECT)
                && inference.visit(ir, op).is_ok()
                && simplify(ir, &mut inference, op).is_none()
            {
                origins.rebuild(ir, &mut inference.sizes, op);
            }
        }
        narrow_sizes(ir, function);
        Ok(())
    },
);

/// Replaces `op` with a constant, with its operand or with a transpose, where the symbolic sizes allow.
fn simplify(ir: &mut Ir, inference: &mut Inference, op: OpId) -> Option<()> {
    let &[old] = ir.results(op) else { return None };
    name_resized_axes(ir, inference, op);
    let known = inference.term(ir, old).ok().and_then(|term| term.tensor().ok().cloned());
    let state = match known {
        Some(known) => arith::constant(known.into()),
        None if let Some(new) =
            unchanged(ir, inference, op).filter(|&new| !ir.needs_cast(old, new)) =>
        {
            ir.replace_op(op, &[new]);
            return Some(());
        }
        None => OpState::of(batched_transpose(ir, inference, op)?).returning(&[ir.ty(old)]),
    };
    let new = ir.insert(At::Before(op), state.located(ir.location(op)));
    let new = ir.result(new);
    inference.sizes.equate(old, new);
    ir.replace_uses_casting(old, new, Some(&DIALECT));
    ir.erase(op);
    Some(())
}

/// Exporters list the batch and the channels among the sizes of a [`Resize`]. Those that stay are left out.
fn name_resized_axes(ir: &mut Ir, Inference { sizes, .. }: &mut Inference, op: OpId) -> Option<()> {
    let resize = ir.get::<Resize>(op).filter(|resize| {
        resize.axes.is_none() && resize.keep_aspect_ratio_policy == Aspect::Stretch
    })?;
    let list = resize.sizes.filter(|&list| ir.constant(list).is_none())?;
    let from = sizes.shape(ir, resize.x)?;
    let to = sizes.elements(ir, list)?;
    let kept = zip(&from, &to).position(|(from, to)| from != to).filter(|&kept| kept > 0)?;
    (resize.coordinate_transformation_mode != Coordinates::Crop).then_some(())?;
    let changed = Rewriter::before(ir, op, |rw| super::slice(rw, list, kept..to.len()));
    let at = ir.operands(op).iter().rposition(|&operand| operand == list)?;
    ir.set_operand(Use::new(op, at), changed.ok()?);
    ir.attrs_mut(op).set("axes", Vec::from_iter(kept as i64..to.len() as i64));
    Some(())
}

/// The operand that equals the result of `op`, as for a reshape to the same shape.
fn unchanged(ir: &Ir, Inference { sizes, .. }: &mut Inference, op: OpId) -> Option<Value> {
    let result = ir.result(op);
    if ir.is_any(op, ops![Reshape, Flatten, Expand]) {
        let x = ir.operands(op)[0];
        return (sizes.shape(ir, x)? == sizes.shape(ir, result)?).then_some(x);
    }
    let list = sizes.elements(ir, result).filter(|_| ir.has(op, Traits::PURE))?;
    let is_same = |&operand: &Value| {
        ir.ty(operand) == ir.ty(result) && sizes.elements(ir, operand).as_ref() == Some(&list)
    };
    ir.operands(op).iter().copied().find(is_same)
}

/// `reshape(transpose(reshape(x, [-1, m, n]), [0, 2, 1]), [.., n, m])` becomes one transpose. PyTorch exports that for
/// a tensor of open sizes.
fn batched_transpose(
    ir: &Ir,
    Inference { sizes, .. }: &mut Inference,
    op: OpId,
) -> Option<Transpose> {
    let Transpose { x: stack, perm } = ir.producer(ir.get::<Reshape>(op)?.x)?;
    let Reshape { x, .. } = ir.producer(stack)?;
    let mut shape = sizes.shape(ir, x)?;
    let last =
        shape.len().checked_sub(1).filter(|&last| last > 0 && perm == Some(vec![0, 2, 1]))?;
    let keeps_matrices = sizes.shape(ir, stack)?.get(1..) == Some(&shape[last - 1..]);
    let mut order = Vec::from_iter(0..=last as i64);
    order.swap(last - 1, last);
    shape.swap(last - 1, last);
    (keeps_matrices && sizes.shape(ir, ir.result(op))? == shape)
        .then_some(Transpose { x, perm: Some(order) })
}

/// Where each size is first computed.
#[derive(Default)]
/// Value numbering for sizes: where each polynomial is first computed.
struct Origins(FxHashMap<(Type, Polynomial), Origin>);

#[derive(Clone, Copy)]
enum Origin {
    /// At this position of a list.
    Element(Value, usize),
    /// As a vector of one.
    Single(Value),
}

impl Origins {
    /// Replaces a list of sizes that have all been computed before with a concatenation of those.
    fn rebuild(&mut self, ir: &mut Ir, sizes: &mut Sizes, op: OpId) -> Option<()> {
        let &[list] = ir.results(op) else { return None };
        let elements = sizes.elements(ir, list)?;
        let ty = ir.ty(list);
        let key = |element: &Polynomial| (ty.element(), element.clone());
        let mut is_new = false;
        for (at, element) in
            elements.iter().enumerate().filter(|(_, element)| element.constant().is_none())
        {
            let is_available = |&(Origin::Element(value, _) | Origin::Single(value)): &Origin| {
                value != list
                    && ir
                        .defining_block(value)
                        .and_then(|block| ir.ancestor_in(block, op))
                        .is_some()
            };
            if !self.0.get(&key(element)).is_some_and(is_available) {
                self.0.insert(key(element), Origin::Element(list, at));
                is_new = true;
            }
        }
        (!is_new && ir.has(op, Traits::PURE)).then_some(())?;
        let rebuilt = Rewriter::before(ir, op, |rw| {
            let dtype = ty.dtype().matched()?;
            let mut inputs = Vec::new();
            for run in elements.chunk_by(|a, b| a.constant().and(b.constant()).is_some()) {
                inputs.push(match run.iter().map(Polynomial::constant).collect() {
                    Some(known) => rw.add_constant(Tensor::vector(dtype, known)),
                    None => self.0.get_mut(&key(&run[0])).matched()?.single(rw, op)?,
                });
            }
            let joined =
                if let [only] = inputs[..] { only } else { rw.add(Concat { inputs, axis: 0 })? };
            if rw.ty(joined) == ty {
                Ok(joined)
            } else {
                super::view(rw, joined, ty.term()?.dims()?)
            }
        });
        let rebuilt = rebuilt.ok()?;
        sizes.equate(list, rebuilt);
        ir.replace_op(op, &[rebuilt]);
        Some(())
    }
}

impl Origin {
    fn single(&mut self, rw: &mut Rewriter, user: OpId) -> Result<Value, Declined> {
        let (list, at) = match *self {
            Self::Single(value) => return Ok(value),
            Self::Element(list, at) => (list, at),
        };
        let like = rw.ty(list).term()?;
        let mut x = if like.rank()? == 1 { list } else { super::view(rw, list, &[Dim::UNKNOWN])? };
        if like.shape().element_count() != Some(1) {
            x = super::slice(rw, x, at..at + 1)?;
        }
        // What is cut out within a branch or a loop serves only there.
        if rw.defining_block(list) == rw.parent_block(user) {
            *self = Self::Single(x);
        }
        Ok(x)
    }
}
