//! Interprocedural shape inference: propagates operand types into the functions that an op names.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::tensor::Shape;
use tensorkiln_ir::transforms::shapes::{Propagation, meet};
use tensorkiln_ir::{Ir, OpId, Owner, Traits, Type, Value, ops};

use super::Inference;
use crate::ops::OnScalars;
use crate::transfer::Handover;
use crate::*;

/// The ops whose attributes TensorFlow reads for the types of a dataset's elements.
const DESCRIBED_DATASETS: &str =
    "BatchDatasetV2 ParallelMapDataset ParallelMapDatasetV2 RepeatDataset TakeDataset";

impl Inference<'_> {
    /// Gives the functions that `op` names the types that it passes, as far as no other op passes
    /// different ones. Returns those that its results may depend on.
    pub(super) fn pass_to_callees(&mut self, ir: &mut Ir, op: OpId) -> Vec<OpId> {
        let named =
            ir.symbols_named_by(op).into_iter().filter_map(|symbol| self.calls.lookup(symbol));
        let functions: Vec<OpId> = named.filter(|&callee| ir.is::<Func>(callee)).collect();
        let handover = (!functions.is_empty()).then(|| self.calls.handover(ir, op)).flatten();
        let passed = handover.as_ref().and_then(|handover| self.passed_by(ir, op, handover));
        for &function in handover.as_ref().map_or(&functions, |handover| &handover.functions) {
            let is_ours = self.assumes() || ir.is_private(function);
            let is_recursive = self.state.visits.get(&function) == Some(&false);
            if is_ours
                && !is_recursive
                && self.speaks_for_all(ir, op, function)
                && let Some(types) = passed.clone().or_else(|| self.passed_to(ir, op, function))
            {
                self.pass(ir, op, function, &types);
            }
        }
        functions
    }

    /// Whether every op that names `function` passes it what `op` does.
    fn speaks_for_all(&self, ir: &Ir, op: OpId, function: OpId) -> bool {
        // Only the first and the last ask, which keeps many calls of one function linear.
        let ends = [self.calls.users(function).next(), self.calls.users(function).next_back()];
        let passes_the_same = |other: OpId| {
            let are_calls = ir.callee(op).is_some() && ir.callee(other) == ir.callee(op);
            other == op || are_calls && ir.types(ir.operands(other)) == ir.types(ir.operands(op))
        };
        ends.contains(&Some(op)) && self.calls.users(function).all(passes_the_same)
    }

    /// The types that a call or control flow passes to each of its functions.
    fn passed_by(&self, ir: &Ir, op: OpId, handover: &Handover) -> Option<Vec<Type>> {
        if ir.is::<While>(op) {
            return self.assumed_loop_values(ir, op, Func::signature(ir, handover.functions[1]).0);
        }
        // A batched function sees more rows than any one caller passes.
        (!ir.is::<BatchFunction>(op)).then(|| ir.types(&ir.operands(op)[handover.operands.clone()]))
    }

    /// The types that another kind of op passes to `function`.
    fn passed_to(&self, ir: &Ir, op: OpId, function: OpId) -> Option<Vec<Type>> {
        let (declared, _) = Func::signature(ir, function);
        let passed = if ir.def(op).get::<OnScalars>().is_some() {
            declared.iter().map(|ty| Type::scalar(ty.element())).collect()
        } else if self.host_graph(ir, op) == Some(function) {
            ir.types(ir.operands(op))
        } else {
            passed_by_dataset(ir, op, declared)?
        };
        let met = declared.iter().zip(&passed).map(|(&declared, &passed)| meet(declared, passed));
        (passed.len() == declared.len()).then(|| met.collect())
    }

    fn pass(&mut self, ir: &mut Ir, op: OpId, function: OpId, types: &[Type]) -> Option<()> {
        let is_only_call = ir.callee(op).is_some() && self.calls.mentions(function) == 1;
        let mut has_changed = false;
        for (at, argument) in ir.arguments(ir.body(function)?).to_vec().into_iter().enumerate() {
            has_changed |= match self.assumes() {
                true => self.retype(ir, argument, types[at]),
                false => self.refine(ir, argument, types[at]),
            };
            has_changed |= is_only_call && self.learn(ir, argument, ir.operands(op)[at]);
        }
        if has_changed {
            let inputs = ir.types(ir.arguments(ir.body(function)?));
            let (_, results) = Func::signature(ir, function);
            ir.attrs_mut(function).set("function_type", Type::function(inputs, results.to_vec()));
            self.state.visits.remove(&function);
        }
        Some(())
    }
}

/// What an op on a dataset passes to a function of the `declared` argument types.
fn passed_by_dataset(ir: &Ir, op: OpId, declared: &[Type]) -> Option<Vec<Type>> {
    let (&dataset, others) = ir.operands(op).split_first()?;
    if ir.is::<MapDataset>(op) || ir.is::<TakeWhileDataset>(op) {
        return Some([element_types(ir, dataset)?, ir.types(others)].concat());
    }
    let state = output_types(ir, op).filter(|_| ir.is::<ReduceDataset>(op))?;
    let captured = ir.types(others.get(state.len()..)?);
    let as_declared = || declared.get(state.len()..declared.len().checked_sub(captured.len())?);
    let element = element_types(ir, dataset).or_else(|| Some(as_declared()?.to_vec()))?;
    Some([state, element, captured].concat())
}

fn element_types(ir: &Ir, dataset: Value) -> Option<Vec<Type>> {
    let forwarded = |&value: &Value| match ir.owner(value) {
        Owner::Result(op, at) if ir.has(op, Traits::FORWARDS) => ir.operands(op).get(at).copied(),
        _ => None,
    };
    let source = ir.defining_op(std::iter::successors(Some(dataset), forwarded).last()?)?;
    let name = ir.name(source).strip_prefix("tf.")?;
    let is_described = ir.is_any(source, ops![MapDataset, TakeWhileDataset])
        || DESCRIBED_DATASETS.split(' ').any(|dataset| dataset == name);
    output_types(ir, source).filter(|_| is_described)
}

fn output_types(ir: &Ir, op: OpId) -> Option<Vec<Type>> {
    let shapes: Vec<Shape> = ir.attrs(op).get("output_shapes")?;
    let elements: Vec<Type> = ir.attrs(op).get("output_types")?;
    Some(shapes.into_iter().zip(elements).map(|(shape, ty)| Type::tensor(shape, ty)).collect())
}
