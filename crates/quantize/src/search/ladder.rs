//! The ever more precise schemes to which each layer may be raised.

use tensorkiln_ir::{Ir, OpId, Value};

use crate::layers::{Layer, Raises};
use crate::program::{computing_ops, tensor_name, tensors_of};
use crate::{Granularity, Layers, Mode, Quantizer, Scheme, WeightFormat};

/// For each layer, its own scheme and then the more precise ones. A rung is a position in that list.
pub(super) struct Ladders(pub(super) Vec<Vec<Scheme>>);

impl Ladders {
    /// Without a goal from the user, only what the mode puts in 8 bits is raised, weights stay small, and a range that
    /// the user has set stays in force. `ir` has the names of `layers`.
    pub(super) fn new(quantizer: &Quantizer, ir: &Ir, layers: &Layers) -> Self {
        let is_asked = quantizer.goal().is_some();
        let is_set = |value: Value| {
            let given = quantizer.statistics.get(&tensor_name(ir, value));
            !ir.is_constant(value) && given.is_some_and(|record| record.histogram.is_empty())
        };
        let ladder = |(layer, op): (&Layer, OpId)| {
            let is_prescribed = layer.is_prescribed || tensors_of(ir, op).any(is_set);
            let may_rise = is_asked || !is_prescribed && layer.asked.activation_bits() == Some(8);
            let mut above =
                if may_rise { rungs_above(quantizer, ir, layer.scheme) } else { Vec::new() };
            above.retain(|&scheme| {
                quantizer.backend.refusal(scheme).is_none() && (is_asked || scheme != Scheme::Float)
            });
            let own = |scheme| match scheme {
                Scheme::Weights { .. } if !layer.has_weights => Scheme::Float,
                other => other,
            };
            std::iter::once(layer.scheme).chain(above.into_iter().map(own)).collect()
        };
        Self(layers.all.iter().zip(computing_ops(ir)).map(ladder).collect())
    }

    /// The number of rungs of the longest.
    pub(super) fn height(&self) -> usize {
        self.0.iter().map(Vec::len).max().unwrap_or(1)
    }

    /// The plan in which each layer is on `rung`, or as near as it gets.
    pub(super) fn level(&self, rung: usize) -> Vec<usize> {
        self.0.iter().map(|ladder| rung.min(ladder.len() - 1)).collect()
    }

    pub(super) fn raises(&self, layers: &Layers, plan: &[usize]) -> Raises {
        let all = layers.all.iter().zip(&self.0).zip(plan);
        let changed = all.filter(|((layer, ladder), rung)| ladder[**rung] != layer.asked);
        changed.map(|((layer, ladder), &rung)| (layer.name.clone(), ladder[rung])).collect()
    }
}

/// The schemes that are more precise than `scheme`, the cheapest first.
pub(super) fn rungs_above(quantizer: &Quantizer, ir: &Ir, scheme: Scheme) -> Vec<Scheme> {
    let granularity = match scheme.format().map(|format| format.granularity) {
        Some(Granularity::Tensor) => Granularity::Tensor,
        _ => Granularity::Channel,
    };
    let format = WeightFormat { granularity, ..WeightFormat::INT8 };
    let [wide, dynamic, stored] = [Mode::Int16x8, Mode::DynamicInt8, Mode::WeightInt8]
        .map(|mode| Scheme::from(mode).with_format(format));
    match scheme {
        Scheme::Float => Vec::new(),
        Scheme::Integer { bits, .. } if quantizer.integer_only => {
            Vec::from_iter((bits < 16).then_some(wide))
        }
        Scheme::Integer { bits: 8, .. } if quantizer.backend.has_fast_floats(ir) => {
            vec![dynamic, stored, Scheme::Float]
        }
        Scheme::Integer { bits: 8, .. } => vec![wide, Scheme::Float],
        Scheme::Integer { .. } if quantizer.backend.has_fast_floats(ir) => {
            vec![stored, Scheme::Float]
        }
        Scheme::Weights { format, .. } if format.bits < 8 && scheme.rounds_its_input() => {
            vec![dynamic, stored, Scheme::Float]
        }
        Scheme::Weights { format, is_hybrid, .. } if format.bits < 8 || is_hybrid => {
            vec![stored, Scheme::Float]
        }
        _ => vec![Scheme::Float],
    }
}
