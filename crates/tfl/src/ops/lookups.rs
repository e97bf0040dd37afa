//! The ops of the first text models on devices: n-grams, their hashes, and lookups of those.

use tensorkiln_ir::tensor::{Binary, Bytes, Comparison, Dim, Error, Shape, Span, Tensor, Unary};

use super::listed::{listed, terms};
use super::prelude::*;
use crate::builtin::string_buffer;

/// The most n-grams of one sentence. Their number grows exponentially with their length.
const MAX_NGRAMS: usize = 1 << 20;

listed! { OPS;
    /// For some keys, the keys of a table and its rows, gives each key's row or zeros, and whether it has one.
    #[op(pure, implements(Semantics))]
    HashtableLookup "hashtable_lookup";
    /// Sums weighted rows of a table. The operands are the rows' ids, the position of each in a
    /// sparse tensor, that tensor's shape, the weights, and the table. The last axis is summed over.
    #[op(pure, implements(Semantics))]
    EmbeddingLookupSparse "embedding_lookup_sparse"
    EmbeddingLookupSparse [Slot::Choice("combiner", &["SUM", "MEAN", "SQRTN"])] {
        #[op(default)]
        combiner: String,
    };
    /// Locality-sensitive hashing. For a matrix of seeds, rows of features and perhaps their weights,
    /// each seed gives a bit: the sign of the weighted sum of the rows' hashes.
    #[op(pure, implements(Semantics))]
    LshProjection "lsh_projection" LshProjection [Slot::Choice("type", &["UNKNOWN", "SPARSE", "DENSE"])] {
        #[op(name = "type", default)]
        kind: String,
    };
    /// The n-grams of a sentence, between whose words a few may be skipped.
    #[op(pure, implements(Semantics))]
    SkipGram "skip_gram"
    SkipGram [Slot::Int("ngram_size"), Slot::Int("max_skip_size"), Slot::Bool("include_all_ngrams")] {
        #[op(default)]
        ngram_size: i32,
        #[op(default)]
        max_skip_size: i32,
        #[op(default)]
        include_all_ngrams: bool,
    };
}

impl Semantics for HashtableLookup {
    fn define(&self, m: &Math) -> Result<Terms> {
        let [wanted, keys, values] = terms(m, &self.inputs)?;
        ensure!(wanted.dtype() == I32 && keys.dtype() == I32, "its keys must be i32");
        let count = keys.dims_array::<1>()?[0].unify(values.dim(0)?)?;
        // One more row stands for every key that the table lacks.
        let missing = Term::of_size(I32, count);
        let rows = wanted.with_rank(1)?.look_up(keys, &Term::iota(I32, count)?, &missing)?;
        let blank = match values.dtype() {
            DType::String => Tensor::from_strings(&[], vec![Bytes::new()])?.into(),
            _ => values.literal(0.0),
        };
        let blank = blank.broadcast_to(&[&[Dim::ONE], &values.dims()?[1..]].concat())?;
        let found = Term::concat(&[values.clone(), blank], 0)?.gather(&rows, 0, 0)?;
        let hits = rows.compare(Comparison::Less, &missing)?;
        Ok(vec![found, hits.convert(U8)?].into())
    }
}

impl Semantics for EmbeddingLookupSparse {
    fn define(&self, m: &Math) -> Result<Terms> {
        let [ids, positions, shape, weights, table] = terms(m, &self.inputs)?;
        let mut buckets = shape.to_dims()?;
        ensure!(buckets.pop().is_some(), "the sparse tensor needs an axis");
        let positions = positions.with_rank(2)?.slice_axis(1, Span::at(0, buckets.len()))?;
        let total = |x: &Term| {
            let zeros = x.literal(0.0).broadcast_to(&[&buckets, &x.dims()?[1..]].concat())?;
            zeros.scatter_nd(&positions, x, Some(Binary::Add))
        };
        let rows = table.gather(&ids.with_rank(1)?, 0, 0)?;
        let weights =
            weights.with_shape(&Shape::new([rows.dim(0)?]))?.spread(&[0], rows.rank()?)?;
        let sums = total(&rows.mul(&weights)?)?;
        let divisors = match self.combiner.as_str() {
            "MEAN" => total(&weights)?,
            "SQRTN" => total(&weights.square()?)?.unary(Unary::Sqrt)?,
            _ => return Ok(sums.into()),
        };
        let is_empty = total(&weights.literal(1.0).broadcast_to(weights.dims()?)?)?.equals(0.0)?;
        Ok(sums.div(&is_empty.select(&sums.literal(1.0), &divisors)?)?.into())
    }
}

impl Semantics for LshProjection {
    fn define(&self, m: &Math) -> Result<Terms> {
        let (given, weights) = self.inputs.split_at(self.inputs.len().min(2));
        let [seeds, features] = terms(m, given)?;
        let weights = weights.first().and_then(|&weights| m.optional(weights));
        let [hashes, bits] = seeds.dims_array()?;
        let hashes = hashes.known()?;
        let bits = bits.known()?;
        ensure!(
            seeds.dtype() == F32 && (1..=32).contains(&bits),
            "a hash has 1 to 32 seeds of f32"
        );
        let length = match self.kind.as_str() {
            "SPARSE" => hashes,
            "DENSE" => hashes.saturating_mul(bits),
            _ => return Err(Error::Invalid("its type must be SPARSE or DENSE".into())),
        };
        if [seeds, features].into_iter().chain(weights).any(|x| x.tensor().is_err()) {
            return Ok(Term::unknown(I32, Shape::of(&[length])).into());
        }
        let count = features.dim(0)?.known()?;
        let stored = features.tensor()?;
        let bytes =
            stored.to_strings().map_or_else(|| stored.to_bytes(), |all| string_buffer(&all));
        ensure!(count > 0, "it needs at least one row of features");
        let weights = match weights {
            Some(weights) => weights.with_shape(&Shape::of(&[count]))?.tensor()?.to_vec(),
            None => vec![1.0_f64; count],
        };
        let width = bytes.len() / count;
        let sign = |seed: f32| {
            let weighted = weights.iter().enumerate().map(|(row, weight)| {
                let key = [&seed.to_le_bytes(), &bytes[row * width..][..width]].concat();
                weight * farmhash::fingerprint64(&key) as i64 as f64
            });
            i32::from(weighted.sum::<f64>() > 0.0)
        };
        let mut signs = Vec::from_iter(seeds.tensor()?.to_vec().into_iter().map(sign));
        if self.kind == "SPARSE" {
            // Each hash has a range of numbers to itself.
            let number = |(hash, signs): (i32, &[i32])| {
                let number = signs.iter().fold(0, |all, sign| all << 1 | sign);
                hash.wrapping_shl(bits as u32).wrapping_add(number)
            };
            signs = (0..).zip(signs.chunks(bits)).map(number).collect();
        }
        Ok(Term::from(Tensor::vector(I32, signs)).into())
    }
}

impl Semantics for SkipGram {
    fn define(&self, m: &Math) -> Result<Terms> {
        let [text] = terms(m, &self.inputs)?;
        ensure!(self.ngram_size > 0, "ngram_size must be positive");
        let Ok(known) = text.tensor() else {
            return Ok(Term::unknown(DType::String, Shape::of_rank(1)).into());
        };
        let sentence = known.to_strings().and_then(|strings| strings.into_iter().next());
        let sentence = sentence.ok_or_else(|| Error::Invalid("it needs a string".into()))?;
        let is_space = |byte: &u8| byte.is_ascii_whitespace() || *byte == 0x0B;
        let mut words = Vec::from_iter(sentence.split(is_space));
        // The kernel takes a space at the very start for a part of the first word. It drops
        // that word, unless it is the only one.
        match words[..] {
            [[], [_, ..] | []] => words = vec![&sentence],
            [[], _, _, ..] => drop(words.remove(1)),
            _ => {}
        }
        words.retain(|word| !word.is_empty());
        let size = self.ngram_size as usize;
        let mut ngrams = Vec::new();
        // Depth first, with the positions of the words so far. Longer n-grams come before their prefixes.
        let mut path = Vec::from_iter((words.len() >= size).then_some(0));
        let reach = self.max_skip_size.max(-1).saturating_add(1) as usize;
        let mut steps = 0;
        let mut is_new = true;
        while let Some(&last) = path.last() {
            steps += path.len();
            ensure!(
                steps < 64 * MAX_NGRAMS && ngrams.len() < MAX_NGRAMS,
                "it has too many n-grams"
            );
            if is_new && path.len() < size && last + 1 < words.len() && reach > 0 {
                path.push(last + 1);
                continue;
            }
            if self.include_all_ngrams || path.len() == size {
                ngrams.push(Vec::from_iter(path.iter().map(|&at| words[at])).join(&b' ').into());
            }
            path.pop();
            let is_near = path.last().is_none_or(|before| last - before < reach);
            is_new = is_near && last + 1 < words.len();
            path.extend(is_new.then_some(last + 1));
        }
        Ok(Term::from(Tensor::from_strings(&[ngrams.len()], ngrams)?).into())
    }
}
