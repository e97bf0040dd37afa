//! The rounds of the search. Sensitivity analysis estimates the noise of any choice of schemes. The cheapest choice
//! within the goal is measured, and the result corrects the estimate. A few rounds suffice, whatever the model's size.

use tensorkiln_ir::Ir;

use super::allocation::CostModel;
use super::ladder::Ladders;
use super::{DEFAULT_GOAL, INTEGER_GOAL, record_raises};
use crate::apply::Purpose;
use crate::noise::power;
use crate::program::computing_ops;
use crate::sensitivity::{Tradeoff, assess};
use crate::verdict::{Check, is_hopeless};
use crate::{
    Error, Layers, Quantized, Quantizer, RUINED_BELOW, Recipe, Result, Sample, Scheme, Shortfall,
};

/// Where only integers are allowed, the search goes past the [`INTEGER_GOAL`] until this share of the layers with
/// products has 16 bits.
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

pub(super) struct Search<'a> {
    quantizer: &'a Quantizer<'a>,
    source: &'a Ir,
    recipe: &'a Recipe,
    layers: Layers,
    ladders: Ladders,
    /// For each layer, the one whose rung it takes. That is another if a rewrite has merged them.
    leaders: Vec<usize>,
    check: Check<'a>,
    /// The samples on which harm is estimated.
    gradient_samples: Vec<Sample>,
    goal: f64,
}

impl<'a> Search<'a> {
    /// `named` is `source` with the names of its layers, and `base` is its quantized form on the first rung.
    pub(super) fn new(
        quantizer: &'a Quantizer<'a>,
        source: &'a Ir,
        recipe: &'a Recipe,
        named: &Ir,
        base: &Quantized,
        ladders: Ladders,
        goal: f64,
    ) -> Result<Self> {
        Ok(Self {
            quantizer,
            source,
            recipe,
            layers: base.layers.clone(),
            ladders,
            leaders: leaders(named, base),
            check: Check::new(quantizer, source)?,
            gradient_samples: quantizer.gradient_samples(source),
            goal,
        })
    }

    pub(super) fn run(&self, base: Quantized) -> Result<Quantized> {
        let mut trials = vec![self.trial(self.ladders.level(0), base)?];
        if trials[0].decibels >= self.quantizer.goal().unwrap_or(DEFAULT_GOAL) {
            let Trial { quantized, decibels, .. } = trials.remove(0);
            return Ok(record_raises(
                quantized,
                self.quantizer.goal().map(|goal| (goal, decibels)),
            ));
        }
        let mut model = self.first_rung()?;
        // Where noise is as great as the signal, a first-order estimate says little about less.
        let mut budget = match trials[0].decibels > RUINED_BELOW {
            true => self.next_budget(&model, &trials[0]),
            false => power(self.goal + MARGIN),
        };
        let is_met = |trial: &Trial| trial.decibels >= self.goal;
        let mut known = 1;
        for round in 0..MAX_ROUNDS {
            (self.quantizer.progress)("raising layers", round, MAX_ROUNDS)?;
            while known < self.ladders.height()
                && (known == 1
                    || model.least_harm() > budget.min(power(self.goal + MARGIN)) * power(SLACK))
            {
                self.add_rung(&mut model, known)?;
                known += 1;
            }
            let plan = model
                .within(budget.max(model.least_harm() * power(-MARGIN)), |plan, cheapest| {
                    self.is_affordable(&model, plan, cheapest)
                });
            if trials.iter().any(|trial| trial.plan == plan) {
                if trials.iter().any(is_met) || budget < model.least_harm() {
                    break;
                }
                budget /= 2.0;
                continue;
            }
            let trial = self.trial(plan.clone(), self.apply(&plan, Purpose::Result)?)?;
            budget = self.next_budget(&model, &trial);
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
    fn is_affordable(&self, model: &CostModel, plan: &[usize], cheapest: &[usize]) -> bool {
        if self.quantizer.goal().is_some() {
            false
        } else if self.quantizer.integer_only {
            let raised = self.products().filter(|&layer| plan[layer] > 0).count();
            let gain = model.harm(plan) / model.harm(cheapest);
            raised as f64 <= WIDE_SHARE * self.products().count() as f64
                && gain >= power(2.0 * (DEFAULT_GOAL - INTEGER_GOAL))
        } else {
            self.quantizer.backend.has_fast_floats(self.source)
                && model.cost(plan) <= model.cost(cheapest) * (1.0 + ALLOWANCE)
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
    fn next_budget(&self, model: &CostModel, trial: &Trial) -> f64 {
        const MAX_STEP: f64 = 10.0;
        let step = (self.goal + MARGIN - trial.decibels).clamp(-MAX_STEP, MAX_STEP);
        (model.harm(&trial.plan) * power(step)).max(f64::MIN_POSITIVE.sqrt())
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
        Ok(record_raises(quantized, Some((self.goal, decibels))))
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
    fn first_rung(&self) -> Result<CostModel> {
        let base = self.apply(&self.ladders.level(0), Purpose::Estimate)?;
        let assessment = assess(self.quantizer, &base, &self.gradient_samples)?;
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
        Ok(CostModel {
            rungs: assessment.layers.into_iter().map(|tradeoff| vec![Some(tradeoff)]).collect(),
            links,
        })
    }

    /// Measures what each layer harms and costs on `rung`.
    fn add_rung(&self, model: &mut CostModel, rung: usize) -> Result<()> {
        let raised = self.apply(&self.ladders.level(rung), Purpose::Estimate)?;
        let assessment = assess(self.quantizer, &raised, &self.gradient_samples)?;
        let is_open = |ladder: &Vec<Scheme>| ladder.get(rung).map(|_| Tradeoff::default());
        let mut tradeoffs = Vec::from_iter(self.ladders.0.iter().map(is_open));
        for (layer, harm) in assessment.harms().into_iter().enumerate() {
            if let Some(tradeoff) = &mut tradeoffs[self.leaders[layer]] {
                tradeoff.harm += harm;
                tradeoff.cost += assessment.layers[layer].cost;
            }
        }
        if self.quantizer.integer_only {
            // Accelerators are built for layers of 8 bits, and a small one in 16 costs more than its sums suggest.
            let weighted = Vec::from_iter(self.products());
            let typical = weighted.iter().map(|&layer| assessment.layers[layer].cost).sum::<f64>()
                / weighted.len() as f64;
            weighted.into_iter().for_each(|layer| {
                tradeoffs[layer].iter_mut().for_each(|tradeoff| tradeoff.cost += typical)
            });
            raised.layers_in_floats().for_each(|layer| tradeoffs[self.leaders[layer]] = None);
        }
        model.rungs.iter_mut().zip(tradeoffs).for_each(|(rungs, tradeoff)| rungs.push(tradeoff));
        Ok(())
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
