//! Gathers, scatters and table lookups, as TensorFlow and TFLite define them.

use super::arrange::argsort;
use crate::primitive::strings::Numbering;
use crate::{Binary, Comparison, DType, Dim, Padding, Result, Tensor, Term, Window, ensure};

impl Term {
    /// This tensor with its first `depth` axes merged, and the row in it that each vector along the
    /// last axis of `indices` names.
    fn addressed(&self, indices: &Term) -> Result<(Term, Term)> {
        let dims = self.dims()?;
        let last = indices.axis(-1)?;
        let depth = indices.dims()?[last].known()?;
        let indices = indices.to_index()?;
        ensure!(depth <= dims.len(), "cannot index {depth} axes of {}", self.shape());
        let mut parts = indices.unstack(-1, depth)?.into_iter();
        let none = || indices.integer(0).broadcast_to(&indices.dims()?[..last]);
        let mut rows = parts.next().map_or_else(none, Ok)?;
        for (part, &size) in parts.zip(dims.iter().skip(1)) {
            rows = rows.mul(&Term::of_size(rows.dtype(), size))?.add(&part)?;
        }
        Ok((self.reshape(&[&[Dim::product(&dims[..depth])], &dims[depth..]].concat())?, rows))
    }

    /// The slices whose leading positions the last axis of `indices` gives.
    pub fn gather_nd(&self, indices: &Term) -> Result<Term> {
        let (table, rows) = self.addressed(indices)?;
        table.gather(&rows, 0, 0)
    }

    /// Combines `updates` into the slices that [`gather_nd`](Self::gather_nd) would read, or
    /// without a function replaces those.
    pub fn scatter_nd(
        &self,
        indices: &Term,
        updates: &Term,
        function: Option<Binary>,
    ) -> Result<Term> {
        let (table, rows) = self.addressed(indices)?;
        table.scatter_rows(&rows, updates, function)?.reshape(self.dims()?)
    }

    /// Like [`scatter`](Self::scatter), for `rows` of any shape. A scalar updates every element.
    fn scatter_rows(&self, rows: &Term, updates: &Term, function: Option<Binary>) -> Result<Term> {
        let shape = [&[Dim::product(rows.dims()?)], &self.dims()?[1..]].concat();
        let updates = if updates.rank()? == 0 {
            updates.broadcast_to(&shape)
        } else {
            updates.reshape(&shape)
        };
        self.scatter(&rows.reshape(&shape[..1])?, &updates?, function)
    }

    /// Combines the rows that have each id below the scalar `count`. A negative id drops its row.
    pub fn segments(&self, function: Binary, ids: &Term, count: &Term) -> Result<Term> {
        let mut initial = Term::from(function.identity(self.dtype())?);
        // TensorFlow's and LiteRT's kernels start from the finite extremes.
        match self.dtype() {
            DType::F32 => initial = initial.clamp(f32::MIN.into(), f32::MAX.into())?,
            DType::F64 => initial = initial.clamp(f64::MIN, f64::MAX)?,
            _ => {}
        }
        let row = self.dims()?.get(ids.rank()?..).unwrap_or_default();
        let table =
            initial.broadcast_to(&[&count.reshape_unless_scalar()?.to_dims()?, row].concat())?;
        table.scatter_rows(&ids.max(&ids.integer(-1))?, self, Some(function))
    }

    /// The sum of the rows that have each id, up to the greatest.
    pub fn sorted_segments(&self, function: Binary, ids: &Term) -> Result<Term> {
        let last = ids.reduce(Binary::Max, &[0], false)?.max(&ids.integer(-1))?;
        self.segments(function, ids, &last.offset(1.0)?)
    }

    /// These elements where `condition` holds, and else those of `other`. Its axes are the first ones.
    pub fn select_rows(&self, condition: &Term, other: &Term) -> Result<Term> {
        let own = self.with_shape(other.shape())?;
        let mut dims = condition.dims()?.to_vec();
        dims.resize(own.rank()?.max(dims.len()), Dim::ONE);
        condition.reshape(&dims)?.select(&own, other)?.with_shape(own.shape())
    }

    /// A traced scalar would forget which size it is if it were reshaped.
    fn reshape_unless_scalar(&self) -> Result<Term> {
        if self.rank()? == 0 { Ok(self.clone()) } else { self.reshape(&[]) }
    }

    /// Each element combined with all before it along `axis`, or with all after it.
    pub fn cumulative(
        &self,
        function: Binary,
        axis: usize,
        exclusive: bool,
        reverse: bool,
    ) -> Result<Term> {
        let taps = match self.dim(axis as i64)?.get() {
            Some(0) => return Ok(self.clone()),
            Some(taps) => taps,
            None => return Ok(Term::unknown(self.dtype(), self.shape().clone())),
        };
        let far = taps as i64 - 1 + i64::from(exclusive);
        let near = -i64::from(exclusive);
        let padding =
            if reverse { Padding::Explicit(near, far) } else { Padding::Explicit(far, near) };
        self.slide(function, axis, taps, Window::new(1, 1, padding)?)
    }

    /// Reverses the first `lengths[i]` elements along `axis` at each position `i` of `batch_axis`.
    pub fn reverse_sequences(&self, lengths: &Term, axis: i64, batch_axis: i64) -> Result<Term> {
        let axis = self.axis(axis)?;
        let batch_axis = self.axis(batch_axis)?;
        ensure!(axis != batch_axis, "sequences and batch must lie along different axes");
        let others = (0..self.rank()?).filter(|other| ![axis, batch_axis].contains(other));
        let order: Vec<usize> = [batch_axis, axis].into_iter().chain(others).collect();
        let positions = Term::iota(DType::I32, self.dims()?[axis])?;
        let mirrored =
            lengths.convert(DType::I32)?.expand_dims(1)?.offset(-1.0)?.sub(&positions)?;
        let sources = mirrored.is_below(0.0)?.select(&positions, &mirrored)?;
        self.transpose(&order)?.gather(&sources, 1, 1)?.transpose_to(&order)
    }

    /// For each of `values`, how many elements along this tensor's last axis are less, or with
    /// `inclusive` not greater. That axis ascends, and the axes before it run in step.
    pub fn search_sorted(&self, values: &Term, inclusive: bool) -> Result<Term> {
        let last = self.axis(-1)?;
        let length = self.dims()?[last].known()?;
        let mut count = Term::of_size(DType::I32, Dim::new(0)).broadcast_to(values.dims()?)?;
        for bit in (0..usize::BITS - length.leading_zeros()).rev() {
            let further =
                count.add(&count.integer(1 << bit))?.min(&count.integer(length as i64))?;
            let element = self.gather(&further.offset(-1.0)?, last, last)?;
            let earlier = element.compare(Comparison::Less, values)?;
            let stay = &count;
            count = match inclusive {
                true => values.compare(Comparison::Less, &element)?.select(stay, &further),
                false => earlier.select(&further, stay),
            }?
            .computed();
        }
        Ok(count)
    }

    /// The value that each of these has in a table of known `keys`, or else the scalar `default`.
    pub fn look_up(&self, keys: &Term, values: &Term, default: &Term) -> Result<Term> {
        let Ok(known) = keys.tensor() else {
            return Ok(Term::unknown(values.dtype(), self.shape().clone()));
        };
        let mut numbering = Numbering::default();
        let keys = numbering.of(known).to_vec::<i64>();
        let count = known.len() as i64;
        let wanted = match self.tensor() {
            Ok(known) => numbering.of(known).into(),
            Err(_) if self.dtype() == DType::String => {
                return Ok(Term::unknown(values.dtype(), self.shape().clone()));
            }
            Err(_) => self.clone(),
        };
        let order = Vec::from_iter(argsort(&keys).into_iter().map(|at| at as i64));
        let sorted: Vec<i64> = order.iter().map(|&at| keys[at as usize]).collect();
        let ascending = Term::from(Tensor::vector(wanted.dtype(), sorted.clone()));
        let position = ascending.search_sorted(&wanted, false)?;
        // One more entry stands for every key that the table lacks.
        let nearest = Term::from(Tensor::vector(wanted.dtype(), [sorted, vec![0]].concat()))
            .gather(&position, 0, 0)?;
        let entry = nearest
            .compare(Comparison::Equal, &wanted)?
            .select(&position, &position.integer(count))?;
        let values = values.gather(&Tensor::vector(DType::I64, order).into(), 0, 0)?;
        Term::concat(&[values, default.reshape(&[Dim::ONE])?], 0)?.gather(&entry, 0, 0)
    }

    /// How many of the ascending `boundaries` each element reaches, as `i32`.
    pub fn bucketize(&self, boundaries: Vec<f32>) -> Result<Term> {
        let dtype = if self.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        Term::from(Tensor::vector(dtype, boundaries)).search_sorted(&self.convert(dtype)?, true)
    }

    /// A tensor of the shape `sizes` that holds `values` at `indices`, and elsewhere this scalar.
    pub fn densify(&self, indices: &Term, sizes: &Term, values: &Term) -> Result<Term> {
        let indices = if indices.rank()? < 2 { indices.expand_dims(-1)? } else { indices.clone() };
        self.reshape(&[])?.broadcast_to(&sizes.to_dims()?)?.scatter_nd(&indices, values, None)
    }

    /// The shape that tensors broadcast to, whose shapes are this vector and `other`.
    pub fn broadcast_sizes(&self, other: &Term) -> Result<Term> {
        let lengths = [self.dims_array::<1>()?[0].known()?, other.dims_array::<1>()?[0].known()?];
        let raised = |sizes: &Term, length| {
            sizes.pad(&[[lengths[0].max(lengths[1]) - length, 0]], &sizes.integer(1))
        };
        let ours = raised(self, lengths[0])?;
        ours.equals(1.0)?.select(&raised(other, lengths[1])?, &ours)
    }
}
