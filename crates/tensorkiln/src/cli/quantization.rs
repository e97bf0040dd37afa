//! The flags of `tensorkiln convert` that are about quantizing.

use std::path::PathBuf;

use clap::Args;
use tensorkiln_ir::Diagnostic;

use super::choice;
use crate::{Calibration, IoType, Mode, PerTensor, Quantization};

#[derive(Args)]
#[command(next_help_heading = "Quantization")]
pub(super) struct QuantizationFlags {
    /// How to store and compute the layers
    #[arg(long, value_name = "MODE", value_parser = choice::<Mode>())]
    quantize: Option<Mode>,
    /// With weight-int4, how many weights of a dense layer or a table share a scale: 32, 64, 128, 256, or 0 for
    /// a whole channel [default: 32]
    #[arg(long, value_name = "N")]
    block_size: Option<usize>,
    /// Give the weights of these layers one scale, instead of one per channel
    #[arg(long, value_name = "LAYERS", value_parser = choice::<PerTensor>())]
    per_tensor: Option<PerTensor>,
    /// Samples of the inputs: an .npz file with an array per input, an .npy file, or a folder of either. A language
    /// model takes a text file
    #[arg(long, value_name = "PATH")]
    calibration: Option<PathBuf>,
    /// An output that is the next call's input, as a streaming model's state is; samples then need no such array
    #[arg(long, value_name = "OUTPUT=INPUT", value_parser = parse_feedback)]
    feedback: Vec<(String, String)>,
    /// The type of the inputs and outputs that are floats [default: float32]
    #[arg(long, value_name = "TYPE", value_parser = choice::<IoType>())]
    io_type: Option<IoType>,
    /// The same for the inputs alone
    #[arg(long, alias = "inference_input_type", value_name = "TYPE", ignore_case = true, value_parser = choice::<IoType>())]
    input_type: Option<IoType>,
    /// The same for the outputs alone
    #[arg(long, alias = "inference_output_type", value_name = "TYPE", ignore_case = true, value_parser = choice::<IoType>())]
    output_type: Option<IoType>,
    /// Leave no layer in floats, and raise those that need it to 16 bits; for NPUs and DSPs
    #[arg(long)]
    integer_only: bool,
    /// Make layers more precise until each output has this signal-to-noise ratio [default: 20 for int8];
    /// `off` raises none, and writes the model even if an output has under 10 dB
    #[arg(long, value_name = "DB", value_parser = Quantization::parse_snr, allow_negative_numbers = true)]
    min_snr: Option<f64>,
    /// Print the error of each layer, and write it as an HTML page if one is named
    #[arg(long, value_name = "PAGE")]
    report: Option<Option<PathBuf>>,
    /// Rules for single layers, in the JSON of ai-edge-quantizer; they come after --quantize
    #[arg(long, value_name = "FILE")]
    recipe: Option<PathBuf>,
    /// Write the rules that were used, with those for the layers that were raised
    #[arg(long, value_name = "FILE")]
    save_recipe: Option<PathBuf>,
    /// Ranges by tensor name or pattern, in JSON; they come before those of --calibration
    #[arg(long, value_name = "FILE")]
    statistics: Option<PathBuf>,
    /// Write the statistics that were used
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
