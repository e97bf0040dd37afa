//! What MediaPipe asks of an input or an output, and the errors for one that does not fit.

use tensorkiln_ir::Diagnostic;
use tensorkiln_ir::tensor::{DType, Dim};

use crate::TensorSummary;
use crate::summary::describe;

pub(super) const OTHER_TASK: &str = "choose the `task` that the model is for";

/// Its sizes, or none if its rank is unknown.
pub(super) fn dims(port: &TensorSummary) -> &'static [Dim] {
    port.ty.shape().and_then(|shape| shape.dims().ok()).unwrap_or_default()
}

/// MediaPipe leaves an unknown batch at 1.
pub(super) fn is_single(dim: &Dim) -> bool {
    dim.get().is_none_or(|size| size == 1)
}

pub(super) fn known(input: &TensorSummary, dim: Dim) -> Result<usize, Diagnostic> {
    dim.get().ok_or_else(|| {
        wrong_type(input, "input", "known sizes").help("set them with `input_shapes`")
    })
}

pub(super) fn has_word(port: &TensorSummary, words: &[&str]) -> bool {
    let name = port.name.to_lowercase();
    words.iter().any(|word| name.contains(word))
}

pub(super) fn only<'a>(
    ports: &'a [TensorSummary],
    side: &str,
) -> Result<&'a TensorSummary, Diagnostic> {
    match ports {
        [only] => Ok(only),
        _ => Err(wrong_count(ports, side, "1")),
    }
}

pub(super) fn wrong_count(ports: &[TensorSummary], side: &str, wanted: &str) -> Diagnostic {
    let names = Vec::from_iter(ports.iter().map(|port| &port.name));
    Diagnostic::options(format!("it has the {side}s {names:?}, but this `task` takes {wanted}"))
        .help(format!("{OTHER_TASK}, or export it with such {side}s"))
}

pub(super) fn wrong_type(port: &TensorSummary, side: &str, wanted: &str) -> Diagnostic {
    let name = &port.name;
    let ty = describe(port.ty);
    Diagnostic::options(format!("the {side} '{name}' is {ty}, but MediaPipe needs {wanted}"))
}

pub(super) fn move_channels(port: &TensorSummary) -> String {
    format!("its channels come first, so pass `channels_last` {}", port.name)
}

pub(super) fn check_type(
    port: &TensorSummary,
    side: &str,
    types: &[DType],
    help: &str,
) -> Result<(), Diagnostic> {
    let stored = port.ty.stored().dtype();
    let names = Vec::from_iter(types.iter().map(|dtype| dtype.name())).join(" or ");
    if stored.is_none_or(|dtype| !types.contains(&dtype)) {
        let has_option = stored == Some(DType::I8)
            && types.contains(&DType::U8)
            && port.ty.quantization().is_some();
        let help = if has_option { format!("use `{side}_type` uint8") } else { help.to_owned() };
        return Err(wrong_type(port, side, &names).help(help));
    } else if side == "output" && port.ty.expressed().dtype() != Some(DType::F32) {
        return Err(wrong_type(port, side, "a scale for its integers").help(help));
    }
    Ok(())
}

/// MediaPipe dequantizes all outputs or none.
pub(super) fn check_score_types(outputs: &[TensorSummary]) -> Result<(), Diagnostic> {
    let Some(first) = outputs.first() else {
        return Err(wrong_count(outputs, "output", "at least 1"));
    };
    for output in outputs {
        check_type(output, "output", &[DType::F32, DType::U8], "let the model give it as floats")?;
        if output.ty.stored().dtype() != first.ty.stored().dtype() {
            return Err(wrong_type(output, "output", "one type for all outputs")
                .help("use `output_type` float32"));
        }
    }
    Ok(())
}
