//! The types of the values that a loop carries, whether proven or assumed.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::{BlockId, Ir, OpId, Traits, Type, Value};

use super::retype::meet_elements;
use super::{Inference, Task, schedule_regions};
use crate::{SHAPE_INVARIANT, While, WhileRegion};

pub(super) fn is_tf_loop(ir: &Ir, op: OpId) -> bool {
    ir.is::<While>(op) || ir.is::<WhileRegion>(op)
}

/// Supposes that the carried values keep the types that they start with. As much of that as the body
/// contradicts is taken back, until it agrees.
pub(super) struct Guess {
    op: OpId,
    blocks: [BlockId; 2],
    carried: Vec<Type>,
    /// The types that the body's arguments had.
    declared: Vec<Type>,
    /// The types that all values inside had.
    before: Vec<(Value, Type)>,
}

impl Guess {
    pub(super) fn about(ir: &Ir, op: OpId) -> Option<Self> {
        let is_lenient = |it| ir.def(it).dialect().is_some_and(|own| own.accepts_refined_operands);
        let blocks = ir.as_loop(op).filter(|_| is_lenient(op))?;
        let inner = ir.walk(op).split_off(1);
        // What a callee or a cast learns from a guess could not be taken back.
        let is_plain = |&it: &OpId| {
            is_lenient(it) && ir.symbols_named_by(it).is_empty() || ir.has(it, Traits::CONSTANT)
        };
        inner.iter().all(is_plain).then_some(())?;
        let arguments = blocks.iter().flat_map(|&block| ir.arguments(block)).copied();
        let values = arguments.chain(inner.iter().flat_map(|&it| ir.defined_by(it)));
        let before = values.map(|value| (value, ir.ty(value))).collect();
        let declared = ir.types(ir.arguments(blocks[1]));
        let entering = ir.operands(op).iter().zip(&declared);
        let carried = entering.map(|(&first, &ty)| ty.unify(ir.ty(first)).unwrap_or(ty)).collect();
        Some(Self { op, blocks, carried, declared, before })
    }

    /// What holds both of the guess and of what the body yields.
    fn widened(&self, ir: &Ir) -> Vec<Type> {
        let widen = |((&guess, &declared), &next): ((&Type, &Type), &Value)| {
            let joined = guess.join(ir.ty(next).unify(declared).unwrap_or(ir.ty(next)));
            joined.and_then(|it| it.unify(declared)).unwrap_or(declared)
        };
        self.carried.iter().zip(&self.declared).zip(ir.yielded(self.blocks[1])).map(widen).collect()
    }
}

impl Inference<'_> {
    pub(super) fn try_guess(&mut self, ir: &mut Ir, guess: Box<Guess>, tasks: &mut Vec<Task>) {
        for block in guess.blocks {
            self.refine_all(ir, ir.arguments(block).to_vec(), &guess.carried);
        }
        let op = guess.op;
        tasks.push(Task::Check(guess));
        schedule_regions(ir, op, tasks);
    }

    pub(super) fn check_guess(
        &mut self,
        ir: &mut Ir,
        mut guess: Box<Guess>,
        tasks: &mut Vec<Task>,
    ) {
        let widened = guess.widened(ir);
        if widened == guess.carried {
            return self.refine_all(ir, ir.results(guess.op).to_vec(), &widened);
        }
        guess.before.iter().for_each(|&(value, ty)| ir.set_type(value, ty));
        guess.carried = widened;
        self.try_guess(ir, guess, tasks);
    }

    pub(super) fn assume_loop_keeps_types(&mut self, ir: &mut Ir, op: OpId) -> Option<()> {
        let transfer = self.calls.transfer(ir, op).filter(|_| ir.is::<WhileRegion>(op))?;
        let types =
            self.assumed_loop_values(ir, op, &ir.types(ir.arguments(transfer.loop_body?)))?;
        for block in transfer.entries {
            for (argument, &ty) in ir.arguments(block).to_vec().into_iter().zip(&types) {
                self.retype(ir, argument, ty);
            }
        }
        Some(())
    }

    /// The types that the condition and the body are to take, where the body has `declared` ones.
    pub(super) fn assumed_loop_values(
        &self,
        ir: &Ir,
        op: OpId,
        declared: &[Type],
    ) -> Option<Vec<Type>> {
        let entering = ir.types(ir.operands(op));
        let leaving = ir.types(ir.results(op));
        (self.assumes() && entering.len() == leaving.len()).then_some(())?;
        if !ir.attrs(op).contains(SHAPE_INVARIANT) {
            return Some(entering);
        }
        let carried = |((&first, &last), &declared): ((&Type, &Type), &Type)| {
            let shape = first.shape()?.join(last.shape()?);
            Some(match shape.rank() {
                _ if first == last => first,
                Some(_) => Type::tensor(shape, meet_elements(last, first)),
                None => declared.with_element(meet_elements(declared, first)),
            })
        };
        entering.iter().zip(&leaving).zip(declared).map(carried).collect()
    }

    pub(super) fn assumed_loop_results(&self, ir: &Ir, op: OpId) -> Option<Vec<Type>> {
        let entering = self.assumes().then(|| ir.types(ir.operands(op)))?;
        if !ir.attrs(op).contains(SHAPE_INVARIANT) {
            return Some(entering);
        }
        let next = match ir.get(op) {
            Some(While { body, .. }) => Func::signature(ir, self.calls.lookup(body)?).1.to_vec(),
            None => ir.types(ir.yielded(ir.entry(ir.regions(op)[1])?)),
        };
        let result = |((&result, first), next): ((&Value, Type), Type)| {
            let declared = ir.ty(result);
            match next.with_element(declared.element()).refines(declared) {
                true => next,
                false => declared.with_element(meet_elements(declared, first)),
            }
        };
        Some(ir.results(op).iter().zip(entering).zip(next).map(result).collect())
    }
}
