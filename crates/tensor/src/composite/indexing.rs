//! Reading and writing windows of a tensor at computed places, as XLA's gather and scatter do.
//!
//! Both come down to rows. The axes along which a window can move are merged into one, and each
//! element of a window along those axes gets a row number.

use std::collections::HashMap;

use super::folding::{Combiner, each};
use crate::{Comparison, DType, Dim, Result, Span, Tensor, Term, ensure};

/// Which windows of a tensor an array of starts addresses.
///
/// The windows together are laid out as `[places.., window..]`: the axes of `starts` but its last,
/// then one axis for each of the tensor's, which has size 1 for a batching axis.
#[derive(Clone, Debug)]
pub struct Addressing {
    /// The start of each window, as a vector along the last axis.
    pub starts: Term,
    /// The axis of the tensor that each element of a start is for. Other axes start at 0.
    pub indexed: Vec<usize>,
    /// Axes that run in step, as `[axis of the tensor, axis of starts]`.
    pub batching: Vec<[usize; 2]>,
    /// The size of a window along each axis of the tensor.
    pub window: Vec<Dim>,
}

impl Term {
    /// These integers in a signed type of at least 32 bits, limited to what that type holds.
    pub fn to_index(&self) -> Result<Term> {
        match self.dtype() {
            DType::U64 => self.min(&self.integer(i64::MAX))?.convert(DType::I64),
            DType::U32 | DType::I64 => self.convert(DType::I64),
            _ => self.convert(DType::I32),
        }
    }

    /// These integers as `i32`. One that does not fit stays beyond every axis, and does not wrap.
    pub fn to_narrow_index(&self) -> Result<Term> {
        let index = self.to_index()?;
        if index.dtype() == DType::I32 {
            return Ok(index);
        }
        let limit = f64::from(i32::MAX);
        index.clamp(-limit, limit)?.convert(DType::I32)
    }

    /// These starts, moved so that a window of `length` lies within an axis of `size`.
    pub fn fitted(&self, length: Dim, size: Dim) -> Result<Term> {
        let last = Term::of_size(self.dtype(), size).sub(&Term::of_size(self.dtype(), length))?;
        self.min(&last)?.max(&self.integer(0))
    }

    /// The `length` elements along `axis` from the scalar `start` on, after moving them to fit.
    pub fn slice_from(&self, axis: usize, start: &Term, length: Dim) -> Result<Term> {
        let size = self.dim(axis as i64)?;
        if size == length && size != Dim::UNKNOWN {
            return Ok(self.clone());
        }
        let start = start.to_index()?.fitted(length, size)?;
        match (start.sizes().as_deref(), length.get()) {
            (Ok(&[known]), Some(length)) => self.slice_axis(axis, Span::at(known, length)),
            (_, Some(1)) => self.gather(&start.reshape(&[length])?, axis, 0),
            _ => self.gather(&start.add(&Term::iota(start.dtype(), length)?)?, axis, 0),
        }
    }

    /// What a [`Span`] keeps of an axis, where its scalar bounds or the axis's size are computed. `as_size` makes a
    /// size of the computed length.
    pub fn slice_between(
        &self,
        axis: usize,
        [begin, end]: [Option<Term>; 2],
        step: i64,
        as_size: impl FnOnce(&Term) -> Result<Dim>,
    ) -> Result<Term> {
        let known = |bound: &Option<Term>| bound.as_ref().map(Term::int).transpose();
        let dim = self.dim(axis as i64)?;
        if let (Ok(begin), Ok(end)) = (known(&begin), known(&end))
            && (dim.is_known() || begin.or(end).is_none() && matches!(step, -1 | 1))
        {
            return self.slice_axis(axis, Span { begin, end, step });
        }
        let is_valid = step != 0 && step.unsigned_abs() < i32::MAX as u64;
        ensure!(is_valid, "the step {step} is out of range");
        let size = Term::of_size(DType::I32, dim);
        let back = if step < 0 { -1.0 } else { 0.0 };
        let edges = [size.literal(back), size.offset(back)?];
        let place = |bound: Option<Term>, default: usize| {
            let Some(bound) = bound else { return Ok(edges[default].clone()) };
            let limit = f64::from(i32::MAX / 2);
            let bound = bound.clamp(-limit, limit)?.convert(DType::I32)?;
            bound.is_below(0.0)?.select(&bound.add(&size)?, &bound)?.max(&edges[0])?.min(&edges[1])
        };
        let first = place(begin, usize::from(step < 0))?;
        let last = place(end, usize::from(step > 0))?;
        let distance = last.sub(&first)?.offset((step - step.signum()) as f64)?;
        let length = as_size(&distance.div(&size.integer(step))?.max(&size.integer(0))?)?;
        self.gather(&Term::iota(DType::I32, length)?.scale(step as f64)?.add(&first)?, axis, 0)
    }

    /// Like [`scatter`](Self::scatter), by any function of several tensors. The rows must be known,
    /// unless `is_unique` promises that none occurs twice.
    pub fn scatter_by(
        mut tables: Vec<Term>,
        rows: &Term,
        updates: &[Term],
        is_unique: bool,
        f: Combiner,
    ) -> Result<Vec<Term>> {
        let apply = |tables: &[Term], rows: &Term, updates: &[Term]| {
            let old = each(tables, |table| table.gather(&rows.max(&rows.integer(0))?, 0, 0))?;
            let pairs = tables.iter().zip(f(&old, updates)?);
            pairs.map(|(table, new)| Ok(table.scatter(rows, &new, None)?.computed())).collect()
        };
        let known = match rows.tensor() {
            Err(_) if is_unique => return apply(&tables, rows, updates),
            known => known.map_err(|_| crate::Error::Unknown("whether two updates meet"))?,
        };
        for round in rounds(&known.to_vec()) {
            let chosen = Tensor::vector(DType::I64, round).into();
            let updates = each(updates, |all| all.gather(&chosen, 0, 0))?;
            tables = apply(&tables, &rows.gather(&chosen, 0, 0)?, &updates)?;
        }
        Ok(tables)
    }
}

impl Addressing {
    /// The sizes of the axes that run over the windows.
    pub fn places(&self) -> Result<&[Dim]> {
        Ok(&self.starts.dims()?[..self.starts.axis(-1)?])
    }

    fn is_batching(&self, axis: usize) -> bool {
        self.batching.iter().any(|pair| pair[0] == axis)
    }

    /// The starts along `axis`, as `[places..]` or as a scalar.
    fn start(&self, axis: usize, x: &Term) -> Result<Term> {
        let mut starts = self.starts.to_index()?;
        if x.shape().element_count().is_some_and(|count| count > i32::MAX as usize) {
            starts = starts.convert(DType::I64)?;
        }
        let places = self.places()?;
        if let Some(at) = self.indexed.iter().position(|&indexed| indexed == axis) {
            return starts.slice_axis(places.len(), Span::at(at, 1))?.reshape(places);
        }
        match self.batching.iter().find(|pair| pair[0] == axis) {
            Some(&[_, at]) => Term::positions(starts.dtype(), places[at], at, places.len()),
            None => Ok(starts.integer(0)),
        }
    }

    /// Those of `axes` along which a window has more than one element.
    fn spanned(&self, axes: &[usize]) -> Vec<usize> {
        axes.iter().copied().filter(|&axis| self.window[axis] != Dim::ONE).collect()
    }

    /// The position along each of `axes` of each element, as `[places.., spanned axes..]` up to
    /// broadcasting. `fits` moves the windows so that they lie inside.
    fn positions(&self, x: &Term, axes: &[usize], fits: bool) -> Result<Vec<Term>> {
        let dims = x.dims()?;
        let first = self.places()?.len();
        let spanned = self.spanned(axes);
        let position = |&axis: &usize| {
            let start = self.start(axis, x)?;
            let length = self.window[axis];
            let start = if fits { start.fitted(length, dims[axis])? } else { start };
            let start = start.reshape(&[start.dims()?, &vec![Dim::ONE; spanned.len()]].concat())?;
            let Some(at) = spanned.iter().position(|&own| own == axis) else { return Ok(start) };
            start.add(&Term::positions(start.dtype(), length, first + at, first + spanned.len())?)
        };
        axes.iter().map(position).collect()
    }

    /// The row of each element, as `[places.., spanned axes..]`.
    fn rows(&self, x: &Term, axes: &[usize], positions: &[Term]) -> Result<Term> {
        let mut rows =
            positions.first().cloned().unwrap_or_else(|| Tensor::scalar(DType::I32, 0_i64).into());
        for (&axis, position) in axes.iter().zip(positions).skip(1) {
            rows = rows.mul(&Term::of_size(rows.dtype(), x.dims()?[axis]))?.add(position)?;
        }
        rows.broadcast_to(&[self.places()?, &pick(&self.window, &self.spanned(axes))].concat())
    }

    /// The windows of `x`. A window that does not lie inside is moved so that it does.
    pub fn read(&self, x: &Term) -> Result<Term> {
        let dims = x.dims()?;
        let places = self.places()?;
        let is_whole = |axis: usize| self.window[axis] == dims[axis] && dims[axis] != Dim::UNKNOWN;
        let (moving, fixed): (Vec<usize>, Vec<usize>) = (0..dims.len())
            .filter(|&axis| !self.is_batching(axis))
            .partition(|&axis| self.indexed.contains(&axis) && !is_whole(axis));
        let zero = Tensor::scalar(DType::I32, 0_i64).into();
        let cut = fixed
            .iter()
            .try_fold(x.clone(), |x, &axis| x.slice_from(axis, &zero, self.window[axis]))?;
        let rows = self.rows(x, &moving, &self.positions(x, &moving, true)?)?;

        // Both tensors get their batching axes first. The rows' axis stays where it is if it can.
        let [own_batch, rows_batch] =
            [0, 1].map(|side| self.batching.iter().map(|pair| pair[side]).collect::<Vec<_>>());
        let row_axes: Vec<usize> =
            (0..rows.rank()?).filter(|axis| !rows_batch.contains(axis)).collect();
        let split =
            if let [only] = moving[..] { fixed.partition_point(|&axis| axis < only) } else { 0 };
        let (before, after) = fixed.split_at(split);
        let merged = [
            pick(dims, &own_batch),
            pick(&self.window, before),
            vec![Dim::product(&pick(dims, &moving))],
            pick(&self.window, after),
        ];
        let table = cut
            .transpose(&[&own_batch, before, &moving, after].concat())?
            .reshape(&merged.concat())?;
        let rows = rows.transpose(&[&rows_batch[..], &row_axes].concat())?;
        let found = table.gather(&rows, own_batch.len() + split, own_batch.len())?;

        let in_window =
            |axes: &[usize]| axes.iter().map(|axis| places.len() + axis).collect::<Vec<_>>();
        let of_rows = [(0..places.len()).collect(), in_window(&self.spanned(&moving))].concat();
        let goals = [rows_batch, in_window(before), pick(&of_rows, &row_axes), in_window(after)];
        found.spread(&goals.concat(), places.len() + dims.len())
    }

    /// Lets `change` work on `xs` as tables of rows, with a row number for each row of the windows
    /// `updates`. It is -1 for a row that falls outside.
    pub fn write(
        &self,
        xs: &[Term],
        updates: &[Term],
        change: impl Fn(Vec<Term>, &Term, &[Term]) -> Result<Vec<Term>>,
    ) -> Result<Vec<Term>> {
        let x = &xs[0];
        let dims = xs[0].dims()?;
        let first = self.places()?.len();
        if [x, &updates[0]].iter().any(|term| term.shape().element_count() == Some(0)) {
            return Ok(xs.to_vec());
        }
        let (moving, whole): (Vec<usize>, Vec<usize>) = (0..dims.len()).partition(|&axis| {
            self.indexed.contains(&axis)
                || self.is_batching(axis)
                || self.window[axis] != dims[axis]
        });
        let positions = self.positions(x, &moving, false)?;
        let mut rows = self.rows(x, &moving, &positions)?;
        for (&axis, position) in
            moving.iter().zip(&positions).filter(|(axis, _)| self.indexed.contains(axis))
        {
            let inside =
                position.compare(Comparison::Equal, &position.fitted(Dim::ONE, dims[axis])?)?;
            rows = inside.select(&rows, &rows.integer(-1))?;
        }
        let count = Dim::product(rows.dims()?);
        let row = pick(dims, &whole);
        let order = [&moving[..], &whole].concat();
        let height = Dim::product(&pick(dims, &moving));
        let update_order: Vec<usize> =
            (0..first).chain(order.iter().map(|axis| first + axis)).collect();
        let tables = each(xs, |x| x.transpose(&order)?.reshape(&[&[height], &row[..]].concat()))?;
        let updates =
            each(updates, |x| x.transpose(&update_order)?.reshape(&[&[count], &row[..]].concat()))?;
        let changed = change(tables, &rows.reshape(&[count])?.computed(), &updates)?;
        each(&changed, |table| table.reshape(&pick(dims, &order))?.transpose_to(&order))
    }
}

fn pick<T: Copy>(items: &[T], positions: &[usize]) -> Vec<T> {
    positions.iter().map(|&at| items[at]).collect()
}

/// Sorts updates into rounds, so that none has a row twice and each row gets its updates in order.
fn rounds(rows: &[i64]) -> Vec<Vec<i64>> {
    let mut rounds = Vec::<Vec<i64>>::new();
    let mut visits = HashMap::new();
    for (update, &row) in (0..).zip(rows).filter(|(_, row)| **row >= 0) {
        let round = *visits.entry(row).and_modify(|round| *round += 1).or_insert(0);
        rounds.resize(rounds.len().max(round + 1), Vec::new());
        rounds[round].push(update);
    }
    rounds
}
