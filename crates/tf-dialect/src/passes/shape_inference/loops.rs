//! The types of the values that a loop carries, as TensorFlow assumes them.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::transforms::shapes::{Propagation, meet_elements};
use tensorkiln_ir::{Ir, OpId, Type, Value};

use super::Inference;
use crate::{SHAPE_INVARIANT, While, WhileRegion};

pub(super) fn is_tf_loop(ir: &Ir, op: OpId) -> bool {
    ir.is::<While>(op) || ir.is::<WhileRegion>(op)
}

impl Inference<'_> {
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
