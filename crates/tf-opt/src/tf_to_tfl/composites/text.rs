//! The ops of TF.Text that have kernels for LiteRT. A ragged tensor is its values, and then the
//! positions at which the rows of each outer axis start.

use tensorkiln_ir::Diagnostic;

use tfl::KernelOptions;

use super::*;

fn holds(ty: Type, dtype: DType) -> bool {
    ty.dtype() == Some(dtype)
}

fn rank(ty: Type) -> Option<usize> {
    ty.shape()?.rank()
}

fn is_ragged_text(types: &[Type]) -> bool {
    let is_part = |(at, &ty)| {
        rank(ty) == Some(1) && holds(ty, if at == 0 { DType::String } else { DType::I64 })
    };
    !types.is_empty() && types.iter().enumerate().all(is_part)
}

pub(super) fn text_op(composite: &mut Composite, name: &str, attrs: &Attrs) -> Fused {
    let inputs = composite.rw.types(&composite.arguments);
    require!(
        inputs.first().is_some_and(|&ty| holds(ty, DType::String)),
        "it must take strings first"
    );
    let options = match name {
        "tftext:WhitespaceTokenizer" => tokenizer(&inputs, composite.results),
        "tftext:Ngrams" => ngrams(&inputs, composite.results, attrs),
        "tftext:custom:SgnnProjection" => projection(&inputs, composite.results, attrs),
        _ => Err(Declined::because(format!("LiteRT has no kernel for {name}"))),
    }?;
    Ok(Some(composite.custom_op(name, options)))
}

fn tokenizer(inputs: &[Type], results: &[Type]) -> Result<KernelOptions, Declined> {
    require!(
        is_ragged_text(results) && results.len() <= 3 && rank(inputs[0]) == Some(results.len() - 1),
        "it must take at most two axes of strings, and give ragged tokens with one axis more"
    );
    Ok(KernelOptions::default())
}

fn ngrams(inputs: &[Type], results: &[Type], attrs: &Attrs) -> Result<KernelOptions, Declined> {
    let fits = match (inputs, results) {
        (&[input], &[result]) => {
            holds(result, DType::String)
                && rank(input).zip(rank(result)).is_none_or(|(one, other)| one == other)
        }
        _ => inputs.len() == results.len() && is_ragged_text(inputs) && is_ragged_text(results),
    };
    require!(fits, "it must give strings with the axes that it takes, ragged or not");
    options([
        entry::<i64>(attrs, "width")?,
        entry::<String>(attrs, "string_separator")?,
        entry::<i64>(attrs, "axis")?,
        entry::<String>(attrs, "reduction_type")?,
    ])
}

fn projection(inputs: &[Type], results: &[Type], attrs: &Attrs) -> Result<KernelOptions, Declined> {
    let seeds: Vec<i64> = attrs
        .get("hash_seed")
        .ok_or_else(|| Diagnostic::invalid("it needs integers as 'hash_seed'"))?;
    let has_seed_columns = |result: Term| {
        result.dtype().is_float()
            && matches!(result.dims(), Ok(&[_, width]) if width == Dim::new(seeds.len()))
    };
    require!(
        matches!((inputs, results), ([_, rows], [result])
            if rows.dtype().is_some_and(DType::is_integer) && result.term().is_ok_and(has_seed_columns)),
        "it must take strings and the starts of rows, and give a matrix of floats with a column per seed"
    );
    let seeds: Vec<i32> = seeds.iter().map(|&seed| seed as i32).collect();
    options([("hash_seed", seeds.into()), entry::<i64>(attrs, "buckets")?])
}
