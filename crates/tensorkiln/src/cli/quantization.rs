//! The flags of `tensorkiln convert` that are about quantizing.

use std::path::PathBuf;

use clap::Args;
use tensorkiln_ir::Diagnostic;

use super::choice;
use crate::{Calibration, IoType, Mode, PerTensor, Quantization};

#[derive(Args)]
#[command(next_help_heading = "Quantization")]
pub(super) struct QuantizationFlags {
    /// Apply post-training quantization. Without it, a model from quantization-aware training keeps its own scales
    #[arg(long, value_name = "MODE", value_parser = choice::<Mode>())]
    quantize: Option<Mode>,
    /// With weight-int4, the number of weights of a dense layer or an embedding that share a scale: 32, 64, 128, 256,
    /// or 0 for a whole channel [default: 32]
    #[arg(long, value_name = "N")]
    block_size: Option<usize>,
    /// Quantize the weights of these layers per tensor instead of per channel
    #[arg(long, value_name = "LAYERS", value_parser = choice::<PerTensor>())]
    per_tensor: Option<PerTensor>,
    /// The representative dataset: an .npz file with an array per input, an .npy file, or a folder of either. A
    /// language model takes a text file
    #[arg(long, value_name = "PATH")]
    calibration: Option<PathBuf>,
    /// For a streaming model, feed this output to this input of the next call during calibration; repeat it for
    /// several
    #[arg(long, value_name = "OUTPUT=INPUT", value_parser = parse_feedback)]
    feedback: Vec<(String, String)>,
    /// The type that the model's float inputs and outputs get [default: float32]
    #[arg(long, value_name = "TYPE", value_parser = choice::<IoType>())]
    io_type: Option<IoType>,
    /// Like --io-type, for the inputs only
    #[arg(long, alias = "inference_input_type", value_name = "TYPE", ignore_case = true, value_parser = choice::<IoType>())]
    input_type: Option<IoType>,
    /// Like --io-type, for the outputs only
    #[arg(long, alias = "inference_output_type", value_name = "TYPE", ignore_case = true, value_parser = choice::<IoType>())]
    output_type: Option<IoType>,
    /// Full integer quantization, for NPUs and DSPs: no layer stays in floats, and sensitive ones get 16 bits
    #[arg(long)]
    integer_only: bool,
    /// Mixed precision: give sensitive layers more bits until each output has this signal-to-noise ratio [default: 20
    /// for int8]. `off` changes no layer, and writes the model even if an output has under 10 dB
    #[arg(long, value_name = "DB", value_parser = Quantization::parse_snr, allow_negative_numbers = true)]
    min_snr: Option<f64>,
    /// Print the quantization error of each layer, and also write it to this HTML file if one is named
    #[arg(long, value_name = "PAGE")]
    report: Option<Option<PathBuf>>,
    /// A recipe with rules for single layers, in the JSON of ai-edge-quantizer; its rules override --quantize
    #[arg(long, value_name = "FILE")]
    recipe: Option<PathBuf>,
    /// Write the recipe that was used, including the choices of mixed precision
    #[arg(long, value_name = "FILE")]
    save_recipe: Option<PathBuf>,
    /// A JSON file of tensor ranges by name or pattern; they override those from --calibration
    #[arg(long, value_name = "FILE")]
    statistics: Option<PathBuf>,
    /// Write the calibration statistics, for reuse with --statistics
    #[arg(long, value_name = "FILE")]
    save_statistics: Option<PathBuf>,
}

fn parse_feedback(text: &str) -> Result<(String, String), Diagnostic> {
    let names = text
        .split_once('=')
        .map(|(output, input)| (output.trim().to_owned(), input.trim().to_owned()));
    names.ok_or_else(|| Diagnostic::options("expected OUTPUT=INPUT, such as next_state=state"))
}

impl TryFrom<QuantizationFlags> for Quantization {
    type Error = Diagnostic;

    fn try_from(flags: QuantizationFlags) -> Result<Self, Diagnostic> {
        let mut options = Self {
            mode: flags.quantize,
            per_tensor: flags.per_tensor,
            recipe: flags.recipe,
            calibration: flags.calibration.map(Calibration::Files),
            feedback: flags.feedback,
            statistics: flags.statistics,
            input_type: flags.input_type.or(flags.io_type),
            output_type: flags.output_type.or(flags.io_type),
            min_snr: flags.min_snr,
            integer_only: flags.integer_only,
            report: flags.report.is_some(),
            save_report: flags.report.flatten(),
            save_recipe: flags.save_recipe,
            save_statistics: flags.save_statistics,
            ..Self::default()
        };
        flags.block_size.into_iter().try_for_each(|size| options.set_block_size(size))?;
        Ok(options)
    }
}
