//! Ops that make a tensor. Its type is that of their result.

use tensorkiln_ir::{Op, Value, ops};

use super::prelude::*;

operators! { OPS, "aten.", op, m, #[op(pure)];
    /// The default is zeros.
    Full "full"(size, fill_value: Option<Plain>) = filled(m, fill_value, &size.to_dims()?);
    /// The default is zeros.
    #[op(with = Role::ShapeQuery)] FullLike "full_like"(x, fill_value: Option<Plain>) = filled(m, fill_value, x.dims()?);
    Arange "arange"(start: Option<Plain>, end, step: Option<Plain>) = {
        let [start, step] = [(start, 0), (step, 1)].map(|(given, default)| given.clone().unwrap_or(index(default)));
        let is_whole = [&start, end, &step].iter().all(|bound| !bound.dtype().is_float());
        // Only numbers that are known ahead have the precision of Python's.
        let is_known = [&start, end, &step].iter().all(|bound| bound.tensor().is_ok());
        let exact = if is_whole { DType::I64 } else if is_known { DType::F64 } else { DType::F32 };
        arange(m, &start.convert(exact)?, &end.convert(exact)?, &step.convert(exact)?)
    };
    Linspace "linspace"(start, end, steps) = linspace(m, start, end, steps);
    Logspace "logspace"(start, end, steps) { base: Real = Real(10.0) } = {
        let exponents = linspace(m, start, end, steps)?;
        exponents.literal(base.0).binary(Binary::Pow, &exponents)
    };
    Eye "eye"(n, columns: Option<Plain>) = {
        let rows = Term::positions(DType::I32, m.size(n)?, 0, 2)?;
        rows.compare(Comparison::Equal, &Term::iota(DType::I32, m.size(columns.as_ref().unwrap_or(n))?)?)
    };
    /// With `alpha` and `beta` of a half, it is Hann's.
    HammingWindow "hamming_window"(window_length) {
        periodic: bool = true, alpha: Real = Real(0.54), beta: Real = Real(0.46)
    } = match m.size(window_length)?.known()? {
        1 => index(1).flat(),
        length => cosine_window(length, periodic, &[alpha.0, -beta.0]),
    };
    OneHot "one_hot"(x) { num_classes: i64 = -1 } = {
        let greatest = || m.size(&x.flat()?.reduce(Binary::Max, &[0], false)?.offset(1.0)?);
        let depth = if num_classes < 0 { greatest()? } else { Dim::from_signed(num_classes) };
        x.one_hot(depth, -1, &index(1), &index(0))
    };
}

fn filled(m: &Math, value: &Option<Term>, dims: &[Dim]) -> Result<Term> {
    value.clone().unwrap_or(index(0)).convert(m.result_dtype()?)?.expand(dims)
}

fn linspace(m: &Math, start: &Term, end: &Term, steps: &Term) -> Result<Term> {
    let is_known = [start, end, steps].iter().all(|number| number.tensor().is_ok());
    let dtype = if is_known { DType::F64 } else { DType::F32 };
    let bound = |bound: &Term| match m.result_dtype() {
        Ok(whole) if whole.is_integer() => bound.convert(whole)?.convert(dtype),
        _ => bound.convert(dtype),
    };
    let gaps = steps.convert(dtype)?.offset(-1.0)?.clamp(1.0, f64::INFINITY)?;
    let distances = Term::iota(dtype, m.size(steps)?)?.mul(&bound(end)?.sub(&bound(start)?)?)?;
    distances.div(&gaps)?.add(&bound(start)?)
}

pub(super) const RANDOM: OpList = ops![Rand, Randn];

/// Random numbers from 0 up to but excluding 1.
#[derive(Clone, Debug, Op)]
#[op(name = "aten.rand", removable, random)]
pub struct Rand {
    /// The shape of the result.
    pub size: Value,
}

/// Random numbers of mean 0 and variance 1.
#[derive(Clone, Debug, Op)]
#[op(name = "aten.randn", removable, random)]
pub struct Randn {
    /// The shape of the result.
    pub size: Value,
}
