//! The loops of a nest: blocks of columns, the outer axes, rows, and the columns of a block. Inside them is a tile.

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
        let Nest { kernel, tile, .. } = self.nest;
        let column = kernel.column();
        let origin = Point {
            first: vec![(None, 0); kernel.sizes.len()],
            axis: column,
            lanes: 1,
            reduced: None,
        };
        let all = self.bounds(column);
        if tile.block >= kernel.sizes[column] {
            return self.outer(0, &origin, 1, all);
        }
        self.elements.builder.repeat(all, tile.block, |start| {
            self.outer(0, &origin, 1, [start, (start + tile.block as i64).min(all[1])]);
        });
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
        let size = self.nest.kernel.sizes[axis];
        let step = self.nest.step(axis);
        let is_ragged = self.nest.is_ragged && axis == self.nest.ranged;
        if size <= step && !is_ragged {
            return body(at, size);
        }
        let rest = size % step;
        let whole = if rest > 0 || is_ragged { end - (end - start) % step as i64 } else { end };
        b.repeat([start, whole], step, |counter| body(&at.counted(axis, counter), step));
        if is_ragged {
            b.repeat([whole, end], 1, |counter| body(&at.counted(axis, counter), 1));
        } else if rest > 0 {
            b.when(whole.is_below(end), || body(&at.counted(axis, whole), rest));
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
