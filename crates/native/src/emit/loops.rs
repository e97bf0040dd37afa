//! The loops of a nest: batches, blocks of columns, the outer axes, rows, and the columns of a block. Inside them is a tile.

use std::collections::BTreeSet;

use super::elements::{Elements, Point};
use super::value::Value;
use crate::plan::Nest;

pub(super) struct Loops<'a, 'c> {
    pub(super) elements: &'a Elements<'c>,
    pub(super) nest: &'a Nest,
    /// The extent of the ranged axis in this call.
    pub(super) count: Value<'c>,
}

impl<'c> Loops<'_, 'c> {
    pub(super) fn write(&self) {
        let kernel = &self.nest.kernel;
        let column = kernel.column();
        let origin = Point {
            first: vec![(None, 0); kernel.sizes.len()],
            axis: column,
            lanes: 1,
            reduced: None,
        };
        self.batches(0, &origin);
    }

    /// The loops from `axis` on. Those that change the operand along the columns are outside its blocks.
    fn batches(&self, axis: usize, at: &Point<'c>) {
        let Nest { kernel, tile, .. } = self.nest;
        let all = self.bounds(kernel.column());
        if axis < self.nest.batch_axes() {
            self.strip(axis, at, self.bounds(axis), &|at, _| self.batches(axis + 1, at));
        } else if tile.block >= kernel.sizes[kernel.column()] {
            self.outer(axis, at, 1, all);
        } else {
            self.elements.builder.repeat(all, tile.block, |start| {
                self.outer(axis, at, 1, [start, (start + tile.block as i64).min(all[1])]);
            });
        }
    }

    fn bounds(&self, axis: usize) -> [Value<'c>; 2] {
        let b = self.elements.builder;
        [
            b.index(0),
            if axis == self.nest.ranged {
                self.count
            } else {
                b.index(self.nest.kernel.sizes[axis])
            },
        ]
    }

    /// The loops from `axis` on, around tiles of so many `rows`.
    fn outer(&self, axis: usize, at: &Point<'c>, rows: usize, columns: [Value<'c>; 2]) {
        if axis == self.nest.kernel.column() {
            return self.strip(axis, at, columns, &|at, width| self.tile(at, rows, width));
        }
        self.strip(axis, at, self.bounds(axis), &|at, extent| {
            self.outer(axis + 1, at, extent, columns)
        });
    }

    /// Covers `start..end` along `axis` with whole steps, and then what is left. `body` gets the extent of each.
    fn strip(
        &self,
        axis: usize,
        at: &Point<'c>,
        [start, end]: [Value<'c>; 2],
        body: &dyn Fn(&Point<'c>, usize),
    ) {
        let b = self.elements.builder;
        let step = self.nest.step(axis);
        let extents = self.nest.extents(axis);
        if let &[extent] = extents
            && extent <= step
        {
            return body(at, extent);
        }
        let rests = BTreeSet::from_iter(
            extents.iter().map(|extent| extent % step).filter(|&rest| rest > 0),
        );
        let left = if rests.is_empty() { b.index(0) } else { (end - start) % step as i64 };
        if extents[0] >= step {
            b.repeat([start, end - left], step, |counter| body(&at.counted(axis, counter), step));
        }
        for rest in rests {
            b.when(left.equals(rest as i64), || body(&at.counted(axis, end - left), rest));
        }
    }

    /// The vectors of so many `lanes` that cover `count` positions along `axis`, from `at` on.
    pub(super) fn vectors(
        at: &Point<'c>,
        axis: usize,
        count: usize,
        lanes: usize,
    ) -> Vec<Point<'c>> {
        let vector =
            |first| Point { axis, lanes: lanes.min(count - first), ..at.moved(axis, first) };
        (0..count).step_by(lanes).map(vector).collect()
    }

    fn tile(&self, at: &Point<'c>, rows: usize, width: usize) {
        let Nest { kernel, tile, .. } = self.nest;
        let column = kernel.column();
        let starts = Vec::from_iter((0..rows).map(|row| at.moved(column - 1, row)));
        let sums = self.reduce(&starts, width);
        for (row, start) in starts.iter().enumerate() {
            for point in Self::vectors(start, column, width, tile.span) {
                let first = point.first[column].1;
                let reduced = sums.get(row).map(|sums| {
                    let needed =
                        &sums[first / tile.lanes..(first + point.lanes).div_ceil(tile.lanes)];
                    Value::concat(needed).part(first % tile.lanes, point.lanes)
                });
                let point = Point { reduced, ..point };
                self.elements.store(
                    self.elements.value(&kernel.value, &point),
                    &kernel.target,
                    &point,
                );
            }
        }
    }
}
