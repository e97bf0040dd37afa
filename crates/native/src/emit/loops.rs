//! The loops of a nest, and the tile inside them.

use tensorkiln_ir::tensor::Binary;

use super::arithmetic::Operand;
use super::code::{Name, vector};
use super::elements::{Point, Writer};
use crate::expr::Expr;
use crate::schedule::LoopNest;
use crate::{Error, Result};

/// Independent accumulators in a horizontal reduction, which hide the latency of each addition.
const HORIZONTAL_SUMS: usize = 4;
/// Threads that share a loop of fewer rounds each would be unevenly loaded.
const MIN_ROUNDS_PER_THREAD: usize = 2;

pub(super) struct Loops<'a, 'w> {
    pub(super) writer: &'a mut Writer<'w>,
    pub(super) nest: &'a LoopNest,
}

impl Loops<'_, '_> {
    /// Writes the part of the nest that falls to `%thread`, out of `threads`.
    pub(super) fn write(&mut self, threads: usize) -> Result<()> {
        let kernel = &self.nest.kernel;
        let order = Vec::from_iter(0..kernel.kept - 1);
        let origin =
            Point { first: vec![(None, 0); kernel.sizes.len()], axis: kernel.kept - 1, lanes: 1 };
        self.outer(&order, &origin, 1, threads)
    }

    /// The loops over `axes`, around tiles of `rows`. The first that is long enough is shared among `threads`.
    fn outer(&mut self, axes: &[usize], at: &Point, rows: usize, threads: usize) -> Result<()> {
        let kernel = &self.nest.kernel;
        let Some((&axis, inner)) = axes.split_first() else {
            return self.alone(threads, |this| this.tile(at, rows));
        };
        let is_rows = axis == kernel.kept - 3;
        let size = kernel.sizes[axis];
        let step = if is_rows { self.nest.rows } else { 1 };
        let rounds = size / step;
        let rest = size % step;
        let rows_of = |count| if is_rows { count } else { rows };
        // Updates that land on one place must come in order.
        let is_shared = threads > 1
            && rounds >= threads * MIN_ROUNDS_PER_THREAD
            && kernel.target.jumps.is_empty();
        if rounds > 1 {
            let [first, end] = [0, 1].map(|side| match is_shared {
                true => {
                    let share =
                        format!("(((thread + {side}) * {rounds}) floordiv {threads}) * {step}");
                    self.writer
                        .code
                        .value(format!("affine.apply affine_map<(thread) -> ({share})>(%thread)"))
                }
                false => self.writer.code.index(side * rounds * step),
            });
            let mut inside = at.clone();
            let counter = self.writer.code.fresh();
            let stride = self.writer.code.index(step);
            self.writer
                .code
                .open(format_args!("scf.for {counter} = {first} to {end} step {stride}"));
            inside.first[axis].0 = Some(counter);
            self.outer(inner, &inside, rows_of(step), if is_shared { 1 } else { threads })?;
            self.writer.code.close();
        } else if rounds == 1 {
            self.outer(inner, at, rows_of(step), threads)?;
        }
        if rest > 0 {
            self.outer(inner, &at.moved(axis, size - rest), rest, threads)
        } else {
            Ok(())
        }
    }

    /// Leaves `work` to the first of `threads`.
    fn alone(&mut self, threads: usize, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if threads == 1 {
            return work(self);
        }
        let zero = self.writer.code.index(0);
        let is_first = self.writer.code.value(format!("arith.cmpi eq, %thread, {zero} : index"));
        self.writer.code.open(format_args!("scf.if {is_first}"));
        work(self).map(|()| self.writer.code.close())
    }

    /// The vectors that cover `count` positions along `axis`, from `at` on.
    fn vectors(&self, at: &Point, axis: usize, count: usize) -> Vec<Point> {
        let lanes = self.nest.lanes;
        (0..count)
            .step_by(lanes)
            .map(|first| Point { axis, lanes: lanes.min(count - first), ..at.moved(axis, first) })
            .collect()
    }

    fn tile(&mut self, at: &Point, rows: usize) -> Result<()> {
        let kernel = &self.nest.kernel;
        let column = self.nest.kernel.kept - 1;
        let points: Vec<Point> = (0..rows)
            .flat_map(|row| self.vectors(&at.moved(column - 2, row), column, kernel.sizes[column]))
            .collect();
        let sums = match &kernel.reduction {
            None => vec![Name::new(); points.len()],
            Some((function, terms)) if self.nest.is_horizontal => {
                vec![self.horizontal(*function, terms, at)?]
            }
            Some((function, terms)) => {
                let axes: Vec<_> = (kernel.kept..kernel.sizes.len())
                    .map(|axis| (axis, kernel.sizes[axis], 1))
                    .collect();
                self.reduce(*function, terms, &axes, &points)?
            }
        };
        for (point, sum) in points.iter().zip(sums) {
            let value = self.writer.element(&kernel.value, point, &sum)?;
            self.writer.store(&value, &kernel.target, point, kernel.value.dtype)?;
        }
        Ok(())
    }

    fn combine(
        &mut self,
        function: Binary,
        terms: &Expr,
        pair: [Name; 2],
        lanes: usize,
    ) -> Result<Name> {
        let [x, y] = pair.map(|name| Operand { name, dtype: terms.dtype, number: None });
        self.writer
            .lanes(lanes)
            .binary(function, &x, &y)
            .ok_or_else(|| Error::during("writing code")(format!("{function:?} cannot reduce")))
    }

    /// For each of `points`, its `terms` combined over loops that each have an axis, an end and a step.
    fn reduce(
        &mut self,
        function: Binary,
        terms: &Expr,
        axes: &[(usize, usize, usize)],
        points: &[Point],
    ) -> Result<Vec<Name>> {
        let identity = function.identity(terms.dtype)?;
        let initial =
            points.iter().map(|point| self.writer.lanes(point.lanes).literal(&identity)).collect();
        self.accumulate(function, terms, axes, points.to_vec(), initial)
    }

    fn accumulate(
        &mut self,
        function: Binary,
        terms: &Expr,
        axes: &[(usize, usize, usize)],
        mut points: Vec<Point>,
        sums: Vec<Name>,
    ) -> Result<Vec<Name>> {
        let Some((&(axis, end, step), inner)) = axes.split_first() else {
            let add = |(point, sum): (&Point, Name)| {
                let term = self.writer.element(terms, point, "")?;
                self.combine(function, terms, [sum, term], point.lanes)
            };
            return points.iter().zip(sums).map(add).collect();
        };
        let code = &mut self.writer.code;
        let [first, end, step] = [0, end, step].map(|bound| code.index(bound));
        let counter = code.fresh();
        let [results, carried] =
            [(); 2].map(|()| sums.iter().map(|_| code.fresh()).collect::<Vec<_>>());
        let types = points
            .iter()
            .map(|point| vector(terms.dtype, point.lanes))
            .collect::<Vec<_>>()
            .join(", ");
        let entering = carried
            .iter()
            .zip(&sums)
            .map(|(inside, sum)| format!("{inside} = {sum}"))
            .collect::<Vec<_>>()
            .join(", ");
        code.open(format_args!("{} = scf.for {counter} = {first} to {end} step {step} iter_args({entering}) -> ({types})", results.join(", ")));
        points.iter_mut().for_each(|point| point.first[axis].0 = Some(counter.clone()));
        let next = self.accumulate(function, terms, inner, points, carried)?;
        self.writer.code.line(format_args!("scf.yield {} : {types}", next.join(", ")));
        self.writer.code.close();
        Ok(results)
    }

    /// Reduces with vectors along the last axis, and gives a vector of one element.
    fn horizontal(&mut self, function: Binary, terms: &Expr, at: &Point) -> Result<Name> {
        let kernel = &self.nest.kernel;
        let last = self.nest.kernel.sizes.len() - 1;
        let width = HORIZONTAL_SUMS * self.nest.lanes;
        let others: Vec<_> =
            (kernel.kept..last).map(|axis| (axis, kernel.sizes[axis], 1)).collect();
        let rest = kernel.sizes[last] % width;
        let mut partial = Vec::<(Name, usize)>::new();
        let whole = kernel.sizes[last] - rest;
        let main = (
            self.vectors(at, last, width.min(whole)),
            [&others[..], &[(last, whole, width)]].concat(),
        );
        for (points, axes) in [main, (self.vectors(&at.moved(last, whole), last, rest), others)]
            .iter()
            .filter(|part| !part.0.is_empty())
        {
            for (sum, point) in self.reduce(function, terms, axes, points)?.into_iter().zip(points)
            {
                let sum = match partial.pop_if(|(_, lanes)| *lanes == point.lanes) {
                    Some((earlier, _)) => {
                        self.combine(function, terms, [earlier, sum], point.lanes)?
                    }
                    None => sum,
                };
                partial.push((sum, point.lanes));
            }
        }
        let mut total = self.writer.lanes(1).literal(&function.identity(terms.dtype)?);
        for (sum, lanes) in partial {
            let across = self.across(function, terms, sum, lanes)?;
            total = self.combine(function, terms, [total, across], 1)?;
        }
        Ok(total)
    }

    /// Combines the lanes of `sum`, by halves.
    fn across(&mut self, function: Binary, terms: &Expr, sum: Name, lanes: usize) -> Result<Name> {
        if lanes == 1 {
            return Ok(sum);
        }
        let whole = vector(terms.dtype, lanes);
        let half = lanes / 2;
        let mut part = |range: std::ops::Range<usize>| {
            self.writer.code.value(format!(
                "vector.shuffle {sum}, {sum} {:?} : {whole}, {whole}",
                Vec::from_iter(range)
            ))
        };
        let halves = [part(0..half), part(half..2 * half)];
        let odd = (lanes % 2 == 1).then(|| part(lanes - 1..lanes));
        let folded = self.combine(function, terms, halves, half)?;
        let folded = self.across(function, terms, folded, half)?;
        odd.map_or(Ok(folded.clone()), |odd| self.combine(function, terms, [folded, odd], 1))
    }
}
