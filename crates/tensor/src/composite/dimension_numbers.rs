//! XLA's gather, scatter and pad, which StableHLO and LiteRT both have.

use super::Addressing;
use crate::{Dim, Result, Shape, Term, ensure};

/// The dimension numbers, which a gather and a scatter share under different names. "Windows" is the
/// gather's result or the scatter's updates.
pub struct DimensionNumbers<'a> {
    /// The axes of the windows that run within a window.
    pub within: &'a [i64],
    /// The operand's axes that a window covers one element of, and that the windows leave out.
    pub dropped: &'a [i64],
    /// The axes of the operand and of the indices that run in step.
    pub batching: [&'a [i64]; 2],
    /// The operand's axis that each element of an index is for.
    pub indexed: &'a [i64],
    /// The axis of the indices along which each index lies.
    pub index_axis: i64,
}

/// Changes the rows of tables, given the tables, the row of each update, and the updates.
type Change<'a> = &'a dyn Fn(Vec<Term>, &Term, &[Term]) -> Result<Vec<Term>>;

/// Checked [`DimensionNumbers`].
struct Plan {
    addressing: Addressing,
    /// The operand's axes that the windows have.
    kept: Vec<usize>,
    /// The axes of the windows, as those that run over the places and then those within.
    order: Vec<usize>,
}

/// `axes`, which must be distinct axes of a tensor of `rank`.
pub fn distinct_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let is_new =
        |(at, axis): (usize, &i64)| (0..rank as i64).contains(axis) && !axes[..at].contains(axis);
    ensure!(axes.iter().enumerate().all(is_new), "{axes:?} are not distinct axes of rank {rank}");
    Ok(axes.iter().map(|&axis| axis as usize).collect())
}

impl DimensionNumbers<'_> {
    /// Reads a window of `sizes` at each start, after moving it so that it lies inside.
    pub fn gather(&self, x: &Term, indices: &Term, sizes: Vec<Dim>) -> Result<Term> {
        let mut plan = self.plan(x, indices, |_, _| Ok(sizes))?;
        for (axis, size) in plan.addressing.window.iter_mut().enumerate() {
            *size = if plan.kept.contains(&axis) { *size } else { Dim::ONE };
        }
        let dims = plan.dims()?;
        let windows = if x.is_opaque() || indices.is_opaque() {
            Term::unknown(x.dtype(), Shape::new(dims))
        } else if dims.contains(&Dim::new(0)) {
            x.literal(0.0).broadcast_to(&dims)?
        } else {
            plan.addressing.read(x)?.reshape(&dims)?
        };
        windows.transpose_to(&plan.order)
    }

    /// Combines a window of `updates` into `xs` at each start. What falls outside is skipped.
    pub fn scatter(
        &self,
        xs: &[Term],
        indices: &Term,
        updates: &[Term],
        change: Change,
    ) -> Result<Vec<Term>> {
        let plan = self.plan(&xs[0], indices, |kept, order| {
            let ordered = updates[0].transpose(order)?;
            let mut window = vec![Dim::ONE; xs[0].rank()?];
            for (&axis, &size) in kept.iter().rev().zip(ordered.dims()?.iter().rev()) {
                window[axis] = size;
            }
            Ok(window)
        })?;
        let addressing = &plan.addressing;
        let shape = Shape::new(plan.dims()?);
        let full = [addressing.places()?, &addressing.window].concat();
        let updates = updates
            .iter()
            .map(|update| update.transpose(&plan.order)?.with_shape(&shape)?.reshape(&full));
        let updates = updates.collect::<Result<Vec<_>>>()?;
        if xs.iter().chain(&updates).chain([indices]).any(Term::is_opaque) {
            return Ok(xs
                .iter()
                .map(|x| Term::unknown(x.dtype(), xs[0].shape().clone()))
                .collect());
        }
        addressing.write(xs, &updates, change)
    }

    /// `window` gives the sizes along `kept` or along all axes, from `kept` and `order`.
    fn plan(
        &self,
        x: &Term,
        indices: &Term,
        window: impl FnOnce(&[usize], &[usize]) -> Result<Vec<Dim>>,
    ) -> Result<Plan> {
        ensure!(indices.dtype().is_integer(), "indices must be integers, not {}", indices.dtype());
        let rank = x.rank()?;
        let index_axis = distinct_axes(&[self.index_axis], indices.rank()? + 1)?[0];
        let starts =
            if index_axis == indices.rank()? { indices.expand_dims(-1)? } else { indices.clone() };
        let places = starts.rank()? - 1;
        let starts = starts.move_axis(index_axis, places)?;
        let fits = starts.dims()?[places].unify(Dim::new(self.indexed.len())).is_ok();
        ensure!(fits, "each index must have {} elements", self.indexed.len());

        let [own_batch, index_batch] = self.batching;
        let with_batch = |axes: &[i64]| distinct_axes(&[axes, own_batch].concat(), rank);
        let absent = with_batch(self.dropped)?;
        let _ = with_batch(self.indexed)?;
        ensure!(
            [self.within, self.dropped, own_batch].iter().all(|axes| axes.is_sorted()),
            "lists of axes must be sorted"
        );
        ensure!(own_batch.len() == index_batch.len(), "the batching axes must come in pairs");
        let mut batching = Vec::new();
        for (own, theirs) in distinct_axes(own_batch, rank)?
            .into_iter()
            .zip(distinct_axes(index_batch, indices.rank()?)?)
        {
            ensure!(
                theirs != index_axis,
                "the axis of the index vectors cannot be a batching axis"
            );
            x.dims()?[own].unify(indices.dims()?[theirs])?;
            batching.push([own, theirs - usize::from(theirs > index_axis)]);
        }
        let kept: Vec<usize> = (0..rank).filter(|axis| !absent.contains(axis)).collect();
        ensure!(
            kept.len() == self.within.len(),
            "a window has {} axes, not {}",
            kept.len(),
            self.within.len()
        );
        let within = distinct_axes(self.within, places + kept.len())?;
        let order: Vec<usize> = (0..places + kept.len())
            .filter(|axis| !within.contains(axis))
            .chain(within.clone())
            .collect();

        let window = window(&kept, &order)?;
        ensure!(window.len() == rank, "a window needs {rank} sizes");
        for (axis, (length, size)) in window.iter().zip(x.dims()?).enumerate() {
            let limit = if absent.contains(&axis) { Some(1) } else { size.get() };
            ensure!(
                limit.is_none() || length.get() <= limit,
                "a window of size {length} is too large for axis {axis}"
            );
        }
        Ok(Plan {
            addressing: Addressing {
                starts,
                indexed: distinct_axes(self.indexed, rank)?,
                batching,
                window,
            },
            kept,
            order,
        })
    }
}

impl Plan {
    /// The sizes of the windows, in `order`.
    fn dims(&self) -> Result<Vec<Dim>> {
        let within = self.kept.iter().map(|&axis| self.addressing.window[axis]);
        Ok(self.addressing.places()?.iter().copied().chain(within).collect())
    }
}

impl Term {
    /// Puts `filler` before, after and between the elements of each axis. Negative amounts at the edges trim.
    pub fn pad_apart(&self, filler: &Term, [low, high, interior]: [&[i64]; 3]) -> Result<Term> {
        let mut x = self.with_rank(low.len())?;
        let filler = filler.with_rank(0)?;
        ensure!(
            high.len() == low.len() && interior.len() == low.len(),
            "each axis needs three amounts"
        );
        ensure!(
            interior.iter().all(|&gap| gap >= 0),
            "the sizes {interior:?} must not be negative"
        );
        for (axis, &gap) in interior.iter().enumerate() {
            x = x.dilate(axis, Dim::from_signed(gap).known()?, &filler)?;
        }
        let edges: Vec<_> = low.iter().zip(high).map(|(&low, &high)| [low, high]).collect();
        x.pad_or_trim(&edges, &filler)
    }
}
