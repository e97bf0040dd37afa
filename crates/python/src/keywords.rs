//! The keywords of `tensorkiln.convert`, as [`Options`].

use std::path::{Path, PathBuf};

use pyo3::prelude::*;
use tensorkiln::ir::Diagnostic;
use tensorkiln::ir::tensor::{Dim, Shape};
use tensorkiln::{
    Calibration, Format, Named, Options, Quantization, Range, TfliteConvertOptions, Verification,
    parse_size,
};

/// What `_options.normalized` gives: every keyword, with lists for names and text for types and sizes.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Keywords {
    quantize: Option<String>,
    calibration: Option<PathBuf>,
    feedback: Vec<(String, String)>,
    integer_only: Option<bool>,
    block_size: Option<usize>,
    per_tensor: Option<String>,
    io_type: Option<String>,
    input_type: Option<String>,
    output_type: Option<String>,
    min_snr: Option<String>,
    report: Option<Switch>,
    recipe: Option<PathBuf>,
    save_recipe: Option<PathBuf>,
    statistics: Option<PathBuf>,
    save_statistics: Option<PathBuf>,
    signatures: Vec<String>,
    tags: Vec<String>,
    inputs: Vec<String>,
    outputs: Vec<String>,
    input_shapes: Vec<(String, Vec<i32>)>,
    channels_last: Vec<String>,
    sparse: Option<bool>,
    task: Option<String>,
    labels: Vec<PathBuf>,
    mean: Vec<f32>,
    std: Vec<f32>,
    vocabulary: Option<PathBuf>,
    sample_rate: Option<u32>,
    anchors: Option<PathBuf>,
    box_scales: Vec<f32>,
    score_activation: Option<String>,
    task_ports: Vec<String>,
    delimiter_regex: Option<String>,
    model_name: Option<String>,
    model_description: Option<String>,
    model_version: Option<String>,
    model_author: Option<String>,
    model_license: Option<String>,
    context_length: Option<usize>,
    prefill_lengths: Option<Vec<usize>>,
    rnn: Option<String>,
    allow_custom_ops: Option<bool>,
    target: Vec<String>,
    max_ram: Option<String>,
    c_array: Option<PathBuf>,
    op_resolver: Option<PathBuf>,
    to: Option<String>,
    stablehlo_version: Option<String>,
    verify: Option<Switch>,
}

/// The attributes of `TFLiteConverter` that no keyword stands for.
#[derive(FromPyObject)]
pub(crate) struct ConverterAttributes {
    post_training_quantize: bool,
    quantize_to_float16: bool,
    inference_type: Option<String>,
    mean_values: Vec<f32>,
    std_dev_values: Vec<f32>,
    default_range: Option<[f32; 2]>,
}

/// `True`, or a file.
#[derive(FromPyObject)]
enum Switch {
    #[pyo3(annotation = "bool")]
    On(bool),
    #[pyo3(annotation = "path")]
    File(PathBuf),
}

impl Keywords {
    pub(crate) fn for_output(self, output: &Path) -> Result<Options, Diagnostic> {
        let mut options = Options::default();
        let family = named(self.to, "to")?.unwrap_or_default();
        options.format = Format::of(family, output, self.stablehlo_version.as_deref())?;
        options.rnn = named(self.rnn, "rnn")?.unwrap_or_default();
        options.allow_custom_ops = self.allow_custom_ops == Some(true);
        options.channels_last = self.channels_last;
        options.sparse = self.sparse == Some(true);
        options.decoding.context_length = self.context_length;
        options.decoding.prefill_lengths = self.prefill_lengths.unwrap_or_default();
        options.verify = match self.verify {
            Some(Switch::On(is_on)) => is_on.then_some(Verification::Random),
            Some(Switch::File(inputs)) => Some(Verification::Inputs(inputs)),
            None => None,
        };

        let selection = &mut options.selection;
        selection.signatures = self.signatures;
        selection.tags = self.tags;
        selection.inputs = self.inputs;
        selection.outputs = self.outputs;
        for (name, sizes) in self.input_shapes {
            let shape = shape(&sizes).map_err(invalid("input_shapes", &name))?;
            selection.input_shapes.push((name, shape));
        }

        let metadata = &mut options.metadata;
        metadata.task = named(self.task, "task")?;
        metadata.score_activation = named(self.score_activation, "score_activation")?;
        metadata.labels = self.labels;
        metadata.mean = self.mean;
        metadata.std = self.std;
        metadata.vocabulary = self.vocabulary;
        metadata.sample_rate = self.sample_rate;
        metadata.anchors = self.anchors;
        metadata.box_scales = self.box_scales;
        metadata.task_ports = self.task_ports;
        metadata.delimiter_regex = self.delimiter_regex;
        metadata.model_name = self.model_name;
        metadata.model_description = self.model_description;
        metadata.model_version = self.model_version;
        metadata.model_author = self.model_author;
        metadata.model_license = self.model_license;

        let deployment = &mut options.deployment;
        for target in self.target {
            deployment.targets.push(target.parse().map_err(invalid("target", &target))?);
        }
        if let Some(size) = self.max_ram {
            deployment.max_ram = Some(parse_size(&size).map_err(invalid("max_ram", &size))?);
        }
        deployment.c_array = self.c_array;
        deployment.op_resolver = self.op_resolver;

        let quantization = &mut options.quantization;
        let io_type = named(self.io_type, "io_type")?;
        quantization.mode = named(self.quantize, "quantize")?;
        quantization.per_tensor = named(self.per_tensor, "per_tensor")?;
        quantization.input_type = named(self.input_type, "input_type")?.or(io_type);
        quantization.output_type = named(self.output_type, "output_type")?.or(io_type);
        quantization.calibration = self.calibration.map(Calibration::Files);
        quantization.feedback = self.feedback;
        quantization.integer_only = self.integer_only.unwrap_or_default();
        quantization.recipe = self.recipe;
        quantization.save_recipe = self.save_recipe;
        quantization.statistics = self.statistics;
        quantization.save_statistics = self.save_statistics;
        if let Some(size) = self.block_size {
            quantization.set_block_size(size)?;
        }
        if let Some(ratio) = self.min_snr {
            quantization.min_snr =
                Some(Quantization::parse_snr(&ratio).map_err(invalid("min_snr", &ratio))?);
        }
        match self.report {
            Some(Switch::On(is_on)) => quantization.report = is_on,
            Some(Switch::File(page)) => {
                quantization.report = true;
                quantization.save_report = Some(page);
            }
            None => {}
        }
        Ok(options)
    }
}

impl ConverterAttributes {
    pub(crate) fn apply(self, quantization: &mut Quantization) -> Result<(), Diagnostic> {
        let mut options = TfliteConvertOptions::default();
        options.post_training_quantize = self.post_training_quantize;
        options.quantize_to_float16 = self.quantize_to_float16;
        options.inference_type = named(self.inference_type, "inference_type")?;
        options.mean_values = self.mean_values;
        options.std_dev_values = self.std_dev_values;
        options.default_range = self.default_range.map(|[low, high]| Range { low, high });
        options.apply(quantization)
    }
}

fn named<T: Named>(name: Option<String>, keyword: &str) -> Result<Option<T>, Diagnostic> {
    name.map(|name| T::named(&name, keyword)).transpose()
}

fn invalid(keyword: &str, value: &str) -> impl FnOnce(Diagnostic) -> Diagnostic {
    move |error| error.context(format_args!("invalid value '{value}' for `{keyword}`"))
}

fn shape(sizes: &[i32]) -> Result<Shape, Diagnostic> {
    let dim = |&size: &i32| match size {
        -1.. => Ok(Dim::from_signed(size.into())),
        _ => Err(Diagnostic::options(format!("{size} is not a size"))
            .help("use None for one that stays open")),
    };
    Ok(Shape::new(sizes.iter().map(dim).collect::<Result<Vec<_>, _>>()?))
}
