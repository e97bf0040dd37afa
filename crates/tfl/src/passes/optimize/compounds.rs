//! Kernels that do the work of a few ops: `MEAN` for a scaled sum, and `PRELU`.

use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{DType, Dim, Unary};
use tensorkiln_ir::{require, rules};

use super::{dims, keeps_shape};
use crate::{Activation, Add, Mean, Mul, Neg, Prelu, Relu, Sum};

pub(super) fn rules() -> Vec<Rule> {
    rules![fuse_mean, fuse_prelu]
}

/// `sum(x) * (1 / n)` becomes `mean(x)`, where `n` elements are summed.
fn fuse_mean(rw: &mut Rewriter, mul: Mul) -> Rewrite {
    let Sum { input, axes, keep_dims } = rw.single_use_producer(mul.lhs)?;
    let like = rw.ty(input).term()?;
    let factor = rw.constant(mul.rhs).matched()?.uniform_value();
    let sizes = like.axes(&rw.known(axes)?.ints()?)?.into_iter().map(|axis| Ok(like.dims()?[axis]));
    let count = Dim::product(&sizes.collect::<Result<Vec<_>, Declined>>()?)
        .get()
        .filter(|&count| count > 0)
        .matched()?;
    require!(like.dtype() == DType::F32 && factor == Some((count as f32).recip().into()));
    require!(mul.activation == Activation::None && keeps_shape(rw, mul.lhs, mul.rhs));
    rw.replace_with(Mean { input, axes, keep_dims })
}

/// `relu(x) + relu(-x) * c` becomes `prelu(x, -c)`, where `c` varies only by channel.
fn fuse_prelu(rw: &mut Rewriter, add: Add) -> Rewrite {
    let Relu { x } = rw.single_use_producer(add.lhs)?;
    let mul: Mul = rw.single_use_producer(add.rhs)?;
    let Neg { x: negated } = rw.single_use_producer(rw.single_use_producer::<Relu>(mul.lhs)?.x)?;
    require!(negated == x && [add.activation, mul.activation] == [Activation::None; 2]);
    let slopes = rw.known(mul.rhs)?;
    let sizes = dims(rw, x)?;
    require!(slopes.dtype() == DType::F32 && keeps_shape(rw, x, mul.rhs) && sizes.len() <= 4);
    let count = Dim::product(slopes.dims()?);
    require!(slopes.dims()?.last() == Some(&count) && sizes.last() == Some(&count));
    let alpha = rw.add_known(&slopes.unary(Unary::Neg)?.reshape(&[count])?)?;
    rw.replace_with(Prelu { input: x, alpha })
}
