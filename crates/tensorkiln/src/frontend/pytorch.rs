//! The `.pt2` files of `torch.export`.

use tensorkiln_aten::passes::*;
use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::transforms::CANONICALIZE;
use tensorkiln_ir::{Diagnostic, Dialect, Ir, Registry, passes};
use tensorkiln_nn::LOWER_SCANS;
use tensorkiln_passes::aten_to_tfl::LEGALIZE;

use super::shared::{import_error, lower_recurrent, with_options};
use super::{Backend, Frontend, FrontendPasses, Phase, Source};
use crate::{Error, Selection};

pub(super) struct ExportedProgram;

impl Frontend for ExportedProgram {
    fn description(&self) -> &'static str {
        "a .pt2 file of PyTorch"
    }

    fn recognizes(&self, source: &Source) -> Result<bool, Diagnostic> {
        tensorkiln_torch_import::is_program(source.bytes())
    }

    fn import(&self, source: &Source, _: &Registry, selection: &Selection) -> Result<Ir, Error> {
        tensorkiln_torch_import::read(source.bytes(), selection)
            .map_err(|errors| import_error(source, errors))
    }

    fn dialects(&self) -> Vec<&'static Dialect> {
        vec![&tensorkiln_aten::DIALECT]
    }

    fn passes(&self) -> Option<FrontendPasses> {
        Some(FrontendPasses { owns: |op| op.is_in(&tensorkiln_aten::DIALECT), passes })
    }

    fn notes(&self, _: &Source, ir: &Ir) -> Vec<String> {
        tensorkiln_torch_import::notes(ir)
    }
}

fn passes(phase: Phase, backend: Backend<'_>) -> Pipeline {
    match (phase, backend) {
        (Phase::Normalize, Backend::Tflite(settings)) => {
            lower_recurrent(&LOWER_RECURRENT, settings.rnn)
                .then(passes![LOWER_SCANS, DECLARE_SCALES])
        }
        (Phase::Normalize, _) => passes![LOWER_RECURRENT, LOWER_SCANS],
        (Phase::Resolve, Backend::Tflite(_)) => passes![DROP_ASSERTIONS]
            .then(with_options(&WIDEN_FLOATS, "keep-rounding"))
            .then(passes![CANONICALIZE, TO_NN]),
        (Phase::Resolve, Backend::Native) => passes![DROP_ASSERTIONS, WIDEN_FLOATS],
        (Phase::Resolve, Backend::Stablehlo) => passes![DROP_ASSERTIONS],
        (Phase::Legalize, Backend::Tflite(_)) => passes![LEGALIZE],
        _ => passes![],
    }
}
