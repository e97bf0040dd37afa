//! The regions of a graph through which factors on channels pass unchanged: from the layers whose weights can put
//! them on, to those whose weights can take them off.

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Ir, OpId, Use, Value};

use super::Context;
use crate::partition::Partition;
use crate::program::{activations, channel_count, computing_ops, constant_operand};
use crate::weights::by_input_channel;
use crate::{Backend, Channels, Weights};

/// An op whose constant weights can take factors from its input and its result.
#[derive(Clone, Copy)]
pub(super) struct Weighted {
    pub(super) op: OpId,
    pub(super) roles: Weights,
    pub(super) axis: usize,
    pub(super) input: Value,
    pub(super) result: Value,
}

/// A tensor of a region.
pub(super) struct Member {
    pub(super) value: Value,
    /// The number of each channel's factor.
    pub(super) factors: Vec<usize>,
    /// Whether its op cannot apply the factors, so that a multiplication has to.
    pub(super) is_entry: bool,
    /// The uses that cannot undo the factors, so that a multiplication has to.
    pub(super) exits: Vec<Use>,
    /// The other uses.
    pub(super) inner: Vec<Use>,
    /// The op of [`Channels::Gated`] that reads it.
    pub(super) gated: Option<OpId>,
}

pub(super) struct Region {
    pub(super) members: Vec<Member>,
    pub(super) factor_count: usize,
    /// The layers that read its tensors.
    pub(super) readers: Vec<Weighted>,
}

impl Weighted {
    pub(super) fn of(ir: &Ir, backend: &dyn Backend, op: OpId) -> Option<Self> {
        (backend.channels(ir, op) == Channels::Weighed).then_some(())?;
        let &[roles] = &backend.weights(ir, op)[..] else { return None };
        let operands = ir.operands(op);
        let axis = roles.axis?;
        // A changed copy of shared weights would make the file larger.
        let weights = ir
            .constant(operands[roles.operand])
            .filter(|weights| weights.is_small() || ir.has_one_use(operands[roles.operand]))?;
        let is_settled =
            |&at: &usize| ir.constant(operands[at]).is_some() || ir.ty(operands[at]).is_none();
        let input = operands[roles.input?];
        (axis < weights.sizes().len() && roles.bias.iter().all(is_settled)).then_some(Self {
            op,
            roles,
            axis,
            input,
            result: ir.result(op),
        })
    }

    pub(super) fn weights<'a>(&self, ir: &'a Ir) -> &'a Tensor {
        constant_operand(ir, self.op, self.roles.operand).expect("it has constant weights")
    }
}

pub(super) fn find(ir: &Ir, context: &Context) -> Vec<Region> {
    let count = |value: Value| {
        let channels = context.records.get(&value)?.channels.as_ref()?.min.len();
        (channel_count(ir, value) == Some(channels) && channels > 1).then_some(channels)
    };
    let mut channels = Partition::<(Value, usize)>::new();
    let mut tensors = Partition::<Value>::new();
    let mut made = FxHashSet::default();
    let mut taken = FxHashSet::default();
    let mut gated = FxHashMap::default();
    let mut readers = Vec::new();
    for op in computing_ops(ir) {
        let Some(&result) = ir.results(op).first() else { continue };
        let operands = ir.operands(op);
        if let Some(layer) = Weighted::of(ir, context.backend, op) {
            let sizes = layer.weights(ir).sizes();
            made.extend((count(result) == Some(sizes[layer.axis])).then_some(result));
            if count(layer.input).is_some_and(|count| {
                by_input_channel(&vec![1.0; count], sizes, layer.axis).is_some()
            }) {
                taken.extend(layer.roles.input.map(|at| Use::new(op, at)));
                readers.push(layer);
            }
            continue;
        }
        let is_alike = |&at: &usize| count(operands[at]) == count(result);
        let is_private = |value| {
            ir.has_one_use(value)
                && ir
                    .defining_op(value)
                    .is_some_and(|op| Weighted::of(ir, context.backend, op).is_some())
        };
        let (positions, are_joined) = match context.backend.channels(ir, op) {
            _ if count(result).is_none() => continue,
            // Terms that are added in a wider type each keep the factors that suit them.
            Channels::Kept(positions) if positions.len() > 1 && !context.stays_narrow(op) => {
                continue;
            }
            Channels::Kept(positions) if positions.iter().all(is_alike) => (positions, false),
            Channels::Gated { .. }
                if context.is_narrow(op) && is_alike(&0) && is_private(operands[0]) =>
            {
                gated.insert(operands[0], op);
                (vec![0], false)
            }
            Channels::Joined
                if operands.iter().map(|&operand| count(operand)).sum::<Option<usize>>()
                    == count(result) =>
            {
                ((0..operands.len()).collect(), true)
            }
            _ => continue,
        };
        let mut offset = 0;
        for at in positions {
            let length = count(operands[at]).unwrap_or(0);
            (0..length).for_each(|channel| {
                channels.merge((operands[at], channel), (result, offset + channel))
            });
            tensors.merge(operands[at], result);
            offset += if are_joined { length } else { 0 };
            taken.insert(Use::new(op, at));
        }
        made.insert(result);
    }

    let mut by_region = IndexMap::<Value, Vec<Value>>::new();
    for value in activations(ir).into_iter().filter(|&value| count(value).is_some()) {
        by_region.entry(tensors.find(value)).or_default().push(value);
    }
    let region = |values: Vec<Value>| {
        let mut numbers = FxHashMap::default();
        let member = |value: Value| {
            let number = |channel| {
                let next = numbers.len();
                *numbers.entry(channels.find((value, channel))).or_insert(next)
            };
            let reads = ir.uses(value).filter(|used| context.backend.reads_elements(ir, used.user));
            let (inner, exits) = reads.partition(|used| taken.contains(used));
            let factors = (0..count(value).unwrap_or(0)).map(number).collect();
            Member {
                value,
                factors,
                is_entry: !made.contains(&value),
                exits,
                inner,
                gated: gated.get(&value).copied(),
            }
        };
        let members = values.into_iter().map(member).collect();
        Region { members, factor_count: numbers.len(), readers: Vec::new() }
    };
    let mut regions: IndexMap<_, _> =
        by_region.into_iter().map(|(leader, values)| (leader, region(values))).collect();
    for layer in readers {
        regions[&tensors.find(layer.input)].readers.push(layer);
    }
    regions.into_values().collect()
}
