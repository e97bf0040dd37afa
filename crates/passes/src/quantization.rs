//! Quantization as a pass.

use std::fmt::Debug;
use std::sync::Arc;

use tensorkiln_ir::Ir;
use tensorkiln_ir::pass::{Anchor, Pass, PassResult};
use tensorkiln_quantize::{Backend, Quantizer};

/// Sets up a [`Quantizer`] for the finished float program, whose inputs the samples must fit, and runs it.
pub trait Quantize: Debug + Send + Sync {
    /// Replaces `ir` with its quantized form, or leaves it.
    fn quantize(&self, ir: &mut Ir, backend: &'static dyn Backend) -> PassResult;
}

/// The [setting](Ir::setting) of the passes that quantize.
#[derive(Clone, Debug, Default)]
pub struct Quantization {
    /// What does the work. Without it, only the scales that the model declares count.
    pub quantizer: Option<Arc<dyn Quantize>>,
    /// Whether more than those is asked for, so that a quantized file is first brought back to floats.
    pub is_asked: bool,
}

/// Quantizes `tfl` ops for LiteRT's kernels, and for those of the targets.
#[cfg(feature = "to-tfl")]
pub(crate) static QUANTIZE_TFL: Pass = Pass::new(
    "tfl-quantize",
    Anchor::Module,
    "Give tfl ops the types that a recipe or the model's own scales ask for",
    |ir, module, _| {
        // Rounding would swallow the updates, which the outputs of a few calls do not show.
        let is_asked = ir.setting::<Quantization>().is_some_and(|setting| setting.is_asked);
        if let Some(update) =
            is_asked.then(|| crate::trained_variables::find_update(ir, module)).flatten()
        {
            let problem = "trains a variable, and a model that trains cannot be quantized";
            let way_out = "leave out `quantize`, or select the other signatures with `signatures`";
            return Err(tensorkiln_ir::Diagnostic::unsupported(problem)
                .help(way_out)
                .of(ir, update)
                .into());
        }
        run(ir, &crate::quantize_tfl::LiteRt)
    },
);

/// Quantizes the layers that `stablehlo-fuse-layers` gives.
#[cfg(feature = "quantize-stablehlo")]
pub(crate) static QUANTIZE_STABLEHLO: Pass = Pass::new(
    "stablehlo-quantize-layers",
    Anchor::Module,
    "Give fused layers the types that a recipe or the model's own scales ask for",
    |ir, _, _| run(ir, &crate::quantize_stablehlo::Stablehlo),
);

fn run(ir: &mut Ir, backend: &'static dyn Backend) -> PassResult {
    match ir.setting::<Quantization>().and_then(|setting| setting.quantizer.clone()) {
        Some(quantizer) => quantizer.quantize(ir, backend)?,
        None if Quantizer::has_declared_scales(ir) => {
            *ir = Quantizer::new(backend).run(ir)?.ir;
        }
        None => {}
    }
    Ok(())
}
