//! The loops over the reduced axes of one tile, whose sums stay in registers.

use tensorkiln_ir::tensor::{Binary, DType};

use super::arithmetic;
use super::elements::Point;
use super::loops::Loops;
use super::value::Value;
use crate::plan::{Form, HORIZONTAL_SUMS};
use crate::program::{Expr, Operation};

/// A loop over a reduced axis.
#[derive(Clone, Copy)]
struct Sweep {
    axis: usize,
    end: usize,
    step: usize,
}

/// Adds the terms at some points to their sums.
type Body<'a, 'c> = &'a dyn Fn(&[Point<'c>], Vec<Value<'c>>) -> Vec<Value<'c>>;

impl<'c> Loops<'_, 'c> {
    /// For each row in `starts`, the vectors of sums that cover `width` columns. There are none without a reduction.
    pub(super) fn reduce(&self, starts: &[Point<'c>], width: usize) -> Vec<Vec<Value<'c>>> {
        let kernel = &self.nest.kernel;
        let Some((function, terms)) = &kernel.reduction else { return Vec::new() };
        let tile = self.nest.tile;
        if tile.form == Form::Horizontal {
            return vec![vec![self.horizontal(*function, &starts[0])]];
        }
        let column = kernel.column();
        // A panel is padded, so its last vector can be whole.
        let is_padded = terms.loads().all(|load| {
            load.column_stride.is_some() || load.stride(column) == 0 && load.jumps.is_empty()
        });
        let width = if is_padded { width.next_multiple_of(tile.lanes) } else { width };
        let points = Vec::from_iter(
            starts.iter().flat_map(|start| Self::vectors(start, column, width, tile.lanes)),
        );
        let mut sweeps = self.sweeps(kernel.sizes.len());
        let taps = kernel.overlapping_taps(column - 1).filter(|_| tile.form == Form::Vertical);
        let sums = match (taps, sweeps.last_mut()) {
            (Some(taps), _) => {
                sweeps.pop();
                self.sum(*function, &sweeps, &points, &|points, sums| {
                    self.add_window(taps, points, sums)
                })
            }
            (None, last) => {
                last.into_iter().for_each(|last| last.step = tile.form.depth());
                self.sum(*function, &sweeps, &points, &|points, sums| self.add_each(points, sums))
            }
        };
        sums.chunks(points.len() / starts.len()).map(<[_]>::to_vec).collect()
    }

    /// The loops over the reduced axes before `end`.
    fn sweeps(&self, end: usize) -> Vec<Sweep> {
        let kernel = &self.nest.kernel;
        (kernel.kept..end).map(|axis| Sweep { axis, end: kernel.sizes[axis], step: 1 }).collect()
    }

    fn sum(
        &self,
        function: Binary,
        sweeps: &[Sweep],
        points: &[Point<'c>],
        body: Body<'_, 'c>,
    ) -> Vec<Value<'c>> {
        let initial = points.iter().map(|point| self.identity(function, point.lanes));
        self.sweep(sweeps, points, initial.collect(), body)
    }

    fn identity(&self, function: Binary, lanes: usize) -> Value<'c> {
        let b = self.elements.builder;
        let dtype = self.nest.kernel.terms().map_or(DType::I32, |terms| terms.dtype);
        let identity = function.identity(dtype).ok().map(|identity| b.literal(&identity, lanes));
        self.elements.or_missing(identity, Operation::Binary(function), dtype, lanes)
    }

    fn sweep(
        &self,
        sweeps: &[Sweep],
        points: &[Point<'c>],
        sums: Vec<Value<'c>>,
        body: Body<'_, 'c>,
    ) -> Vec<Value<'c>> {
        let b = self.elements.builder;
        let Some((&Sweep { axis, end, step }, inner)) = sweeps.split_first() else {
            return body(points, sums);
        };
        b.fold([b.index(0), b.index(end)], step, &sums, |counter, sums| {
            let points = Vec::from_iter(points.iter().map(|point| point.counted(axis, counter)));
            self.sweep(inner, &points, sums, body)
        })
    }

    fn add_each(&self, points: &[Point<'c>], sums: Vec<Value<'c>>) -> Vec<Value<'c>> {
        self.prefetch(&points[0]);
        points.iter().zip(sums).map(|(point, sum)| self.add(sum, point)).collect()
    }

    /// Adds all `taps` of the last axis. Each element of the image is used at once by all rows that need it, so
    /// it is loaded once and soon dead.
    fn add_window(
        &self,
        taps: usize,
        points: &[Point<'c>],
        mut sums: Vec<Value<'c>>,
    ) -> Vec<Value<'c>> {
        let kernel = &self.nest.kernel;
        let column = kernel.column();
        let last = kernel.sizes.len() - 1;
        let Some(image) = kernel.term_loads().find(|load| load.stride(column - 1) != 0) else {
            return sums;
        };
        let is_product = kernel.factors().is_some();
        let mut uses =
            Vec::from_iter((0..points.len()).flat_map(|at| (0..taps).map(move |tap| (at, tap))));
        uses.sort_by_key(|&(at, tap)| {
            let [row, vector] = [column - 1, column].map(|axis| points[at].first[axis].1);
            let position = row * image.stride(column - 1).unsigned_abs()
                + tap * image.stride(last).unsigned_abs();
            // In a product it is the weights that all rows share.
            if is_product { (tap, 0) } else { (vector, position) }
        });
        for (at, tap) in uses {
            sums[at] = self.add(sums[at], &points[at].moved(last, tap));
        }
        sums
    }

    /// `sum` with the terms of one step at `point`.
    fn add(&self, sum: Value<'c>, point: &Point<'c>) -> Value<'c> {
        let elements = self.elements;
        let kernel = &self.nest.kernel;
        let Some((function, terms)) = &kernel.reduction else { return sum };
        if let Form::Dot(dot) = self.nest.tile.form
            && let Some([Some(x), Some(weights)]) = kernel
                .factors()
                .map(|factors| factors.map(|factor| factor.unconverted().as_place()))
        {
            let x = elements.run(elements.address(x, point, &[]), x.dtype, dot.depth);
            let weights = elements.run(
                elements.address(weights, point, &[]),
                weights.dtype,
                dot.lanes * dot.depth,
            );
            return elements.isa.add_dot(sum, x, weights);
        }
        let is_narrow = |factor: &Expr| {
            matches!(factor.unconverted().dtype, DType::I8 | DType::U8 | DType::I16)
        };
        match terms.operands_of(Operation::Binary(Binary::Mul)) {
            Some([x, y])
                if (*function, terms.dtype) == (Binary::Add, DType::I32)
                    && is_narrow(x)
                    && is_narrow(y) =>
            {
                let [x, y] = [x, y].map(|factor| elements.value(factor.unconverted(), point));
                elements.isa.add_product(sum, x, y)
            }
            Some([x, y]) if *function == Binary::Add && terms.dtype.is_float() => {
                elements.value(x, point).mul_add(elements.value(y, point), sum)
            }
            _ => self.combine(*function, sum, elements.value(terms, point)),
        }
    }

    fn combine(&self, function: Binary, x: Value<'c>, y: Value<'c>) -> Value<'c> {
        self.elements.or_missing(
            arithmetic::binary(function, x, y),
            Operation::Binary(function),
            x.dtype,
            x.lanes,
        )
    }

    /// Reduces with vectors along the last axis, and gives a scalar.
    fn horizontal(&self, function: Binary, at: &Point<'c>) -> Value<'c> {
        let sizes = &self.nest.kernel.sizes;
        let last = sizes.len() - 1;
        let lanes = self.nest.tile.lanes;
        let width = HORIZONTAL_SUMS * lanes;
        let rest = sizes[last] % width;
        let whole = sizes[last] - rest;
        let others = self.sweeps(last);
        let along = [&others[..], &[Sweep { axis: last, end: whole, step: width }]].concat();
        let parts = [
            (Self::vectors(at, last, width.min(whole), lanes), along),
            (Self::vectors(&at.moved(last, whole), last, rest, lanes), others),
        ];
        let mut partial = Vec::<Value<'c>>::new();
        for (points, sweeps) in parts.iter().filter(|(points, _)| !points.is_empty()) {
            for sum in
                self.sum(function, sweeps, points, &|points, sums| self.add_each(points, sums))
            {
                let earlier = partial.pop_if(|earlier| earlier.lanes == sum.lanes);
                partial.push(earlier.map_or(sum, |earlier| self.combine(function, earlier, sum)));
            }
        }
        let totals = partial.into_iter().map(|sum| self.across(function, sum));
        totals
            .reduce(|x, y| self.combine(function, x, y))
            .unwrap_or_else(|| self.identity(function, 1))
    }

    /// Combines the lanes of `sum`, by halves.
    fn across(&self, function: Binary, sum: Value<'c>) -> Value<'c> {
        if sum.lanes == 1 {
            return sum;
        }
        let half = sum.lanes / 2;
        let folded =
            self.across(function, self.combine(function, sum.part(0, half), sum.part(half, half)));
        if sum.lanes % 2 == 1 {
            self.combine(function, folded, sum.lane(sum.lanes - 1))
        } else {
            folded
        }
    }
}
