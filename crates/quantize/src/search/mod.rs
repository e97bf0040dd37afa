//! Mixed-precision search: makes the layers more precise that cost the least to raise, until the outputs meet a goal.
//!
//! Sensitivity analysis estimates the noise of any choice of schemes. The cheapest choice within the goal is then
//! measured, and the estimate is corrected by what that shows. A few such rounds suffice, whatever the model's size.

mod allocation;
mod bits;
mod ladder;
mod recurrence;

use std::collections::BTreeMap;

use tensorkiln_ir::Ir;

use crate::layers::{Layer, Raises, computing_ops};
use crate::noise::power;
use crate::quantizer::{Purpose, float_ops, listing};
use crate::sensitivity::{Share, assess};
use crate::verdict::{Check, is_hopeless};
use crate::{
    Error, Layers, Quantized, Quantizer, RUINED_BELOW, Recipe, Result, Sample, Scheme, Shortfall,
};
use allocation::Choices;
use ladder::{Ladders, rungs_above};

/// What `int8` aims for unless it is told otherwise, in decibels. The outputs then have a cosine of 0.995 to the
/// source's.
pub const DEFAULT_GOAL: f64 = 20.0;
/// Where only integers are allowed, the search settles for this, a cosine of 0.99,
const INTEGER_GOAL: f64 = 17.0;
/// once this share of the layers with products has 16 bits.
const WIDE_SHARE: f64 = 0.25;
/// The most choices that are measured.
const MAX_ROUNDS: usize = 10;
/// A round aims this far above the goal, in decibels, since its estimate may be off.
const MARGIN: f64 = 1.0;
/// A choice that is no further above the goal, or below the best of those that miss it, is good enough.
const SLACK: f64 = 2.5;

/// A model that needs some floats has nothing to gain from staying near the goal. It may take this share more time
/// than it must, for less noise.
const ALLOWANCE: f64 = 0.05;

/// A choice of rungs that was measured.
struct Trial {
    plan: Vec<usize>,
    decibels: f64,
    quantized: Quantized,
}

struct Search<'a> {
    quantizer: &'a Quantizer<'a>,
    source: &'a Ir,
    recipe: &'a Recipe,
    layers: Layers,
    ladders: Ladders,
    /// For each layer, the one whose rung it takes. That is another if a rewrite has merged them.
    leaders: Vec<usize>,
    check: Check<'a>,
    fitted: Vec<Sample>,
    goal: f64,
}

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
        raises.extend(recalled(quantizer, source, &layers));
        unused
            .extend(quantizer.statistics.raised.keys().filter(|name| !raises.contains_key(*name)));
    } else if by_default && layers.all.iter().any(bits::is_narrow) {
        raises.extend(bits::raises(quantizer, source, recipe)?);
    }
    let mut base = on_integers(quantizer, source, recipe, raises)?;
    let remark = "the statistics raise these layers in a way that does not apply here; pass `calibration` to check the result";
    base.notes.extend(listing(remark, &unused));
    let goal = quantizer
        .goal()
        .or(by_default.then_some(if quantizer.integer_only { INTEGER_GOAL } else { DEFAULT_GOAL }))
        .filter(|_| is_measured);
    let ladders = Ladders::new(quantizer, &named, &base.layers);
    let Some(goal) = goal.filter(|_| quantizer.goal().is_some() || ladders.height() > 1) else {
        return Ok(described(base, None));
    };
    let search = Search {
        quantizer,
        source,
        recipe,
        layers: base.layers.clone(),
        ladders,
        leaders: leaders(&named, &base),
        check: Check::new(quantizer, source)?,
        fitted: quantizer.studied(source),
        goal,
    };
    search.run(base)
}

/// The raises that saved statistics hold, as far as they apply under this recipe.
fn recalled(quantizer: &Quantizer, source: &Ir, layers: &Layers) -> Raises {
    let raise = |layer: &Layer| {
        let [from, to] = quantizer.statistics.raised.get(&layer.name)?;
        let mut above = rungs_above(quantizer, source, layer.scheme).into_iter();
        let scheme = above.find(|scheme| scheme.to_string() == *to)?;
        (layer.scheme.to_string() == *from).then(|| (layer.name.clone(), scheme))
    };
    layers.all.iter().filter_map(raise).collect()
}

/// Applies `recipe`. Where floats are forbidden, a layer that has no kernel in 8 bits gets 16.
fn on_integers(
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

/// A layer that has no op left in `base` follows the one that read its result.
fn leaders(ir: &Ir, base: &Quantized) -> Vec<usize> {
    let mut is_present = vec![false; base.layers.all.len()];
    let present = computing_ops(&base.exact)
        .into_iter()
        .filter_map(|op| base.layers.position(&base.exact, op));
    present.for_each(|layer| is_present[layer] = true);
    let mut leaders = Vec::from_iter(0..is_present.len());
    for (layer, op) in
        computing_ops(ir).into_iter().enumerate().rev().filter(|&(layer, _)| !is_present[layer])
    {
        let mut users = ir.results(op).iter().flat_map(|&result| ir.users(result));
        if let Some(reader) = users.find_map(|user| base.layers.position(ir, user)) {
            leaders[layer] = leaders[reader];
        }
    }
    leaders
}

impl Search<'_> {
    fn run(&self, base: Quantized) -> Result<Quantized> {
        let mut trials = vec![self.trial(self.ladders.level(0), base)?];
        if trials[0].decibels >= self.quantizer.goal().unwrap_or(DEFAULT_GOAL) {
            let Trial { quantized, decibels, .. } = trials.remove(0);
            return Ok(described(quantized, self.quantizer.goal().map(|goal| (goal, decibels))));
        }
        let mut choices = self.first_rung()?;
        // Where noise is as great as the signal, a first-order estimate says little about less.
        let mut budget = match trials[0].decibels > RUINED_BELOW {
            true => self.next_budget(&choices, &trials[0]),
            false => power(self.goal + MARGIN),
        };
        let is_met = |trial: &Trial| trial.decibels >= self.goal;
        let mut known = 1;
        for round in 0..MAX_ROUNDS {
            (self.quantizer.progress)("raising layers", round, MAX_ROUNDS)?;
            while known < self.ladders.height()
                && (known == 1
                    || choices.least_harm() > budget.min(power(self.goal + MARGIN)) * power(SLACK))
            {
                self.add_rung(&mut choices, known)?;
                known += 1;
            }
            let plan = choices
                .within(budget.max(choices.least_harm() * power(-MARGIN)), |plan, cheapest| {
                    self.is_affordable(&choices, plan, cheapest)
                });
            if trials.iter().any(|trial| trial.plan == plan) {
                if trials.iter().any(is_met) || budget < choices.least_harm() {
                    break;
                }
                budget /= 2.0;
                continue;
            }
            let trial = self.trial(plan.clone(), self.apply(&plan, Purpose::Result)?)?;
            budget = self.next_budget(&choices, &trial);
            // Far above the goal, one cheaper choice is worth a try.
            let is_done = is_met(&trial)
                && (trial.decibels < self.goal + SLACK
                    || self.quantizer.goal().is_none()
                    || trials.iter().any(is_met));
            trials.push(trial);
            if is_done {
                break;
            }
        }
        self.conclude(trials)
    }

    /// Whether `plan` is worth its cost beside the `cheapest` that meets the goal. A user's goal is met and no more.
    fn is_affordable(&self, choices: &Choices, plan: &[usize], cheapest: &[usize]) -> bool {
        if self.quantizer.goal().is_some() {
            false
        } else if self.quantizer.integer_only {
            let raised = self.products().filter(|&layer| plan[layer] > 0).count();
            let gain = choices.harm(plan) / choices.harm(cheapest);
            raised as f64 <= WIDE_SHARE * self.products().count() as f64
                && gain >= power(2.0 * (DEFAULT_GOAL - INTEGER_GOAL))
        } else {
            self.quantizer.backend.has_fast_floats(self.source)
                && choices.cost(plan) <= choices.cost(cheapest) * (1.0 + ALLOWANCE)
        }
    }

    /// The layers that sum products, as convolutions and matrix products do.
    fn products(&self) -> impl Iterator<Item = usize> {
        let layers = self.layers.all.iter().enumerate();
        layers.filter(|(_, layer)| layer.sums_products).map(|(at, _)| at)
    }

    fn trial(&self, plan: Vec<usize>, quantized: Quantized) -> Result<Trial> {
        Ok(Trial {
            decibels: self.check.decibels(&quantized.ir, self.goal, true)?,
            plan,
            quantized,
        })
    }

    /// The estimated noise at which the goal is met, if the estimate errs as it did for `trial`.
    fn next_budget(&self, choices: &Choices, trial: &Trial) -> f64 {
        const MAX_STEP: f64 = 10.0;
        let step = (self.goal + MARGIN - trial.decibels).clamp(-MAX_STEP, MAX_STEP);
        (choices.harm(&trial.plan) * power(step)).max(f64::MIN_POSITIVE.sqrt())
    }

    fn conclude(&self, mut trials: Vec<Trial>) -> Result<Quantized> {
        let best = |trials: &[Trial]| {
            trials.iter().map(|trial| trial.decibels).fold(f64::NEG_INFINITY, f64::max)
        };
        // The estimate has missed something, or nothing helps.
        for rung in 1..self.ladders.height() {
            let plan = self.ladders.level(rung);
            if best(&trials) < self.goal && trials.iter().all(|trial| trial.plan != plan) {
                let quantized = self.apply(&plan, Purpose::Result)?;
                if !self.quantizer.integer_only || quantized.layers_in_floats().next().is_none() {
                    trials.push(self.trial(plan, quantized)?);
                }
            }
        }
        let best = best(&trials);
        let is_missed = best < self.goal && self.quantizer.goal().is_some();
        let enough = match best {
            _ if best >= self.goal => self.goal,
            _ if is_missed => best,
            _ => (best - SLACK).max(best.min(RUINED_BELOW)),
        };
        // The base stands only if it has the default goal itself, or nothing beats it.
        let is_beaten = |trial: &Trial| {
            best >= self.goal && trial.decibels < best && trial.plan.iter().all(|&rung| rung == 0)
        };
        let rank = |trial: &Trial| {
            (trial.decibels < enough || is_beaten(trial), trial.plan.iter().sum::<usize>())
        };
        let Trial { quantized, mut decibels, .. } =
            trials.into_iter().min_by_key(rank).expect("the base is one");
        if is_hopeless(decibels, self.goal) {
            decibels = self.check.decibels(&quantized.ir, self.goal, false)?;
        }
        if is_missed && decibels < self.goal {
            let layers = self.quantizer.blame(&quantized)?;
            return Err(Error::OutOfReach(Box::new(Shortfall {
                wanted: self.goal,
                best: decibels,
                layers,
            })));
        }
        Ok(described(quantized, Some((self.goal, decibels))))
    }

    fn apply(&self, plan: &[usize], purpose: Purpose) -> Result<Quantized> {
        let followed = self.leaders.iter().zip(&self.ladders.0);
        let plan =
            Vec::from_iter(followed.map(|(&leader, ladder)| plan[leader].min(ladder.len() - 1)));
        self.quantizer.apply(
            self.source,
            self.recipe,
            &self.ladders.raises(&self.layers, &plan),
            purpose,
        )
    }

    /// Measures what each layer harms and costs as it is.
    fn first_rung(&self) -> Result<Choices> {
        let base = self.apply(&self.ladders.level(0), Purpose::Estimate)?;
        let assessment = assess(self.quantizer, &base, &self.fitted)?;
        let mut links = Vec::from_iter(assessment.links.into_values());
        let mut is_narrow = Vec::from_iter(
            self.layers.all.iter().map(|layer| layer.scheme.activation_bits().is_some()),
        );
        base.layers_in_floats().for_each(|layer| is_narrow[layer] = false);
        for link in &mut links {
            link.is_read_as_floats |= link.readers.keys().any(|&reader| !is_narrow[reader]);
            link.readers.retain(|&reader, _| is_narrow[reader]);
            if link.readers.keys().all(|&reader| Some(reader) == link.source)
                && !link.is_read_as_floats
            {
                link.cost = 0.0;
            }
        }
        Ok(Choices {
            rungs: assessment.layers.into_iter().map(|share| vec![Some(share)]).collect(),
            links,
        })
    }

    /// Measures what each layer harms and costs on `rung`.
    fn add_rung(&self, choices: &mut Choices, rung: usize) -> Result<()> {
        let raised = self.apply(&self.ladders.level(rung), Purpose::Estimate)?;
        let assessment = assess(self.quantizer, &raised, &self.fitted)?;
        let is_open = |ladder: &Vec<Scheme>| ladder.get(rung).map(|_| Share::default());
        let mut shares = Vec::from_iter(self.ladders.0.iter().map(is_open));
        for (layer, harm) in assessment.harms().into_iter().enumerate() {
            if let Some(share) = &mut shares[self.leaders[layer]] {
                share.harm += harm;
                share.cost += assessment.layers[layer].cost;
            }
        }
        if self.quantizer.integer_only {
            // Accelerators are built for layers of 8 bits, and a small one in 16 costs more than its sums suggest.
            let weighted = Vec::from_iter(self.products());
            let typical = weighted.iter().map(|&layer| assessment.layers[layer].cost).sum::<f64>()
                / weighted.len() as f64;
            weighted
                .into_iter()
                .for_each(|layer| shares[layer].iter_mut().for_each(|share| share.cost += typical));
            raised.layers_in_floats().for_each(|layer| shares[self.leaders[layer]] = None);
        }
        choices.rungs.iter_mut().zip(shares).for_each(|(rungs, share)| rungs.push(share));
        Ok(())
    }
}

/// `quantized`, with its raises among its rules, statistics and notes. `outcome` is the goal and what was measured.
fn described(mut quantized: Quantized, outcome: Option<(f64, f64)>) -> Quantized {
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
