//! Rotary embedding, and the parts from which a reader builds each kind of attention around `nn.attention`.
//! Queries, keys and values are `[batch, heads, positions, depth]`.

use tensorkiln_nn::Scores;

use super::prelude::*;

operators! { OPS, "onnx.", op, m, #[op(pure)];
    /// As in ONNX Runtime, `position_ids` may be a vector with the first position of each sequence, and without
    /// `num_heads` a head is as deep as the caches say.
    RotaryEmbedding(x: Wide, cos_cache: Num, sin_cache: Num, position_ids: Option<Plain>) {
        interleaved: bool = false, num_heads: i64 = 0, rotary_embedding_dim: i64 = 0,
    } = {
        let (heads, time) = match (x.rank()?, num_heads) {
            (4, _) => (x.clone(), 2),
            (_, 0) => (by_head(x, x.dim(-1)?.divide(2 * cos_cache.dim(-1)?.known()?)?.known()?)?, 1),
            _ => (by_head(x, positive(num_heads)?)?, 1),
        };
        let half = if rotary_embedding_dim > 0 { positive(rotary_embedding_dim)? / 2 } else { cos_cache.dim(-1)?.known()? };
        let positions = position_ids.as_ref().map(|ids| match ids.rank()? {
            2 => Ok(ids.clone()),
            _ => ids.flat()?.expand_dims(1)?.add(&Term::iota(ids.dtype(), heads.dim(time)?)?),
        }).transpose()?;
        let [cos, sin] = [cos_cache, sin_cache].map(|cache| {
            let cache = cache.slice_axis(cache.axis(-1)?, Span::at(0, half))?;
            positions.as_ref().map_or(Ok(cache.clone()), |at| cache.gather(at, 0, 0))?.with_rank(3)?.expand_dims(3 - time)
        });
        rotated(&heads, &cos?, &sin?, interleaved)?.reshape(x.dims()?)
    };
    /// `[batch, positions, heads * depth]` by heads.
    #[op(with = Role::Exact)] SplitHeads "split_heads"(x) { heads: i64 } = by_head(x, positive(heads)?)?.swapped(1, 2);
    /// The inverse of [`SplitHeads`].
    #[op(with = Role::Exact)] JoinHeads "join_heads"(x) = x.with_rank(4)?.swapped(1, 2)?.merged(2..4);
    /// `query · keyᵀ * scale`.
    #[op(with = Role::Layer)] AttentionScores "attention_scores"(query: Wide, key: Wide) { scale: Option<f64> } =
        Ok(Scores::of(query, key, None, scale, false)?.logits);
    /// `weights · value`.
    #[op(with = Role::Layer)] AttentionMix "attention_mix"(weights: Wide, value: Num) =
        weights.batch_product(&repeat_kv_heads(value, weights.dim(-3).ok())?, false);
    /// What is added to the scores. `mask` hides the keys beyond its end too. The query at `p`, counted from its
    /// sequence's `offset`, sees the keys from `p - left` to `p + right` that lie below the sequence's `length`.
    #[op(with = Role::ShapeQuery)] AttentionMask "attention_mask"(
        query, key, mask: Option<Plain>, offset: Option<Plain>, length: Option<Plain>
    ) { left: Option<i64>, right: Option<i64> } = {
        let [open, hidden] = [0.0, f64::NEG_INFINITY].map(|number| Term::from(Tensor::scalar(DType::F32, number)));
        let by_sequence = |each: &Option<Term>| each.as_ref().map(|each| each.convert(DType::I32)?.flat()?.spread(&[0], 4)).transpose();
        let keys = Term::iota(DType::I32, key.dim(-2)?)?;
        let ahead = keys.sub(&Term::positions(DType::I32, query.dim(-2)?, 0, 2)?.plus(&by_sequence(offset)?)?)?;
        let bound = |number: i64| index(number).to_narrow_index();
        let conditions = [
            left.map(|left| ahead.compare(Comparison::GreaterEqual, &bound(left)?.neg()?)),
            right.map(|right| ahead.compare(Comparison::LessEqual, &bound(right)?)),
            by_sequence(length)?.map(|length| keys.compare(Comparison::Less, &length)),
        ];
        let given = match mask {
            Some(mask) if mask.dtype() == DType::Bool => lengthened(m, &mask.select(&open, &hidden)?, key.dim(-2)?, &hidden)?,
            Some(mask) => lengthened(m, &mask.convert(DType::F32)?, key.dim(-2)?, &hidden)?,
            None => open,
        };
        let is_seen = conditions.into_iter().flatten().reduce(|all, next| all?.and(&next?)).transpose()?;
        is_seen.map_or(Ok(given.clone()), |is_seen| is_seen.select(&given, &hidden))
    };
    /// What is added to the scores for a `mask_index` of ONNX Runtime: the end of each sequence, those and then the
    /// starts, or a number for each key that is positive if it counts.
    #[op(with = Role::ShapeQuery)] PaddingMask "padding_mask"(key, mask_index) { filter_value: f64 } = {
        let counts = match mask_index.rank()? {
            1 => {
                let batch = key.dim(0)?;
                let keys = Term::iota(mask_index.dtype(), key.dim(-2)?)?;
                let bounds = m.resolved(&mask_index.reshape(&[Dim::UNKNOWN, batch])?)?;
                // A row of zeros stands in for starts that are left out.
                let bounds = bounds.pad(&[[0, 1], [0, 0]], &keys.integer(0))?;
                let row = |at: i64| bounds.gather(&index(at), 0, 0)?.spread(&[0], 4);
                keys.compare(Comparison::Less, &row(0)?)?.and(&keys.compare(Comparison::GreaterEqual, &row(1)?)?)?
            }
            2 => mask_index.is_above(0.0)?.spread(&[0, 3], 4)?,
            3 => mask_index.is_above(0.0)?.expand_dims(1)?,
            _ => return unsupported("a mask of four axes"),
        };
        let number = |number| Term::from(Tensor::scalar(DType::F32, number));
        counts.select(&number(0.0), &number(filter_value))
    };
    /// A cache of at least `total` positions: `past` up to each sequence's `offset`, then `new`, then zeros.
    #[op(with = Role::Exact)] UpdatedCache "updated_cache"(past, new, offset, total) = {
        let length = |x: &Term| x.dims_array::<4>().map(|dims| Term::of_size(DType::I32, dims[2]));
        let held = length(past)?;
        let added = length(new)?;
        let places = Term::iota(DType::I32, m.size(&scalar(total)?.convert(DType::I32)?.max(&held)?)?)?;
        let beyond = places.sub(&offset.convert(DType::I32)?.flat()?.expand_dims(1)?)?;
        let sources = beyond.is_below(0.0)?.select(&places, &beyond.min(&added)?.add(&held)?)?;
        let all = Term::concat(&[past.clone(), new.clone()], 2)?.pad(&[[0, 0], [0, 0], [0, 1], [0, 0]], &new.literal(0.0))?;
        m.resolved(&all)?.gather(&sources, 2, 1)
    };
    /// One step of linear attention, on `[batch, heads, depth]`. It gives the next state and the output.
    #[op(with = Role::Layer)] LinearAttentionStep "linear_attention_step"(state, query, key, value, decay: Option<Plain>, beta: Option<Plain>) = {
        let heads = state.dims_array::<4>()?[1];
        let row = |x: &Term, heads| repeat_kv_heads(&x.expand_dims(2)?, Some(heads));
        let key = row(key, heads)?;
        let state = state.times(&decay.as_ref().map(|decay| decay.exp()?.expand_dims(3)).transpose()?)?;
        let value = value.expand_dims(2)?;
        let update = match beta {
            Some(beta) => value.sub(&key.batch_product(&state, false)?)?.mul(&beta.expand_dims(3)?)?,
            None => value,
        };
        let state = state.add(&key.swapped(2, 3)?.mul(&update)?)?;
        let output = row(query, heads)?.batch_product(&repeat_kv_heads(&state, Some(query.dim(1)?))?, false)?;
        Ok([state, output.squeeze(&[2])?])
    };
}

fn by_head(x: &Term, heads: usize) -> Result<Term> {
    x.regrouped(2..3, &[Dim::new(heads), x.dims_array::<3>()?[2].divide(heads)?])
}

/// Rotates the first pairs of each head, which are neighbours if `is_interleaved`, and else lie in two halves.
fn rotated(heads: &Term, cos: &Term, sin: &Term, is_interleaved: bool) -> Result<Term> {
    let half = cos.dim(-1)?.known()?;
    let rest = heads.dim(-1)?.known()?.checked_sub(2 * half);
    let rest = rest.ok_or_else(|| Error::Invalid(format!("a head has no {half} pairs")))?;
    let part = |side: usize| match is_interleaved {
        true => heads
            .slice_axis(3, Span { begin: Some(side as i64), end: Some(2 * half as i64), step: 2 }),
        false => heads.slice_axis(3, Span::at(side * half, half)),
    };
    let first = part(0)?;
    let second = part(1)?;
    let turned = [first.mul(cos)?.sub(&second.mul(sin)?)?, first.mul(sin)?.add(&second.mul(cos)?)?];
    let mut parts =
        if is_interleaved { vec![Term::stack(&turned, 4)?.merged(3..5)?] } else { turned.to_vec() };
    parts.extend((rest > 0).then(|| heads.slice_axis(3, Span::at(2 * half, rest))).transpose()?);
    Term::concat(&parts, 3)?.with_shape(heads.shape())
}

/// `mask` with `filler` for the keys beyond its last axis.
fn lengthened(m: &Math, mask: &Term, keys: Dim, filler: &Term) -> Result<Term> {
    let last = mask.axis(-1)?;
    let mut amounts = vec![[index(0), index(0)]; last + 1];
    amounts[last][1] = Term::of_size(DType::I64, keys).sub(&mask.size(last)?)?;
    padded(m, mask, &amounts, PadMode::Constant, filler)
}
