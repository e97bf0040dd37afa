//! Lowers the primitives that move data: concatenate, pad, gather, scatter, dynamic update slice and bitcast.

use tensorkiln_ir::tensor::primitive::Gather;
use tensorkiln_ir::tensor::{Binary, Comparison, DType, Tensor};

use super::{Array, Lowerer};
use crate::program::layout::same_axes;
use crate::program::{Expr, Jump, Operation, Place, Storage};

impl Lowerer<'_> {
    pub(super) fn concatenate(&mut self, parts: &[Array], axis: usize, sizes: &[usize]) -> Array {
        let whole = self.buffer(parts[0].expr.dtype, sizes, Storage::Workspace);
        let mut first = 0;
        for part in parts {
            self.write(whole.place().along(&[(axis, first)], &same_axes(&part.sizes)), part);
            first += part.sizes[axis] as isize;
        }
        whole
    }

    /// `x` with its elements so far apart along each axis, and so much of the scalar `filler` before and
    /// after them. A negative amount trims.
    pub(super) fn padded(
        &mut self,
        x: &Array,
        edges: &[([i64; 2], usize)],
        filler: &Array,
    ) -> Array {
        let spread =
            |axis: usize| (x.sizes[axis] * edges[axis].1 + 1).saturating_sub(edges[axis].1);
        let [before, after] = [0, 1].map(|side| {
            edges.iter().map(|(amounts, _)| amounts[side].max(0) as usize).collect::<Vec<_>>()
        });
        let sizes: Vec<usize> =
            (0..edges.len()).map(|axis| before[axis] + spread(axis) + after[axis]).collect();
        let whole = if sizes == x.sizes {
            x.clone()
        } else {
            let whole = self.buffer(x.expr.dtype, &sizes, Storage::Workspace);
            let filler = if filler.expr.depth == 0 { filler.clone() } else { self.copied(filler) };
            self.flush(&filler.expr);
            let mut fill = |origin: &[(usize, isize)], part: &[usize]| {
                self.write(whole.place().along(origin, &same_axes(part)), &filler.broadcast(part));
            };
            if edges.iter().any(|&(_, distance)| distance > 1) {
                fill(&[], &sizes);
            }
            for (axis, first, count) in (0..sizes.len()).flat_map(|axis| {
                [(axis, 0, before[axis]), (axis, sizes[axis] - after[axis], after[axis])]
            }) {
                fill(
                    &[(axis, first as isize)],
                    &[&sizes[..axis], &[count], &sizes[axis + 1..]].concat(),
                );
            }
            let origin: Vec<_> = before.iter().map(|&amount| amount as isize).enumerate().collect();
            let axes: Vec<_> = (0..sizes.len())
                .map(|axis| (x.sizes[axis], vec![(axis, edges[axis].1 as isize)]))
                .collect();
            self.write(whole.place().along(&origin, &axes), x);
            whole
        };
        let trimmed = |axis: usize, side: usize| (-edges[axis].0[side]).max(0) as usize;
        let kept: Vec<usize> = (0..sizes.len())
            .map(|axis| sizes[axis].saturating_sub(trimmed(axis, 0) + trimmed(axis, 1)))
            .collect();
        whole.along(
            &(0..sizes.len()).map(|axis| (axis, trimmed(axis, 0) as isize)).collect::<Vec<_>>(),
            &same_axes(&kept),
        )
    }

    pub(super) fn gathered(
        &mut self,
        &Gather { axis, batch_axes }: &Gather,
        x: &Array,
        indices: &Array,
        is_in_range: bool,
        sizes: &[usize],
    ) -> Array {
        let Some(last) = x.sizes[axis].checked_sub(1) else {
            return Array::repeating(Tensor::scalar(x.expr.dtype, 0_i64), sizes);
        };
        let added = indices.sizes.len() - batch_axes;
        let source = self.stored_or_decoded(x);
        // A table of single elements is looked up where its index is computed.
        let is_repeated = sizes.iter().product::<usize>() > indices.sizes.iter().product();
        let indices = if is_repeated { self.stored(indices) } else { indices.clone() };
        let axes = |own: &dyn Fn(usize) -> Option<usize>| {
            sizes
                .iter()
                .enumerate()
                .map(|(at, &size)| (size, own(at).map(|own| (own, 1)).into_iter().collect()))
                .collect::<Vec<_>>()
        };
        let of_source = |at: usize| {
            if at < axis { Some(at) } else { (at >= axis + added).then(|| at + 1 - added) }
        };
        let of_indices = |at: usize| {
            if at < batch_axes {
                Some(at)
            } else {
                (axis..axis + added).contains(&at).then(|| at - axis + batch_axes)
            }
        };
        let count = indices.expr.along(&[], &axes(&of_indices));
        let expr = source.expr.with_places(|place| {
            let jump = Jump { count: count.clone(), step: place.stride(axis), last, is_in_range };
            let jumps = Vec::from_iter(Some(jump).filter(|jump| jump.step != 0));
            Place { jumps, ..place.along(&[], &axes(&of_source)) }
        });
        Array { sizes: sizes.to_vec(), expr }
    }

    /// An update that is to be skipped leaves the first row as it is.
    pub(super) fn scattered(
        &mut self,
        function: Option<Binary>,
        x: &Array,
        rows: &Array,
        updates: &Array,
    ) -> Array {
        let whole = self.copied(x);
        let mut axes = same_axes(&updates.sizes);
        axes[1..].iter_mut().for_each(|(_, direction)| direction.clear());
        let row = self.stored(rows).expr.along(&[], &axes);
        let zero = Expr::literal(Tensor::scalar(row.dtype, 0_i64));
        let is_skipped =
            Expr::apply(DType::Bool, Operation::Compare(Comparison::Less), vec![row.clone(), zero]);
        let jump = Jump {
            count: row,
            step: whole.place().stride(0),
            last: x.sizes[0] - 1,
            is_in_range: false,
        };
        let mut axes = same_axes(&updates.sizes);
        axes[0].1.clear();
        let target = Place { jumps: vec![jump], ..whole.place().along(&[], &axes) };
        let old = Expr::load(target.clone());
        let combined = |function| Expr::binary(function, old.clone(), updates.expr.clone());
        let new = function.map_or(updates.expr.clone(), combined);
        let expr = Expr::apply(old.dtype, Operation::Select, vec![is_skipped, old, new]);
        self.write(target, &Array { sizes: updates.sizes.clone(), expr });
        whole
    }

    pub(super) fn dynamic_update_slice(
        &mut self,
        x: &Array,
        block: &Array,
        start: &Array,
    ) -> Array {
        let start = self.stored(start);
        // The update may read `x`. Computed first, it lets the copy be dropped.
        let block = &self.stored(block);
        let whole = self.copied(x);
        let everywhere: Vec<_> = block.sizes.iter().map(|&size| (size, Vec::new())).collect();
        let jump = |(axis, &step): (usize, &isize)| Jump {
            count: start.expr.along(&[(0, axis as isize)], &everywhere),
            last: x.sizes[axis] - block.sizes[axis],
            step,
            is_in_range: false,
        };
        let jumps = whole
            .place()
            .layout
            .strides
            .iter()
            .enumerate()
            .map(jump)
            .filter(|jump| jump.last > 0)
            .collect();
        self.write(Place { jumps, ..whole.place().along(&[], &same_axes(&block.sizes)) }, block);
        whole
    }

    /// The bytes of `x` as elements of another width. All targets are little-endian.
    pub(super) fn bitcast(&mut self, x: &Array, dtype: DType, sizes: &[usize]) -> Array {
        let buffer = self.copied(x).place().buffer;
        Array { sizes: sizes.to_vec(), expr: Expr::load(Place::dense(buffer, dtype, sizes)) }
    }
}
