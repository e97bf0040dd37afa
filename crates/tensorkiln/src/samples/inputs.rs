//! Casts an array of samples to the type of an input, and splits it into single inputs.

use tensorkiln_ir::tensor::{self, DType, Dim, Span, Tensor, Term};
use tensorkiln_ir::{Diagnostic, Type};

use crate::summary::describe;

/// Zeros of type `ty`, with 1 for each unknown size.
pub(super) fn zeros(ty: Type) -> Result<Tensor, Diagnostic> {
    let term = ty.term()?;
    let sizes = Vec::from_iter(term.dims()?.iter().map(|dim| dim.get().unwrap_or(1)));
    Ok(term.literal(0.0).tensor()?.splat(&sizes)?)
}

/// Casts `array` to the element type of `ty`. Only floats may lose precision.
pub(super) fn converted(array: &Tensor, ty: Type) -> Result<Tensor, Diagnostic> {
    let given = array.dtype();
    let wanted = ty.dtype().unwrap_or(DType::String);
    let mismatch = || Diagnostic::invalid(format!("holds {given}, but must hold {}", ty.element()));
    if !given.is_real() && given != DType::Bool || !wanted.is_real() && wanted != DType::Bool {
        return if given == wanted { Ok(array.clone()) } else { Err(mismatch()) };
    }
    let cast = |x: &Tensor, dtype| {
        Ok::<_, tensor::Error>(Term::from(x.clone()).convert(dtype)?.tensor()?.computed())
    };
    let result = cast(array, wanted).map_err(|_| mismatch())?;
    if !wanted.is_float() {
        let is_exact = array.to_vec::<f64>() == result.to_vec::<f64>();
        return if is_exact {
            Ok(result)
        } else {
            Err(Diagnostic::invalid(format!("has numbers that {wanted} cannot hold")))
        };
    }
    match result.to_vec::<f32>().iter().position(|x| !x.is_finite()) {
        Some(at) => {
            let sample = at * array.sizes().first().unwrap_or(&1) / array.len();
            let problem = format!("has NaN or an infinity at index {sample} of its first axis");
            Err(Diagnostic::invalid(problem).help("expected finite numbers"))
        }
        None => Ok(result),
    }
}

/// `array` as one input, unless it only makes sense as several.
pub(crate) fn whole_or_split(array: &Tensor, ty: Type) -> Result<Vec<Tensor>, Diagnostic> {
    match ty.shape().is_some_and(|shape| shape.unify(&array.shape()).is_ok()) {
        true => Ok(vec![array.clone()]),
        false => split(array, ty),
    }
}

/// Splits `array` along its first axis into inputs of type `ty`.
pub(super) fn split(array: &Tensor, ty: Type) -> Result<Vec<Tensor>, Diagnostic> {
    let dims = ty.shape().and_then(|shape| shape.dims().ok()).unwrap_or_default();
    let sizes = array.sizes();
    let fits = |sizes: &[usize], dims: &[Dim]| {
        sizes.len() == dims.len()
            && sizes
                .iter()
                .zip(dims)
                .all(|(&size, dim)| dim.get().is_none_or(|fixed| fixed == size))
    };
    let batch = dims.first().map(|dim| dim.get().unwrap_or(1));
    let ones = vec![1; dims.len()];
    // How many rows make an input, and its sizes.
    let (rows, each) = match (sizes, batch) {
        ([0, ..], _) => {
            return Err(
                Diagnostic::invalid("has no samples").help("expected them along its first axis")
            );
        }
        ([_, each @ ..], _) if fits(each, dims) => (1, each.to_vec()),
        ([_, 1, each @ ..], _) if fits(each, dims) => (1, each.to_vec()),
        ([count, rest @ ..], Some(batch @ 1..)) if fits(rest, &dims[1..]) && *count >= batch => {
            (batch, [&[batch], rest].concat())
        }
        (_, Some(1)) if fits(sizes, &dims[1..]) => {
            (*sizes.first().unwrap_or(&1), [&[1], sizes].concat())
        }
        // Each number is an input of one element.
        ([] | [_], _) if fits(&ones, dims) => (1, ones),
        _ => {
            let rest: String = dims
                .iter()
                .skip(usize::from(batch == Some(1)))
                .map(|dim| format!(", {dim}"))
                .collect();
            let expected = format!("expected [samples{rest}], for an input of {}", describe(ty));
            return Err(Diagnostic::invalid(format!("has the shape {sizes:?}")).help(expected));
        }
    };
    let each: Vec<Dim> = each.into_iter().map(Dim::new).collect();
    let whole = Term::from(array.clone());
    let part = |at: usize| {
        let rows = if sizes.is_empty() {
            whole.clone()
        } else {
            whole.slice_axis(0, Span::at(at * rows, rows))?
        };
        rows.reshape(&each)?.tensor().cloned()
    };
    (0..sizes.first().unwrap_or(&1) / rows)
        .map(part)
        .collect::<tensor::Result<_>>()
        .map_err(Diagnostic::from)
}
