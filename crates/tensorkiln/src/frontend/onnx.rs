//! ONNX files.

use std::path::PathBuf;

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::transforms::{CANONICALIZE, RESOLVE};
use tensorkiln_ir::{Diagnostic, Dialect, Ir, Registry, passes};
use tensorkiln_nn::LOWER_SCANS;
use tensorkiln_onnx::passes::*;
use tensorkiln_passes::onnx_to_tfl::LEGALIZE;

use super::shared::{import_error, lower_recurrent, with_options};
use super::{Backend, Frontend, FrontendPasses, Phase, Source};
use crate::{Error, Selection};

pub(super) struct Onnx;

impl Frontend for Onnx {
    fn description(&self) -> &'static str {
        "an ONNX model"
    }

    fn recognizes(&self, source: &Source) -> Result<bool, Diagnostic> {
        Ok(source.is_onnx())
    }

    fn import(&self, source: &Source, _: &Registry, selection: &Selection) -> Result<Ir, Error> {
        tensorkiln_onnx_import::read(source.bytes(), source.path(), selection)
            .map_err(|errors| import_error(source, errors))
    }

    fn dialects(&self) -> Vec<&'static Dialect> {
        vec![&tensorkiln_onnx::DIALECT]
    }

    fn passes(&self) -> Option<FrontendPasses> {
        Some(FrontendPasses { owns: |op| op.is_in(&tensorkiln_onnx::DIALECT), passes })
    }

    fn files(&self, source: &Source) -> Vec<PathBuf> {
        [
            vec![source.path().to_owned()],
            tensorkiln_onnx_import::data_files(source.bytes(), source.path()),
        ]
        .concat()
    }
}

fn passes(phase: Phase, backend: Backend<'_>) -> Pipeline {
    match (phase, backend) {
        (Phase::Normalize, Backend::Tflite(settings)) => passes![REFUSE_FOREIGN_OPS]
            .only_if(!settings.allow_custom_ops)
            .then(passes![DECLARE_SCALES])
            .then(lower_recurrent(&LOWER_RECURRENT, settings.rnn))
            .then(passes![LOWER_SCANS]),
        (Phase::Normalize, _) => passes![REFUSE_FOREIGN_OPS, LOWER_RECURRENT, LOWER_SCANS],
        (Phase::Resolve, Backend::Tflite(_)) => with_options(&WIDEN_FLOATS, "keep-rounding")
            .then(passes![CANONICALIZE, FOLD_SIZES, RESOLVE, TO_NN]),
        (Phase::Resolve, Backend::Native) => passes![WIDEN_FLOATS],
        (Phase::Resolve, Backend::Stablehlo) => passes![FOLD_SIZES, RESOLVE],
        (Phase::Legalize, Backend::Tflite(_)) => passes![LEGALIZE],
        _ => passes![],
    }
}
