//! Cross-layer equalization (Nagel et al., 2019), here driven by calibrated activation ranges. The layer that
//! produces a channel scales it up to use more of its tensor's range, and its consumers divide their weights by the
//! same factor, so the float results stay the same.

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::tensor::{self, Binary, DType, Tensor, Term, Unary};
use tensorkiln_ir::{At, Ir, OpId, Use, Value};

use crate::calibrate::activations;
use crate::groups::{Groups, Records, UnionFind, operand};
use crate::layers::computing_ops;
use crate::ties::Kernels;
use crate::weights::by_input_channel;
use crate::{Backend, Channels, Range, Weights};

/// A channel that was nearly zero in calibration may be larger on other data.
const MAX_FACTOR: f32 = 16.0;
/// At 0 every channel would fill its range, and at 1/2 channels and weights would fill theirs alike.
const BALANCE: f32 = 0.35;

/// The factor on each channel of the tensors that have any.
pub(crate) type Factors = FxHashMap<Value, Vec<f32>>;

type Channel = (Value, usize);

/// An op whose constant weights can take factors from its input and its result.
struct Layer {
    op: OpId,
    roles: Weights,
    axis: usize,
    input: Value,
    result: Value,
}

pub(crate) fn equalize(
    ir: &mut Ir,
    backend: &dyn Backend,
    kernels: &Kernels,
    groups: &Groups,
    records: &Records,
) -> tensor::Result<Factors> {
    let filled: FxHashMap<Value, Vec<f32>> = activations(ir)
        .into_iter()
        .filter_map(|value| Some((value, range_utilization(ir, backend, groups, records, value)?)))
        .collect();
    let mut linked = UnionFind::<Channel>::new();
    let mut layers = Vec::new();
    let mut made = FxHashSet::default();
    let mut taken = FxHashSet::default();
    for op in computing_ops(ir) {
        let is_narrow = matches!(kernels.get(&op), Some(Ok((width, _))) if width.bits == 8);
        let count = |value: &Value| filled.get(value).map(Vec::len);
        let Some(&result) = ir.results(op).first().filter(|_| is_narrow) else { continue };
        let operands = ir.operands(op);
        let (positions, are_joined) = match backend.channels(ir, op) {
            Channels::Kept(positions)
                if positions.iter().all(|&at| count(&operands[at]) == count(&result)) =>
            {
                (positions, false)
            }
            Channels::Joined
                if operands.iter().map(count).sum::<Option<usize>>() == count(&result) =>
            {
                ((0..operands.len()).collect(), true)
            }
            Channels::Weighed if let Some(layer) = Layer::of(ir, backend, op) => {
                made.extend(
                    Some(result).filter(|result| {
                        count(result) == Some(layer.weights(ir).sizes()[layer.axis])
                    }),
                );
                let fits = |channels| {
                    by_input_channel(&vec![1.0; channels], layer.weights(ir).sizes(), layer.axis)
                        .is_some()
                };
                taken.extend(
                    layer
                        .roles
                        .input
                        .filter(|_| count(&layer.input).is_some_and(fits))
                        .map(|at| Use::new(op, at)),
                );
                layers.push(layer);
                continue;
            }
            _ => continue,
        };
        let mut offset = 0;
        for at in positions.into_iter().filter(|_| filled.contains_key(&result)) {
            let channels = filled[&operands[at]].len();
            (0..channels).for_each(|channel| {
                linked.merge((operands[at], channel), (result, offset + channel))
            });
            offset += if are_joined { channels } else { 0 };
            taken.insert(Use::new(op, at));
            made.insert(result);
        }
    }

    // What part of its range each set of linked channels fills, and what part it should.
    let mut now = FxHashMap::<Channel, f32>::default();
    let mut wanted = FxHashMap::<Channel, f32>::default();
    let raise = |parts: &mut FxHashMap<_, f32>, channel, part: f32| {
        parts.entry(linked.find(channel)).and_modify(|most| *most = most.max(part)).or_insert(part);
    };
    for (&value, parts) in &filled {
        let is_taken = |used: Use| taken.contains(&used) || !backend.reads_elements(ir, used.user);
        let is_free = made.contains(&value) && ir.uses(value).all(is_taken);
        for (channel, &part) in parts.iter().enumerate() {
            raise(&mut now, (value, channel), if is_free { part } else { 1.0 });
        }
    }
    for layer in &layers {
        let Some(parts) = filled.get(&layer.input) else { continue };
        let parts: Vec<f32> =
            (0..parts.len()).map(|channel| now[&linked.find((layer.input, channel))]).collect();
        for (channel, part) in layer.balanced(ir, &parts)?.into_iter().enumerate() {
            raise(&mut wanted, (layer.input, channel), part);
        }
    }
    let factor = |channel| {
        let leader = linked.find(channel);
        let factor = wanted.get(&leader).map_or(1.0, |wanted| wanted / now[&leader]);
        if factor.is_finite() { factor.clamp(1.0, MAX_FACTOR) } else { 1.0 }
    };
    let of_value = |(&value, parts): (&Value, &Vec<f32>)| {
        (value, (0..parts.len()).map(|at| factor((value, at))).collect())
    };
    let mut factors: Factors = filled.iter().map(of_value).collect();
    factors.retain(|_, factors| factors.iter().any(|&factor| factor != 1.0));
    layers.iter().try_for_each(|layer| layer.apply(ir, backend, &factors))?;
    Ok(factors)
}

/// For each channel of `value`, the part of the range that it reaches.
fn range_utilization(
    ir: &Ir,
    backend: &dyn Backend,
    groups: &Groups,
    records: &Records,
    value: Value,
) -> Option<Vec<f32>> {
    let channels = records.get(&value)?.channels.as_ref()?;
    let range = groups.range(value)?;
    let bounds = ir.defining_op(value).and_then(|op| backend.bounds(ir, op)).unwrap_or(range);
    let range = Range { low: range.low.max(bounds.low), high: range.high.min(bounds.high) };
    let count = ir.ty(value).shape()?.dims().ok()?.last()?.get();
    let part = |seen: f32, end: f32| if seen * end > 0.0 { seen / end } else { 0.0 };
    let parts = channels
        .min
        .iter()
        .zip(&channels.max)
        .map(|(&min, &max)| part(min, range.low.min(0.0)).max(part(max, range.high.max(0.0))));
    (count == Some(channels.min.len()) && groups.of(value).pin.is_none()).then(|| parts.collect())
}

impl Layer {
    fn of(ir: &Ir, backend: &dyn Backend, op: OpId) -> Option<Self> {
        let &[roles] = &backend.weights(ir, op)[..] else { return None };
        let operands = ir.operands(op);
        let axis = roles.axis?;
        // A changed copy of shared weights would make the file larger.
        let weights = ir
            .constant(operands[roles.operand])
            .filter(|weights| weights.is_small() || ir.has_one_use(operands[roles.operand]))?;
        let is_settled =
            |&at: &usize| ir.constant(operands[at]).is_some() || ir.ty(operands[at]).is_none();
        (axis < weights.sizes().len() && roles.bias.iter().all(is_settled)).then_some(Self {
            op,
            roles,
            axis,
            input: operands[roles.input?],
            result: ir.result(op),
        })
    }

    fn weights<'a>(&self, ir: &'a Ir) -> &'a Tensor {
        ir.constant(ir.operands(self.op)[self.roles.operand]).expect("a layer has constant weights")
    }

    /// The part of its range that each input channel should fill. A larger one leaves its weights fewer
    /// steps beside their neighbours, so it depends on how large those are, unless they have a scale of their own.
    fn balanced(&self, ir: &Ir, parts: &[f32]) -> tensor::Result<Vec<f32>> {
        let weights = self.weights(ir);
        let last = self.weights(ir).sizes().len() - 1;
        let mut shares = parts.to_vec();
        if self.axis != last && weights.sizes()[last].is_multiple_of(parts.len()) {
            let columns = Term::from(weights.clone())
                .reshape(&[tensor::Dim::UNKNOWN, tensor::Dim::new(parts.len())])?;
            let magnitudes = columns
                .unary(Unary::Abs)?
                .reduce(Binary::Max, &[0], false)?
                .tensor()?
                .to_vec::<f32>();
            shares.iter_mut().zip(magnitudes).for_each(|(share, magnitude)| *share *= magnitude);
        }
        let greatest = shares.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
        Ok(shares.into_iter().map(|share| (share / greatest).powf(BALANCE)).collect())
    }

    fn apply(&self, ir: &mut Ir, backend: &dyn Backend, factors: &Factors) -> tensor::Result<()> {
        let sizes = self.weights(ir).sizes().to_vec();
        let mut multiply = |at: usize, by: Term| {
            let used = Use::new(self.op, at);
            let Some(constant) = ir.constant(operand(ir, used)) else { return Ok(()) };
            let product = Term::from(constant.clone()).mul(&by)?.tensor()?.clone();
            let state = backend
                .constant(product, ir.ty(operand(ir, used)))
                .located(ir.value_location(operand(ir, used)));
            let added = ir.insert(At::Before(self.op), state);
            ir.set_operand(used, ir.result(added));
            Ok(())
        };
        let result = factors
            .get(&self.result)
            .map(|scales| Term::from(Tensor::vector(DType::F32, scales.clone())));
        if let Some(by) = result {
            multiply(self.roles.operand, by.spread(&[self.axis], sizes.len())?)?;
            self.roles.bias.map_or(Ok(()), |bias| multiply(bias, by))?;
        }
        let inverses = factors
            .get(&self.input)
            .map(|scales| scales.iter().map(|factor| factor.recip()).collect::<Vec<_>>());
        inverses
            .and_then(|inverses| by_input_channel(&inverses, &sizes, self.axis))
            .map_or(Ok(()), |by| multiply(self.roles.operand, by))
    }
}
