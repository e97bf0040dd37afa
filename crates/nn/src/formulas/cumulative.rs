//! Running sums along an axis, and ranges.

use super::*;

/// The work of a sliding sum grows with the square of its length.
const MAX_SLID: usize = 2048;

/// Each element plus all before it along `axis`.
pub fn running_sum(x: &Term, axis: usize) -> Result<Term> {
    match x.dims()?[axis].get() {
        Some(length) if length > MAX_SLID => running_reduce(x, axis as i64, Term::add),
        _ => x.cumulative(Binary::Add, axis, false, false),
    }
}

/// The parallel scan of Hillis and Steele (1986): each round combines elements twice as far apart.
pub fn associative_scan<const N: usize>(
    mut xs: [Term; N],
    axis: usize,
    combine: impl Fn(&[Term; N], &[Term; N]) -> Result<[Term; N]>,
) -> Result<[Term; N]> {
    let length = xs[0].dims()?[axis].known()?;
    for distance in (0..usize::BITS).map(|bit| 1 << bit).take_while(|&distance| distance < length) {
        let part = |start, length| {
            let parts = xs.iter().map(|x| x.slice_axis(axis, Span::at(start, length)));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            Result::<_>::Ok(std::array::from_fn(|at| parts[at].clone()))
        };
        let done: [Term; N] = part(0, distance)?;
        let combined = combine(&part(0, length - distance)?, &part(distance, length - distance)?)?;
        for (x, parts) in xs.iter_mut().zip(done.into_iter().zip(combined)) {
            *x = Term::concat(&<[Term; 2]>::from(parts), axis as i64)?.computed();
        }
    }
    Ok(xs)
}

/// Each element combined with all before it along `dim`, by an associative `function`.
pub fn running_reduce(
    x: &Term,
    dim: i64,
    function: fn(&Term, &Term) -> Result<Term>,
) -> Result<Term> {
    let (vector, axis) = x.along(dim)?;
    let [scanned] =
        associative_scan([vector], axis, |[earlier], [later]| Ok([function(earlier, later)?]))?;
    scanned.ranked_like(x)
}

/// The numbers from the scalar `start` up to but excluding `end`, `step` apart.
pub fn arange(m: &Math, start: &Term, end: &Term, step: &Term) -> Result<Term> {
    let distance = if start.number() == Some(0.0) { end.clone() } else { end.sub(start)? };
    let count = match (start.dtype().is_float(), step.number()) {
        (_, Some(0.0)) => return Err(Error::Invalid("the step must not be 0".into())),
        (false, Some(1.0)) => distance,
        (false, Some(-1.0)) => distance.neg()?,
        (false, _) => distance.neg()?.binary(Binary::FloorDiv, step)?.neg()?,
        (true, _) => distance.div(step)?.unary(Unary::Ceil)?.convert(DType::I64)?,
    };
    let count = if count.number().is_some_and(|count| count < 0.0) { index(0) } else { count };
    let steps = Term::iota(start.dtype(), m.size(&count)?)?.times(&Some(step.clone()))?;
    if start.number() == Some(0.0) { Ok(steps) } else { steps.add(start) }
}
