//! Lowers reductions, pooling, dot products and convolutions. A window is a reduced axis whose steps overlap.

use tensorkiln_ir::tensor::primitive::{Reduce, Slide};
use tensorkiln_ir::tensor::{Binary, Contraction, Tensor, Window};

use super::{Array, Lowerer, picked_axes};
use crate::Result;
use crate::expr::{Expr, Node, Place};
use crate::kernel::{Kernel, Storage};
use crate::layout::{Direction, same_axes};

/// With fewer rows, reordering the other operand costs more than it saves.
const MIN_ROWS_TO_REORDER: usize = 4;

impl Lowerer<'_> {
    /// Combines `terms` along all axes after the first `kept`, and gives the result the shape `sizes`.
    fn reduced(&mut self, function: Binary, terms: Array, kept: usize, sizes: &[usize]) -> Array {
        self.flush(&terms.expr);
        let dtype = terms.expr.dtype;
        let result = self.buffer(terms.expr.dtype, sizes, Storage::Workspace);
        let mut target = Place::dense(result.place().buffer, &terms.sizes[..kept]);
        target.layout.strides.resize(terms.sizes.len(), 0);
        let value = Expr::new(dtype, Node::Reduced);
        let reduction = Some((function, terms.expr));
        self.pending
            .insert(target.buffer, Kernel { sizes: terms.sizes, kept, target, value, reduction });
        result
    }

    pub(super) fn reduced_along(
        &mut self,
        Reduce { function, axes }: &Reduce,
        x: &Array,
        sizes: &[usize],
    ) -> Array {
        let order: Vec<usize> = (0..x.sizes.len())
            .filter(|axis| !axes.contains(axis))
            .chain(axes.iter().copied())
            .collect();
        self.reduced(
            *function,
            x.along(&[], &picked_axes(&x.sizes, &order)),
            order.len() - axes.len(),
            sizes,
        )
    }

    pub(super) fn reduce_window(
        &mut self,
        &Slide { function, axis, taps, window }: &Slide,
        x: &Array,
        sizes: &[usize],
    ) -> Result<Array> {
        let filler = Array::repeating(function.identity(x.expr.dtype)?, &[]);
        let x = self.pad_for_windows(x, &[(axis, window, taps)], &filler);
        let mut axes = same_axes(sizes);
        axes[axis].1 = vec![(axis, window.stride as isize)];
        axes.push((taps, vec![(axis, window.dilation as isize)]));
        Ok(self.reduced(function, x.along(&[], &axes), sizes.len(), sizes))
    }

    /// `x` stored with all the padding that windows of so many taps need along these axes.
    fn pad_for_windows(
        &mut self,
        x: &Array,
        windows: &[(usize, Window, usize)],
        filler: &Array,
    ) -> Array {
        let mut edges = vec![([0; 2], 1); x.sizes.len()];
        for &(axis, window, taps) in windows {
            edges[axis] = (window.padding_amounts(x.sizes[axis], taps), window.input_dilation);
        }
        let padded = self.padded(x, &edges, filler);
        self.stored(&padded)
    }

    /// The sum of products, for axes that each have a size and a direction in either operand.
    fn product(
        &mut self,
        operands: [&Array; 2],
        axes: &[(usize, [Direction; 2])],
        kept: usize,
        sizes: &[usize],
    ) -> Array {
        let factor = |side: usize| {
            operands[side].along(
                &[],
                &axes.iter().map(|(size, both)| (*size, both[side].clone())).collect::<Vec<_>>(),
            )
        };
        let x = factor(0);
        let y = factor(1);
        let (times, plus) = if x.expr.dtype.is_real() {
            (Binary::Mul, Binary::Add)
        } else {
            (Binary::And, Binary::Or)
        };
        self.reduced(
            plus,
            Array { expr: Expr::apply(x.expr.dtype, times, vec![x.expr, y.expr]), sizes: x.sizes },
            kept,
            sizes,
        )
    }

    pub(super) fn dot_general(
        &mut self,
        contraction: &Contraction,
        x: &Array,
        y: &Array,
        sizes: &[usize],
    ) -> Array {
        let free = |side: usize, rank| {
            let is_paired = |axis: &usize| {
                contraction.batch.iter().chain(&contraction.summed).any(|pair| pair[side] == *axis)
            };
            (0..rank).filter(|axis| !is_paired(axis)).collect::<Vec<usize>>()
        };
        let rows = free(0, x.sizes.len());
        let columns = free(1, y.sizes.len());
        let is_reused =
            rows.iter().map(|&axis| x.sizes[axis]).product::<usize>() >= MIN_ROWS_TO_REORDER;
        let (x, y) = match columns.iter().rfind(|&&axis| y.sizes[axis] > 1).filter(|_| is_reused) {
            Some(&axis) => (self.stored(x), self.stored_along(y, axis)),
            None => (self.stored(x), self.stored(y)),
        };
        let paired =
            |&[left, right]: &[usize; 2]| (x.sizes[left], [vec![(left, 1)], vec![(right, 1)]]);
        let axes = (contraction.batch.iter().map(paired))
            .chain(rows.iter().map(|&axis| (x.sizes[axis], [vec![(axis, 1)], Vec::new()])))
            .chain(columns.iter().map(|&axis| (y.sizes[axis], [Vec::new(), vec![(axis, 1)]])))
            .chain(contraction.summed.iter().map(paired));
        self.product([&x, &y], &axes.collect::<Vec<_>>(), sizes.len(), sizes)
    }

    /// `x` stored so that vectors can be loaded along `axis`. Weights are reordered later, at no cost.
    fn stored_along(&mut self, x: &Array, axis: usize) -> Array {
        let suits = |place: &Place| {
            place.layout.strides[axis] == 1
                || matches!(self.buffers[place.buffer].storage, Storage::Weights(_))
        };
        if x.expr.as_place().is_some_and(suits) {
            return self.stored(x);
        }
        let last = x.sizes.len() - 1;
        let moved = self.copied(&x.along(
            &[],
            &picked_axes(
                &x.sizes,
                &(0..=last).filter(|&other| other != axis).chain([axis]).collect::<Vec<_>>(),
            ),
        ));
        moved.along(
            &[],
            &picked_axes(
                &moved.sizes,
                &(0..axis).chain([last]).chain(axis..last).collect::<Vec<_>>(),
            ),
        )
    }

    pub(super) fn convolved(
        &mut self,
        windows: &[Window],
        x: &Array,
        filter: &Array,
        sizes: &[usize],
    ) -> Array {
        let spatial = windows.len();
        let zero = Array::repeating(Tensor::scalar(x.expr.dtype, 0_i64), &[]);
        let channel = spatial + 1;
        let depth = filter.sizes[spatial];
        if filter.sizes.contains(&0) {
            return zero.broadcast(sizes);
        }
        let each: Vec<_> = windows
            .iter()
            .enumerate()
            .map(|(at, &window)| (at + 1, window, filter.sizes[at]))
            .collect();
        let groups = x.sizes[channel] / depth;
        let x = self.pad_for_windows(x, &each, &zero);
        let filter = self.stored_along(filter, channel);
        let per_group = sizes[channel] / groups;

        let mut axes = vec![(sizes[0], [vec![(0, 1)], Vec::new()])];
        axes.extend(each.iter().map(|&(axis, window, _)| {
            (sizes[axis], [vec![(axis, window.stride as isize)], Vec::new()])
        }));
        axes.push((groups, [vec![(channel, depth as isize)], vec![(channel, per_group as isize)]]));
        axes.push((per_group, [Vec::new(), vec![(channel, 1)]]));
        let kept = axes.len();
        axes.extend(each.iter().map(|&(axis, window, taps)| {
            (taps, [vec![(axis, window.dilation as isize)], vec![(axis - 1, 1)]])
        }));
        axes.push((depth, [vec![(channel, 1)], vec![(spatial, 1)]]));
        self.product([&x, &filter], &axes, kept, sizes)
    }
}
