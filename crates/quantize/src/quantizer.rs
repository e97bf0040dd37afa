//! The quantizer's driver, from a float program to a quantized one.

use std::sync::{Arc, Mutex, PoisonError};

use tensorkiln_ir::rewrite::Driver;
use tensorkiln_ir::{Diagnostics, Ir, Use, Value};

use crate::calibrate::{activations, calibrate};
use crate::declared::DECLARED_DYNAMIC;
use crate::equalize::equalize;
use crate::groups::{Groups, Records, operand};
use crate::layers::{computing_ops, is_float, tensor_name};
use crate::statistics::Record;
use crate::store::{Plan, Store};
use crate::ties::{Kernels, kernel_type, kernels, ties};
use crate::{
    Backend, DECLARED_SCALES, Declared, Error, IoType, Layers, Mode, Progress, Recipe, Report,
    Result, Sample, Scheme, Statistics,
};
use crate::{budget, exempt, noise, samples};

/// The most that a remark lists by name.
const MAX_LISTED: usize = 8;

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
    /// The signal-to-noise ratio of each output, in decibels, for which layers are made more precise. Negative
    /// infinity accepts any result.
    pub min_snr: Option<f64>,
    /// Hears how far long work is.
    pub progress: Progress<'a>,
    /// The tensors that were last calibrated, and the result. A search quantizes one graph many times.
    calibrated: Mutex<(Vec<String>, Arc<Statistics>)>,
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
    kernels: Kernels,
    groups: Groups,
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
            progress: &|_, _, _| Ok(()),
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
        let goal = self.min_snr.filter(|goal| goal.is_finite());
        if goal.is_some() {
            samples::compute_constants(&mut ir, self.backend);
        }
        let declared = || {
            Recipe::of(
                if declared_widths(&ir).contains(&16) { Mode::Int16x8 } else { Mode::Int8 }.into(),
            )
        };
        let recipe = self.recipe.clone().unwrap_or_else(declared);
        let mut quantized = match goal {
            Some(decibels) => budget::meet(self, &ir, &recipe, decibels)?,
            None => self.apply(&ir, &recipe)?,
        };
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

    pub(crate) fn apply(&self, source: &Ir, recipe: &Recipe) -> Result<Quantized> {
        let mut ir = source.clone();
        let backend = self.backend;
        let mut layers = Layers::name(&mut ir, backend, recipe);
        if let Some((layer, why)) =
            layers.all.iter().find_map(|layer| Some((layer, backend.refusal(layer.scheme)?)))
        {
            return Err(Error::Scheme { layer: layer.name.clone(), scheme: layer.scheme, why });
        }
        backend.prepare(&mut ir, &layers)?;
        layers.name_parts(&mut ir);
        layers.pass_over_others(&ir, backend);
        let needs_ranges = recipe.has_integers()
            || !self.samples.is_empty()
            || !self.statistics.is_empty()
            || self.io_types != [IoType::Float32; 2];
        let (statistics, mut notes) =
            if needs_ranges { self.gather(&ir)? } else { Default::default() };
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
        let (kernels, groups) = self.group(&ir, &layers, &records)?;
        let unlike = exempt::unlike_outputs(&ir, &records, &kernels)
            .into_iter()
            .filter_map(|op| ir.location(op).name());
        let remark =
            "these join parts that are too unlike for one scale; return them apart, or as floats";
        notes.extend(listing(remark, &unlike.collect::<Vec<_>>()));
        let factors = match Self::has_declared_scales(&ir) {
            true => Default::default(),
            false => equalize(&mut ir, backend, &kernels, &groups, &records)?,
        };
        let means = records.iter().filter_map(|(&value, record)| {
            let mut means = record.channels.as_ref()?.mean.clone();
            means
                .iter_mut()
                .zip(factors.get(&value).into_iter().flatten())
                .for_each(|(mean, factor)| *mean *= factor);
            Some((value, means))
        });
        let exact = ir.clone();
        let io_types = self.io_types;
        let is_lossless = self.recipe.is_none();
        // A model that rounds as it runs means its activations to be floats.
        if !is_lossless || !(declared_widths(&ir).is_empty() || Self::rounds_dynamically(&ir)) {
            notes.extend(float_ops(&ir, &kernels));
        }
        let plan = Plan {
            backend,
            layers: &layers,
            kernels: &kernels,
            groups: &groups,
            means: means.collect(),
            io_types,
            is_lossless,
        };
        notes.extend(Store::run(&mut ir, plan)?);
        backend.finish(&mut ir);
        Declared::remove(&mut ir);
        Driver::new([]).without_folding().run(&mut ir, source.root()).map_err(Diagnostics::from)?;
        Ok(Quantized {
            ir,
            recipe: recipe.clone(),
            statistics,
            notes,
            exact,
            layers,
            kernels,
            groups,
        })
    }

    /// The program in which only `layer` is quantized as in `all`, unless that changes nothing.
    pub(crate) fn only_layer(&self, all: &Quantized, layer: usize) -> Result<Option<Ir>> {
        let mut ir = all.exact.clone();
        let mut layers = all.layers.clone();
        let mut kernels = all.kernels.clone();
        let others = layers.all.iter_mut().enumerate().filter(|(at, _)| *at != layer);
        others.for_each(|(_, other)| other.scheme = Scheme::Float);
        kernels.retain(|&op, _| layers.position(&ir, op) == Some(layer));
        let ties = ties(&ir, self.backend, &mut kernels);
        let groups = all.groups.only(&ir, &kernels, &ties);
        let io_types = [IoType::Float32; 2];
        let plan = Plan {
            backend: self.backend,
            layers: &layers,
            kernels: &kernels,
            groups: &groups,
            means: Default::default(),
            io_types,
            is_lossless: false,
        };
        let before =
            computing_ops(&ir).iter().map(|&op| ir.operands(op).to_vec()).collect::<Vec<_>>();
        Store::run(&mut ir, plan)?;
        let is_same = computing_ops(&ir)
            .iter()
            .map(|&op| ir.operands(op))
            .eq(before.iter().map(Vec::as_slice));
        Ok((!is_same).then_some(ir))
    }

    /// A record for each tensor that has one, and remarks on what was given for nothing.
    fn gather(&self, ir: &Ir) -> Result<(Statistics, Vec<String>)> {
        if self.samples.is_empty()
            && self.statistics.is_empty()
            && self.recipe.is_some()
            && declared_widths(ir).is_empty()
        {
            return Err(Error::NeedsSamples("quantizing activations"));
        }
        let names: Vec<String> =
            activations(ir).into_iter().map(|value| tensor_name(ir, value)).collect();
        let last = || self.calibrated.lock().unwrap_or_else(PoisonError::into_inner);
        if last().0 != names {
            let mut ir = ir.clone();
            if !self.samples.is_empty() {
                samples::compute_constants(&mut ir, self.backend);
            }
            let measured = calibrate(&ir, self.backend, self.samples, self.progress)?;
            *last() = (names.clone(), measured.into());
        }
        let measured = last().1.clone();
        let mut statistics = Statistics::default();
        let renumbered = self.statistics.renumbered(&names);
        let record = |name: &String| {
            let given = match renumbered.contains(name.as_str()) {
                true => self.statistics.by_pattern(name),
                false => self.statistics.get(name),
            };
            Some((name.clone(), given.or(measured.get(name))?.clone()))
        };
        statistics.named = names.iter().filter_map(record).collect();
        let idle = listing(
            "these entries of the statistics match no tensor",
            &self.statistics.idle_entries(&names),
        );
        let renumbered = listing(
            "these entries of the statistics are not used, since the model had more ops of their names when they were measured",
            &Vec::from_iter(renumbered),
        );
        Ok((statistics, idle.into_iter().chain(renumbered).collect()))
    }

    /// An op that lacks a range stays in floats, which may leave others without one.
    fn group(&self, ir: &Ir, layers: &Layers, records: &Records) -> Result<(Kernels, Groups)> {
        let mut kernels = kernels(ir, self.backend, layers);
        exempt::unbounded(ir, self.backend, records, &mut kernels);
        if self.io_types[0] == IoType::Float32 {
            exempt::unlike_features(ir, self.backend, records, &mut kernels);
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
fn float_ops(ir: &Ir, kernels: &Kernels) -> Vec<String> {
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

pub(crate) fn listing(remark: &str, names: &[impl AsRef<str>]) -> Option<String> {
    let listed: Vec<_> =
        names.iter().take(MAX_LISTED).map(|name| format!("{:?}", name.as_ref())).collect();
    let rest = if names.len() > MAX_LISTED {
        format!(" and {} more", names.len() - MAX_LISTED)
    } else {
        String::new()
    };
    (!names.is_empty()).then(|| format!("{remark}: {}{rest}", listed.join(", ")))
}
