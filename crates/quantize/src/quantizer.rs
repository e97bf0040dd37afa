//! The quantizer's driver, from a float program to a quantized one.

use tensorkiln_ir::rewrite::Driver;
use tensorkiln_ir::{Diagnostics, Ir, OpId, Use, Value};

use crate::calibrate::activations;
use crate::compensate::{self, Compensator, tables};
use crate::declared::DECLARED_DYNAMIC;
use crate::equalize::{Context, Equalized, equalize};
use crate::gather::Calibrated;
use crate::groups::{Groups, Records, operand};
use crate::layers::{Raises, computing_ops, is_float, tensor_name};
use crate::precedent::Choices;
use crate::statistics::Record;
use crate::store::{Plan, Store};
use crate::ties::{Kernels, kernel_type, kernels, ties};
use crate::{
    Backend, DECLARED_SCALES, Declared, Error, IoType, Layers, Mode, Progress, Recipe, Report,
    Result, Sample, Statistics,
};
use crate::{Feedback, drift, exempt, noise, precedent, search, split};

/// The most that a remark lists by name.
const MAX_LISTED: usize = 8;

/// A smaller one is within the error of the estimate.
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
    /// These come before what calibration finds.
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
    pub(crate) calibrated: Calibrated,
}

/// What a program is quantized for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// To be measured or written.
    Result,
    /// To estimate the harm of each layer, which spares the steps that are fitted to the samples.
    Estimate,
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
    pub(crate) choices: Choices,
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
        let (statistics, io_types, calibrated) = Default::default();
        Self {
            backend,
            recipe: None,
            samples: &[],
            statistics,
            io_types,
            min_snr: None,
            integer_only: false,
            progress: &|_, _, _| Ok(()),
            feedback: &[],
            keeps_statistics: true,
            precedent: None,
            calibrated,
        }
    }

    /// Whether `ir` declares the scales of some tensors, as after quantization-aware training.
    pub fn has_declared_scales(ir: &Ir) -> bool {
        ir.attrs(ir.root()).contains(DECLARED_SCALES)
    }

    /// Whether the layers of such a model round their inputs as they run.
    pub fn rounds_dynamically(ir: &Ir) -> bool {
        ir.attrs(ir.root()).contains(DECLARED_DYNAMIC)
    }

    /// Quantizes `ir`.
    pub fn run(&self, ir: &Ir) -> Result<Quantized> {
        let mut ir = ir.clone();
        self.backend.widen_ports(&mut ir, self.io_types.map(|side| side != IoType::Float32));
        let declared = || {
            Recipe::of(
                if declared_widths(&ir).contains(&16) { Mode::Int16x8 } else { Mode::Int8 }.into(),
            )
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
        quantized.notes.extend(split::shortage(self, &quantized.layers));
        let layers =
            quantized.layers.all.iter().map(|layer| (layer.kind.as_str(), layer.scope.as_str()));
        quantized.notes.extend(recipe.idle_rules(layers));
        quantized.recipe = quantized.recipe.with_io_types(self.io_types);
        Ok(quantized)
    }

    /// The error of each layer of what [`run`](Self::run) gave, on the samples.
    pub fn report(&self, quantized: &Quantized) -> Result<Report> {
        noise::report(self, quantized, self.samples)
    }

    /// The ratio that the user has asked for.
    pub(crate) fn goal(&self) -> Option<f64> {
        self.min_snr.filter(|goal| goal.is_finite())
    }

    /// Quantizes `source` with the schemes of `recipe`, but for the `raises`.
    pub(crate) fn apply(
        &self,
        source: &Ir,
        recipe: &Recipe,
        raises: &Raises,
        purpose: Purpose,
    ) -> Result<Quantized> {
        let mut ir = source.clone();
        let backend = self.backend;
        let mut layers = Layers::name(&mut ir, backend, recipe, raises);
        layers.integer_only = self.integer_only;
        if let Some((layer, why)) =
            layers.all.iter().find_map(|layer| Some((layer, backend.refusal(layer.scheme)?)))
        {
            return Err(Error::Scheme { layer: layer.name.clone(), scheme: layer.scheme, why });
        }
        let schemes = precedent::schemes(&ir, backend, &layers);
        backend.prepare(&mut ir, &layers)?;
        if !self.samples.is_empty() && compensate::is_needed(&layers) {
            tables::merge_copies(&mut ir, backend);
        }
        layers.name_parts(&mut ir);
        layers.pass_over_others(&ir, backend);
        let (mut statistics, mut notes) = self.gather(&ir, &layers, recipe.has_integers())?;
        // A constant is not calibrated, but may share the name of a tensor that is.
        let record = |ir: &Ir, value| {
            statistics.named.get(&tensor_name(ir, value)).filter(|_| ir.constant(value).is_none())
        };
        let added = backend
            .adapt(&mut ir, &layers, &|ir, value| record(ir, value).map(|seen| seen.range))?;
        let added: Vec<(Value, Record)> =
            added.into_iter().map(|(value, range)| (value, range.into())).collect();

        let mut records: Records = activations(&ir)
            .into_iter()
            .filter_map(|value| Some((value, record(&ir, value)?)))
            .collect();
        records.extend(added.iter().map(|(value, record)| (*value, record)));
        let (mut kernels, mut groups) = self.group(&ir, &layers, &records, &[])?;
        let unlike = exempt::unlike_outputs(&ir, &records, &kernels)
            .into_iter()
            .filter_map(|op| ir.location(op).name());
        let remark =
            "these join parts that are too unlike for one scale; return them apart, or as floats";
        notes.extend(listing(remark, &unlike.collect::<Vec<_>>()));
        let chooses_scales = recipe.has_integers() && !Self::has_declared_scales(&ir);
        let mut equalized = Equalized::default();
        if chooses_scales {
            let context =
                Context::new(&ir, backend, &layers, (&kernels, &groups), &records, purpose);
            equalized = equalize(&mut ir, &context)?;
        }
        if !equalized.records.is_empty() {
            records.extend(equalized.records.iter().map(|(value, record)| (*value, record)));
            (kernels, groups) = self.group(&ir, &layers, &records, &equalized.in_floats)?;
        }

        let exact = ir.clone();
        let is_lossless = self.recipe.is_none();
        // A model that rounds as it runs means its activations to be floats.
        if !is_lossless || !(declared_widths(&ir).is_empty() || Self::rounds_dynamically(&ir)) {
            notes.extend(float_ops(&ir, &kernels));
        }
        let is_fitted = purpose == Purpose::Result && !self.samples.is_empty();
        let means = records
            .iter()
            .filter_map(|(&value, record)| Some((value, record.channels.as_ref()?.mean.clone())));
        let plan = Plan {
            backend,
            layers: &layers,
            kernels: &kernels,
            groups: &groups,
            means: means.collect(),
            io_types: self.io_types,
            is_lossless,
            compensator: (is_fitted && !is_lossless)
                .then(|| Compensator::new(self, &exact, &layers))
                .flatten(),
            fed_back: self.fed_back(&ir),
            precedent: self.precedent.map(|precedent| &precedent.choices),
            progress: self.progress,
        };
        let (choices, remarks) = Store::run(&mut ir, plan)?;
        let choices = Choices { schemes, ..choices };
        notes.extend(remarks);
        backend.finish(&mut ir);
        Declared::remove(&mut ir);
        if chooses_scales && purpose == Purpose::Result {
            statistics.drifts = match is_fitted {
                true => drift::measure([&exact, &ir], self)?,
                false => self.statistics.drifts.clone(),
            };
            drift::cancel(&exact, &mut ir, backend, &statistics.drifts);
        }
        Driver::new([]).without_folding().run(&mut ir, source.root()).map_err(Diagnostics::from)?;
        Ok(Quantized {
            ir,
            recipe: recipe.clone(),
            statistics,
            notes,
            exact,
            layers,
            kernels,
            choices,
        })
    }

    /// An op that lacks a range stays in floats, which may leave others without one.
    fn group(
        &self,
        ir: &Ir,
        layers: &Layers,
        records: &Records,
        in_floats: &[OpId],
    ) -> Result<(Kernels, Groups)> {
        let mut kernels = kernels(ir, self.backend, layers);
        in_floats.iter().for_each(|op| _ = kernels.remove(op));
        exempt::unbounded(ir, self.backend, records, &mut kernels);
        if self.io_types[0] == IoType::Float32 {
            exempt::unlike_features(ir, self.backend, records, &mut kernels, self.integer_only);
        }
        if self.io_types[1] == IoType::Float32 {
            let why = Err("the parts of this output are too unlike for one scale");
            kernels.extend(
                exempt::unlike_outputs(ir, records, &kernels).into_iter().map(|op| (op, why)),
            );
        }
        loop {
            let ties = ties(ir, self.backend, &mut kernels);
            let groups = Groups::new(ir, self.backend, &kernels, &ties, records);
            let is_open = |value: &Value| {
                is_float(ir, *value)
                    && ir.constant(*value).is_none()
                    && groups.range(*value).is_none()
            };
            let lacking = |op| {
                let uses = (0..ir.operands(op).len()).map(|at| Use::new(op, at));
                let own = uses
                    .filter(|used| !groups.tied.contains_key(used))
                    .map(|used| operand(ir, used));
                kernels.get(&op)?.ok()?;
                Some((op, own.chain(ir.results(op).iter().copied()).find(is_open)?))
            };
            let lacking: Vec<_> = computing_ops(ir).into_iter().filter_map(lacking).collect();
            let why = match (lacking.first(), self.samples.is_empty()) {
                (None, _) => return Ok((kernels, groups)),
                (_, false) => "no sample reaches it",
                (_, true) if Self::has_declared_scales(ir) => {
                    "the model declares no range for it; add `quantize` and `calibration`"
                }
                (Some(&(_, value)), true) => return Err(Error::NoRange(tensor_name(ir, value))),
            };
            kernels.extend(lacking.into_iter().map(|(op, _)| (op, Err(why))));
        }
    }
}

/// The bits of each activation whose type the program declares.
fn declared_widths(ir: &Ir) -> Vec<u32> {
    let values =
        computing_ops(ir).into_iter().flat_map(|op| ir.operands(op).iter().chain(ir.results(op)));
    values.filter_map(|&value| Some(kernel_type(ir, value)?.storage.bits)).collect()
}

/// A remark for each kind of op that was meant to run on integers and cannot, with its reason.
pub(crate) fn float_ops(ir: &Ir, kernels: &Kernels) -> Vec<String> {
    let mut by_cause = std::collections::BTreeMap::<_, Vec<_>>::new();
    for op in computing_ops(ir) {
        if let Some(Err(why)) = kernels.get(&op) {
            by_cause
                .entry((ir.def(op).short_name(), why))
                .or_default()
                .push(ir.location(op).name().unwrap_or_default());
        }
    }
    by_cause
        .into_iter()
        .filter_map(|((kind, why), names)| {
            listing(&format!("{kind} stays in floats ({why})"), &names)
        })
        .collect()
}

/// `remark` with the first few of `names`, if there are any.
pub fn listing(remark: &str, names: &[impl AsRef<str>]) -> Option<String> {
    let listed: Vec<_> =
        names.iter().take(MAX_LISTED).map(|name| format!("{:?}", name.as_ref())).collect();
    let rest = if names.len() > MAX_LISTED {
        format!(" and {} more", names.len() - MAX_LISTED)
    } else {
        String::new()
    };
    (!names.is_empty()).then(|| format!("{remark}: {}{rest}", listed.join(", ")))
}
