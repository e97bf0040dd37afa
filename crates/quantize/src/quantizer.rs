//! The quantizer's settings, its entry point and its result.

use tensorkiln_ir::Ir;

use crate::declared::{DECLARED_DYNAMIC, DECLARED_SCALES, declared_widths};
use crate::gather::CalibrationCache;
use crate::precedent::WeightChoices;
use crate::ties::Kernels;
use crate::{
    Backend, Error, Feedback, IoType, Layers, Progress, Recipe, Report, Result, Sample, Scheme,
    Statistics, holdout, report, samples, search,
};

/// The least slowdown that gets a note. A smaller one is within the error of the estimate.
const NOTABLE_SLOWDOWN: f64 = 1.3;

/// How to quantize.
#[non_exhaustive]
pub struct Quantizer<'a> {
    /// The dialect of the program.
    pub backend: &'a dyn Backend,
    /// The scheme of each layer. Without one, only what the program declares to be quantized is.
    pub recipe: Option<Recipe>,
    /// What calibration runs, and what errors are measured on.
    pub samples: &'a [Sample],
    /// Statistics that take precedence over what calibration finds.
    pub statistics: Statistics,
    /// What the inputs and the outputs become.
    pub io_types: [IoType; 2],
    /// The signal-to-noise ratio of each output, in decibels, for which layers are made more precise. Without it,
    /// those in 8 bits aim for [`DEFAULT_GOAL`](crate::DEFAULT_GOAL). Negative infinity accepts any result.
    pub min_snr: Option<f64>,
    /// Whether layers are raised to 16 bits instead of to floats. An op that cannot run on integers is then an error.
    pub integer_only: bool,
    /// Hears how far long work is.
    pub progress: Progress<'a>,
    /// The outputs that go back to inputs. The samples must have their state [filled in](Feedback::fill_in).
    pub feedback: &'a [Feedback],
    /// Whether the statistics of all tensors are wanted, even if no scheme needs any.
    pub keeps_statistics: bool,
    /// Another program with the same weights. Its layers' schemes, scales and rounding are taken over, as far as only
    /// weights are quantized.
    pub precedent: Option<&'a Quantized>,
    pub(crate) calibrated: CalibrationCache,
}

/// A quantized program, and how it came about.
#[non_exhaustive]
pub struct Quantized {
    /// The program.
    pub ir: Ir,
    /// The rules that give the same program again.
    pub recipe: Recipe,
    /// What the ranges were chosen from. They too give the same program again.
    pub statistics: Statistics,
    /// What the user might not expect, such as the ops that stay in floats.
    pub notes: Vec<String>,
    /// The float program just before its types changed, which has the same values.
    pub(crate) exact: Ir,
    pub(crate) layers: Layers,
    pub(crate) kernels: Kernels,
    pub(crate) choices: WeightChoices,
}

impl Quantized {
    /// The layers with an op that is meant to run on integers, and cannot.
    pub(crate) fn layers_in_floats(&self) -> impl Iterator<Item = usize> {
        let lacking = self.kernels.iter().filter(|(_, kernel)| kernel.is_err());
        lacking.filter_map(|(&op, _)| self.layers.position(&self.exact, op))
    }
}

impl<'a> Quantizer<'a> {
    /// A quantizer that keeps to what the program declares.
    pub fn new(backend: &'a dyn Backend) -> Self {
        Self {
            backend,
            recipe: None,
            samples: &[],
            statistics: Statistics::default(),
            io_types: [IoType::Float32; 2],
            min_snr: None,
            integer_only: false,
            progress: &|_, _, _| Ok(()),
            feedback: &[],
            keeps_statistics: true,
            precedent: None,
            calibrated: CalibrationCache::default(),
        }
    }

    /// Whether `ir` declares the scales of some tensors, as after quantization-aware training.
    pub fn has_declared_scales(ir: &Ir) -> bool {
        ir.attrs(ir.root()).contains(DECLARED_SCALES)
    }

    /// Whether `ir` declares that its layers quantize their inputs as they run (dynamic-range quantization).
    pub fn rounds_dynamically(ir: &Ir) -> bool {
        ir.attrs(ir.root()).contains(DECLARED_DYNAMIC)
    }

    /// Quantizes `ir`.
    pub fn run(&self, ir: &Ir) -> Result<Quantized> {
        samples::check_complete(ir, self.samples)?;
        let mut ir = ir.clone();
        self.backend.widen_ports(&mut ir, self.io_types.map(|side| side != IoType::Float32));
        let declared = || {
            let is_wide = declared_widths(&ir).contains(&16);
            Recipe::of(Scheme::integer(if is_wide { 16 } else { 8 }))
        };
        let recipe = self.recipe.clone().unwrap_or_else(declared);
        let needs_ranges = recipe.has_integers() || self.io_types != [IoType::Float32; 2];
        if needs_ranges && self.recipe.is_some() && declared_widths(&ir).is_empty() {
            if self.samples.is_empty() && self.statistics.is_empty() {
                return Err(Error::NeedsSamples("quantizing activations"));
            } else if self.min_snr != Some(f64::NEG_INFINITY) {
                self.check_inputs_vary(&ir)?;
            }
        }
        let mut quantized = search::run(self, &ir, &recipe)?;
        let slowdown = self
            .backend
            .slowdown(&ir, &quantized.ir)
            .filter(|&ratio| ratio > NOTABLE_SLOWDOWN && self.recipe.is_some());
        quantized.notes.extend(slowdown.map(|ratio| {
            format!("on a CPU this is likely slower than floats, by a factor of about {ratio:.1}; `quantize` dynamic-int8 is fast there")
        }));
        quantized.notes.extend(holdout::too_few_samples(self, &quantized.layers));
        let layers =
            quantized.layers.all.iter().map(|layer| (layer.kind.as_str(), layer.scope.as_str()));
        quantized.notes.extend(recipe.idle_rules(layers));
        quantized.recipe = quantized.recipe.with_io_types(self.io_types);
        Ok(quantized)
    }

    /// The error of each layer of what [`run`](Self::run) gave, on the samples.
    pub fn report(&self, quantized: &Quantized) -> Result<Report> {
        report::measure(self, quantized, self.samples)
    }

    /// The ratio that the user has asked for.
    pub(crate) fn goal(&self) -> Option<f64> {
        self.min_snr.filter(|goal| goal.is_finite())
    }
}
