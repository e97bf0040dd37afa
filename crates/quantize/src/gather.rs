//! The statistics of a prepared program: what the user has given, and else what calibration finds.

use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;
use tensorkiln_ir::{Ir, Value};

use crate::calibrate::calibrate;
use crate::notes::listing;
use crate::program::{activations, computing_ops, tensor_name};
use crate::statistics::Record;
use crate::{IoType, Layers, Quantizer, Result, Scheme, Statistics, holdout, samples};

/// Tells a tensor from all others, also from those of its name under another recipe.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    name: String,
    /// The kinds of ops that its layer consists of.
    spelling: String,
}

/// What calibration has found so far. A search quantizes one graph many times, and few of its tensors change.
#[derive(Default)]
pub(crate) struct CalibrationCache(Mutex<FxHashMap<Key, Option<Record>>>);

fn keys(ir: &Ir, layers: &Layers) -> Vec<(Value, Key)> {
    let mut spellings = vec![String::new(); layers.all.len()];
    for op in computing_ops(ir) {
        layers.position(ir, op).into_iter().for_each(|layer| spellings[layer] += ir.name(op));
    }
    let key = |value| {
        let spelling =
            layers.owner(ir, value).map(|layer| spellings[layer].clone()).unwrap_or_default();
        (value, Key { name: tensor_name(ir, value), spelling })
    };
    activations(ir).into_iter().map(key).collect()
}

impl Quantizer<'_> {
    /// A record for each tensor that has one, and remarks on what was given for nothing.
    pub(crate) fn gather(
        &self,
        ir: &Ir,
        layers: &Layers,
        has_integers: bool,
    ) -> Result<(Statistics, Vec<String>)> {
        let keys = keys(ir, layers);
        let mut measured = self.calibrated.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_first = measured.is_empty();
        let is_missing = |(value, key): &(Value, Key)| {
            !measured.contains_key(key) && self.needs_record(ir, layers, *value, is_first)
        };
        if !self.samples.is_empty() && (is_first && has_integers || keys.iter().any(is_missing)) {
            // Later calls only lack the inner tensors of a few layers, so a large model runs only some samples again.
            let few = (!is_first && self.samples.len() > holdout::affordable(ir))
                .then(|| self.fitting_samples(ir));
            let found = calibrate(
                &samples::materialized(ir, self.backend),
                self,
                few.as_deref(),
                has_integers,
            )?;
            for (_, key) in &keys {
                measured.entry(key.clone()).or_insert_with(|| found.get(&key.name).cloned());
            }
        }
        let names = Vec::from_iter(keys.iter().map(|(_, key)| key.name.clone()));
        let renumbered = self.statistics.renumbered(&names);
        let record = |(_, key): &(Value, Key)| {
            let given = match renumbered.contains(key.name.as_str()) {
                true => self.statistics.by_pattern(&key.name),
                false => self.statistics.get(&key.name),
            };
            Some((key.name.clone(), given.or_else(|| measured.get(key)?.as_ref())?.clone()))
        };
        let statistics = Statistics::of(keys.iter().filter_map(record));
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

    /// Whether `value` is worth running the samples for, for the first time or again.
    fn needs_record(&self, ir: &Ir, layers: &Layers, value: Value, is_first: bool) -> bool {
        let is_integer = |op| layers.scheme(ir, op).activation_bits().is_some();
        let corrects_bias = |op| {
            let has_bias = |at: usize| ir.is_constant(ir.operands(op)[at]);
            layers.scheme(ir, op) != Scheme::Float
                && self.backend.weights(ir, op).iter().any(|roles| roles.bias.is_some_and(has_bias))
        };
        let wants_all = self.keeps_statistics || self.io_types != [IoType::Float32; 2];
        ir.defining_op(value).into_iter().chain(ir.users(value)).any(is_integer)
            || is_first && (wants_all || ir.users(value).any(corrects_bias))
    }
}
