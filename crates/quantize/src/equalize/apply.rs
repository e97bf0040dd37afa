//! Rewrites a float program so that its tensors carry factors, and gives their new statistics.

use std::iter::zip;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::{self, DType, Tensor, Term};
use tensorkiln_ir::{At, Ir, OpId, Use, Value};

use super::regions::{Member, Weighted};
use super::{Context, Equalized};
use crate::program::{computing_ops, operand, replace_constant};
use crate::statistics::{PerChannel, Record};
use crate::weights::by_input_channel;
use crate::{Channels, Range};

fn inverses(factors: &[f32]) -> Vec<f32> {
    factors.iter().map(|factor| factor.recip()).collect()
}

pub(super) fn apply(
    ir: &mut Ir,
    context: &Context,
    scaled: Vec<(&Member, Vec<f32>)>,
) -> tensor::Result<Equalized> {
    let mut done = Equalized::default();
    let mut by_value = FxHashMap::default();
    for (member, mut factors) in scaled {
        let mut value = member.value;
        let plain = context.records[&value];
        let gate = member.gated.map(|op| (op, context.backend.channels(ir, op)));
        if let Some((_, Channels::Gated { gain })) = gate {
            factors.iter_mut().for_each(|factor| *factor *= gain);
        }
        let record = context.scaled_record(value, &factors);
        if member.is_entry {
            let maker = ir.defining_op(value).expect("no input is an entry");
            value = done.multiply(ir, context, At::After(maker), maker, value, factors.clone());
            member.inner.iter().for_each(|&used| ir.set_operand(used, value));
        } else {
            // Readers that need the same width and range share a multiplication, which comes right after the tensor.
            let mut restored = IndexMap::new();
            let gated = member.gated.map(|op| Use::new(op, 0));
            for &used in member.exits.iter().chain(&gated) {
                let at = At::After(ir.defining_op(value).expect("an op has put its factors on"));
                let width = context.bits(used.user);
                let reach = match context.backend.channels(ir, used.user) {
                    Channels::Gate { reach } if width == Some(8) => Some(reach),
                    _ => None,
                };
                let original =
                    *restored.entry((width, reach.map(f32::to_bits))).or_insert_with(|| {
                        let original =
                            done.multiply(ir, context, at, used.user, value, inverses(&factors));
                        let Range { low, high } = plain.range;
                        let within = |reach: f32| {
                            Range { low: low.max(-reach), high: high.min(reach) }.into()
                        };
                        done.records.push((original, reach.map_or_else(|| plain.clone(), within)));
                        original
                    });
                if Some(used) != gated {
                    ir.set_operand(used, original);
                    continue;
                }
                for (part, range) in context.backend.open_gate(ir, used.user, original) {
                    done.records.push((part, range.into()));
                }
            }
        }
        done.records.push((value, record));
        by_value.insert(value, factors);
    }
    for op in computing_ops(ir) {
        if let Some(layer) = Weighted::of(ir, context.backend, op) {
            absorb(ir, context, &layer, &by_value)?;
        }
    }
    Ok(done)
}

impl Equalized {
    /// Adds `x * factors` to the layer of `owner`.
    fn multiply(
        &mut self,
        ir: &mut Ir,
        context: &Context,
        at: At,
        owner: OpId,
        x: Value,
        factors: Vec<f32>,
    ) -> Value {
        let location = ir.location(owner).clone();
        let factors = Tensor::vector(DType::F32, factors);
        let ty = tensorkiln_ir::Type::tensor(factors.shape(), DType::F32);
        let constant = ir.insert(at, context.backend.constant(factors, ty).located(&location));
        let product =
            context.backend.multiplication(x, ir.result(constant)).expect("the plan has asked");
        let product =
            ir.insert(At::After(constant), product.returning(&[ir.ty(x)]).located(&location));
        if context.bits(owner).is_none() || context.is_isolating && !context.is_gate(ir, owner) {
            self.in_floats.push(product);
        }
        ir.result(product)
    }
}

impl Context<'_> {
    fn scaled_record(&self, value: Value, factors: &[f32]) -> Record {
        let ends = zip(self.spans(value), factors)
            .flat_map(|(span, factor)| [span.low * factor, span.high * factor]);
        let times = |list: &[f32], power: i32| {
            zip(list, factors).map(|(x, factor)| x * factor.powi(power)).collect()
        };
        let channels = self.channels(value).map(|channels| PerChannel {
            min: times(&channels.min, 1),
            max: times(&channels.max, 1),
            mean: times(&channels.mean, 1),
            variance: times(&channels.variance, 2),
            sensitivity: times(&channels.sensitivity, -2),
            count: channels.count,
        });
        Record { channels, ..Range::of(ends).unwrap_or(self.records[&value].range).into() }
    }
}

/// Makes the weights of `layer` take the factors off its input, and put those of its result on.
fn absorb(
    ir: &mut Ir,
    context: &Context,
    layer: &Weighted,
    factors: &FxHashMap<Value, Vec<f32>>,
) -> tensor::Result<()> {
    let sizes = layer.weights(ir).sizes().to_vec();
    let mut multiply = |at: usize, by: Term| {
        let used = Use::new(layer.op, at);
        let Some(constant) = ir.constant(operand(ir, used)) else { return Ok(()) };
        let product = Term::from(constant.clone()).mul(&by)?.tensor()?.clone();
        replace_constant(ir, context.backend, used, product);
        Ok(())
    };
    if let Some(factors) = factors.get(&layer.result) {
        let by = Term::from(Tensor::vector(DType::F32, factors.clone()));
        multiply(layer.roles.operand, by.spread(&[layer.axis], sizes.len())?)?;
        layer.roles.bias.map_or(Ok(()), |bias| multiply(bias, by))?;
    }
    let by = factors
        .get(&layer.input)
        .and_then(|factors| by_input_channel(&inverses(factors), &sizes, layer.axis));
    by.map_or(Ok(()), |by| multiply(layer.roles.operand, by))
}
