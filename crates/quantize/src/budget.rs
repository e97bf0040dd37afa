//! Mixed-precision search by per-layer sensitivity analysis: greedily makes few layers more precise, until every
//! output meets a signal-to-noise ratio on the samples.

use tensorkiln_ir::Ir;
use tensorkiln_ir::tensor::Tensor;

use crate::layers::Layer;
use crate::quantizer::listing;
use crate::verdict::spread;
use crate::{
    Accuracy, Error, Layers, Quantized, Quantizer, Recipe, Result, Sample, Scheme, samples,
};

/// Layers are ranked on this many samples. All samples decide whether the ratio is met.
const RANKING_SAMPLES: usize = 8;
/// The most attempts to lower layers again.
const MAX_ATTEMPTS: usize = 64;

struct Search<'a> {
    quantizer: &'a Quantizer<'a>,
    source: &'a Ir,
    recipe: &'a Recipe,
    layers: Layers,
    exact: Vec<Vec<Tensor>>,
    decibels: f64,
}

/// Raises the precision of the noisiest layers until every output has `decibels`, then undoes needless raises.
pub(crate) fn meet(
    quantizer: &Quantizer,
    source: &Ir,
    recipe: &Recipe,
    decibels: f64,
) -> Result<Quantized> {
    if quantizer.samples.is_empty() {
        return Err(Error::NeedsSamples("meeting a signal-to-noise ratio"));
    }
    let layers = Layers::name(&mut source.clone(), quantizer.backend, recipe);
    let base: Vec<Scheme> = layers.all.iter().map(|layer| layer.scheme).collect();
    let search = Search {
        quantizer,
        source,
        recipe,
        layers,
        exact: samples::outputs(source, quantizer.samples)?,
        decibels,
    };
    let mut schemes = base.clone();
    let mut raised = Vec::new();
    loop {
        let (all, best) = search.measure(&schemes)?;
        if best >= decibels {
            break;
        }
        let ranked = search.noisiest_first(&schemes, &all)?;
        if ranked.is_empty() {
            return Err(Error::OutOfReach { wanted: decibels, best });
        }
        let with_first = |count: usize| {
            let mut schemes = schemes.clone();
            ranked[..count]
                .iter()
                .for_each(|&layer| schemes[layer] = schemes[layer].raised(quantizer.backend));
            schemes
        };
        let mut failing = 0;
        let mut enough = ranked.len();
        while failing + 1 < enough {
            let middle = (failing + enough) / 2;
            *(if search.is_met(&with_first(middle))? { &mut enough } else { &mut failing }) =
                middle;
        }
        raised.retain(|layer| !ranked[..enough].contains(layer));
        raised.splice(0..0, ranked[..enough].iter().copied());
        schemes = with_first(enough);
    }

    // The least sensitive layers are lowered first, in batches that are halved after each failure.
    let mut pending = vec![raised];
    let mut attempts = 0..MAX_ATTEMPTS;
    while let Some(layers) = pending.pop().filter(|layers| !layers.is_empty())
        && let Some(attempt) = attempts.next()
    {
        (quantizer.progress)("lowering", attempt, MAX_ATTEMPTS)?;
        let mut lowered = schemes.clone();
        layers.iter().for_each(|&layer| lowered[layer] = base[layer]);
        if search.is_met(&lowered)? {
            schemes = lowered;
        } else if layers.len() > 1 {
            pending.extend(layers.chunks(layers.len().div_ceil(2)).map(<[_]>::to_vec));
        }
    }

    let (mut quantized, _) = search.measure(&schemes)?;
    let changed: Vec<_> = search
        .changed(&schemes)
        .map(|(layer, scheme)| format!("{} to {scheme}", layer.name))
        .collect();
    quantized.notes.push(format!(
        "each output has at least {decibels} dB on the samples, with {} of {} layers raised",
        changed.len(),
        base.len()
    ));
    quantized.notes.extend(listing("raised", &changed));
    Ok(quantized)
}

impl Search<'_> {
    fn changed<'a>(&'a self, schemes: &'a [Scheme]) -> impl Iterator<Item = (&'a Layer, Scheme)> {
        self.layers
            .all
            .iter()
            .zip(schemes.iter().copied())
            .filter(|(layer, scheme)| layer.scheme != *scheme)
    }

    fn measure(&self, schemes: &[Scheme]) -> Result<(Quantized, f64)> {
        let recipe = self.changed(schemes).fold(self.recipe.clone(), |recipe, (layer, scheme)| {
            recipe.except(&layer.scope, scheme)
        });
        let mut quantized = self.quantizer.apply(self.source, &recipe)?;
        samples::compute_constants(&mut quantized.ir, self.quantizer.backend);
        let accuracy = self.accuracy(&quantized.ir, self.quantizer.samples, &self.exact)?;
        Ok((quantized, accuracy.map_or(f64::NEG_INFINITY, |accuracy| accuracy.decibels())))
    }

    /// `None` if `ir` does not run, as when a loop no longer ends.
    fn accuracy(
        &self,
        ir: &Ir,
        samples: &[Sample],
        exact: &[Vec<Tensor>],
    ) -> Result<Option<Accuracy>> {
        let found = match samples::outputs(ir, samples) {
            Err(Error::Sample { .. }) => return Ok(None),
            found => found?,
        };
        Ok(Some(Accuracy::between(self.source, self.quantizer.backend, samples, [exact, &found])))
    }

    fn is_met(&self, schemes: &[Scheme]) -> Result<bool> {
        Ok(self.measure(schemes)?.1 >= self.decibels)
    }

    /// The layers that can be raised, by the noise that each causes when it alone is quantized as in `all`.
    fn noisiest_first(&self, schemes: &[Scheme], all: &Quantized) -> Result<Vec<usize>> {
        let candidates: Vec<usize> = (0..schemes.len())
            .filter(|&layer| all.layers.all[layer].scheme != Scheme::Float)
            .collect();
        let few = spread(self.source, self.quantizer.samples, RANKING_SAMPLES);
        let mut noises = vec![0.0; schemes.len()];
        let exact = samples::outputs(&all.exact, &few)?;
        for (done, &layer) in candidates.iter().enumerate() {
            (self.quantizer.progress)("ranking layers", done, candidates.len())?;
            if let Some(mut alone) = self.quantizer.only_layer(all, layer)? {
                samples::compute_constants(&mut alone, self.quantizer.backend);
                let total = |accuracy: Accuracy| {
                    accuracy.outputs.iter().map(|output| output.score.noise()).sum()
                };
                noises[layer] = self.accuracy(&alone, &few, &exact)?.map_or(f64::INFINITY, total);
            }
        }
        let mut ranked = candidates;
        ranked.sort_by(|&a, &b| noises[b].total_cmp(&noises[a]));
        Ok(ranked)
    }
}
