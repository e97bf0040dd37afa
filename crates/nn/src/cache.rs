//! The key-value cache of a decoder, and attention over it.
//!
//! A call handles some tokens at consecutive positions. Only the first of its `positions` says where, since a
//! runtime may pad the rest.

use tensorkiln_ir::formulas;
use tensorkiln_ir::tensor::{
    Binary, Comparison, DType, Dim, Result, Shape, Span, Tensor, Term, ensure,
};

/// The visible part starts and ends at multiples of this, so that a runtime seldom has to resize its tensors.
const GRANULE: i64 = 64;
/// What a mask adds to a score that does not count. Half precision holds it, with room for the score.
const MASKED: f64 = -45_000.0;

formulas! { OPS, "nn.", m;
    /// `cache` with `update` written along `axis`, from the first of `positions` on.
    CacheUpdate "cache_update"(cache, update, positions) { axis: i64 } = {
        let start = along(cache, axis, &first(positions)?, 0)?;
        cache.dynamic_update_slice(update, &start)
    };
    /// The part of a cache or a mask, along `axis`, outside which the tokens at `positions` attend to nothing. A
    /// `window` of 0 reaches back to the start.
    Visible "visible"(x, positions) { axis: i64, window: i64 } = {
        let [begin, size] = Visible::block(x, positions, axis, window)?;
        let mut dims = x.dims()?.to_vec();
        dims[x.axis(axis)?] = Dim::UNKNOWN;
        x.slice_block(&begin, &size)?.with_shape(&Shape::new(dims))
    };
    /// The additive `mask`, which also hides what lies `window` or more before each of `positions`.
    SlidingMask "sliding_mask"(mask, positions) { window: i64 } = sliding_mask(mask, positions, window);
    /// `softmax(query · keysᵀ * scale + mask) · values`, where each head of the cache serves a group of the query's.
    /// The query and the result are `[batch, position, head, depth]`, the keys `[batch, head, position, depth]`, and
    /// the values `[batch, head, depth, position]`.
    CacheAttention "cache_attention"(query, keys, values, mask) { scale: f64 } = {
        let logits = CacheAttention::logits(query, keys, mask, scale)?;
        CacheAttention::mix(&logits.softmax(-1)?, query, values)
    };
}

fn first(positions: &Term) -> Result<Term> {
    positions.with_rank(1)?.slice_axis(0, Span::at(0, 1))?.convert(DType::I32)
}

/// A vector with an element for each axis of `x`: `own` for `axis`, and `other` for the rest.
fn along(x: &Term, axis: i64, own: &Term, other: i64) -> Result<Term> {
    let axis = x.axis(axis)?;
    let others = |count| Term::from(Tensor::vector(DType::I32, vec![other; count]));
    let mut parts = vec![others(axis), own.clone(), others(x.rank()? - axis - 1)];
    parts.retain(|part| part.shape().element_count() != Some(0));
    Term::concat(&parts, 0)
}

impl Visible {
    /// The start and the size of the part, with -1 for a whole axis.
    pub fn block(x: &Term, positions: &Term, axis: i64, window: i64) -> Result<[Term; 2]> {
        let first = first(positions)?;
        let count = positions.dim(0)?.known()? as i64;
        let capacity = x.dim(axis)?.known()? as i64;
        ensure!((0..=capacity).contains(&window), "the window {window} does not fit the cache");
        let rounded_down = |offset: i64| {
            let granule = first.integer(GRANULE);
            first.add(&first.integer(offset))?.binary(Binary::FloorDiv, &granule)?.mul(&granule)
        };
        let end = rounded_down(count + GRANULE - 1)?.min(&first.integer(capacity))?;
        if window == 0 {
            let begin = Tensor::vector(DType::I32, vec![0_i64; x.rank()?]);
            return Ok([begin.into(), along(x, axis, &end, -1)?]);
        }
        let start = rounded_down(1 - window)?.max(&first.integer(0))?;
        Ok([along(x, axis, &start, 0)?, along(x, axis, &end.sub(&start)?, -1)?])
    }
}

fn sliding_mask(mask: &Term, positions: &Term, window: i64) -> Result<Term> {
    let [_, _, length, capacity] = mask.dims_array()?;
    let rows = positions.reshape(&[Dim::ONE, Dim::ONE, length, Dim::ONE])?;
    let columns = Term::iota(positions.dtype(), capacity)?;
    let is_behind = columns.compare(Comparison::LessEqual, &rows.sub(&rows.integer(window))?)?;
    is_behind.select(&mask.literal(MASKED), mask)
}

impl CacheAttention {
    /// All that precedes the softmax, which runs along the last axis. The heads of a group become rows of one
    /// matrix, so no key is copied for them.
    pub fn logits(query: &Term, keys: &Term, mask: &Term, scale: f64) -> Result<Term> {
        let [batch, length, heads, depth] = query.dims_array()?;
        let [_, groups, count, _] = keys.dims_array()?;
        let rows = Dim::product(&[heads.divide(groups.known()?)?, length]);
        let query = query.scale(scale)?.transpose(&[0, 2, 1, 3])?;
        let scores = query.reshape(&[batch, groups, rows, depth])?.batch_product(keys, true)?;
        let scores = match length {
            Dim::ONE => scores,
            _ => scores.reshape(&[batch, heads, length, count])?,
        };
        scores.add(mask)?.with_shape(scores.shape())
    }

    /// All that follows the softmax, which gave `weights`.
    pub fn mix(weights: &Term, query: &Term, values: &Term) -> Result<Term> {
        let [batch, length, heads, _] = query.dims_array()?;
        let [_, groups, depth, _] = values.dims_array()?;
        let rows = Dim::product(&[heads.divide(groups.known()?)?, length]);
        let weights = weights.reshape(&[batch, groups, rows, weights.dim(-1)?])?;
        let mixed = weights.batch_product(values, true)?;
        mixed.reshape(&[batch, heads, length, depth])?.transpose(&[0, 2, 1, 3])
    }
}
