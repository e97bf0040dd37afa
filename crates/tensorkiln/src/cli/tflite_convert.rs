//! The flags of TensorFlow's `tflite_convert` that are not mere aliases of ours.

use std::iter::zip;
use std::path::PathBuf;

use clap::Args;
use clap::builder::BoolishValueParser;
use tensorkiln_ir::Diagnostic;
use tensorkiln_ir::tensor::Shape;

use super::selection::parse_sizes;
use super::{Failure, choice};
use crate::{IoType, Options, Range, TfliteConvertOptions};

const HEADING: &str = "As in tflite_convert";

#[derive(Args)]
#[command(next_help_heading = HEADING)]
#[group(multiple = false)]
pub(super) struct ModelFlags {
    /// The input, if it is a SavedModel; --output_file, --input_arrays and the like work too
    #[arg(long = "saved_model_dir", value_name = "FOLDER")]
    saved_model_dir: Option<PathBuf>,
    /// The input, if it is a GraphDef
    #[arg(long = "graph_def_file", value_name = "FILE")]
    graph_def_file: Option<PathBuf>,
    /// The input, if it is a .keras or .h5 file; only in the command of the Python package
    #[arg(long = "keras_model_file", value_name = "FILE")]
    keras_model_file: Option<PathBuf>,
}

impl ModelFlags {
    pub(super) fn path(self) -> Result<Option<PathBuf>, Failure> {
        match self.keras_model_file {
            None => Ok(self.saved_model_dir.or(self.graph_def_file)),
            Some(file) => Err(Failure::error(format_args!(
                "{}: only Keras can load this file. Install the Python package `tensorkiln` beside \
                 TensorFlow: its command takes this flag, and tensorkiln.convert(FILE) takes the file",
                file.display()
            ))),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = HEADING, rename_all = "snake_case")]
pub(super) struct TfliteConvertFlags {
    /// The shape of each of --input_arrays
    #[arg(long = "input_shapes", value_name = "1,8:1,4", value_delimiter = ':', value_parser = parse_sizes, allow_hyphen_values = true)]
    shapes: Vec<Shape>,
    /// Quantize to int8 if the model has scales or --calibration is given, and otherwise to dynamic-int8
    #[arg(long, alias = "quantize_weights", conflicts_with = "quantize")]
    post_training_quantize: bool,
    /// Quantize to float16
    #[arg(long, conflicts_with = "quantize")]
    quantize_to_float16: bool,
    /// With INT8 or UINT8, quantize to int8, and give the inputs and outputs this type
    #[arg(long, value_name = "TYPE", ignore_case = true, hide_possible_values = true, value_parser = choice::<IoType>())]
    inference_type: Option<IoType>,
    /// The zero point of each quantized input
    #[arg(
        long,
        value_name = "A,B",
        value_delimiter = ',',
        allow_hyphen_values = true,
        requires = "std_dev_values"
    )]
    mean_values: Vec<f32>,
    /// The reciprocal of the scale of each quantized input
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "mean_values")]
    std_dev_values: Vec<f32>,
    /// The minimum for tensors that have no range
    #[arg(long, value_name = "X", allow_negative_numbers = true, requires = "default_ranges_max")]
    default_ranges_min: Option<f32>,
    /// The maximum for tensors that have no range
    #[arg(long, value_name = "X", allow_negative_numbers = true, requires = "default_ranges_min")]
    default_ranges_max: Option<f32>,
    #[arg(long = "allow_custom_ops", hide = true, num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    custom_ops: Option<bool>,

    // With the values that are accepted, none of the rest changes the file.
    #[arg(long, hide = true, value_parser = ["TFLITE"], ignore_case = true)]
    output_format: Option<String>,
    #[arg(long, hide = true, value_delimiter = ',', value_parser = ["TFLITE_BUILTINS", "SELECT_TF_OPS"])]
    target_ops: Vec<String>,
    #[arg(long, hide = true, aliases = ["drop_control_dependency", "reorder_across_fake_quant"], action = clap::ArgAction::Count)]
    enable_v1_converter: u8,
    #[arg(long, hide = true, aliases = ["experimental_new_quantizer", "change_concat_input_ranges"])]
    #[arg(num_args = 0..=1, value_parser = BoolishValueParser::new())]
    experimental_new_converter: Vec<bool>,
}

impl TfliteConvertFlags {
    pub(super) fn apply(self, options: &mut Options) -> Result<(), Diagnostic> {
        let default_range = self.default_ranges_min.zip(self.default_ranges_max);
        let quantization = TfliteConvertOptions {
            post_training_quantize: self.post_training_quantize,
            quantize_to_float16: self.quantize_to_float16,
            inference_type: self.inference_type,
            mean_values: self.mean_values,
            std_dev_values: self.std_dev_values,
            default_range: default_range.map(|(low, high)| Range { low, high }),
        };
        quantization.apply(&mut options.quantization)?;
        options.allow_custom_ops |= self.custom_ops == Some(true);
        let selection = &mut options.selection;
        if !self.shapes.is_empty() && self.shapes.len() != selection.inputs.len() {
            let problem =
                "--input_shapes needs one shape for each of --input_arrays, with colons between";
            return Err(Diagnostic::options(problem));
        }
        selection.input_shapes.extend(zip(selection.inputs.clone(), self.shapes));
        Ok(())
    }
}
