//! Activation fusion: recognizes the clamps that kernels can apply, and fuses them into their producers.

use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Root, Rule};
use tensorkiln_ir::tensor::Binary;
use tensorkiln_ir::{Ir, OpId, Value, require, rules};

use super::{is_float, keeps_shape, replace_before_reshape};
use crate::kernels::{Fusion, Kernel};
use crate::{Activation, Reshape};

pub(super) fn rules() -> Vec<Rule> {
    rules![drop_idle_clamp, fuse_clamp_into_producer, merge_clamps, name_clamp]
}

/// Any op that limits `x` to a range: a relu, or a maximum or minimum with one number.
#[derive(Clone, Copy)]
struct Clamp {
    x: Value,
    range: (f64, f64),
    /// The operand that holds the number, if one does.
    bound: Option<Value>,
}

impl Root for Clamp {
    fn bind(ir: &Ir, op: OpId) -> Option<Self> {
        let function = *ir.def(op).get()?;
        let operands = ir.operands(op);
        if let Pointwise::Clamp(low, high) = function {
            return Some(Self { x: *operands.first()?, range: (low, high), bound: None });
        }
        let &[left, right] = operands else { return None };
        let (x, bound) = if ir.constant(right).is_some() { (left, right) } else { (right, left) };
        let number = ir.constant(bound)?.uniform_value()?;
        let range = match function {
            Pointwise::Binary(Binary::Max) => (number, f64::INFINITY),
            Pointwise::Binary(Binary::Min) => (f64::NEG_INFINITY, number),
            _ => return None,
        };
        (!number.is_nan()).then_some(Self { x, range, bound: Some(bound) })
    }
}

impl Clamp {
    /// Declines unless the op is a float `tfl` op that does nothing but clamp.
    fn check(self, ir: &Ir, op: OpId) -> Result<Self, Declined> {
        require!(ir.def(op).is_in(&crate::DIALECT) && is_float(ir, self.x));
        require!(self.bound.is_none_or(|bound| keeps_shape(ir, self.x, bound)));
        Ok(self)
    }
}

/// The activation that equals clamping to `inner` and then to `outer`.
fn combined(inner: (f64, f64), outer: (f64, f64)) -> Result<Activation, Declined> {
    let range = (inner.0.max(outer.0), inner.1.min(outer.1));
    let clamp = Activation::CLAMPS.into_iter().find(|&(_, low, high)| (low, high) == range);
    clamp.map(|(activation, ..)| activation).matched()
}

const UNLIMITED: (f64, f64) = (f64::NEG_INFINITY, f64::INFINITY);

fn replace_with_op(rw: &mut Rewriter, activation: Activation, x: Value) -> Rewrite {
    rw.replace_with_state(activation.as_op(x).matched()?)
}

/// `maximum(x, -inf)` and `minimum(x, inf)` become `x`.
fn drop_idle_clamp(rw: &mut Rewriter, clamp: Clamp) -> Rewrite {
    require!(clamp.check(rw, rw.root())?.range == UNLIMITED);
    rw.replace(clamp.x)
}

/// `clamp(op(x))` becomes `op(x)` with a fused activation, also across a reshape.
fn fuse_clamp_into_producer(rw: &mut Rewriter, clamp: Clamp) -> Rewrite {
    let Clamp { x, range, .. } = clamp.check(rw, rw.root())?;
    let reshape = rw.producer::<Reshape>(x).ok();
    let source = reshape.as_ref().map_or(x, |reshape| reshape.input);
    require!(rw.has_one_use(x));
    let (producer, activation) = fusion(rw, source, range)?;
    let mut fused = rw.state(producer);
    fused.attrs.set(Activation::ATTRIBUTE, activation);
    replace_before_reshape(rw, fused, reshape)
}

/// If `op` is a clamp that the op right before it can apply: that op, and the activation that it then needs.
pub fn clamp_fusion(ir: &Ir, op: OpId) -> Option<(OpId, Activation)> {
    let Clamp { x, range, .. } = Clamp::bind(ir, op)?.check(ir, op).ok()?;
    fusion(ir, x, range).ok()
}

/// The op that gives `x` to one reader alone, and the activation with which it gives `x` clamped to `range`.
fn fusion(ir: &Ir, x: Value, range: (f64, f64)) -> Result<(OpId, Activation), Declined> {
    let producer = ir.defining_op(x).matched()?;
    require!(Kernel::fusion(ir, producer) == Some(Fusion::Clamp) && ir.has_one_use(x));
    let so_far = match ir.attrs(producer).get(Activation::ATTRIBUTE).matched()? {
        Activation::None => UNLIMITED,
        fused => fused.bounds().matched()?,
    };
    Ok((producer, combined(so_far, range)?))
}

/// `clamp(clamp(x))` becomes one activation: `minimum(relu(x), 6)` is `relu6(x)`.
fn merge_clamps(rw: &mut Rewriter, outer: Clamp) -> Rewrite {
    let producer = rw.defining_op(outer.check(rw, rw.root())?.x).matched()?;
    let inner = Clamp::bind(rw, producer).matched()?.check(rw, producer)?;
    require!(rw.has_one_use(outer.x));
    replace_with_op(rw, combined(inner.range, outer.range)?, inner.x)
}

/// `maximum(x, 0)` becomes `relu(x)`.
fn name_clamp(rw: &mut Rewriter, clamp: Clamp) -> Rewrite {
    require!(clamp.check(rw, rw.root())?.bound.is_some());
    replace_with_op(rw, combined(UNLIMITED, clamp.range)?, clamp.x)
}
