//! Bins of equal width. TensorFlow finds them in `f64`, which a target may lack, and in `f32` a value
//! near an edge lands on the wrong side. So the quotient only names the nearest edge, and an exact
//! comparison picks the side.

use crate::{Comparison, DType, Result, Tensor, Term, Unary, ensure};

/// The most edges that are listed in a table.
const MAX_EDGES: usize = 1 << 12;

impl Term {
    /// The bin of each element as `i32`, among `count` equal ones between the two ends of `range`.
    /// The outer bins take all that lies beyond.
    pub fn equal_bins(&self, range: &Term, count: &Term) -> Result<Term> {
        ensure!(self.dtype().is_float(), "a histogram of integers is not supported");
        let ends = range.at_least_f32()?.unstack(0, 2)?;
        let low = &ends[0];
        let high = &ends[1];
        let x = self.at_least_f32()?.max(low)?.min(high)?;
        let bins = count.convert(x.dtype())?;
        let last = count.convert(DType::I32)?.offset(-1.0)?;
        if x.dtype() == DType::F64 {
            let width = high.div(&bins)?.sub(&low.div(&bins)?)?;
            return x.sub(low)?.div(&width)?.convert(DType::I32)?.min(&last);
        }
        let nearest = x.sub(low)?.div(&high.sub(low)?.div(&bins)?)?.unary(Unary::Round)?;
        let edge = nearest.convert(DType::I32)?.min(&last)?;
        let is_before = match edges(range, count) {
            Some(edges) => x.compare(Comparison::Less, &edges.gather(&edge, 0, 0)?)?,
            None => distance(&x, [low, high], &bins, &edge.convert(DType::F32)?)?.is_below(0.0)?,
        };
        // Once a model is quantized, a value can round to below the first edge.
        edge.sub(&is_before.convert(DType::I32)?)?.max(&edge.integer(0))
    }
}

/// The least `f32` in each bin, if the bins are known.
fn edges(range: &Term, count: &Term) -> Option<Term> {
    let [low, high] = range.tensor().ok()?.to_vec::<f64>()[..] else { return None };
    let count = usize::try_from(count.int().ok()?).ok().filter(|&count| count <= MAX_EDGES)?;
    let width = high / count as f64 - low / count as f64;
    let edge = |bin: usize| {
        // Near 0 many floats share one offset, so rounding the edge would not find the least.
        let mut before = (low as f32).next_down();
        let mut inside = high as f32;
        while before < before.midpoint(inside) && before.midpoint(inside) < inside {
            let middle = before.midpoint(inside);
            let is_inside = (f64::from(middle) - low) / width >= bin as f64;
            *(if is_inside { &mut inside } else { &mut before }) = middle;
        }
        if bin == 0 { low as f32 } else { inside }
    };
    Some(Tensor::vector(DType::F32, (0..count).map(edge).collect()).into())
}

/// `(x - low) · bins - (high - low) · edge`, from products that are exact for up to 4096 bins.
fn distance(x: &Term, [low, high]: [&Term; 2], bins: &Term, edge: &Term) -> Result<Term> {
    let offset = exact_difference(x, low)?;
    let span = exact_difference(high, low)?;
    let term = |at: usize| offset[at].mul(bins)?.sub(&span[at].mul(edge)?);
    term(0)?.add(&term(1)?)?.add(&term(2)?)
}

/// `x - y` as three terms. Veltkamp's splitting gives two of 12 bits each, and Knuth's two-sum gives
/// what the subtraction loses.
fn exact_difference(x: &Term, y: &Term) -> Result<[Term; 3]> {
    let rounded = x.sub(y)?;
    let raised = rounded.scale(4097.0)?;
    let head = raised.sub(&raised.sub(&rounded)?)?;
    let tail = rounded.sub(&head)?;
    let taken = x.sub(&rounded)?;
    let lost = x.sub(&rounded.add(&taken)?)?.add(&taken.sub(y)?)?;
    Ok([head, tail, lost])
}
