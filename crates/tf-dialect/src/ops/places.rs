//! Ops with data-dependent indices: segment reductions, bin counts, searches, partitions and updates.

use tensorkiln_ir::tensor::{Binary, Comparison, Dim, SliceMasks, Span, Tensor};

use super::prelude::*;

pub(super) const LISTS: OpList = ops![DynamicStitch, TensorStridedSliceUpdate];

const POSITIONS: Output = Output::named("idx").of(Element::AttrOr("out_idx", DType::I32));

/// How many rows each id has, for each element of a row.
pub(super) fn segment_sizes(data: &Term, ids: &Term) -> Result<Term> {
    data.literal(1.0).broadcast_to(data.dims()?)?.sorted_segments(Binary::Add, ids)
}

fn extremes(function: Binary, data: &Term, ids: &Term) -> Result<Term> {
    let is_empty = segment_sizes(data, ids)?.equals(0.0)?;
    is_empty.select(&data.literal(0.0), &data.sorted_segments(function, ids)?)
}

fn roll(input: &Term, shifts: &Term, axes: &Term) -> Result<Term> {
    let axes = axes.ints()?;
    let shifts = shifts.reshape(&[Dim::new(axes.len())])?.unstack(0, axes.len())?;
    axes.into_iter().zip(shifts).try_fold(input.clone(), |x, (axis, shift)| {
        let axis = x.axis(axis)?;
        let size = x.dims()?[axis];
        if let (Ok(shift), Some(size)) = (shift.int(), size.get()) {
            let cut = size - shift.rem_euclid(size.max(1) as i64) as usize;
            let parts =
                [x.slice_axis(axis, Span::at(cut, size))?, x.slice_axis(axis, Span::at(0, cut))?];
            return Term::concat(&parts, axis as i64);
        }
        // An empty axis has no positions, but its size would still be a divisor.
        let period = Term::of_size(DType::I32, size).max(&Term::of_size(DType::I32, Dim::ONE))?;
        let mut shift = shift.convert(DType::I32)?;
        if shift.int().is_err() {
            shift = shift.binary(Binary::FloorMod, &period)?;
        }
        let sources = Term::iota(DType::I32, size)?.sub(&shift)?;
        x.gather(&sources.binary(Binary::FloorMod, &period)?, axis, 0)
    })
}

fn partition(data: &Term, partitions: &Term, count: usize) -> Result<Vec<Term>> {
    let part = |number| data.gather_nd(&partitions.equals(number as f64)?.nonzero()?);
    (0..count).map(part).collect()
}

fn difference(x: &Term, y: &Term, dtype: DType) -> Result<Vec<Term>> {
    let pairs = x.expand_dims(1)?.compare(Comparison::NotEqual, y)?;
    let kept = pairs.reduce(Binary::And, &[1], false)?.true_positions()?;
    Ok(vec![x.gather(&kept, 0, 0)?, kept.convert(dtype)?])
}

/// Counts in `size` bins, for each row if `values` is a matrix.
fn count_values(values: &Term, size: &Term, weights: &Term, is_binary: bool) -> Result<Term> {
    let is_unweighted = is_binary || weights.shape().element_count() == Some(0);
    let weights = if is_unweighted {
        weights.literal(1.0).broadcast_to(values.dims()?)?
    } else {
        weights.clone()
    };
    let mut bins = values.to_narrow_index()?;
    let size = size.to_dims()?;
    let [size] = size[..] else { return Err(Error::Invalid("the size must be one number".into())) };
    let leading = &values.dims()?[..values.rank()?.saturating_sub(1)];
    let inside = bins.compare(Comparison::Less, &Term::of_size(DType::I32, size))?;
    if let [rows] = *leading {
        bins = bins.add(
            &Term::positions(DType::I32, rows, 0, 2)?.mul(&Term::of_size(DType::I32, size))?,
        )?;
    }
    let bins = inside.select(&bins, &bins.integer(-1))?;
    let total = Dim::product(leading) * size;
    let sums = weights.segments(Binary::Add, &bins, &Term::of_size(DType::I32, total))?;
    let counts = sums.reshape(&[leading, &[size]].concat())?;
    if is_binary { counts.min(&counts.literal(1.0)) } else { Ok(counts) }
}

formulas! { OPS, "tf.", m;
    /// Replaces a block from a computed start, which is moved so that the block lies inside.
    XlaDynamicUpdateSlice(input, update, indices) = input.dynamic_update_slice(update, indices);
    /// A tensor that holds `default_value` except at the listed places.
    SparseToDense(sparse_indices, output_shape, sparse_values, default_value) =
        default_value.densify(sparse_indices, output_shape, sparse_values);
    /// The sum of the rows that have each id. A negative id drops its row.
    UnsortedSegmentSum(data, segment_ids, num_segments) = data.segments(Binary::Add, segment_ids, num_segments);
    /// The product of the rows that have each id.
    UnsortedSegmentProd(data, segment_ids, num_segments) = data.segments(Binary::Mul, segment_ids, num_segments);
    /// The maximum of the rows that have each id.
    UnsortedSegmentMax(data, segment_ids, num_segments) = data.segments(Binary::Max, segment_ids, num_segments);
    /// The minimum of the rows that have each id.
    UnsortedSegmentMin(data, segment_ids, num_segments) = data.segments(Binary::Min, segment_ids, num_segments);
    /// [`UnsortedSegmentSum`] up to the greatest id.
    SegmentSum(data, segment_ids) = data.sorted_segments(Binary::Add, segment_ids);
    /// [`UnsortedSegmentProd`] up to the greatest id.
    SegmentProd(data, segment_ids) = data.sorted_segments(Binary::Mul, segment_ids);
    /// The maximum for each id up to the greatest, or 0 if no row has it.
    SegmentMax(data, segment_ids) = extremes(Binary::Max, data, segment_ids);
    /// The minimum for each id up to the greatest, or 0 if no row has it.
    SegmentMin(data, segment_ids) = extremes(Binary::Min, data, segment_ids);
    /// The mean for each id up to the greatest, or 0 if no row has it.
    SegmentMean(data, segment_ids) = {
        let counts = segment_sizes(data, segment_ids)?.max(&data.literal(1.0))?;
        data.sorted_segments(Binary::Add, segment_ids)?.div(&counts)
    };
    /// How often each number below `size` occurs, or the sum of its weights if there are any.
    Bincount(arr, size, weights) = count_values(&arr.flat()?, size, &weights.flat()?, false);
    /// [`Bincount`] of a vector, or of each row of a matrix.
    DenseBincount(input, size, weights) { #[op(default)] binary_output: bool } =
        count_values(input, size, weights, binary_output);
    /// How many values fall into each of some equal bins. The outer ones take all that lies beyond.
    #[op(with = Outputs(&[Output::only(Element::AttrOr("dtype", DType::I32))]))]
    HistogramFixedWidth(values, value_range, nbins) = {
        let bins = values.flat()?.equal_bins(value_range, nbins)?;
        let ones = bins.integer(1).broadcast_to(bins.dims()?)?;
        ones.segments(Binary::Add, &bins, nbins)?.convert(m.result_dtype()?)
    };
    /// The position along each axis, as rows, of offsets into a tensor of sizes `dims`.
    UnravelIndex(indices, dims) = {
        let mut rest = indices.clone();
        let mut rows = Vec::new();
        for size in dims.unstack(0, dims.dims_array::<1>()?[0].known()?)?.iter().rev() {
            rows.insert(0, rest.binary(Binary::FloorMod, size)?);
            rest = rest.binary(Binary::FloorDiv, size)?;
        }
        Term::stack(&rows, 0)
    };
    /// Shifts along axes. What leaves at one end enters at the other.
    Roll(input, shift, axis) = roll(input, shift, axis);
    /// Reverses the start of each sequence.
    ReverseSequence(input, seq_lengths) { seq_dim: i64, #[op(default)] batch_dim: i64 } =
        input.reverse_sequences(seq_lengths, seq_dim, batch_dim);
    /// The permutation that undoes `x`.
    InvertPermutation(x) = x.scatter(x, &Term::iota(x.dtype(), x.dims_array::<1>()?[0])?, None);
    /// The position of each element that is not zero, as a row.
    #[op(with = fixed!(I64))]
    Where(input) = input.nonzero();
    /// The distinct elements of a vector, and the position among those of each element.
    #[op(results = 2, with = Outputs(&[Output::named("y"), POSITIONS]))]
    Unique(x) = x.unique(m.result_dtype_at(1)?).map(Vec::from);
    /// The elements of `x` that are not in `y`, and their positions.
    #[op(results = 2, with = Outputs(&[Output::named("out"), POSITIONS]))]
    ListDiff(x, y) = difference(x, y, m.result_dtype_at(1)?);
    /// Result `i` has the slices for which `partitions` holds `i`.
    #[op(variadic_results, with = Outputs(&[Output::named("outputs").times("num_partitions")]))]
    DynamicPartition(data, partitions) = partition(data, partitions, m.result_count());
    /// How many elements of each sorted row are less than each value.
    #[op(with = SIZES)]
    LowerBound(sorted_inputs, values) = sorted_inputs.search_sorted(values, false)?.convert(m.result_dtype()?);
    /// How many elements of each sorted row are not greater than each value.
    #[op(with = SIZES)]
    UpperBound(sorted_inputs, values) = sorted_inputs.search_sorted(values, true)?.convert(m.result_dtype()?);
    /// How many of the boundaries each element reaches.
    #[op(with = fixed!(I32))]
    Bucketize(input) { boundaries: Vec<f32> } = input.bucketize(boundaries);
}

/// Puts slices at the positions that go with them. The first half of the operands are positions.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.DynamicStitch", pure, implements(Semantics))]
pub struct DynamicStitch {
    /// The positions of each group, and then the slices of each.
    pub indices_and_data: Vec<Value>,
}

impl Semantics for DynamicStitch {
    fn define(&self, m: &Math) -> Result<Terms> {
        let all = m.all(&self.indices_and_data);
        let mut places = Vec::new();
        let mut slices = Vec::new();
        for (indices, data) in all.iter().zip(&all[all.len() / 2..]).take(all.len() / 2) {
            let count = Dim::product(indices.dims()?);
            let row = data.dims()?.get(indices.rank()?..);
            places.push(indices.reshape(&[count])?);
            slices.push(data.reshape(&[&[count], row.unwrap_or_default()].concat())?);
        }
        let places = Term::concat(&places, 0)?;
        let slices = Term::concat(&slices, 0)?;
        // A gather keeps the known elements of a shape, as the gradients of reductions need.
        if let Some(order) = places.sizes().ok().filter(|order| order.len() <= Term::MAX_PARTIAL) {
            let rows = 0..order.iter().max().map_or(0, |last| last + 1);
            let last_for = |row| Some(order.iter().rposition(|&place| place == row)? as i64);
            if let Some(sources) = rows.map(last_for).collect() {
                return Ok(slices
                    .gather(&Tensor::vector(DType::I32, sources).into(), 0, 0)?
                    .into());
            }
        }
        let rows =
            places.reduce(Binary::Max, &[0], false)?.max(&places.integer(-1))?.offset(1.0)?;
        let zeros =
            slices.literal(0.0).broadcast_to(&[&rows.to_dims()?, &slices.dims()?[1..]].concat())?;
        Ok(zeros.scatter(&places, &slices, None)?.into())
    }
}

/// Replaces what [`StridedSlice`](super::StridedSlice) would read.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.TensorStridedSliceUpdate", pure, implements(Semantics))]
pub struct TensorStridedSliceUpdate {
    /// The input.
    pub input: Value,
    /// The first position along each axis.
    pub begin: Value,
    /// The position at which each entry stops.
    pub end: Value,
    /// The step along each axis.
    pub strides: Value,
    /// The slice's new contents.
    pub value: Value,
    /// Entries whose `begin` is ignored.
    #[op(default)]
    pub begin_mask: i64,
    /// Entries whose `end` is ignored.
    #[op(default)]
    pub end_mask: i64,
    /// The entry that stands for all axes that no other names.
    #[op(default)]
    pub ellipsis_mask: i64,
    /// Entries that insert an axis of size 1.
    #[op(default)]
    pub new_axis_mask: i64,
    /// Entries that pick one position and drop their axis.
    #[op(default)]
    pub shrink_axis_mask: i64,
}

impl Semantics for TensorStridedSliceUpdate {
    fn define(&self, m: &Math) -> Result<Terms> {
        let masks = SliceMasks {
            begin: self.begin_mask,
            end: self.end_mask,
            ellipsis: self.ellipsis_mask,
            new_axis: self.new_axis_mask,
            shrink_axis: self.shrink_axis_mask,
        };
        let x = &m[self.input];
        let subscripts = masks.decode(x.rank()?, &m[self.begin], &m[self.end], &m[self.strides])?;
        let count = Dim::product(x.dims()?);
        let places = Term::iota(DType::I32, count)?.reshape(x.dims()?)?.subscript(&subscripts)?;
        let updates = m[self.value].broadcast_to(places.dims()?)?;
        Ok(x.reshape(&[count])?
            .scatter_nd(&places.expand_dims(-1)?, &updates, None)?
            .reshape(x.dims()?)?
            .into())
    }
}
