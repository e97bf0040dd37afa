//! Adding, removing, splitting and repeating axes.

use crate::shape::resolve_axis;
use crate::{Dim, Error, Result, Shape, Span, Term, ensure};

/// Whether mirror padding repeats the border.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mirror {
    /// `abc` becomes `cb abc ba`.
    Reflect,
    /// `abc` becomes `ba abc cb`.
    Symmetric,
}

impl Term {
    /// Reshapes to the sizes in the vector `shape`, in which -1 stands for whatever is left.
    pub fn reshape_by(&self, shape: &Term) -> Result<Term> {
        let sizes = shape.partial_ints()?;
        let negative: Vec<_> = sizes.iter().flatten().filter(|&&size| size < 0).collect();
        ensure!(
            matches!(negative[..], [] | [-1]),
            "a shape may have one -1 and no other negative size"
        );
        let plain = || sizes.iter().map(|size| Dim::from_signed(size.unwrap_or(-1))).collect();
        self.reshape(&shape.to_dims().unwrap_or_else(|_| plain()))
    }

    /// Transposes by the permutation in the vector `permutation`.
    pub fn transpose_by(&self, permutation: &Term) -> Result<Term> {
        let axes = permutation.ints()?;
        self.transpose(
            &axes.iter().map(|&axis| resolve_axis(axis, axes.len())).collect::<Result<Vec<_>>>()?,
        )
    }

    /// Inserts an axis of size 1, whose position counts from the result's end when negative.
    pub fn expand_dims(&self, axis: i64) -> Result<Term> {
        let mut dims = self.dims()?.to_vec();
        dims.insert(resolve_axis(axis, dims.len() + 1)?, Dim::ONE);
        self.reshape(&dims)
    }

    /// Removes the given axes, which have size 1, or every such axis if none is given.
    pub fn squeeze(&self, axes: &[i64]) -> Result<Term> {
        let dims = self.dims()?;
        let axes = self.axes(axes)?;
        if axes.is_empty() && self.shape().sizes().is_none() {
            return Err(Error::Unknown("which axes have size 1"));
        }
        for &axis in &axes {
            ensure!(
                dims[axis].unify(Dim::ONE).is_ok(),
                "cannot squeeze axis {axis} of {}",
                self.shape()
            );
        }
        let goes = |axis: usize| {
            if axes.is_empty() { dims[axis] == Dim::ONE } else { axes.contains(&axis) }
        };
        self.reshape(
            &(0..dims.len()).filter(|&axis| !goes(axis)).map(|axis| dims[axis]).collect::<Vec<_>>(),
        )
    }

    /// Joins tensors of one shape along a new axis.
    pub fn stack(parts: &[Term], axis: i64) -> Result<Term> {
        Term::concat(
            &parts.iter().map(|part| part.expand_dims(axis)).collect::<Result<Vec<_>>>()?,
            axis,
        )
    }

    /// Splits an axis of size `count` into that many tensors, which do not have it.
    pub fn unstack(&self, axis: i64, count: usize) -> Result<Vec<Term>> {
        self.split(axis, &vec![1; count])?.iter().map(|part| part.squeeze(&[axis])).collect()
    }

    /// The two tensors along the last axis, which has size 2.
    pub(super) fn unstack_pair(&self) -> Result<[Term; 2]> {
        let pair = self.unstack(-1, 2)?;
        Ok([pair[0].clone(), pair[1].clone()])
    }

    /// Cuts an axis into `count` equal parts.
    pub fn split_evenly(&self, axis: i64, count: usize) -> Result<Vec<Term>> {
        match self.dim(axis)?.divide(count)?.get() {
            Some(length) => self.split(axis, &vec![length as i64; count]),
            None => Ok(vec![Term::unknown(self.dtype(), self.shape().clone()); count]),
        }
    }

    /// Cuts an axis into parts of the given lengths, of which one may be -1 for the rest.
    pub fn split(&self, axis: i64, lengths: &[i64]) -> Result<Vec<Term>> {
        let axis = self.axis(axis)?;
        let dims = self.dims()?;
        let fixed = lengths
            .iter()
            .filter(|&&length| length >= 0)
            .fold(0_i64, |sum, &length| sum.saturating_add(length));
        let fits = match lengths.iter().filter(|&&length| length < 0).collect::<Vec<_>>()[..] {
            [] => dims[axis].unify(Dim::from_signed(fixed)).is_ok(),
            [-1] => dims[axis].get().is_none_or(|size| size as i64 >= fixed),
            _ => false,
        };
        ensure!(fits, "cannot split an axis of size {} into {lengths:?}", dims[axis]);
        let rest = dims[axis].map(|size| size - fixed as usize);
        let mut start = 0;
        let part = |&length: &i64| {
            let length = if length < 0 { rest } else { Dim::from_signed(length) };
            if !dims[axis].is_known() {
                return Ok(self.unknown_with(axis, length));
            }
            start += length.known()?;
            self.slice_axis(axis, Span::at(start - length.known()?, length.known()?))
        };
        lengths.iter().map(part).collect()
    }

    fn unknown_with(&self, axis: usize, dim: Dim) -> Term {
        let dims = self.dims().unwrap_or_default().iter().enumerate();
        Term::unknown(
            self.dtype(),
            Shape::new(dims.map(|(index, &own)| if index == axis { dim } else { own })),
        )
    }

    /// Keeps a span of one axis, and all of the others.
    pub fn slice_axis(&self, axis: usize, span: Span) -> Result<Term> {
        let spans: Vec<Span> =
            (0..self.rank()?).map(|index| if index == axis { span } else { Span::ALL }).collect();
        self.slice(&spans)
    }

    /// Moves the axis `from` so that it becomes the axis `to`.
    pub fn move_axis(&self, from: usize, to: usize) -> Result<Term> {
        let mut order: Vec<usize> = (0..self.rank()?).filter(|&axis| axis != from).collect();
        ensure!(to <= order.len(), "axis {to} is out of range for {}", self.shape());
        order.insert(to, from);
        self.transpose(&order)
    }

    /// The inverse of [`transpose`](Self::transpose): axis `i` becomes the axis `places[i]`.
    pub fn transpose_to(&self, places: &[usize]) -> Result<Term> {
        let count = places.len();
        ensure!((0..count).all(|axis| places.contains(&axis)), "{places:?} is not a permutation");
        self.transpose(&argsort(places))
    }

    /// A tensor of `rank` axes, in which axis `i` is at `places[i]` and the others have size 1.
    pub fn spread(&self, places: &[usize], rank: usize) -> Result<Term> {
        let x = self.with_rank(places.len())?;
        let mut dims = vec![Dim::ONE; rank];
        for (axis, (&place, &dim)) in places.iter().zip(x.dims()?).enumerate() {
            let is_free = place < rank && !places[..axis].contains(&place);
            ensure!(is_free, "{places:?} are not distinct axes of a tensor of rank {rank}");
            dims[place] = dim;
        }
        x.transpose(&argsort(places))?.reshape(&dims)
    }

    /// Reverses the order along `axes`.
    pub fn reverse(&self, axes: &[usize]) -> Result<Term> {
        axes.iter().try_fold(self.clone(), |x, &axis| x.slice_axis(axis, Span::REVERSED))
    }

    /// Repeats the whole tensor `repeats[axis]` times along each axis.
    pub fn tile(&self, repeats: &[Dim]) -> Result<Term> {
        let x = self.with_rank(repeats.len())?;
        let axes = || repeats.iter().copied().zip(x.dims().unwrap_or_default().iter().copied());
        let spread = x.reshape(&axes().flat_map(|(_, dim)| [Dim::ONE, dim]).collect::<Vec<_>>())?;
        let repeated = spread
            .broadcast_to(&axes().flat_map(|(count, dim)| [count, dim]).collect::<Vec<_>>())?;
        repeated.reshape(&axes().map(|(count, dim)| count * dim).collect::<Vec<_>>())
    }

    /// Reads a matrix with one row of `[before, after]` per axis.
    pub fn to_paddings(&self) -> Result<Vec<[usize; 2]>> {
        let amounts = self.with_shape(&Shape::new([Dim::UNKNOWN, Dim::new(2)]))?.sizes()?;
        Ok(amounts.chunks_exact(2).map(|pair| [pair[0], pair[1]]).collect())
    }

    /// Pads by the amounts in the matrix `paddings`, which may be known only in part.
    pub fn pad_by(&self, paddings: &Term, filler: &Term) -> Result<Term> {
        if paddings.tensor().is_ok() {
            return self.pad(&paddings.to_paddings()?, filler);
        }
        let amounts = paddings.to_dims()?;
        let x = self.with_rank(amounts.len() / 2)?;
        let dims = x
            .dims()?
            .iter()
            .zip(amounts.chunks_exact(2))
            .map(|(&dim, pair)| dim + pair[0] + pair[1]);
        Ok(Term::unknown(self.dtype(), Shape::new(dims)))
    }

    /// Like [`pad`](Self::pad), but a negative amount removes elements.
    pub fn pad_or_trim(&self, amounts: &[[i64; 2]], filler: &Term) -> Result<Term> {
        let added: Vec<_> = amounts.iter().map(|pair| pair.map(|n| n.max(0) as usize)).collect();
        let padded = self.pad(&added, filler)?;
        let mut spans = Vec::new();
        for (&[before, after], dim) in amounts.iter().zip(padded.dims()?) {
            let [front, back] = [before, after].map(|amount| amount.saturating_neg().max(0));
            let fits = dim.get().is_none_or(|size| front.saturating_add(back) as usize <= size);
            ensure!(fits, "padding by {before} and {after} leaves a negative size");
            let begin = (front > 0).then_some(front);
            let end = (back > 0).then_some(-back);
            spans.push(Span { begin, end, step: 1 });
        }
        padded.slice(&spans)
    }

    /// Puts `gap` copies of the scalar `filler` between the neighbours along `axis`.
    pub fn dilate(&self, axis: usize, gap: usize, filler: &Term) -> Result<Term> {
        let mut dims = self.dims()?.to_vec();
        let axis = self.axis(axis as i64)?;
        if gap == 0 || dims[axis].get().is_some_and(|size| size < 2) {
            return Ok(self.clone());
        }
        let before = Dim::product(&dims[..=axis]);
        let after = Dim::product(&dims[axis + 1..]);
        dims[axis] = dims[axis] * Dim::new(gap.saturating_add(1));
        let rows = self.reshape(&[before, Dim::ONE, after])?;
        let spaced = rows.pad(&[[0, 0], [0, gap], [0, 0]], filler)?.reshape(&dims)?;
        spaced.slice_axis(axis, Span { end: Some(-Dim::new(gap).signed()), ..Span::ALL })
    }

    /// Pads each axis with a mirror image of its ends.
    pub fn mirror_pad(&self, amounts: &[[usize; 2]], mode: Mirror) -> Result<Term> {
        let skipped = usize::from(mode == Mirror::Reflect);
        let mut x = self.with_rank(amounts.len())?;
        for (axis, &[before, after]) in
            amounts.iter().enumerate().filter(|(_, amount)| **amount != [0, 0])
        {
            let dim = x.dims()?[axis];
            let fits = dim.get().is_none_or(|size| before.max(after) + skipped <= size);
            ensure!(
                fits,
                "an axis of size {dim} is too short to mirror {} elements",
                before.max(after)
            );
            let head = x.slice_axis(axis, Span::at(skipped, before))?.reverse(&[axis])?;
            let tail = x.reverse(&[axis])?.slice_axis(axis, Span::at(skipped, after))?;
            x = Term::concat(&[head, x, tail], axis as i64)?;
        }
        Ok(x)
    }
}

/// The positions of `keys` in ascending order of those. Equal keys keep their order.
pub(super) fn argsort<T: Ord>(keys: &[T]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..keys.len());
    order.sort_by_key(|&at| &keys[at]);
    order
}
