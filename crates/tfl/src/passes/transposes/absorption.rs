//! Folds transposes into weights, into the adjoint flags of a matmul, or into shape queries.

use tensorkiln_ir::layout::{Permutation, Transposition, is_shared_weight};
use tensorkiln_ir::rewrite::{Declined, Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::tensor::{Dim, Term};
use tensorkiln_ir::{Ir, OpId, Use, Value, require, rules};

use super::{dims, parameters};
use crate::build::{self, is_describable};
use crate::{BatchMatMul, FullyConnected, Reshape, Shape, Transpose, WeightsFormat};

pub(crate) fn rules() -> Vec<Rule> {
    rules![
        fuse_transpose_into_product,
        fuse_transpose_into_columns,
        fuse_transpose_into_rows,
        reorder_sizes_instead_of_elements,
    ]
}

/// Whether one of the [`rules`] takes over a transpose that gives `operand`.
pub(super) fn absorbs_before(ir: &Ir, operand: Use, by: &Permutation) -> bool {
    let Some(sizes) = dims(ir, ir.operands(operand.user)[operand.index()]) else { return false };
    match ir.get::<BatchMatMul>(operand.user) {
        Some(product) => has_flag_for(&product, operand.index(), by),
        None => ir.is::<Shape>(operand.user) || goes_into_columns(ir, operand, sizes, by),
    }
}

/// The operand and the permutation of the transpose that gives `value`.
fn untransposed(ir: &Ir, value: Value) -> Result<(Value, Permutation), Declined> {
    let transpose: Transpose = ir.producer(value).matched()?;
    Ok((transpose.input, transpose.permutation(ir).matched()?))
}

/// `adj_x` is only ever cleared. It is no faster than the transpose, and older versions of XNNPACK
/// refuse it.
fn has_flag_for(product: &BatchMatMul, operand: usize, by: &Permutation) -> bool {
    let swaps_last_two = match by.axes() {
        [leading @ .., a, b] => *b == leading.len() && *a == b + 1 && leading.is_sorted(),
        _ => false,
    };
    swaps_last_two && (operand == 1 || product.adj_x)
}

/// `matmul(x, transpose(y))` becomes `matmul(x, y)` with `adj_y` flipped. A transpose of `x` only cancels `adj_x`.
fn fuse_transpose_into_product(rw: &mut Rewriter, product: BatchMatMul) -> Rewrite {
    if let Ok((x, by)) = untransposed(rw, product.x)
        && has_flag_for(&product, 0, &by)
    {
        return rw.replace_with(BatchMatMul { x, adj_x: false, ..product });
    }
    let (y, by) = untransposed(rw, product.y)?;
    require!(has_flag_for(&product, 1, &by));
    rw.replace_with(BatchMatMul { y, adj_y: !product.adj_y, ..product })
}

/// `shape(transpose(x))` becomes `gather(shape(x), perm)`, if nothing reads the transposed elements.
fn reorder_sizes_instead_of_elements(rw: &mut Rewriter, shape: Shape) -> Rewrite {
    let (input, by) = untransposed(rw, shape.input)?;
    require!(rw.users(shape.input).all(|user| rw.is::<Shape>(user)));
    let sizes = rw.add_typed(Shape { input }, rw.ty(rw.output()));
    let reordered = parameters::rows(rw, sizes, by.axes())?;
    rw.replace(reordered)
}

/// The last axes of a tensor, which hold a layer's inputs or outputs and are reordered.
struct Block {
    sizes: Vec<Dim>,
    by: Permutation,
}

impl Block {
    /// The last axes of `sizes` that have `count` elements, if `by` moves no others.
    fn of(sizes: &[Dim], by: &Permutation, count: Dim) -> Option<Self> {
        let start = (0..sizes.len()).find(|&start| Dim::product(&sizes[start..]) == count)?;
        let leading = Vec::from_iter(0..start);
        (by.axes().starts_with(&leading) && count.is_known())
            .then(|| Self { sizes: sizes[start..].to_vec(), by: by.without(&leading) })
    }

    /// `weights`, reordered along the `axis` that runs over the block's elements.
    fn reorder(&self, rw: &mut Rewriter, weights: Value, axis: usize) -> Result<Value, Declined> {
        let weights: Term = rw.known(weights)?;
        let mut split = weights.dims()?.to_vec();
        split.splice(axis..=axis, self.sizes.iter().copied());
        let mut order = Vec::from_iter(0..split.len());
        order.splice(
            axis..axis + self.sizes.len(),
            self.by.axes().iter().map(|offset| axis + offset),
        );
        rw.add_known(&weights.reshape(&split)?.transpose(&order)?.reshape(weights.dims()?)?)
    }
}

fn is_replaceable(ir: &Ir, weights: Value) -> bool {
    ir.constant(weights).is_some()
        && ir.ty(weights).quantization().is_none()
        && !is_shared_weight(ir, weights)
}

/// A dense layer whose filter may be replaced, and that filter's rows and columns.
fn editable_layer(ir: &Ir, op: OpId) -> Option<(FullyConnected, [Dim; 2])> {
    let dense: FullyConnected = ir.get(op)?;
    let sizes = dims(ir, dense.filter)?.try_into().ok()?;
    (is_replaceable(ir, dense.filter) && dense.weights_format == WeightsFormat::Default)
        .then_some((dense, sizes))
}

/// The block of a transposed tensor of `sizes` that the dense layer at `input` reads as one row.
fn columns(ir: &Ir, input: Use, sizes: &[Dim], by: &Permutation) -> Option<Block> {
    let (_, [_, depth]) = editable_layer(ir, input.user).filter(|_| input.index() == 0)?;
    Block::of(sizes, &by.inverse(), depth)
}

/// Whether `operand` leads, directly or through a reshape, only to layers that can reorder columns.
fn goes_into_columns(ir: &Ir, operand: Use, sizes: &[Dim], by: &Permutation) -> bool {
    if ir.is::<Reshape>(operand.user) && operand.index() == 0 {
        return ir.uses(ir.result(operand.user)).all(|used| columns(ir, used, sizes, by).is_some());
    }
    ir.get::<FullyConnected>(operand.user).is_some_and(|dense| !dense.keep_num_dims)
        && columns(ir, operand, sizes, by).is_some()
}

/// `dense(reshape(transpose(x)), w)` becomes `dense(reshape(x), w)` with the columns of `w` permuted. The reshape is
/// optional.
fn fuse_transpose_into_columns(rw: &mut Rewriter, dense: FullyConnected) -> Rewrite {
    let flatten = rw.producer::<Reshape>(dense.input).ok();
    let transposed = flatten.as_ref().map_or(dense.input, |reshape| reshape.input);
    let (mut input, by) = untransposed(rw, transposed)?;
    let sizes = dims(rw, transposed).matched()?;
    let reader = rw.defining_op(dense.input).filter(|_| flatten.is_some()).unwrap_or(rw.root());
    require!(goes_into_columns(rw, Use::new(reader, 0), sizes, &by));
    let block = columns(rw, Use::new(rw.root(), 0), sizes, &by).matched()?;
    if let Some(flatten) = flatten {
        input = rw.add_typed(Reshape { input, ..flatten }, rw.ty(dense.input));
    }
    let filter = block.reorder(rw, dense.filter, 1)?;
    rw.replace_with(FullyConnected { input, filter, ..dense })
}

/// A dense layer whose channels a reshape spreads over axes that are then reordered.
pub(super) struct UnflatteningLayer {
    dense: FullyConnected,
    flat: Value,
    block: Block,
}

impl UnflatteningLayer {
    pub(super) fn giving(ir: &Ir, value: Value, by: &Permutation) -> Option<Self> {
        let Reshape { input: flat, .. } = ir.producer(value)?;
        let (dense, [channels, _]) = editable_layer(ir, ir.defining_op(flat)?)?;
        let sizes = dims(ir, value).filter(|sizes| is_describable(sizes))?;
        let has_editable_bias = ir.ty(dense.bias).is_none()
            || is_replaceable(ir, dense.bias) && dims(ir, dense.bias) == Some(&[channels]);
        let block = Block::of(sizes, by, channels)?;
        (has_editable_bias && ir.has_one_use(flat)).then_some(Self { dense, flat, block })
    }
}

/// `transpose(reshape(dense(x, w, b)))` becomes `reshape(dense(x, w, b))` with the rows of `w` and `b` permuted.
fn fuse_transpose_into_rows(rw: &mut Rewriter, transpose: Transpose) -> Rewrite {
    require!(rw.has_one_use(transpose.input));
    let by = transpose.permutation(rw).matched()?;
    let UnflatteningLayer { mut dense, flat, block } =
        UnflatteningLayer::giving(rw, transpose.input, &by).matched()?;
    dense.filter = block.reorder(rw, dense.filter, 0)?;
    if !rw.ty(dense.bias).is_none() {
        dense.bias = block.reorder(rw, dense.bias, 0)?;
    }
    let input = rw.add_typed(dense, rw.ty(flat));
    let sizes = by.apply(dims(rw, transpose.input).matched()?).matched()?;
    let shape = build::shape(rw, &sizes)?;
    rw.replace_with(Reshape { input, shape })
}
