//! The options for quantizing, and the files that go in and come out beside the model.

mod feedback;
mod stage;

use std::fs;
use std::iter::zip;
use std::path::{Path, PathBuf};

use tensorkiln_ir::dialects::func::{EntryPoint, Func};
use tensorkiln_ir::{Diagnostic, Ir};
use tensorkiln_quantize::{
    self as quantize, IoType, Mode, Quantizer, Range, Recipe, Report, Scheme, Statistics,
};

use crate::output::SideFile;
use crate::{Calibration, Error};
pub(crate) use stage::{QuantizeResult, QuantizeStage};

/// The layers whose weights are quantized per tensor instead of per channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PerTensor {
    /// The layers that become `FULLY_CONNECTED`.
    DenseLayers,
    /// All layers.
    AllLayers,
}

/// Options for post-training quantization. The default keeps the scales that the model declares, as after
/// quantization-aware training, and otherwise leaves it in floats.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Quantization {
    /// The scheme of all layers for which `recipe` has no rule.
    pub mode: Option<Mode>,
    /// Whether to ignore `mode` if the model declares scales.
    pub prefers_own_scales: bool,
    /// The layers whose weights `mode` quantizes per tensor.
    pub per_tensor: Option<PerTensor>,
    /// A recipe file in the JSON of ai-edge-quantizer. Its rules override `mode`.
    pub recipe: Option<PathBuf>,
    /// The representative dataset.
    pub calibration: Option<Calibration>,
    /// Pairs of an output and an input. During calibration, each such input gets that output of the previous call.
    pub feedback: Vec<(String, String)>,
    /// A file of tensor ranges by name or pattern. They override the calibrated ones.
    pub statistics: Option<PathBuf>,
    /// The real range that each quantized input must cover, in order. The model must have one signature.
    pub input_ranges: Vec<Range>,
    /// The range of each tensor that `statistics` does not name.
    pub default_range: Option<Range>,
    /// The type that float inputs get. It overrides the recipe's rule for `INPUT`.
    pub input_type: Option<IoType>,
    /// The type that float outputs get. It overrides the recipe's rule for `OUTPUT`.
    pub output_type: Option<IoType>,
    /// The goal of mixed precision: layers get more bits until each output has this signal-to-noise ratio, in
    /// decibels. By default [`Mode::Int8`] aims for 20 dB, and an output under 10 dB is an error.
    /// [`f64::NEG_INFINITY`] accepts any result.
    pub min_snr: Option<f64>,
    /// Full integer quantization: no layer stays in floats, and sensitive ones get 16 bits.
    pub integer_only: bool,
    /// Whether to measure the quantization error of each layer, for the summary.
    pub report: bool,
    /// Where to write that report as an HTML page.
    pub save_report: Option<PathBuf>,
    /// Where to write the recipe that was used.
    pub save_recipe: Option<PathBuf>,
    /// Where to write the statistics that were used.
    pub save_statistics: Option<PathBuf>,
}

impl Quantization {
    /// Makes blocks of `size` weights share a scale, or whole channels if it is 0. The mode must be
    /// [`Mode::WeightInt4`].
    pub fn set_block_size(&mut self, size: usize) -> Result<(), Diagnostic> {
        if ![0, 32, 64, 128, 256].contains(&size) {
            let error = Diagnostic::options(format!("invalid value '{size}' for `block_size`"));
            return Err(error.help("the values are 32, 64, 128, 256, and 0 for whole channels"));
        } else if self.mode != Some(Mode::WeightInt4) {
            return Err(Diagnostic::options("`block_size` needs `quantize` weight-int4"));
        }
        self.mode = Some(Mode::BlockwiseInt4(size));
        Ok(())
    }

    /// Parses a value of [`min_snr`](Self::min_snr): a number of decibels, or `off`.
    pub fn parse_snr(text: &str) -> Result<f64, Diagnostic> {
        if text.trim().eq_ignore_ascii_case("off") {
            return Ok(f64::NEG_INFINITY);
        }
        let ratio = text.parse().ok().filter(|ratio: &f64| ratio.is_finite());
        ratio
            .ok_or_else(|| Diagnostic::options("expected a number of decibels, such as 30, or off"))
    }

    /// Whether anything is asked for, beyond what the model declares.
    pub(crate) fn is_wanted(&self) -> bool {
        self.mode.is_some() || self.recipe.is_some() || self.has_refinements()
    }

    fn changes_io(&self) -> bool {
        [self.input_type, self.output_type].into_iter().flatten().any(|own| own != IoType::Float32)
    }

    /// Whether an input, an output or a layer's result is to be integers.
    #[cfg(feature = "language")]
    pub(crate) fn has_integer_activations(&self) -> Result<bool, Error> {
        let has_integers =
            |own: Recipe| own.has_integers() || own.io_types() != [IoType::Float32; 2];
        Ok(self.changes_io()
            || self.integer_only
            || self.rules(&Ir::new(), None)?.is_some_and(has_integers))
    }

    fn has_refinements(&self) -> bool {
        self.changes_io()
            || self.calibration.is_some()
            || self.statistics.is_some()
            || self.default_range.is_some()
            || self.min_snr.is_some_and(f64::is_finite)
            || self.integer_only
            || self.report
            || self.saved().next().is_some()
    }

    pub(crate) fn is_reported(&self) -> bool {
        self.report || self.save_report.is_some()
    }

    pub(crate) fn saved(&self) -> impl Iterator<Item = SideFile<'_>> {
        let files = [
            SideFile::at(&self.save_report, Report::is_page),
            SideFile::at(&self.save_recipe, |text| {
                Recipe::from_json(text).is_ok_and(|recipe| is_reproduced(text, &recipe.to_json()))
            }),
            SideFile::at(&self.save_statistics, |text| {
                Statistics::from_json(text).is_ok_and(|found| is_reproduced(text, &found.to_json()))
            }),
        ];
        files.into_iter().flatten()
    }

    pub(crate) fn read_files(&self) -> Result<Vec<PathBuf>, Error> {
        let arrays = self.calibration.as_ref().map(Calibration::files).transpose()?;
        Ok(arrays.iter().flatten().chain(&self.recipe).chain(&self.statistics).cloned().collect())
    }

    /// The rules for `ir`, or `None` to keep to what it declares. A `rotation` applies to those of the mode.
    fn rules(&self, ir: &Ir, rotation: Option<usize>) -> Result<Option<Recipe>, Error> {
        let has_scales = Quantizer::has_declared_scales(ir);
        let of_mode = self.mode.filter(|_| !(has_scales && self.prefers_own_scales)).map(|mode| {
            match self.per_tensor {
                None => Recipe::of(mode.into()),
                Some(PerTensor::DenseLayers) => {
                    Recipe::of(mode.into()).per_tensor("FULLY_CONNECTED")
                }
                Some(PerTensor::AllLayers) => Recipe::of(mode.into()).per_tensor("*"),
            }
        });
        let of_mode = of_mode.map(|rules| rotation.into_iter().fold(rules, Recipe::rotated));
        let of_file =
            self.recipe.as_deref().map(|path| read(path, Recipe::from_json)).transpose()?;
        let of_inputs =
            (!has_scales && !self.input_ranges.is_empty()).then(|| Recipe::of(Scheme::Float));
        Ok(of_mode.into_iter().chain(of_file).reduce(Recipe::then).or(of_inputs))
    }

    /// The ranges that are given, rather than measured.
    fn given_ranges(&self, ir: &Ir, model: &Path) -> Result<Statistics, Error> {
        let stored = self.statistics.as_deref().map(|path| read(path, Statistics::from_json));
        let mut statistics = stored.transpose()?.unwrap_or_default();
        let in_model = |cause| Error::refused(model, cause);
        if !self.input_ranges.is_empty() {
            let functions = Func::all_public(ir).into_iter();
            let inputs =
                Vec::from_iter(functions.flat_map(|function| EntryPoint::of(ir, function).inputs));
            if inputs.len() != self.input_ranges.len() {
                let wanted = inputs.len();
                let given = self.input_ranges.len();
                let problem =
                    format!("it has {wanted} inputs, but the ranges of {given} are given");
                return Err(Error::refused(model, Diagnostic::options(problem)));
            }
            for (input, &range) in zip(inputs, &self.input_ranges) {
                statistics.set(&input.tensor, range).map_err(in_model)?;
            }
        }
        self.default_range
            .iter()
            .try_for_each(|&range| statistics.set_default(range))
            .map_err(in_model)?;
        Ok(statistics)
    }

    /// An application would feed an input wrongly if that had another scale than was asked for.
    fn check_input_ranges(&self, quantized: &Ir, model: &Path) -> Result<(), Error> {
        let types = Func::all_public(quantized)
            .into_iter()
            .flat_map(|function| Func::signature(quantized, function).0);
        for (at, (ty, wanted)) in zip(types, &self.input_ranges).enumerate() {
            let Some(Range { low, high }) = ty.quantization().map(Range::covered_by) else {
                continue;
            };
            if (low - wanted.low).abs().max((high - wanted.high).abs()) > (high - low) / 200.0 {
                let problem = format!(
                    "input {at} has to cover {low} to {high}, not {} to {}",
                    wanted.low, wanted.high
                );
                return Err(Error::unsuitable(model, problem, "give that range or none"));
            }
        }
        Ok(())
    }
}

pub(crate) fn has_quantized_tensors(ir: &Ir) -> bool {
    let mut values = ir.walk(ir.root()).into_iter().flat_map(|op| ir.defined_by(op));
    values.any(|value| ir.ty(value).quantization().is_some())
}

/// Whether Tensorkiln wrote `text`. A file that a person wrote differs from our `rendering` of it, if only in layout.
fn is_reproduced(text: &str, rendering: &str) -> bool {
    text.lines().eq(rendering.lines())
}

fn read<T>(path: &Path, parse: fn(&str) -> Result<T, quantize::Error>) -> Result<T, Error> {
    let text = fs::read_to_string(path).map_err(Error::reading(path))?;
    parse(&text).map_err(|cause| Error::refused(path, cause))
}
