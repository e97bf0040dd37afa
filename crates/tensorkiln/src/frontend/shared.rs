//! What the front ends of PyTorch and ONNX have in common.

use tensorkiln_ir::Diagnostics;
use tensorkiln_ir::pass::{Pass, Pipeline};

use super::Source;
use crate::{Error, Rnn};

/// Runs the dialect's `pass` that lowers recurrent layers. Cells stay whole if they are to be fused later.
pub(super) fn lower_recurrent(pass: &'static Pass, rnn: Rnn) -> Pipeline {
    with_options(pass, if rnn == Rnn::Fused { "keep-cells-whole" } else { "" })
}

/// A pipeline of `pass` alone, with `options` as `opt` takes them.
pub(super) fn with_options(pass: &'static Pass, options: &str) -> Pipeline {
    Pipeline::default().then_with(pass, options).expect("the pass has these options")
}

/// The error for what an importer found wrong with `source`. Several causes are listed under one heading.
pub(super) fn import_error(source: &Source, errors: Diagnostics) -> Error {
    match errors.as_slice() {
        [_] => Error::refused(source.path(), errors),
        _ => Error::Conversion { path: source.path().to_owned(), errors },
    }
}
