//! The steps of a conversion that are specific to StableHLO output.

use std::sync::Arc;

use tensorkiln_ir::Ir;
use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::text::{self, PrintOptions};
use tensorkiln_passes::frontends::Frontends;
use tensorkiln_passes::{pipelines, stages};

use crate::job::{Job, Provenance};
use crate::output::{Envelope, Files, Output};
use crate::quantization::QuantizeStage;
use crate::verify::Check;
use crate::{Error, Format, Summary};

impl Job<'_> {
    pub(crate) fn pipeline_to_stablehlo(
        &self,
        ir: &Ir,
        frontends: &Frontends,
        provenance: Provenance,
        quantize_stage: &Arc<QuantizeStage>,
    ) -> Result<Pipeline, Error> {
        if !self.options.channels_last.is_empty() {
            let problem = "`channels_last` applies only when a .tflite file is written";
            return Err(Error::unsuitable(self.path, problem, "leave it out"));
        }
        let quantization = quantize_stage.setting();
        let quantizes = quantization.is_asked;
        if quantizes && crate::quantization::has_quantized_tensors(ir) {
            return Err(Error::unsuitable(
                self.path,
                "it is quantized already",
                "start from the model in floats",
            ));
        }
        let is_foreign = |op| tensorkiln_passes::to_stablehlo::is_foreign(ir, op);
        let converting = match ir.walk(ir.root()).into_iter().any(is_foreign) {
            true => pipelines::to_stablehlo(frontends),
            false => {
                pipelines::to_plain_stablehlo(frontends, quantizes || provenance.has_new_shapes)
            }
        };
        let own = converting.stage(&stages::OPTIMIZE, [Pipeline::of(&self.options.passes)]);
        Ok(own.then(pipelines::quantizing_stablehlo(quantization).only_if(quantizes)))
    }

    pub(super) fn encode_stablehlo(
        &self,
        ir: &Ir,
        output: Output<'_>,
        check: Option<&dyn Check>,
        files: &mut Files,
    ) -> Result<Summary, Error> {
        let unconvertible = |errors| Error::Conversion { path: self.path.to_owned(), errors };
        ir.verify().map_err(unconvertible)?;
        if let Format::StablehloArtifact(version) = self.options.format {
            let artifact =
                tensorkiln_stablehlo::vhlo::encode(ir, version).map_err(unconvertible)?;
            let size = artifact.size();
            let verified =
                self.write(output, files, check, &Envelope::default(), size, |mut out| {
                    artifact.write(&mut out)
                })?;
            return Ok(Summary {
                verified,
                ..Summary::of_stablehlo(ir, size, Some(version.to_string()))
            });
        }
        let mut located = PrintOptions::default();
        located.locations = true;
        let text = text::print(ir, ir.root(), &located);
        let size = text.len() as u64;
        let verified = self.write(output, files, check, &Envelope::default(), size, |out| {
            out.write_all(text.as_bytes())
        })?;
        Ok(Summary { verified, ..Summary::of_stablehlo(ir, size, None) })
    }
}
