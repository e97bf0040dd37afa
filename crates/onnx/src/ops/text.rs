//! Counting n-grams of tokens.

use super::prelude::*;

/// Each length and distance of n-grams takes steps of its own.
const MAX_SEARCHES: i64 = 1024;

string_enum! {
    /// What is given for an n-gram: its count, its weight if it occurs, or their product.
    pub enum Weighting { Count = "TF", Presence = "IDF", Both = "TFIDF" }
}

operators! { OPS, "onnx.", op, m, #[op(pure, with = FLOATS)];
    /// Only for tokens that are integers.
    TfIdfVectorizer(x) {
        max_gram_length: i64, max_skip_count: i64, min_gram_length: i64, mode: Weighting, ngram_counts: Vec<i64>,
        ngram_indexes: Vec<i64>, pool_int64s: Vec<i64>, weights: Option<Vec<f64>>,
    } = {
        let rows = x.convert(DType::I64)?.regrouped(0..x.axis(-1)?, &[Dim::product(&x.dims()?[..x.axis(-1)?])])?;
        let searches = (ngram_counts.len() as i64).saturating_mul(max_skip_count.saturating_add(1));
        ensure!((1..=MAX_SEARCHES).contains(&searches), "it cannot search for so many kinds of n-gram");
        let mut counts = Vec::new();
        for (at, &start) in ngram_counts.iter().enumerate() {
            let end = ngram_counts.get(at + 1).map_or(pool_int64s.len(), |&end| end as usize);
            let pool = pool_int64s.get(start as usize..end).ok_or_else(|| Error::Invalid("the counts do not fit the pool".into()))?;
            let grams = Tensor::from_values(DType::I64, &[pool.len() / (at + 1), at + 1], pool.to_vec())?.into();
            let is_counted = (min_gram_length..=max_gram_length).contains(&(at as i64 + 1));
            let distances = if !is_counted { 0 } else if at == 0 { 1 } else { max_skip_count + 1 };
            counts.push(occurrences(m, &rows, &grams, distances)?);
        }
        let counts = Term::concat(&counts, 0)?;
        let places = Term::from(Tensor::vector(DType::I64, ngram_indexes.clone()));
        let width = Dim::new(positive(ngram_indexes.iter().max().map_or(0, |last| last.saturating_add(1)))?);
        let counts = counts.literal(0.0).broadcast_to(&[width, rows.dim(0)?])?.scatter(&places, &counts, Some(Binary::Add))?.swapped(0, 1)?;
        let weights = weights.filter(|_| mode != Weighting::Count).map(|weights| Tensor::vector(DType::F32, weights).into());
        let counts = if mode == Weighting::Presence { counts.min(&counts.literal(1.0))? } else { counts };
        counts.times(&weights)?.regrouped(0..1, &x.dims()?[..x.axis(-1)?])
    };
}

/// How often each of `grams` occurs in each of `rows`, with its tokens up to so many `distances` apart.
fn occurrences(m: &Math, rows: &Term, grams: &Term, distances: i64) -> Result<Term> {
    let [count, length] = grams.dims_array()?;
    let mut total =
        Term::from(Tensor::scalar(DType::F32, 0.0)).broadcast_to(&[count, rows.dim(0)?])?;
    for distance in 1..=distances {
        if (length.signed() - 1) * distance < rows.dim(1)?.known()? as i64 {
            let matches = windows(m, rows, 1, [length.signed(), 1, distance])?
                .compare(Comparison::Equal, &grams.spread(&[0, 3], 4)?)?;
            total = total.add(
                &matches.reduce(Binary::And, &[3], false)?.convert(DType::F32)?.sum(&[2], false)?,
            )?;
        }
    }
    Ok(total)
}
