//! The types of an op's results.

use tensorkiln_ir::dialects::func::{Call, Func};
use tensorkiln_ir::transforms::shapes::{Propagation, is_open};
use tensorkiln_ir::{Ir, OpId, Type};

use super::{Inference, loops};
use crate::*;

/// Ops whose results are what their one block yields.
const WRAPPERS: [&str; 2] = ["tf_executor.graph", "tf_executor.island"];

impl Inference<'_> {
    pub(super) fn refine_results(&mut self, ir: &mut Ir, op: OpId) {
        self.learn_results(ir, op);
        if self.assumes() {
            self.follow_tensorflow(ir, op);
        }
        let results = ir.results(op).to_vec();
        if ir.is::<Call>(op) {
            // It must have its function's very type.
            for (result, ty) in results.into_iter().zip(self.returned(ir, op).unwrap_or_default()) {
                self.retype(ir, result, ty);
            }
        } else if results.iter().any(|&result| is_open(ir.ty(result))) {
            let inferred = self.result_types(ir, op).unwrap_or_default();
            self.refine_all(ir, results, &inferred);
        }
    }

    fn result_types(&mut self, ir: &mut Ir, op: OpId) -> Option<Vec<Type>> {
        if self.assumes() && ir.is_cast(op) {
            let is_served = ir.uses(ir.result(op)).any(|used| ir.accepts_refinement(used));
            return is_served.then(|| ir.types(ir.operands(op)));
        }
        if let Some((_, blocks)) = ir.as_branch(op).filter(|_| self.assumes()) {
            return self.whichever(ir, op, blocks.iter().map(|&block| ir.types(ir.yielded(block))));
        }
        if loops::is_tf_loop(ir, op) {
            return self.assumed_loop_results(ir, op);
        }
        self.returned(ir, op)
            .or_else(|| self.assumed_results(ir, op))
            .or_else(|| self.infer(ir, op))
    }

    /// What the functions return of which `op` runs one.
    fn returned(&self, ir: &Ir, op: OpId) -> Option<Vec<Type>> {
        // A batched function gives the rows of all callers.
        let functions =
            self.calls.handover(ir, op).filter(|_| !ir.is::<BatchFunction>(op))?.functions;
        self.whichever(
            ir,
            op,
            functions.iter().map(|&function| Func::signature(ir, function).1.to_vec()),
        )
    }

    /// What can be said of the results of `op` if they are one of `alternatives`.
    fn whichever(
        &self,
        ir: &Ir,
        op: OpId,
        alternatives: impl Iterator<Item = Vec<Type>>,
    ) -> Option<Vec<Type>> {
        let alternatives: Vec<_> = alternatives.collect();
        let join =
            |one: Type, other: Type| one.join(other).filter(|_| one == other || !self.assumes());
        let common = |at: usize| {
            let each = alternatives.iter().map(|types| types.get(at).copied());
            each.reduce(|common, next| join(common?, next?))?
        };
        let results = ir.results(op).iter().enumerate();
        Some(results.map(|(at, &result)| common(at).unwrap_or(ir.ty(result))).collect())
    }

    /// Notes the constants that come out of a call or a wrapper.
    fn learn_results(&mut self, ir: &Ir, op: OpId) -> Option<()> {
        let source = match ir.callee(op) {
            Some(callee) => self.calls.lookup(callee)?,
            None => WRAPPERS.contains(&ir.name(op)).then_some(op)?,
        };
        for (&result, &yielded) in ir.results(op).iter().zip(ir.yielded(ir.only_block(source)?)) {
            self.learn(ir, result, yielded);
        }
        Some(())
    }
}
