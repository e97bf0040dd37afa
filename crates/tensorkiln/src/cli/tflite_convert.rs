//! The flags of TensorFlow's `tflite_convert` that are more than another name for one of ours.

use std::iter::zip;
use std::path::PathBuf;

use clap::Args;
use clap::builder::BoolishValueParser;
use tensorkiln_ir::tensor::Shape;

use super::Failure;
use super::quantization::IoTypeName;
use super::selection::parse_sizes;
use crate::{IoType, Mode, Options, Quantization, Range};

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
    /// Quantize to int8 if the model has scales or there is --calibration, and else to dynamic-int8
    #[arg(long, alias = "quantize_weights", conflicts_with = "quantize")]
    post_training_quantize: bool,
    /// Quantize to float16
    #[arg(long, conflicts_with = "quantize")]
    quantize_to_float16: bool,
    /// With INT8 or UINT8, quantize to int8, and give the inputs and outputs this type
    #[arg(long, value_name = "TYPE", ignore_case = true, hide_possible_values = true)]
    inference_type: Option<IoTypeName>,
    /// For each input of integers, the one that stands for 0
    #[arg(
        long,
        value_name = "A,B",
        value_delimiter = ',',
        allow_hyphen_values = true,
        requires = "std_dev_values"
    )]
    mean_values: Vec<f32>,
    /// For each input of integers, the number of steps from 0 to 1
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "mean_values")]
    std_dev_values: Vec<f32>,
    /// The least value of the tensors that have no range
    #[arg(long, value_name = "X", allow_negative_numbers = true, requires = "default_ranges_max")]
    default_ranges_min: Option<f32>,
    /// Their greatest value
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
    pub(super) fn apply(self, options: &mut Options) -> Result<(), &'static str> {
        self.quantize(&mut options.quantization)?;
        options.allow_custom_ops |= self.custom_ops == Some(true);
        let selection = &mut options.selection;
        if !self.shapes.is_empty() && self.shapes.len() != selection.inputs.len() {
            return Err(
                "--input_shapes needs one shape for each of --input_arrays, with colons between",
            );
        }
        selection.input_shapes.extend(zip(selection.inputs.clone(), self.shapes));
        Ok(())
    }

    fn quantize(&self, options: &mut Quantization) -> Result<(), &'static str> {
        let io_type = self.inference_type.map(IoType::from).filter(|&it| it != IoType::Float32);
        options.input_type = options.input_type.or(io_type);
        options.output_type = options.output_type.or(io_type);
        if self.quantize_to_float16 {
            options.mode = Some(Mode::Float16);
            options.prefers_own_scales = self.post_training_quantize;
        } else if options.mode.is_none() && (self.post_training_quantize || io_type.is_some()) {
            let has_ranges = options.calibration.is_some() || self.default_ranges_min.is_some();
            let is_integer = has_ranges || io_type.is_some();
            options.mode = Some(if is_integer { Mode::Int8 } else { Mode::DynamicInt8 });
            options.prefers_own_scales = !has_ranges;
        }
        let default_range = self.default_ranges_min.zip(self.default_ranges_max);
        options.default_range = default_range.map(|(low, high)| Range { low, high });
        if self.mean_values.len() != self.std_dev_values.len() {
            return Err("--mean_values and --std_dev_values need as many numbers each");
        }
        let [least, greatest] = match options.input_type {
            Some(IoType::Uint8) => [0.0, 255.0],
            Some(IoType::Int8) => [-128.0, 127.0],
            _ if self.mean_values.is_empty() => return Ok(()),
            _ => return Err("--mean_values needs an --inference_input_type of UINT8 or INT8"),
        };
        for (&mean, &deviation) in zip(&self.mean_values, &self.std_dev_values) {
            if !((least..=greatest).contains(&mean) && deviation > 0.0 && deviation.is_finite()) {
                return Err(
                    "each of --mean_values must fit the inputs' type, and each of --std_dev_values be above 0",
                );
            }
            let [low, high] = [least, greatest].map(|stored| (stored - mean) / deviation);
            options.input_ranges.push(Range { low, high });
        }
        Ok(())
    }
}
