//! A model of a region's rounding noise. Rounding with step `s` adds noise of variance `s² / 12`, which is weighted by
//! each channel's sensitivity.

use std::iter::zip;

use tensorkiln_ir::tensor::{self, Dim, Span, Term};
use tensorkiln_ir::{Ir, Value};

use super::Context;
use super::regions::{Member, Region, Weighted};
use super::solver::{Channel, Source};
use crate::Range;
use crate::groups::WIDE_HEADROOM;
use crate::statistics::PerChannel;

/// No channel is stretched so far that it would add less than this share of the average one's noise. One that was
/// nearly silent in calibration thus keeps room to wake up.
const NEGLIGIBLE: f64 = 0.1;
/// The places of the zero point that are tried.
const ZERO_POINTS: u8 = 32;
/// The most rows of a layer's weights that stand for all.
const MAX_ROWS: usize = 32;
/// A range is about this many standard deviations, if those are not known.
const DEVIATIONS: f64 = 8.0;

/// New data goes beyond a channel's greatest value, the further the fewer values calibration saw.
fn headroom(channels: &PerChannel) -> f32 {
    1.0 + 2.0 / (channels.count.unwrap_or(256).max(1) as f32).powf(0.25)
}

impl Context<'_> {
    pub(super) fn channels(&self, value: Value) -> Option<&PerChannel> {
        self.records.get(&value)?.channels.as_ref()
    }

    /// The range that each channel needs, within that which the tensor would get without factors.
    pub(super) fn spans(&self, value: Value) -> Vec<Range> {
        let Some(channels) = self.channels(value) else { return Vec::new() };
        let whole = self.groups.range(value).unwrap_or(self.records[&value].range).with_zero();
        let room = headroom(channels).max(if self.is_tight(value) { 1.0 } else { WIDE_HEADROOM });
        let span = |(&min, &max): (&f32, &f32)| Range {
            low: (min * room).clamp(whole.low, 0.0),
            high: (max * room).clamp(0.0, whole.high),
        };
        zip(&channels.min, &channels.max).map(span).collect()
    }

    fn variances(&self, value: Value) -> Vec<f64> {
        match self.channels(value).map(|channels| &channels.variance) {
            Some(known) if !known.is_empty() => known.iter().copied().map(f64::from).collect(),
            _ => self.spans(value).iter().map(|span| (span.width() / DEVIATIONS).powi(2)).collect(),
        }
    }

    /// Without gradients, all channels count alike, and the outputs are taken to be as noisy as the tensor.
    fn sensitivities(&self, value: Value) -> Vec<f64> {
        match self.channels(value).map(|channels| &channels.sensitivity) {
            Some(known) if !known.is_empty() => known.iter().copied().map(f64::from).collect(),
            _ => {
                let variances = self.variances(value);
                let power: f64 = variances.iter().sum();
                vec![
                    if power.is_normal() && !self.has_gradients { power.recip() } else { 0.0 };
                    variances.len()
                ]
            }
        }
    }

    /// The noise of `value` as it is, if it is rounded.
    pub(super) fn plain_noise(&self, ir: &Ir, value: Value) -> f64 {
        let range = self.groups.range(value).filter(|_| self.is_rounded_anew(ir, value));
        range.map_or(0.0, |range| {
            (self.span_of(value, range) / self.steps(value)).powi(2) / 12.0
                * self.sensitivities(value).iter().sum::<f64>()
        })
    }

    /// The length that the integers of `value` cover for `range`. Those of 16 bits have no zero point.
    fn span_of(&self, value: Value, range: Range) -> f64 {
        if self.is_tight(value) { range.width() } else { 2.0 * range.magnitude() }
    }

    pub(super) fn sources(&self, ir: &Ir, region: &Region) -> tensor::Result<Vec<Source>> {
        let rounded = region.members.iter().filter(|member| self.is_rounded_anew(ir, member.value));
        let mut sources = Vec::from_iter(rounded.map(|member| self.activations(member)));
        for layer in &region.readers {
            if let Some(input) = region.members.iter().find(|member| member.value == layer.input) {
                sources.extend(self.weights(ir, layer, input)?);
            }
        }
        Ok(sources)
    }

    fn activations(&self, member: &Member) -> Source {
        let spans = self.spans(member.value);
        let sensitivities = self.sensitivities(member.value);
        // All channels share one zero point, which leaves `positive` of the integers above it.
        let steps = |positive: f64| {
            let step = move |span: &Range| {
                f64::max(f64::from(span.high) / positive, f64::from(-span.low) / (1.0 - positive))
            };
            spans.iter().map(move |span| step(span) / self.steps(member.value))
        };
        let noise = |positive| {
            zip(steps(positive), &sensitivities)
                .map(|(step, weight)| step * step * weight)
                .sum::<f64>()
        };
        let places = (0..=ZERO_POINTS)
            .map(|place| (f64::from(place) / f64::from(ZERO_POINTS)).clamp(0.002, 0.998));
        let places = places.filter(|_| self.is_tight(member.value));
        let positive = places.min_by(|&a, &b| noise(a).total_cmp(&noise(b))).unwrap_or(0.5);
        let widest = steps(positive).fold(0.0, f64::max);
        let least = NEGLIGIBLE * noise(positive) / spans.len() as f64;
        let channel = |((&factor, step), &sensitivity): ((&usize, f64), &f64)| Channel {
            factor,
            step: step.max((least / sensitivity).sqrt().min(widest)),
            sensitivity,
        };
        let channels =
            zip(zip(&member.factors, steps(positive)), &sensitivities).map(channel).collect();
        Source { is_inverse: false, channels }
    }

    /// A source for each of some rows of weights, which are picked by how much their outputs matter. A depthwise
    /// layer has none, since each of its input channels has weights with a scale of their own.
    fn weights(&self, ir: &Ir, layer: &Weighted, input: &Member) -> tensor::Result<Vec<Source>> {
        let weights = layer.weights(ir);
        let last = weights.sizes().len() - 1;
        let count = input.factors.len();
        let Some(format) = self.layers.scheme(ir, layer.op).format() else { return Ok(Vec::new()) };
        let sensitivities = self.sensitivities(layer.result);
        if layer.axis == last
            || !weights.sizes()[last].is_multiple_of(count)
            || sensitivities.len() != weights.sizes()[layer.axis]
        {
            return Ok(Vec::new());
        }
        let importances =
            Vec::from_iter(zip(&sensitivities, self.variances(layer.result)).map(|(a, b)| a * b));
        let spacing = importances.iter().sum::<f64>() / MAX_ROWS as f64;
        let variances = self.variances(layer.input);
        let greatest = f64::from((1 << (format.bits - 1)) - 1);
        let mut sources = Vec::new();
        let mut passed = spacing / 2.0;
        for (row, importance) in importances.into_iter().enumerate().filter(|_| spacing.is_normal())
        {
            let picks = ((passed + importance) / spacing).floor() - (passed / spacing).floor();
            passed += importance;
            if picks == 0.0 {
                continue;
            }
            let own = Term::from(weights.clone()).slice_axis(layer.axis, Span::at(row, 1))?;
            let own = own.reshape(&[Dim::UNKNOWN, Dim::new(count)])?.tensor()?.to_vec::<f64>();
            let weight =
                sensitivities[row] * picks * spacing / importance * (own.len() / count) as f64;
            let channel = |(at, &factor): (usize, &usize)| {
                let magnitude =
                    own.iter().skip(at).step_by(count).fold(0.0, |most: f64, x| most.max(x.abs()));
                Channel { factor, step: magnitude / greatest, sensitivity: weight * variances[at] }
            };
            sources.push(Source {
                is_inverse: true,
                channels: input.factors.iter().enumerate().map(channel).collect(),
            });
        }
        Ok(sources)
    }
}
