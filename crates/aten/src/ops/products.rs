//! Matrix products.

use super::prelude::*;

operators! { OPS, "aten.", op, m, #[op(pure, with = Role::Layer)];
    Linear "linear"(x: Num, weight: Num, bias: Option<Num>) = linear(x, weight, bias);
    /// Also `mm`, `bmm`, `mv` and `dot`.
    Matmul "matmul"(x: Num, other: Num) = matmul(x, other);
    Vdot "vdot"(x: Num, other: Num) = matmul(&x.conjugate()?, other);
    /// Also `addmv` and `baddbmm`.
    Addmm "addmm"(x: Num, mat1: Num, mat2: Num, beta: Option<Num>, alpha: Option<Num>) =
        accumulated(x, &matmul(mat1, mat2)?, beta, alpha);
    Addbmm "addbmm"(x: Num, batch1: Num, batch2: Num, beta: Option<Num>, alpha: Option<Num>) =
        accumulated(x, &tensordot(batch1, batch2, vec![[0, 0], [2, 1]])?, beta, alpha);
    Addr "addr"(x: Num, vec1: Num, vec2: Num, beta: Option<Num>, alpha: Option<Num>) =
        accumulated(x, &vec1.expand_dims(1)?.mul(vec2)?, beta, alpha);
    Outer "outer"(x: Num, vec2: Num) = x.expand_dims(1)?.mul(vec2);
    Inner "inner"(x: Num, other: Num) = if x.rank()?.min(other.rank()?) == 0 { x.mul(other) } else { linear(x, other, &None) };
    Tensordot "tensordot"(x: Num, other: Num) { dims_self: Ints, dims_other: Ints } = {
        let mut sizes = [x.dims()?.to_vec(), other.dims()?.to_vec()];
        let mut pairs = Vec::new();
        for (&ours, &theirs) in dims_self.iter().zip(&*dims_other) {
            let ours = x.axis(ours)?;
            let theirs = other.axis(theirs)?;
            let size = Dim::common([&sizes[0][ours..=ours], &sizes[1][theirs..=theirs]])?[0];
            [sizes[0][ours], sizes[1][theirs]] = [size; 2];
            pairs.push([ours, theirs]);
        }
        tensordot(&x.expand(&sizes[0])?, &other.expand(&sizes[1])?, pairs)
    };
    Bilinear "bilinear"(input1: Num, input2: Num, weight: Num, bias: Option<Num>) = {
        let partial = tensordot(input1, weight, vec![[input1.axis(-1)?, 1]])?;
        partial.mul(&input2.expand_dims(-2)?)?.sum(&[input1.rank()?], false)?.plus(bias)
    };
    Kron "kron"(x: Num, other: Num) = {
        let rank = x.rank()?.max(other.rank()?);
        let spread = |x: &Term, side: usize| {
            x.spread(&Vec::from_iter((rank - x.rank()?..rank).map(|axis| 2 * axis + side)), 2 * rank)
        };
        (0..rank).try_fold(spread(x, 0)?.mul(&spread(other, 1)?)?, |product, axis| product.merged(axis..axis + 2))
    };
    Cross "cross"(x: Num, other: Num) { dim: Option<i64> } = {
        let first_of_three = || x.dims().ok()?.iter().position(|&size| size == Dim::new(3)).map(|axis| axis as i64);
        let dim = dim.or_else(first_of_three).unwrap_or(-1);
        let turned = |x: &Term, steps: i64| x.gather(&ints((0..3).map(|at| (at + steps) % 3)), x.axis(dim)?, 0);
        turned(x, 1)?.mul(&turned(other, 2)?)?.sub(&turned(x, 2)?.mul(&turned(other, 1)?)?)
    };
    Einsum "einsum"(tensors: Vec<Num>) { equation: String } = einsum(&equation, tensors);
}

/// `beta * x + alpha * product`. With a `beta` of 0, not even a NaN of `x` counts.
fn accumulated(
    x: &Term,
    product: &Term,
    beta: &Option<Term>,
    alpha: &Option<Term>,
) -> Result<Term> {
    let scaled = product.times(alpha)?;
    if beta.as_ref().and_then(Term::number) == Some(0.0) {
        Ok(scaled)
    } else {
        scaled.add(&x.times(beta)?)
    }
}
