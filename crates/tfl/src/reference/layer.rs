//! Convolutions, dense layers and matrix products, each as one primitive on arranged operands.

use tensorkiln_ir::tensor::{Dim, Result, Shape, Term, Window};

use super::Call;
use super::sums::by_matrix;
use crate::ops::windows;
use crate::{BatchMatMul, Conv2d, DepthwiseConv2d, FullyConnected, TransposeConv, WeightsFormat};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Convolution,
    Depthwise,
    Transposed,
    Dense,
    Batched,
}

impl Kind {
    pub(super) fn is_matrix(self) -> bool {
        matches!(self, Self::Dense | Self::Batched)
    }
}

/// An op's operands in the layout that [`sums`](super::sums::sums) takes. Channels are last.
pub(super) struct Layer {
    pub(super) kind: Kind,
    pub(super) x: Term,
    pub(super) weights: Term,
    /// Where the weights had their channels.
    pub(super) channel_axis: usize,
    /// Those of a convolution.
    windows: Vec<Window>,
}

impl Layer {
    /// Gives `None` for shapes that do not fit too, since the op's definition says what is wrong.
    pub(super) fn of(call: &Call<'_>, x: Term, weights: &Term) -> Option<Self> {
        let Call { ir, op, .. } = *call;
        let layer = |kind, x, order: &[usize], windows: &[Window]| {
            let weights = weights.transpose(order).ok()?;
            Some(Self { kind, x, weights, channel_axis: *order.last()?, windows: windows.to_vec() })
        };
        if let Some(conv) = ir.get::<Conv2d>(op) {
            layer(Kind::Convolution, x, &[1, 2, 3, 0], &conv.windows().ok()?)
        } else if let Some(conv) = ir.get::<DepthwiseConv2d>(op) {
            layer(Kind::Depthwise, x, &[1, 2, 0, 3], &conv.windows().ok()?)
        } else if let Some(conv) = ir.get::<TransposeConv>(op) {
            let windows = windows(conv.padding, [conv.stride_h, conv.stride_w], [1, 1]).ok()?;
            layer(Kind::Transposed, x, &[1, 2, 3, 0], &windows)?.transposed(call.term(0)?).ok()
        } else if let Some(dense) = ir.get::<FullyConnected>(op) {
            let rows = match dense.keep_num_dims {
                _ if dense.weights_format != WeightsFormat::Default => return None,
                true => x,
                false => x.reshape(&[Dim::UNKNOWN, weights.dim(-1).ok()?]).ok()?,
            };
            layer(Kind::Dense, rows, &[1, 0], &[])
        } else {
            let product = ir.get::<BatchMatMul>(op)?;
            let order = |matrices: &Term, is_transposed: bool| {
                let mut order = Vec::from_iter(0..matrices.rank().ok()?);
                order.last_chunk_mut::<2>()?.rotate_left(is_transposed.into());
                Some(order)
            };
            let rows = x.transpose(&order(&x, product.adj_x)?).ok()?;
            layer(Kind::Batched, rows, &order(weights, product.adj_y)?, &[])?.broadcast().ok()
        }
    }

    /// The plain convolution that is the transpose of this one, and gives a tensor of `sizes`.
    fn transposed(mut self, sizes: &Term) -> Result<Self> {
        let input: [Dim; 4] = self.x.dims_array()?;
        let filter: [Dim; 4] = self.weights.dims_array()?;
        let expected = Shape::new([input[0], Dim::UNKNOWN, Dim::UNKNOWN, filter[3]]);
        let output = expected.unify(&Shape::new(sizes.to_dims()?))?;
        for (axis, window) in self.windows.iter_mut().enumerate() {
            *window = window.transposed(output.dims()?[axis + 1], filter[axis], input[axis + 1])?;
        }
        Ok(Self { weights: self.weights.reverse(&[0, 1])?, ..self })
    }

    /// Gives both stacks of matrices the same batch, unless all share one matrix of weights.
    fn broadcast(self) -> Result<Self> {
        if self.weights.rank()? == 2 {
            return Ok(self);
        }
        let batch = |x: &Term| Result::<_>::Ok(Shape::new(x.dims()?[..x.rank()? - 2].to_vec()));
        let common = batch(&self.x)?.broadcast(&batch(&self.weights)?)?;
        let repeated =
            |x: &Term| x.broadcast_to(&[common.dims()?, &[x.dim(-2)?, x.dim(-1)?]].concat());
        Ok(Self { x: repeated(&self.x)?, weights: repeated(&self.weights)?, ..self })
    }

    /// The number of positions in a filter.
    pub(super) fn taps(&self) -> Result<usize> {
        Dim::product(&self.weights.dims()?[..self.windows.len()]).known()
    }

    pub(super) fn multiply(&self, x: &Term, weights: &Term) -> Result<Term> {
        match self.kind.is_matrix() {
            true => by_matrix(x, weights),
            false => x.convolve(weights, &self.windows),
        }
    }
}
