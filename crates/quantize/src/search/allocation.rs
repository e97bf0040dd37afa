//! Mixed-precision allocation: the cheapest choice of schemes whose estimated noise is within a budget.
//!
//! A Lagrange multiplier puts a price on noise. Whether a tensor is rounded or converted depends on the layers at both
//! its ends, so the least total at one price is a minimum cut. The price is found by bisection.

use tensorkiln_ir::cut::{CHANGES, FIRST_OPEN, Penalty, STAYS, min_cut};

use crate::sensitivity::{Link, Tradeoff};

/// The prices that are tried span this many powers of ten to each side of the base's cost per budget.
const PRICE_DECADES: f64 = 8.0;
const BISECTIONS: usize = 16;
/// Capacities are integers, in which the base's cost is this much.
const RESOLUTION: f64 = 1e9;
/// A layer is not raised for a gain of less than this share of the base's cost.
const RELUCTANCE: f64 = 1e-5;

/// The estimated harm and cost of each layer on each rung, which is a place on its ladder of ever more precise schemes.
pub(super) struct CostModel {
    /// For each layer, the rungs that are known. `None` is one that it cannot take. It can always take the first.
    pub(super) rungs: Vec<Vec<Option<Tradeoff>>>,
    /// The tensors between layers, if raising a layer changes their width.
    pub(super) links: Vec<Link>,
}

/// Narrows `ends` down to where `is_past` becomes true.
fn bisect(mut ends: [f64; 2], is_past: impl Fn(f64) -> bool) -> [f64; 2] {
    for _ in 0..BISECTIONS {
        let middle = (ends[0] + ends[1]) / 2.0;
        ends[usize::from(is_past(middle))] = middle;
    }
    ends
}

/// Whether the tensor of `link` comes to its readers without having been rounded to 8 bits.
fn is_wide(link: &Link, plan: &[usize]) -> bool {
    !link.is_rounded || link.source.is_some_and(|source| plan[source] > 0)
}

impl CostModel {
    /// The cheapest rungs within `budget`, or else those with the least noise. Then noise is lowered for as long as a
    /// plan `is_affordable` beside that cheapest one.
    pub(super) fn within(
        &self,
        budget: f64,
        is_affordable: impl Fn(&[usize], &[usize]) -> bool,
    ) -> Vec<usize> {
        let plan_at =
            |decades: f64| self.at_price(self.base_cost() / budget * 10_f64.powf(decades));
        let [_, least] = bisect([-PRICE_DECADES, PRICE_DECADES], |decades| {
            self.harm(&plan_at(decades)) <= budget
        });
        let cheapest = plan_at(least);
        if !is_affordable(&cheapest, &cheapest) {
            return cheapest;
        }
        let [most, _] = bisect([least, least + PRICE_DECADES], |decades| {
            !is_affordable(&plan_at(decades), &cheapest)
        });
        plan_at(most)
    }

    pub(super) fn cost(&self, plan: &[usize]) -> f64 {
        let is_converted = |link: &&Link| {
            let is_wide = is_wide(link, plan);
            link.readers.keys().any(|&reader| (plan[reader] > 0) != is_wide)
                || link.is_read_as_floats && !is_wide
        };
        let casts = self.links.iter().filter(is_converted).map(|link| link.cost);
        self.tradeoffs(plan).map(|tradeoff| tradeoff.cost).chain(casts).sum()
    }

    /// The estimated noise of `plan`, as a share of the outputs' power.
    pub(super) fn harm(&self, plan: &[usize]) -> f64 {
        let own = self.tradeoffs(plan).map(|tradeoff| tradeoff.harm).sum::<f64>();
        let unrounded = self.links.iter().filter(|link| is_wide(link, plan));
        let readers = unrounded.flat_map(|link| &link.readers);
        own + readers.filter(|&(&reader, _)| plan[reader] == 0).map(|(_, harm)| harm).sum::<f64>()
    }

    /// The noise that remains when each layer has its best rung.
    pub(super) fn least_harm(&self) -> f64 {
        let least = |rungs: &Vec<Option<Tradeoff>>| {
            rungs.iter().flatten().map(|tradeoff| tradeoff.harm).fold(f64::INFINITY, f64::min)
        };
        self.rungs.iter().map(least).sum()
    }

    fn tradeoffs(&self, plan: &[usize]) -> impl Iterator<Item = Tradeoff> {
        self.rungs.iter().zip(plan).filter_map(|(rungs, &rung)| rungs[rung])
    }

    fn base_cost(&self) -> f64 {
        self.tradeoffs(&vec![0; self.rungs.len()])
            .map(|tradeoff| tradeoff.cost)
            .sum::<f64>()
            .max(1.0)
    }

    fn at_price(&self, price: f64) -> Vec<usize> {
        let unit = self.base_cost();
        let mut penalties = Vec::new();
        let mut charge = |changing: Vec<usize>, staying: Vec<usize>, amount: f64| {
            let price = (amount / unit * RESOLUTION).min(RESOLUTION * 1e4) as u64;
            penalties.extend((price > 0).then_some(Penalty { changing, staying, price }));
        };
        let total = |tradeoff: Tradeoff| tradeoff.cost + price * tradeoff.harm;
        let best_raised = |rungs: &Vec<Option<Tradeoff>>| {
            let known = rungs.iter().enumerate().skip(1);
            let totals = known.filter_map(|(rung, tradeoff)| Some((rung, total((*tradeoff)?))));
            totals.min_by(|a, b| a.1.total_cmp(&b.1))
        };
        let raised = Vec::from_iter(self.rungs.iter().map(best_raised));
        let choice =
            |layer: usize| if raised[layer].is_some() { FIRST_OPEN + layer } else { STAYS };
        for (layer, rungs) in self.rungs.iter().enumerate() {
            if let (Some(base), Some((_, raised))) = (rungs[0], raised[layer]) {
                let gain = total(base) - raised - unit * RELUCTANCE;
                charge(vec![CHANGES], vec![choice(layer)], gain);
                charge(vec![choice(layer)], vec![STAYS], -gain);
            }
        }
        for link in &self.links {
            let source = link.source.filter(|_| link.is_rounded).map_or(CHANGES, choice);
            let mut readers = Vec::new();
            for (&reader, harm) in &link.readers {
                charge(vec![source], vec![choice(reader)], price * harm);
                readers.push(choice(reader));
            }
            readers.extend(link.is_read_as_floats.then_some(CHANGES));
            charge(vec![source], readers.clone(), link.cost);
            charge(readers, vec![source], link.cost);
        }
        let is_raised = min_cut(FIRST_OPEN + raised.len(), penalties.iter());
        let rung = |(raised, &is_raised): (Option<(usize, f64)>, &bool)| {
            raised.filter(|_| is_raised).map_or(0, |(rung, _)| rung)
        };
        raised.into_iter().zip(&is_raised[FIRST_OPEN..]).map(rung).collect()
    }
}
