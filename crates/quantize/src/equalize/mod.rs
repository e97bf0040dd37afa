//! Channel equalization. A tensor has one scale, so a channel that is small beside the others gets few steps. The layer
//! that makes it therefore stretches it, and those that read it divide their weights by the same factor. The float
//! results stay the same.
//!
//! This is cross-layer equalization (Nagel et al., 2019) and SmoothQuant (Xiao et al., 2023) in one: the factors
//! minimize the estimated noise that activations and weights together cause in the outputs. Where no weights can put a
//! factor on or take it off, as at the gate of a swish or beside a layer norm, a multiplication does if it pays.

mod apply;
mod model;
mod regions;
mod solver;

use rustc_hash::FxHashMap;
use tensorkiln_ir::{Ir, OpId, Value, tensor};

use crate::apply::Purpose;
use crate::groups::{Groups, Records};
use crate::noise::power;
use crate::program::{computing_ops, tensors_of};
use crate::statistics::Record;
use crate::ties::{Kernels, only_selects};
use crate::{Backend, Channels, DEFAULT_GOAL, Layers, Scheme};
use regions::{Member, Region, Weighted};
use solver::Factors;

/// The greatest factor. The 8 bits of a multiplication's constant span no wider ratio.
const MAX_FACTOR: f64 = 127.0;
/// Multiplications are added until the estimated noise is this many decibels below the default goal.
const MARGIN: f64 = 6.0;
/// A multiplication must remove at least this share of the noise.
const LEAST_GAIN: f64 = 0.004;
/// In 8 bits, a multiplication that removes this share of the noise is added even once the [`MARGIN`] is reached.
const GREAT_GAIN: f64 = 0.1;
/// A hybrid kernel fits its 8 bits to each input, which is about as good as this many for all inputs.
const HYBRID_BITS: u32 = 10;
/// Factors that remove less than this share of a region's noise are not worth the risk of clipping new data.
const LEAST_WORTHWHILE: f64 = 0.1;

pub(crate) struct Context<'a> {
    backend: &'a dyn Backend,
    layers: &'a Layers,
    kernels: &'a Kernels,
    groups: &'a Groups,
    records: &'a Records<'a>,
    /// The fewest bits in which an op gives or takes each tensor.
    rounded: FxHashMap<Value, u32>,
    /// Whether any tensor is rounded to 8 bits.
    has_narrow: bool,
    /// Whether the records have sensitivities.
    has_gradients: bool,
    /// Whether each layer gets the factors that it would have if the ops around it were wider. The harm of an op
    /// that cannot pass factors on then counts as its own.
    is_isolating: bool,
}

#[derive(Default)]
pub(crate) struct Equalized {
    /// The statistics of the tensors that are new or have changed. A later entry replaces an earlier one.
    pub(crate) records: Vec<(Value, Record)>,
    /// The multiplications beside ops that stay in floats, and those that only isolate.
    pub(crate) in_floats: Vec<OpId>,
}

/// Factors for a region, and the noise that they leave.
struct Proposal {
    factors: Factors,
    noise: f64,
}

pub(crate) fn equalize(ir: &mut Ir, context: &Context) -> tensor::Result<Equalized> {
    let regions = regions::find(ir, context);
    let mut chosen = Vec::new();
    let mut upgrades = Vec::new();
    let mut total = 0.0;
    for (at, region) in regions.iter().enumerate() {
        let [free, explicit] = context.propose(ir, region)?;
        total += free.noise;
        let added = region.members.iter().map(multiplications).sum::<usize>().max(1);
        upgrades.push(((free.noise - explicit.noise) / added as f64, at, explicit));
        chosen.push(free);
    }
    upgrades.sort_by(|a, b| b.0.total_cmp(&a.0));
    for (gain, at, explicit) in upgrades {
        let least = match total > power(DEFAULT_GOAL + MARGIN) {
            true => LEAST_GAIN,
            false if context.has_narrow => GREAT_GAIN,
            false => break,
        };
        if gain <= least * total {
            break;
        }
        total -= chosen[at].noise - explicit.noise;
        chosen[at] = explicit;
    }
    let mut scaled = Vec::new();
    for (region, Proposal { factors, .. }) in regions.iter().zip(chosen) {
        for member in region.members.iter().filter(|_| !factors.is_empty()) {
            let own = Vec::from_iter(member.factors.iter().map(|&factor| factors[factor] as f32));
            scaled.extend(own.iter().any(|&factor| factor != 1.0).then_some((member, own)));
        }
    }
    apply::apply(ir, context, scaled)
}

/// The ops that are added if `member` has factors.
fn multiplications(member: &Member) -> usize {
    usize::from(member.is_entry || !member.exits.is_empty())
        + 2 * usize::from(member.gated.is_some())
}

impl<'a> Context<'a> {
    pub(crate) fn new(
        ir: &Ir,
        backend: &'a dyn Backend,
        layers: &'a Layers,
        kernels: &'a Kernels,
        groups: &'a Groups,
        records: &'a Records<'a>,
        purpose: Purpose,
    ) -> Self {
        let mut rounded = FxHashMap::default();
        for (&op, (width, _)) in kernels.iter().filter_map(|(op, kernel)| Some((op, kernel.ok()?)))
        {
            for value in tensors_of(ir, op) {
                rounded
                    .entry(value)
                    .and_modify(|bits| *bits = width.bits.min(*bits))
                    .or_insert(width.bits);
            }
        }
        let has_narrow = rounded.values().any(|&bits| bits == 8);
        // A hybrid convolution rounds each image with one scale. A dense layer has one per row, which loses far less.
        let is_hybrid = |layer: &Weighted| {
            let Scheme::Weights { format, is_hybrid: true, min_elements } =
                layers.scheme(ir, layer.op)
            else {
                return false;
            };
            let weights = layer.weights(ir);
            weights.sizes().len() > 2
                && weights.len() >= min_elements
                && backend.has_hybrid_kernel(ir, layer.op, format)
        };
        let weighted = computing_ops(ir).into_iter().filter_map(|op| Weighted::of(ir, backend, op));
        weighted
            .filter(is_hybrid)
            .for_each(|layer| _ = rounded.entry(layer.input).or_insert(HYBRID_BITS));
        let mut channels = records.values().filter_map(|record| record.channels.as_ref());
        let has_gradients = channels.any(|channels| !channels.sensitivity.is_empty());
        Self {
            backend,
            layers,
            kernels,
            groups,
            records,
            rounded,
            has_narrow,
            has_gradients,
            is_isolating: purpose == Purpose::Estimate && has_narrow,
        }
    }

    fn is_narrow(&self, op: OpId) -> bool {
        self.bits(op) == Some(8)
    }

    fn stays_narrow(&self, op: OpId) -> bool {
        self.is_narrow(op) && !self.is_isolating
    }

    fn is_gate(&self, ir: &Ir, op: OpId) -> bool {
        matches!(self.backend.channels(ir, op), Channels::Gate { .. } | Channels::Gated { .. })
    }

    fn bits(&self, op: OpId) -> Option<u32> {
        Some(self.kernels.get(&op)?.ok()?.0.bits)
    }

    /// The number of steps in the range of `value`.
    fn steps(&self, value: Value) -> f64 {
        self.rounded.get(&value).map_or(f64::INFINITY, |&bits| f64::from((1_u32 << bits) - 1))
    }

    /// Whether the integers of `value` have a zero point, and no room to spare.
    fn is_tight(&self, value: Value) -> bool {
        self.rounded.get(&value).is_some_and(|&bits| bits < 16)
    }

    /// Whether `value` is rounded, and does not just have some elements of a tensor that was.
    fn is_rounded_anew(&self, ir: &Ir, value: Value) -> bool {
        let passes_on = |op| {
            self.bits(op).as_ref() == self.rounded.get(&value)
                && only_selects(self.kernels, op)
                && self.backend.channels(ir, op) == Channels::Kept(vec![0])
        };
        self.rounded.contains_key(&value) && !ir.defining_op(value).is_some_and(passes_on)
    }

    /// Whether multiplications at the edges of `member` spare it the rounding that it has without factors.
    fn can_multiply(&self, ir: &Ir, member: &Member, least_bits: Option<u32>) -> bool {
        let is_wide = |op| {
            self.layers.position(ir, op).is_some()
                && ir.regions(op).is_empty()
                && (self.is_isolating || self.bits(op) != least_bits)
        };
        let edges = match member.is_entry {
            true => !member.inner.is_empty() && ir.defining_op(member.value).is_some_and(is_wide),
            false => {
                member.exits.iter().all(|used| is_wide(used.user) || self.is_gate(ir, used.user))
            }
        };
        edges
            && self.has_gradients
            && self.backend.multiplication(member.value, member.value).is_some()
    }

    /// The greatest factors, without or `with_multiplications`.
    fn limits(&self, ir: &Ir, region: &Region, with_multiplications: bool) -> Factors {
        let mut limits = vec![MAX_FACTOR; region.factor_count];
        let least_bits = region
            .members
            .iter()
            .filter_map(|member| self.rounded.get(&member.value))
            .copied()
            .min();
        for member in &region.members {
            let is_free = multiplications(member) == 0
                || with_multiplications && self.can_multiply(ir, member, least_bits);
            let is_pinned = self.groups.of(member.value).pin.is_some() && !member.is_entry;
            let maker = ir.defining_op(member.value).filter(|_| !member.is_entry);
            let bounds = maker.and_then(|op| self.backend.bounds(ir, op));
            for (&factor, span) in member.factors.iter().zip(self.spans(member.value)) {
                // A clamp must not come to cut what it let pass, nor let pass what it cut.
                let room = |bound: f32, end: f32| {
                    if end == 0.0 { MAX_FACTOR } else { f64::from(bound / end) }
                };
                let room = bounds.map_or(MAX_FACTOR, |bounds| {
                    room(bounds.low, span.low).min(room(bounds.high, span.high))
                });
                let limit = &mut limits[factor];
                *limit = limit.min(if is_free && !is_pinned { room.max(1.0) } else { 1.0 });
            }
        }
        limits
    }

    /// The best factors without multiplications, and with them.
    fn propose(&self, ir: &Ir, region: &Region) -> tensor::Result<[Proposal; 2]> {
        let limits =
            [false, true].map(|with_multiplications| self.limits(ir, region, with_multiplications));
        let is_open = |limits: &Factors| limits.iter().any(|&limit| limit > 1.0);
        let sources = if is_open(&limits[1]) { self.sources(ir, region)? } else { Vec::new() };
        let ones = vec![1.0; region.factor_count];
        let of_weights =
            sources.iter().filter(|source| source.is_inverse).map(|source| source.noise(&ones));
        let of_tensors = region.members.iter().map(|member| self.plain_noise(ir, member.value));
        let plain: f64 = of_weights.chain(of_tensors).sum();
        let propose = |limits: &Factors| {
            let mut factors = solver::minimize(&sources, limits);
            self.snap_to_gates(ir, region, &mut factors);
            let noise = sources.iter().map(|source| source.noise(&factors)).sum();
            (noise < plain * (1.0 - LEAST_WORTHWHILE)).then_some(Proposal { factors, noise })
        };
        let unchanged = || Proposal { factors: Factors::default(), noise: plain };
        let free = is_open(&limits[0]).then(|| propose(&limits[0])).flatten();
        let explicit = (limits[1] != limits[0]).then(|| propose(&limits[1])).flatten();
        Ok([free, explicit].map(|proposal| proposal.unwrap_or_else(unchanged)))
    }

    /// Lowers factors until their inverses are exact in the 8 bits of the multiplication before a gate.
    fn snap_to_gates(&self, ir: &Ir, region: &Region, factors: &mut [f64]) {
        for member in &region.members {
            let mut gates = member.exits.iter().map(|used| used.user).chain(member.gated);
            let Some(gate) = gates.find(|&op| self.is_narrow(op) && self.is_gate(ir, op)) else {
                continue;
            };
            let is_symmetric = matches!(self.kernels[&gate], Ok((width, _)) if width.is_symmetric);
            let steps = if is_symmetric { 127.0 } else { 255.0 };
            let least =
                member.factors.iter().map(|&factor| factors[factor]).fold(MAX_FACTOR, f64::min);
            for &at in &member.factors {
                factors[at] = least * steps / (least * steps / factors[at] - 1e-6).ceil();
            }
        }
    }
}
