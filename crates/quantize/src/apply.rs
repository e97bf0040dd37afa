//! One pass from a float program to a quantized one, with a given scheme for each layer. The search repeats it.

use tensorkiln_ir::rewrite::Driver;
use tensorkiln_ir::{Diagnostics, Ir, OpId, Use, Value};

use crate::compensate::{self, Compensator, tables};
use crate::declared::declared_widths;
use crate::equalize::{Context, Equalized, equalize};
use crate::groups::{Groups, Records};
use crate::layers::Raises;
use crate::notes::{coarse_outputs, float_ops};
use crate::precedent::WeightChoices;
use crate::program::{activations, computing_ops, is_float, operand, tensor_name};
use crate::statistics::Record;
use crate::store::{Plan, Store};
use crate::ties::{Kernels, kernels, ties};
use crate::{
    Declared, Error, IoType, Layers, Quantized, Quantizer, Recipe, Result, drift, exempt, precedent,
};

/// What a program is quantized for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// To be measured or written.
    Result,
    /// To estimate the harm of each layer, which spares the steps that are fitted to the samples.
    Estimate,
}

impl Quantizer<'_> {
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
        let mut layers = self.name_layers(&mut ir, recipe, raises)?;
        let schemes = precedent::schemes(&ir, backend, &layers);
        self.prepare(&mut ir, &mut layers)?;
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
        notes.extend(coarse_outputs(&ir, &exempt::unlike_outputs(&ir, &records, &kernels)));
        let chooses_scales = recipe.has_integers() && !Self::has_declared_scales(&ir);
        let mut equalized = Equalized::default();
        if chooses_scales {
            let context = Context::new(&ir, backend, &layers, &kernels, &groups, &records, purpose);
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
        let choices = WeightChoices { schemes, ..choices };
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

    /// Makes each op a layer, and refuses a scheme that the backend lacks.
    fn name_layers(&self, ir: &mut Ir, recipe: &Recipe, raises: &Raises) -> Result<Layers> {
        let mut layers = Layers::name(ir, self.backend, recipe, raises);
        layers.integer_only = self.integer_only;
        for layer in &layers.all {
            if let Some(why) = self.backend.refusal(layer.scheme) {
                return Err(Error::Scheme { layer: layer.name.clone(), scheme: layer.scheme, why });
            }
        }
        Ok(layers)
    }

    /// Does the rewrites that come before calibration, and names the ops that they add.
    fn prepare(&self, ir: &mut Ir, layers: &mut Layers) -> Result<()> {
        self.backend.prepare(ir, layers)?;
        if !self.samples.is_empty() && compensate::is_needed(layers) {
            tables::merge_copies(ir, self.backend);
        }
        layers.name_parts(ir);
        layers.skip_non_candidates(ir, self.backend);
        Ok(())
    }

    /// Decides which ops run on integers, and groups the tensors that share a scale. An op that lacks a range stays
    /// in floats. That may leave others without one, so this repeats until all have one.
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
