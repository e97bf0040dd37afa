//! Matrix products.

use tensorkiln_ir::rewrite::Lowering;
use tensorkiln_ir::tensor::Contraction;

use super::prelude::*;

macro_rules! batched_products {
    ($($source:ident),*) => {
        [$(Rule::new("lower_batch_mat_mul", |rw, tf::$source { x, y, adj_x, adj_y }| {
            lower_product(rw, tfl::BatchMatMul { x, y, adj_x, adj_y })
        })),*]
    };
}

pub(super) fn rules() -> Vec<Rule> {
    let mut rules = rules![lower_mat_mul];
    rules.extend(batched_products!(BatchMatMul, BatchMatMulV2, BatchMatMulV3));
    rules
}

fn lower_mat_mul(rw: &mut Rewriter, op: tf::MatMul) -> Rewrite {
    lower_product(
        rw,
        tfl::BatchMatMul { x: op.a, y: op.b, adj_x: op.transpose_a, adj_y: op.transpose_b },
    )
}

/// `matmul(x, w)` becomes `fully_connected` if `w` is one constant matrix, since more can be fused into that.
fn lower_product(rw: &mut Rewriter, product: tfl::BatchMatMul) -> Rewrite {
    let dtype = check_root(rw)?[0].dtype();
    // LiteRT's adjoint does not conjugate.
    require!(!(dtype.is_complex() && (product.adj_x || product.adj_y)));
    let rank = rw.ty(product.x).term()?.rank()?;
    if dtype.is_integer() {
        return lower_integer_product(rw, product, dtype);
    }
    let matrix = match rw.constant(product.y).map(|y| y.sizes()) {
        Some(sizes @ [batch @ .., rows, columns])
            if sizes.len() <= rank && batch.iter().all(|&size| size == 1) =>
        {
            [Dim::new(*rows), Dim::new(*columns)]
        }
        _ => return rw.replace_with(product),
    };
    let mut order: Vec<usize> = (0..rank).collect();
    if product.adj_x {
        order.swap(rank - 2, rank - 1);
    }
    let input = build::transpose(rw, product.x, &order)?;
    let weights = build::reshape(rw, product.y, &matrix)?;
    let filter = build::transpose(rw, weights, if product.adj_y { &[0, 1] } else { &[1, 0] })?;
    let bias = build::no_value(rw);
    let layer = tfl::FullyConnected::plain(input, filter, bias);
    rw.replace_with(tfl::FullyConnected { keep_num_dims: rank > 2, ..layer })
}

/// An integer `matmul(x, matrix)` becomes one contraction. The definition would broadcast the matrix over the batch,
/// and so hide a dense layer.
fn lower_integer_product(rw: &mut Rewriter, product: tfl::BatchMatMul, dtype: DType) -> Rewrite {
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let x = l.trace(product.x)?.convert(dtype)?;
    let y = l.trace(product.y)?.convert(dtype)?;
    require!(y.rank()? == 2);
    let summed = [x.axis(if product.adj_x { -2 } else { -1 })?, usize::from(product.adj_y)];
    l.replace_by(&[x.dot(&y, Contraction { batch: Vec::new(), summed: vec![summed] })?])
}
