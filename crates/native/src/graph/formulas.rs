//! Expands the primitives that have no instruction into those that do.

use tensorkiln_ir::tensor::primitive::Primitive;
use tensorkiln_ir::tensor::{Binary, Comparison, DType, Dim, Result, Term, Unary};

/// What to compute in place of `primitive`, unless it is to be computed as it is.
pub(super) fn replacement(
    primitive: &Primitive,
    operands: &[Term],
    result: DType,
) -> Option<Result<Term>> {
    use Unary::*;
    let (x, dtype) = operands.first().map(|x| (x, x.dtype()))?;
    Some(match (primitive, operands) {
        // Code only moves complex numbers, as pairs of floats.
        (Primitive::Convert(_), _) if dtype.is_complex() != result.is_complex() => {
            convert_complex(x, result)
        }
        _ if dtype.is_complex() && !only_moves(primitive) => primitive.expand(operands),
        (Primitive::Unary(Erf | Erfc), _) if dtype == DType::F32 => return None,
        (Primitive::Unary(Logistic), _) => {
            x.neg().and_then(|negated| reciprocal(&negated.exp()?.offset(1.0)?))
        }
        (Primitive::Unary(Rsqrt), _) => x.unary(Sqrt).and_then(|root| reciprocal(&root)),
        (Primitive::Unary(Sign), _) => sign(x),
        (Primitive::Unary(Ceil | Floor | Round), _) if dtype.is_integer() => Ok(x.clone()),
        (
            Primitive::Unary(
                Abs | Acos | Asin | Atan | Ceil | Cos | Cosh | Exp | Floor | Log | Neg | Not,
            ),
            _,
        ) => return None,
        (Primitive::Unary(Round | RoundAway | Sin | Sinh | Sqrt | Tan | Tanh), _) => return None,
        (Primitive::Binary(Binary::FloorMod), [_, y]) => floor_mod(x, y),
        (Primitive::Binary(Binary::FloorDiv), [_, y]) if dtype.is_integer() => floor_div(x, y),
        (Primitive::Binary(Binary::Pow), [_, y]) => {
            match y.tensor().ok().and_then(|exponent| exponent.uniform_value()) {
                Some(exponent)
                    if [2.0, 3.0, 4.0].contains(&exponent)
                        && x.shape().broadcast(y.shape()).as_ref() == Ok(x.shape()) =>
                {
                    (1..exponent as u8).try_fold(x.clone(), |power, _| power.mul(x))
                }
                _ if dtype.is_integer() => integer_power(x, y),
                _ => return None,
            }
        }
        (Primitive::Ranking(ranking), _) => rank_by_counting(x, ranking.count)
            .transpose()
            .unwrap_or_else(|| primitive.expand(operands)),
        (
            Primitive::Unary(_)
            | Primitive::Binary(Binary::FloorDiv)
            | Primitive::ArgReduce(_)
            | Primitive::Cholesky(_)
            | Primitive::Substitution(_)
            | Primitive::Fourier(_)
            | Primitive::Nonzero(_),
            _,
        ) => primitive.expand(operands),
        _ => return None,
    })
}

fn only_moves(primitive: &Primitive) -> bool {
    use Primitive::*;
    matches!(
        primitive,
        Bitcast(_)
            | Broadcast(_)
            | Concat(_)
            | Convert(_)
            | Gather(_)
            | DynamicUpdateSlice(_)
            | Pad(_)
            | Reshape(_)
            | Slice(_)
            | Transpose(_)
    )
}

fn convert_complex(x: &Term, to: DType) -> Result<Term> {
    match to.complex_part() {
        Some(part) => x.convert(part).and_then(|real| real.with_imaginary(&real.literal(0.0))),
        None => x.parts()?[0].convert(to),
    }
}

fn reciprocal(x: &Term) -> Result<Term> {
    x.literal(1.0).div(x)
}

fn sign(x: &Term) -> Result<Term> {
    let rest = if x.dtype().is_unsigned() {
        x.clone()
    } else {
        x.is_below(0.0)?.select(&x.literal(-1.0), x)?
    };
    x.is_above(0.0)?.select(&x.literal(1.0), &rest)
}

/// Where rounding a quotient towards zero is not rounding it down.
fn truncates_up(rest: &Term, y: &Term) -> Result<Term> {
    rest.compare(Comparison::NotEqual, &rest.literal(0.0))?
        .and(&rest.is_below(0.0)?.xor(&y.is_below(0.0)?)?)
}

fn floor_mod(x: &Term, y: &Term) -> Result<Term> {
    let rest = x.binary(Binary::Rem, y)?;
    truncates_up(&rest, y)?.select(&rest.add(y)?, &rest)
}

fn floor_div(x: &Term, y: &Term) -> Result<Term> {
    x.div(y)?.sub(&truncates_up(&x.binary(Binary::Rem, y)?, y)?.convert(x.dtype())?)
}

/// Exponentiation by squaring, with a step for each bit of the exponent.
fn integer_power(x: &Term, y: &Term) -> Result<Term> {
    let mut power = x.integer(1);
    let mut square = x.clone();
    for bit in 0..x.dtype().bits() as i64 {
        let is_clear =
            y.binary(Binary::ShiftRight, &y.integer(bit))?.and(&y.integer(1))?.equals(0.0)?;
        power = is_clear.select(&power, &power.mul(&square)?)?;
        square = square.square()?;
    }
    Ok(power)
}

/// An element's rank is the number of those that come before it. For short rows that is much less code
/// than a sorting network, and no slower.
fn rank_by_counting(x: &Term, count: Dim) -> Result<Option<Term>> {
    const MAX_LENGTH: usize = 1024;
    let rank = x.rank()?;
    let length = x.dim(-1)?;
    if length.known()? > MAX_LENGTH || x.dtype() == DType::Bool {
        return Ok(None);
    }
    let positions = Term::iota(DType::I32, length)?;
    let own = x.expand_dims(-1)?;
    let other = x.expand_dims(-2)?;
    let is_earlier = positions.compare(Comparison::Less, &positions.expand_dims(-1)?)?;
    let is_number = |term: &Term| term.compare(Comparison::Equal, term);
    let beats = |a: &Term, b: &Term| {
        a.compare(Comparison::Greater, b)?.or(&is_number(a)?.and(&is_number(b)?.not()?)?)
    };
    let precedes = beats(&other, &own)?.or(&is_earlier.and(&beats(&own, &other)?.not()?)?)?;
    let ranks = precedes.convert(DType::I32)?.reduce(Binary::Add, &[rank], false)?;
    let is_wanted = ranks
        .expand_dims(-2)?
        .compare(Comparison::Equal, &Term::iota(DType::I32, count)?.expand_dims(-1)?)?;
    is_wanted
        .select(&positions, &positions.integer(0))?
        .reduce(Binary::Add, &[rank], false)
        .map(Some)
}
