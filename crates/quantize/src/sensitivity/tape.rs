//! Backpropagation through any program: a tape records the ops as the interpreter runs them, and each is then
//! differentiated by its definition. Loops, branches and calls only pass tensors on, so they need no rules.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::primitive::{Cotangent, gradients};
use tensorkiln_ir::tensor::{self, DType, Tensor, Term, TermId};
use tensorkiln_ir::{Ir, OpId, Owner, Value};

use super::probes::{Probes, random_signs};
use super::sums::Estimate;
use crate::program::is_control_flow;
use crate::{Backend, Result};

/// Only so many of the last rounds of a loop are kept, as in truncated backpropagation through time.
const MAX_ROUNDS: usize = 256;

/// Once a tape has seen this many bytes, further tensors wait on disk.
const MAX_BYTES: usize = 128 << 20;

/// A step of the tape, and a position among its results.
type Slot = (usize, usize);

/// A tensor that a step took or gave.
pub(super) struct SavedTensor {
    pub(super) value: Value,
    pub(super) tensor: Tensor,
    /// The gradient of the probes with respect to the tensor. An operand's counts only the paths through this step.
    pub(super) gradient: Option<Tensor>,
    slot: Slot,
}

/// One run of an op, or a tensor that an input, a loop or a branch passes on.
pub(super) struct Step {
    /// The op, or the owner of the block whose argument this gives.
    pub(super) op: OpId,
    pub(super) is_computed: bool,
    /// The distinct operands that are not constants.
    pub(super) operands: Vec<SavedTensor>,
    pub(super) results: Vec<SavedTensor>,
}

#[derive(Default)]
pub(super) struct Tape {
    steps: BTreeMap<usize, Step>,
    /// What each value holds now.
    current: FxHashMap<Value, (Slot, Tensor)>,
    /// Where each tensor first appeared.
    origins: FxHashMap<TermId, (Value, Slot)>,
    rounds: FxHashMap<Value, VecDeque<usize>>,
    bytes: usize,
}

fn identity(tensor: &Tensor) -> Option<TermId> {
    Term::from(tensor.clone()).id()
}

fn holds_floats(ir: &Ir, value: Value) -> bool {
    ir.ty(value).expressed().dtype().is_some_and(DType::is_float)
}

impl Tape {
    /// Notes that `value` has received `tensor`.
    pub(super) fn record(&mut self, ir: &Ir, value: Value, tensor: &mut Tensor) {
        if ir.is_constant(value) {
            return;
        }
        *tensor = tensor.computed();
        if identity(tensor).is_none_or(|id| !self.origins.contains_key(&id)) {
            self.bytes += tensor.byte_len();
            if self.bytes > MAX_BYTES && !self.rounds.contains_key(&value) {
                *tensor = tensor.spilled();
            }
        }
        let (op, is_computed) = match ir.owner(value) {
            Owner::Result(op, _) => (op, !is_control_flow(ir, op) && ir.callee(op).is_none()),
            Owner::Argument(block, _) => (ir.block_owner(block).unwrap_or(ir.root()), false),
        };
        let last = self.steps.last_key_value();
        let continues = last.is_some_and(|(_, step)| {
            is_computed && step.op == op && step.results.iter().all(|other| other.value != value)
        });
        let number = last.map_or(0, |(number, _)| number + usize::from(!continues));
        if !continues {
            let operands = match is_computed {
                true => self.operands(ir, op),
                false => Vec::from_iter(self.origin(tensor)),
            };
            self.steps.insert(number, Step { op, is_computed, operands, results: Vec::new() });
        }
        let results = &mut self.steps.get_mut(&number).expect("it is the last step").results;
        let slot = (number, results.len());
        results.push(SavedTensor { value, tensor: tensor.clone(), gradient: None, slot });
        self.current.insert(value, (slot, tensor.clone()));
        if let Some(id) = identity(tensor) {
            self.origins.entry(id).or_insert((value, slot));
        }
        self.forget_early_rounds(value, number);
    }

    fn operands(&self, ir: &Ir, op: OpId) -> Vec<SavedTensor> {
        let mut values = Vec::from_iter(ir.needed_by(op));
        values.sort_unstable();
        values.dedup();
        let flow = |value| {
            let (slot, tensor) = self.current.get(&value)?.clone();
            Some(SavedTensor { value, tensor, gradient: None, slot })
        };
        values.into_iter().filter_map(flow).collect()
    }

    fn origin(&self, tensor: &Tensor) -> Option<SavedTensor> {
        let &(value, slot) = self.origins.get(&identity(tensor)?)?;
        Some(SavedTensor { value, tensor: tensor.clone(), gradient: None, slot })
    }

    fn forget_early_rounds(&mut self, value: Value, number: usize) {
        let rounds = self.rounds.entry(value).or_default();
        rounds.push_back(number);
        let early = (rounds.len() > MAX_ROUNDS).then(|| rounds.pop_front()).flatten();
        for result in early
            .and_then(|early| self.steps.remove(&early))
            .into_iter()
            .flat_map(|step| step.results)
        {
            let is_first = |id: &TermId| self.origins.get(id) == Some(&(result.value, result.slot));
            if let Some(id) = identity(&result.tensor).filter(is_first) {
                self.origins.remove(&id);
            }
        }
    }

    /// Shows `visit` each step, the last first, with the gradients of a random projection of the `probes`.
    pub(super) fn backpropagate(
        mut self,
        ir: &Ir,
        backend: &dyn Backend,
        probes: &Probes,
        seed: u64,
        mut visit: impl FnMut(&Step),
    ) -> Result<()> {
        self.current.clear();
        let mut random = fastrand::Rng::with_seed(seed);
        while let Some((_, mut step)) = self.steps.pop_last() {
            for result in &mut step.results {
                if let Some(probe) = probes.draw(result.value, &result.tensor, &mut random)? {
                    add(&mut result.gradient, &probe)?;
                }
            }
            if step.results.iter().any(|result| result.gradient.is_some()) {
                let found = match !step.is_computed || backend.is_cast(ir, step.op) {
                    true => Ok(vec![step.results[0].gradient.clone()]),
                    false => differentiate(ir, &step),
                };
                let found = found.or_else(|_| keep_relative_noise(ir, &step, &mut random))?;
                for (operand, gradient) in step.operands.iter_mut().zip(found) {
                    let Some(gradient) = gradient.map(finite) else { continue };
                    let (number, position) = operand.slot;
                    if let Some(source) = self.steps.get_mut(&number) {
                        add(&mut source.results[position].gradient, &gradient)?;
                    }
                    operand.gradient = Some(gradient);
                }
            }
            visit(&step);
        }
        Ok(())
    }
}

fn add(sum: &mut Option<Tensor>, gradient: &Tensor) -> tensor::Result<()> {
    let total = Term::from(gradient.clone()).plus(&sum.take().map(Term::from))?;
    *sum = Some(total.tensor()?.computed());
    Ok(())
}

/// `gradient` in `f32`, with 0 at its poles, such as that of a square root.
fn finite(gradient: Tensor) -> Tensor {
    let elements = gradient.elements::<f32>();
    if gradient.dtype() == DType::F32 && elements.iter().fold(true, |all, x| all & x.is_finite()) {
        return gradient;
    }
    let kept = elements.iter().map(|&x| if x.is_finite() { x } else { 0.0 }).collect();
    Tensor::from_values(DType::F32, gradient.sizes(), kept).expect("it has as many elements")
}

/// The gradient of each operand, by the definition of the op.
fn differentiate(ir: &Ir, step: &Step) -> tensor::Result<Vec<Option<Tensor>>> {
    let is_smooth = |operand: &SavedTensor| operand.tensor.dtype().is_float();
    if !step.operands.iter().any(is_smooth) {
        return Ok(Vec::new());
    }
    let operand = |value| match step.operands.iter().position(|operand| operand.value == value) {
        Some(at) if is_smooth(&step.operands[at]) => {
            let tensor = &step.operands[at].tensor;
            Ok(Term::input(at, tensor.dtype(), tensor.shape(), None))
        }
        Some(at) => Ok(step.operands[at].tensor.clone().into()),
        None => Ok(ir.constant(value).ok_or(tensor::Error::Unknown("an operand"))?.clone().into()),
    };
    let terms = ir.evaluate_fully(step.op, operand)?;
    let mut cotangents = Vec::new();
    for (term, value) in terms.into_iter().zip(ir.results(step.op)) {
        let result = step.results.iter().find(|result| result.value == *value);
        if let Some(SavedTensor { tensor, gradient: Some(gradient), .. }) = result {
            tensor::ensure!(!term.is_opaque(), "the op cannot be traced");
            let gradient = Term::from(gradient.clone()).convert(term.dtype())?.tensor()?.clone();
            cotangents.push(Cotangent { term, value: tensor.clone(), gradient });
        }
    }
    let inputs = Vec::from_iter(step.operands.iter().map(|operand| operand.tensor.clone()));
    gradients(&inputs, &cotangents)
}

/// For an op without a derivative, gradients by which its results have the signal-to-noise ratio of its operands.
fn keep_relative_noise(
    ir: &Ir,
    step: &Step,
    random: &mut fastrand::Rng,
) -> tensor::Result<Vec<Option<Tensor>>> {
    let matters = |result: &SavedTensor| {
        Some(Estimate::of(result.gradient.as_ref()?, &result.tensor).squares)
    };
    let harm: f64 = step.results.iter().filter_map(matters).sum();
    let gradient = |operand: &SavedTensor| {
        let energy =
            || operand.tensor.elements::<f32>().iter().map(|&x| f64::from(x).powi(2)).sum::<f64>();
        let signs = || random_signs(operand.tensor.sizes(), (harm / energy()).sqrt(), random);
        holds_floats(ir, operand.value).then(signs).transpose()
    };
    step.operands.iter().map(gradient).collect()
}
