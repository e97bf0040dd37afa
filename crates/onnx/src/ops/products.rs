//! Matrix products and determinants.

use std::collections::BTreeMap;
use std::iter::zip;

use tensorkiln_ir::tensor::Extreme;

use super::prelude::*;
use super::shapes::broadcast_size;

/// Each column of a determinant takes steps of its own.
const MAX_COLUMNS: usize = 128;

operators! { OPS, "onnx.", op, m, #[op(pure, with = Role::Layer)];
    MatMul(a: Wide, b: Wide) = product(m, a, b);
    Gemm(a: Wide, b: Wide, c: Option<Wide>) { alpha: f64 = 1.0, beta: f64 = 1.0, trans_a: bool = false, trans_b: bool = false } = {
        ensure!(a.dtype().is_float() || alpha.fract() == 0.0 && beta.fract() == 0.0, "integers need whole factors");
        let depth = a.axis(if trans_a && a.rank()? > 1 { -2 } else { -1 })?;
        let product = tensordot(a, &b.with_rank(2)?, vec![[depth, usize::from(trans_b)]])?;
        scaled(&product, alpha)?.plus(&c.as_ref().filter(|_| beta != 0.0).map(|c| scaled(c, beta)).transpose()?)
    };
    Einsum(inputs: Vec<Wide>) { equation: String } = {
        let (labels, output) = einsum_labels(&equation, inputs)?;
        let batch_axes = |own: &String| Vec::from_iter(own.chars().map(|label| output.chars().position(|kept| kept == label)));
        einsum(&equation, &with_common_batch(m, inputs, &Vec::from_iter(labels.iter().map(batch_axes)))?)
    };
    #[op(with = SUMS)] MatMulInteger(a, b, a_zero_point: Option<Plain>, b_zero_point: Option<Plain>) = {
        let by_row = a_zero_point.as_ref().map(|points| if points.rank()? == 1 && a.rank()? > 1 { points.expand_dims(1) } else { Ok(points.clone()) });
        let depth = a.dim(-1)?.unify(b.dim(if b.rank()? == 1 { 0 } else { -2 })?)?;
        exact_product([(a, &by_row.transpose()?), (b, b_zero_point)], depth, |a, b| product(m, a, b))
    };
    GroupedMatMul(x: Wide, weights: Wide, group_indices, bias: Option<Wide>) { trans_b: bool = false } = {
        let depth = if trans_b { 2 } else { 1 };
        let [rows, picks] = group_indices.dims_array()?;
        let [groups, ..] = weights.dims_array::<3>()?;
        // Few rows read their own matrices. Many share one product with all.
        let products = if (rows * picks).get().zip(groups.get()).is_some_and(|(picked, groups)| picked < groups) {
            let row = x.with_rank(2)?.spread(&[0, 3], 4)?;
            row.batch_product(&weights.gather(group_indices, 0, 0)?, trans_b)?.squeeze(&[2])?
        } else {
            tensordot(&x.with_rank(2)?, weights, vec![[1, depth]])?.gather(group_indices, 1, 1)?
        };
        products.plus(&bias.as_ref().map(|bias| bias.gather(group_indices, 0, 0)).transpose()?)
    };
    Det(x: Wide) = determinant(x);
}

fn product(m: &Math, a: &Term, b: &Term) -> Result<Term> {
    let batch_axes =
        |x: &Term| Ok(Vec::from_iter((0..x.rank()?).rev().map(|from_end| from_end.checked_sub(2))));
    let factors = with_common_batch(m, &[a.clone(), b.clone()], &[batch_axes(a)?, batch_axes(b)?])?;
    matmul(&factors[0], &factors[1])
}

/// The shared formulas take open sizes that meet to be equal, but in ONNX either may be 1. This broadcasts such axes
/// of the `factors` first. `batch_axes` has the same number for the axes that meet.
fn with_common_batch(
    m: &Math,
    factors: &[Term],
    batch_axes: &[Vec<Option<usize>>],
) -> Result<Vec<Term>> {
    let mut common = BTreeMap::new();
    for (x, axes) in zip(factors, batch_axes) {
        for (&size, &axis) in
            zip(x.dims()?, axes).filter(|(size, axis)| axis.is_some() && **size != Dim::ONE)
        {
            common.insert(
                axis,
                broadcast_size(m, common.get(&axis).copied().unwrap_or(Dim::ONE), size)?,
            );
        }
    }
    let broadcast = |(x, axes): (&Term, &Vec<Option<usize>>)| {
        let mut dims = x.dims()?.to_vec();
        for (size, axis) in zip(&mut dims, axes).filter(|(size, _)| !size.is_known()) {
            *size = common.get(axis).copied().unwrap_or(*size);
        }
        if dims == x.dims()? { Ok(x.clone()) } else { x.broadcast_to(&dims) }
    };
    zip(factors, batch_axes).map(broadcast).collect()
}

/// The `i32` product of two tensors of bytes, less their zero points. Runtimes multiply floats fastest, so the second
/// is cut into digits so small that no sum of `depth` terms rounds.
pub(super) fn exact_product(
    factors: [(&Term, &Option<Term>); 2],
    depth: Dim,
    product: impl Fn(&Term, &Term) -> Result<Term>,
) -> Result<Term> {
    let centered = |(bytes, zero_point): (&Term, &Option<Term>)| {
        ensure!(
            matches!(bytes.dtype(), DType::I8 | DType::U8),
            "expected bytes, not {}",
            bytes.dtype()
        );
        bytes
            .convert(DType::F32)?
            .plus(&zero_point.as_ref().map(|zero| zero.convert(DType::F32)?.neg()).transpose()?)
    };
    let x = centered(factors[0])?;
    let mut rest = centered(factors[1])?;
    let room = (1 << f32::MANTISSA_DIGITS) / 255 / depth.known()?.max(1);
    ensure!(room >= 2, "sums of {depth} products are too long");
    let bits = room.ilog2();
    let base = f64::from(1 << bits);
    let mut low_parts = Vec::new();
    for _ in 1..8_u32.div_ceil(bits) {
        let higher = rest.scale(base.recip())?.unary(Unary::Floor)?;
        low_parts.push(product(&x, &rest.sub(&higher.scale(base)?)?)?.convert(DType::I32)?);
        rest = higher;
    }
    low_parts
        .iter()
        .try_rfold(product(&x, &rest)?.convert(DType::I32)?, |high, low| high.scale(base)?.add(low))
}

/// Gaussian elimination, with the greatest element of each column as its pivot.
fn determinant(x: &Term) -> Result<Term> {
    let side = x.dim(-1)?.unify(x.dim(-2)?)?;
    ensure!(side.known()? <= MAX_COLUMNS, "a matrix of {side} columns is too large");
    let batch = &x.dims()?[..x.axis(-2)?];
    let mut rest = x.reshape(&[Dim::product(batch), side, side])?;
    let mut product = x.literal(1.0).broadcast_to(&[Dim::product(batch), Dim::ONE, Dim::ONE])?;
    for left in (1..=side.known()?).rev() {
        let first = Span::at(0, 1);
        let others = Span::at(1, left - 1);
        let best = rest.slice_axis(2, first)?.abs()?.arg_reduce(Extreme::Max, 1, DType::I32)?;
        let row = rest.gather(&best, 1, 1)?;
        let pivot = row.slice_axis(2, first)?;
        product =
            best.expand_dims(2)?.equals(0.0)?.select(&product, &product.neg()?)?.mul(&pivot)?;
        if left > 1 {
            // The first row takes the place of the pivot's.
            let places = Term::iota(DType::I32, Dim::new(left - 1))?.offset(1.0)?;
            let below = rest.gather(
                &places.compare(Comparison::Equal, &best)?.select(&places.integer(0), &places)?,
                1,
                1,
            )?;
            let factors = below
                .slice_axis(2, first)?
                .div(&pivot.equals(0.0)?.select(&x.literal(1.0), &pivot)?)?;
            rest = below.sub(&factors.mul(&row)?)?.slice_axis(2, others)?.computed();
        }
    }
    product.reshape(batch)
}
