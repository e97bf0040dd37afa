//! Mixed-precision search: raises the precision of the layers where that costs least, until the outputs meet a goal.

mod allocation;
mod bits;
mod ladder;
mod recurrence;
mod rounds;

use std::collections::BTreeMap;

use tensorkiln_ir::Ir;

use crate::apply::Purpose;
use crate::layers::{Layer, Raises};
use crate::notes::{float_ops, listing};
use crate::{Error, Layers, Quantized, Quantizer, Recipe, Result};
use ladder::{Ladders, rungs_above};
use rounds::Search;

/// What `int8` aims for unless it is told otherwise, in decibels. The outputs then have a cosine of 0.995 to the
/// source's.
pub const DEFAULT_GOAL: f64 = 20.0;
/// The default goal where only integers are allowed, which is a cosine of 0.99.
const INTEGER_GOAL: f64 = 17.0;

/// Quantizes `source` by `recipe`, with the layers raised that the quantizer's goal or its statistics call for.
pub(crate) fn run(quantizer: &Quantizer, source: &Ir, recipe: &Recipe) -> Result<Quantized> {
    let is_measured = !quantizer.samples.is_empty();
    if quantizer.goal().is_some() && !is_measured {
        return Err(Error::NeedsSamples("meeting a signal-to-noise ratio"));
    }
    let mut named = source.clone();
    let layers = Layers::name(&mut named, quantizer.backend, recipe, &Raises::new());
    let has_own_scales = Quantizer::has_declared_scales(source);
    let by_default = quantizer.min_snr.is_none() && !has_own_scales;
    let mut raises = if has_own_scales {
        Raises::new()
    } else {
        recurrence::raises(&named, quantizer.backend, &layers)
    };
    let mut unused = Vec::new();
    if let Some(precedent) = quantizer.precedent {
        raises.extend(precedent.choices.raises(&named, quantizer.backend, &layers));
    } else if !is_measured && by_default {
        raises.extend(saved_raises(quantizer, source, &layers));
        unused
            .extend(quantizer.statistics.raised.keys().filter(|name| !raises.contains_key(*name)));
    } else if by_default && layers.all.iter().any(bits::is_narrow) {
        raises.extend(bits::raises(quantizer, source, recipe)?);
    }
    let mut base = apply_until_all_have_kernels(quantizer, source, recipe, raises)?;
    let remark = "the statistics raise these layers in a way that does not apply here; pass `calibration` to check the result";
    base.notes.extend(listing(remark, &unused));
    let goal = quantizer
        .goal()
        .or(by_default.then_some(if quantizer.integer_only { INTEGER_GOAL } else { DEFAULT_GOAL }))
        .filter(|_| is_measured);
    let ladders = Ladders::new(quantizer, &named, &base.layers);
    let Some(goal) = goal.filter(|_| quantizer.goal().is_some() || ladders.height() > 1) else {
        return Ok(record_raises(base, None));
    };
    Search::new(quantizer, source, recipe, &named, &base, ladders, goal)?.run(base)
}

/// The raises that saved statistics hold, as far as they apply under this recipe.
fn saved_raises(quantizer: &Quantizer, source: &Ir, layers: &Layers) -> Raises {
    let raise = |layer: &Layer| {
        let [from, to] = quantizer.statistics.raised.get(&layer.name)?;
        let mut above = rungs_above(quantizer, source, layer.scheme).into_iter();
        let scheme = above.find(|scheme| scheme.to_string() == *to)?;
        (layer.scheme.to_string() == *from).then(|| (layer.name.clone(), scheme))
    };
    layers.all.iter().filter_map(raise).collect()
}

/// Applies `recipe`. Where floats are forbidden, a layer that has no kernel in 8 bits gets 16.
fn apply_until_all_have_kernels(
    quantizer: &Quantizer,
    source: &Ir,
    recipe: &Recipe,
    mut raises: Raises,
) -> Result<Quantized> {
    loop {
        let quantized = quantizer.apply(source, recipe, &raises, Purpose::Result)?;
        if !quantizer.integer_only {
            return Ok(quantized);
        }
        let lacking = quantized.layers_in_floats().map(|layer| &quantized.layers.all[layer]);
        let wider = lacking.filter_map(|layer| {
            Some((layer.name.clone(), *rungs_above(quantizer, source, layer.scheme).first()?))
        });
        let count = raises.len();
        raises.extend(wider);
        if raises.len() == count {
            let reasons = float_ops(&quantized.exact, &quantized.kernels);
            return if reasons.is_empty() {
                Ok(quantized)
            } else {
                Err(Error::NotIntegers(reasons))
            };
        }
    }
}

/// `quantized`, with its raises among its rules, statistics and notes. `outcome` is the goal and what was measured.
fn record_raises(mut quantized: Quantized, outcome: Option<(f64, f64)>) -> Quantized {
    let Quantized { layers, recipe, statistics, notes, .. } = &mut quantized;
    let raised = Vec::from_iter(layers.all.iter().filter(|layer| layer.scheme != layer.asked));
    let mut by_scheme = BTreeMap::<String, Vec<&str>>::new();
    for layer in &raised {
        *recipe = std::mem::take(recipe).except(&layer.scope, layer.scheme);
        statistics.raised.insert(
            layer.name.clone(),
            [layer.asked, layer.scheme].map(|scheme| scheme.to_string()),
        );
        by_scheme.entry(layer.scheme.to_string()).or_default().push(&layer.name);
    }
    notes.extend(outcome.map(|(goal, found)| {
        let counts = format!("{} of {} layers raised", raised.len(), layers.all.len());
        match found >= goal {
            true => format!("each output has at least {goal} dB on the samples, with {counts}"),
            false => format!(
                "the goal of {goal} dB is out of reach: an output has {found:.1} dB, with {counts}"
            ),
        }
    }));
    notes.extend(
        by_scheme
            .iter()
            .filter_map(|(scheme, names)| listing(&format!("raised to {scheme}"), names)),
    );
    quantized
}
