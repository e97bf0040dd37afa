//! The flags of `tensorkiln convert` that are about quantizing.

use std::path::PathBuf;

use crate::{Calibration, IoType, Mode, PerTensor, Quantization};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};

use super::Failure;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ModeName {
    /// Weights in half precision
    Float16,
    /// Weights in 8 bits, and kernels that round their inputs as they run; only for .tflite
    DynamicInt8,
    /// Weights in 8 bits, and arithmetic in floats
    WeightInt8,
    /// Weights in 4 bits, with a scale per channel or per --block-size
    WeightInt4,
    /// Weights and activations in 8 bits; needs --calibration
    Int8,
    /// Weights in 8 bits and activations in 16; needs --calibration, and is only for .tflite
    Int16x8,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum IoTypeName {
    #[value(alias = "float")]
    Float32,
    Int8,
    #[value(alias = "quantized_uint8")]
    Uint8,
    Int16,
}

impl From<IoTypeName> for IoType {
    fn from(name: IoTypeName) -> Self {
        match name {
            IoTypeName::Float32 => Self::Float32,
            IoTypeName::Int8 => Self::Int8,
            IoTypeName::Uint8 => Self::Uint8,
            IoTypeName::Int16 => Self::Int16,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum PerTensorName {
    /// Dense layers
    Dense,
    /// All layers
    All,
}

#[derive(Args)]
#[command(next_help_heading = "Quantization")]
pub(super) struct QuantizationFlags {
    /// How to store and compute the layers
    #[arg(long, value_name = "MODE")]
    quantize: Option<ModeName>,
    /// With weight-int4, give each run of this many weights of a dense layer or a table its own scale
    #[arg(long, value_name = "N", value_parser = PossibleValuesParser::new(["32", "64", "128", "256"]).try_map(|it| it.parse::<usize>()))]
    block_size: Option<usize>,
    /// Give the weights of these layers one scale, instead of one per channel
    #[arg(long, value_name = "LAYERS")]
    per_tensor: Option<PerTensorName>,
    /// Samples of the inputs: an .npz file with an array per input, an .npy file, or a folder of either
    #[arg(long, value_name = "PATH")]
    calibration: Option<PathBuf>,
    /// The type of the inputs and outputs that are floats [default: float32]
    #[arg(long, value_name = "TYPE")]
    io_type: Option<IoTypeName>,
    /// The same for the inputs alone
    #[arg(long, alias = "inference_input_type", value_name = "TYPE", ignore_case = true)]
    input_type: Option<IoTypeName>,
    /// The same for the outputs alone
    #[arg(long, alias = "inference_output_type", value_name = "TYPE", ignore_case = true)]
    output_type: Option<IoTypeName>,
    /// Make the fewest layers more precise that give each output this signal-to-noise ratio; `off` writes
    /// the model even if an output has under 10 dB
    #[arg(long, value_name = "DB", value_parser = decibels, allow_negative_numbers = true)]
    min_snr: Option<f64>,
    /// Print the error of each layer, and write it as an HTML page if one is named
    #[arg(long, value_name = "PAGE", requires = "calibration")]
    report: Option<Option<PathBuf>>,
    /// Rules for single layers, in the JSON of ai-edge-quantizer; they come after --quantize
    #[arg(long, value_name = "FILE")]
    recipe: Option<PathBuf>,
    /// Write the rules that were used, with what --min-snr chose
    #[arg(long, value_name = "FILE")]
    save_recipe: Option<PathBuf>,
    /// Ranges by tensor name or pattern, in JSON; they come before those of --calibration
    #[arg(long, value_name = "FILE")]
    statistics: Option<PathBuf>,
    /// Write the statistics that were used
    #[arg(long, value_name = "FILE")]
    save_statistics: Option<PathBuf>,
}

fn decibels(text: &str) -> Result<f64, &'static str> {
    if text.trim().eq_ignore_ascii_case("off") {
        return Ok(f64::NEG_INFINITY);
    }
    let ratio = text.parse().ok().filter(|ratio: &f64| ratio.is_finite());
    ratio.ok_or("expected a number of decibels, such as 30, or off")
}

impl TryFrom<QuantizationFlags> for Quantization {
    type Error = Failure;

    fn try_from(flags: QuantizationFlags) -> Result<Self, Failure> {
        if flags.block_size.is_some() && flags.quantize != Some(ModeName::WeightInt4) {
            return Err(Failure::Usage("--block-size needs --quantize weight-int4".into()));
        }
        if flags.min_snr.is_some_and(f64::is_finite) && flags.calibration.is_none() {
            return Err(Failure::Usage("--min-snr needs --calibration".into()));
        }
        let mode = flags.quantize.map(|name| match name {
            ModeName::Float16 => Mode::Float16,
            ModeName::DynamicInt8 => Mode::DynamicInt8,
            ModeName::WeightInt8 => Mode::WeightInt8,
            ModeName::WeightInt4 => flags.block_size.map_or(Mode::WeightInt4, Mode::BlockwiseInt4),
            ModeName::Int8 => Mode::Int8,
            ModeName::Int16x8 => Mode::Int16x8,
        });
        Ok(Self {
            mode,
            per_tensor: flags.per_tensor.map(|name| match name {
                PerTensorName::Dense => PerTensor::DenseLayers,
                PerTensorName::All => PerTensor::AllLayers,
            }),
            recipe: flags.recipe,
            calibration: flags.calibration.map(Calibration::Files),
            statistics: flags.statistics,
            input_type: flags.input_type.or(flags.io_type).map(IoType::from),
            output_type: flags.output_type.or(flags.io_type).map(IoType::from),
            min_snr: flags.min_snr,
            report: flags.report.is_some(),
            save_report: flags.report.flatten(),
            save_recipe: flags.save_recipe,
            save_statistics: flags.save_statistics,
            ..Self::default()
        })
    }
}
