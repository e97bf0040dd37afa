//! The options of TensorFlow's `tflite_convert` and `compat.v1` converter that are not mere aliases of ours.

use std::iter::zip;

use tensorkiln_ir::Diagnostic;

use crate::{IoType, Mode, Quantization, Range};

/// The quantization options of `tflite_convert` and of TensorFlow's `compat.v1` converter.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TfliteConvertOptions {
    /// `int8` if the model has scales or there are samples, and else `dynamic-int8`.
    pub post_training_quantize: bool,
    /// `float16`. With `post_training_quantize`, the model's own scales come first.
    pub quantize_to_float16: bool,
    /// An integer type means `int8`, with inputs and outputs of that type.
    pub inference_type: Option<IoType>,
    /// The zero point of each quantized input.
    pub mean_values: Vec<f32>,
    /// The reciprocal of the scale of each quantized input.
    pub std_dev_values: Vec<f32>,
    /// The range of the tensors that have none.
    pub default_range: Option<Range>,
}

impl TfliteConvertOptions {
    /// Translates them into `options`.
    pub fn apply(&self, options: &mut Quantization) -> Result<(), Diagnostic> {
        let refuse = |problem| Err(Diagnostic::options(problem));
        let io_type = self.inference_type.filter(|&ty| ty != IoType::Float32);
        options.input_type = options.input_type.or(io_type);
        options.output_type = options.output_type.or(io_type);
        if self.quantize_to_float16 {
            options.mode = Some(Mode::Float16);
            options.prefers_own_scales = self.post_training_quantize;
        } else if options.mode.is_none() && (self.post_training_quantize || io_type.is_some()) {
            let has_ranges = options.calibration.is_some() || self.default_range.is_some();
            let is_integer = has_ranges || io_type.is_some();
            options.mode = Some(if is_integer { Mode::Int8 } else { Mode::DynamicInt8 });
            options.prefers_own_scales = !has_ranges;
        }
        options.default_range = self.default_range;
        if self.mean_values.len() != self.std_dev_values.len() {
            return refuse("`mean_values` and `std_dev_values` need as many numbers each");
        }
        let [least, greatest] = match options.input_type {
            Some(IoType::Uint8) => [0.0, 255.0],
            Some(IoType::Int8) => [-128.0, 127.0],
            _ if self.mean_values.is_empty() => return Ok(()),
            _ => return refuse("`mean_values` needs an `input_type` of uint8 or int8"),
        };
        for (&mean, &deviation) in zip(&self.mean_values, &self.std_dev_values) {
            if !((least..=greatest).contains(&mean) && deviation > 0.0 && deviation.is_finite()) {
                return refuse(
                    "each of `mean_values` must fit the inputs' type, and each of `std_dev_values` be above 0",
                );
            }
            let [low, high] = [least, greatest].map(|stored| (stored - mean) / deviation);
            options.input_ranges.push(Range { low, high });
        }
        Ok(())
    }
}
