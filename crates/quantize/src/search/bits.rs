//! Gives 8 bits to the narrower weights that do the most harm for their size, within a small budget of bytes.

use indexmap::IndexMap;
use tensorkiln_ir::Ir;

use super::ladder::rungs_above;
use crate::apply::Purpose;
use crate::layers::{Layer, Raises};
use crate::noise::power;
use crate::program::{computing_ops, constant_operand};
use crate::sensitivity::assess;
use crate::{DEFAULT_GOAL, Quantizer, Recipe, Result, Scheme};

/// The share by which the narrow weights may grow.
const GROWTH: f64 = 1.0 / 6.0;

/// Weights that one layer or several read.
#[derive(Default)]
struct Candidate {
    layers: Vec<usize>,
    harm: f64,
    bits: f64,
    added_bits: f64,
}

/// Whether the mode, and no rule of the user's, gives `layer` weights of under 8 bits.
pub(super) fn is_narrow(layer: &Layer) -> bool {
    !layer.is_prescribed
        && matches!(layer.scheme, Scheme::Weights { format, .. } if format.bits < 8)
}

pub(super) fn raises(quantizer: &Quantizer, source: &Ir, recipe: &Recipe) -> Result<Raises> {
    let draft = quantizer.apply(source, recipe, &Raises::new(), Purpose::Estimate)?;
    let harms = assess(quantizer, &draft, &quantizer.gradient_samples(source))?.harms();
    let ir = &draft.exact;
    let mut candidates = IndexMap::<_, Candidate>::new();
    for op in computing_ops(ir) {
        let Some(layer) =
            draft.layers.position(ir, op).filter(|&layer| is_narrow(&draft.layers.all[layer]))
        else {
            continue;
        };
        let roles = quantizer.backend.weights(ir, op);
        let weights = roles.first().and_then(|roles| constant_operand(ir, op, roles.operand));
        if let (Some(weights), Scheme::Weights { format, min_elements, .. }) =
            (weights, draft.layers.all[layer].scheme)
            && weights.len() >= min_elements
        {
            let candidate = candidates.entry(weights.identity()).or_default();
            candidate.layers.push(layer);
            candidate.harm += harms[layer];
            candidate.bits = weights.len() as f64 * format.bits_per_weight();
            candidate.added_bits = weights.len() as f64 * 8.0 - candidate.bits;
        }
    }
    let mut candidates = Vec::from_iter(candidates.into_values());
    candidates.sort_by(|a, b| (b.harm / b.added_bits).total_cmp(&(a.harm / a.added_bits)));
    let mut room = GROWTH * candidates.iter().map(|candidate| candidate.bits).sum::<f64>();
    let mut noise: f64 = harms.iter().sum();
    let mut raises = Raises::new();
    for candidate in candidates {
        if noise > power(DEFAULT_GOAL) && candidate.added_bits <= room && candidate.harm > 0.0 {
            room -= candidate.added_bits;
            noise -= candidate.harm;
            for layer in candidate.layers.into_iter().map(|layer| &draft.layers.all[layer]) {
                raises.extend(
                    rungs_above(quantizer, source, layer.scheme)
                        .first()
                        .map(|&scheme| (layer.name.clone(), scheme)),
                );
            }
        }
    }
    Ok(raises)
}
