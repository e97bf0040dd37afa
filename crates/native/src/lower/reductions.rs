//! Lowers reductions, pooling, dot products and convolutions. A window is a reduced axis whose steps overlap.

use tensorkiln_ir::tensor::primitive::{Reduce, Slide};
use tensorkiln_ir::tensor::{Binary, Contraction, DType, Tensor, Window};

use super::{Array, Lowerer, winograd};
use crate::program::layout::{Direction, picked_axes, same_axes};
use crate::program::{Expr, Kernel, Node, Place, Storage};
use crate::{Result, graph};

impl Lowerer<'_> {
    /// Combines `terms` along all axes after the first `kept`, and gives the result the shape `sizes`.
    fn reduced(&mut self, function: Binary, terms: Array, kept: usize, sizes: &[usize]) -> Array {
        self.flush(&terms.expr);
        let dtype = terms.expr.dtype;
        let result = self.buffer(terms.expr.dtype, sizes, Storage::Workspace);
        let mut target = Place::dense(result.place().buffer, dtype, &terms.sizes[..kept]);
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
            x.along(&[], &picked_axes(&x.sizes, order.iter().copied())),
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
        // Integers are stored before they are widened for a sum, which pads them with 0 in any width.
        let dtype = x.expr.dtype;
        let narrow = x.expr.unconverted();
        let is_widened = function == Binary::Add && dtype.is_integer() && narrow.dtype.is_integer();
        let x =
            Array { expr: if is_widened { narrow.clone() } else { x.expr.clone() }, ..x.clone() };
        let filler = Array::repeating(function.identity(x.expr.dtype)?, &[]);
        let x = self.pad_for_windows(&x, &[(axis, window, taps)], &filler);
        let x = Array { expr: x.expr.converted(dtype), ..x };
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

    /// The sum of products in `dtype`, for axes that each have a size and a direction in either operand.
    pub(super) fn product(
        &mut self,
        operands: [&Array; 2],
        axes: &[(usize, [Direction; 2])],
        kept: usize,
        dtype: DType,
        sizes: &[usize],
    ) -> Array {
        let [x, y] = [0, 1].map(|side| {
            let own = axes.iter().map(|(size, both)| (*size, both[side].clone()));
            operands[side].expr.along(&[], &Vec::from_iter(own)).converted(dtype)
        });
        let (times, plus) = match dtype.is_real() {
            true => (Binary::Mul, Binary::Add),
            false => (Binary::And, Binary::Or),
        };
        let all = axes.iter().map(|(size, _)| *size).collect();
        self.reduced(plus, Array { expr: Expr::binary(times, x, y), sizes: all }, kept, sizes)
    }

    pub(super) fn dot_general(
        &mut self,
        contraction: &Contraction,
        x: &Array,
        y: &Array,
        result: &graph::Node,
    ) -> Array {
        let [_, rows, summed] = contraction.axes(0, x.sizes.len());
        let [_, columns, _] = contraction.axes(1, y.sizes.len());
        let x = match summed.last().filter(|_| x.expr.dtype != result.dtype) {
            Some(&axis) => self.stored_along(x, axis),
            None => self.stored_or_decoded(x),
        };
        let y = self.stored_or_decoded(y);
        let paired =
            |&[left, right]: &[usize; 2]| (x.sizes[left], [vec![(left, 1)], vec![(right, 1)]]);
        let axes = (contraction.batch.iter().map(paired))
            .chain(rows.iter().map(|&axis| (x.sizes[axis], [vec![(axis, 1)], Vec::new()])))
            .chain(columns.iter().map(|&axis| (y.sizes[axis], [Vec::new(), vec![(axis, 1)]])))
            .chain(contraction.summed.iter().map(paired));
        self.product(
            [&x, &y],
            &axes.collect::<Vec<_>>(),
            result.sizes.len(),
            result.dtype,
            &result.sizes,
        )
    }

    /// `x` stored with its elements side by side along `axis`, as a dot-product instruction takes them.
    fn stored_along(&mut self, x: &Array, axis: usize) -> Array {
        if x.sizes[axis] == 1 || x.expr.as_place().is_some_and(|place| place.stride(axis) == 1) {
            return self.stored(x);
        }
        let last = x.sizes.len() - 1;
        let others = (0..=last).filter(|&other| other != axis);
        let moved = self.copied(&x.along(&[], &picked_axes(&x.sizes, others.chain([axis]))));
        moved.along(&[], &picked_axes(&moved.sizes, (0..axis).chain([last]).chain(axis..last)))
    }

    /// Pads with `filler`, or else with 0.
    pub(super) fn convolved(
        &mut self,
        windows: &[Window],
        [x, filter]: [&Array; 2],
        filler: Option<&Array>,
        result: &graph::Node,
    ) -> Result<Array> {
        let sizes = &result.sizes;
        let spatial = windows.len();
        let zero = Array::repeating(Tensor::scalar(result.dtype, 0_i64), &[]);
        let channel = spatial + 1;
        let depth = filter.sizes[spatial];
        if filter.sizes.contains(&0) {
            return Ok(zero.broadcast(sizes));
        }
        let each: Vec<_> = windows
            .iter()
            .enumerate()
            .map(|(at, &window)| (at + 1, window, filter.sizes[at]))
            .collect();
        let groups = x.sizes[channel] / depth;
        let x = self.pad_for_windows(x, &each, filler.unwrap_or(&zero));
        if let Some(weights) = self.graph.nodes[result.operands[1]].constant()
            && self.may_grow_weights
            && let Some(side) = winograd::tile_size(windows, weights, &x.sizes, result)
        {
            return Ok(self.winograd(&x, weights, side, result)?);
        }
        let filter = self.stored_or_decoded(filter);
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
        Ok(self.product([&x, &filter], &axes, kept, result.dtype, sizes))
    }
}
