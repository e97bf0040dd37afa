//! Carries what is known of shapes from a function's arguments to all its values.

use tensorkiln_ir::dialects::func::{self, Func};
use tensorkiln_ir::tensor::Term;
use tensorkiln_ir::{Dense, Diagnostic, Traits, Use};

use super::prelude::*;
use super::{canonical, raise};

/// Refines types, computes sizes, and makes dynamic ops static. It fails if one of JAX's shape
/// assertions does. Calls keep their types, so inline first.
pub static REFINE_SHAPES: Pass = Pass::new(
    "stablehlo-refine-shapes",
    Anchor::Function,
    "Refine types, and make dynamic ops static",
    run,
);

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    if !ir
        .walk(function)
        .into_iter()
        .any(|op| ir.def(op).is_in(&DIALECT) || ir.def(op).is_in(&chlo::DIALECT))
    {
        return Ok(());
    }
    let is_called = ir.symbol(function).is_some_and(|name| {
        ir.is_private(function) || ir.symbols_used_within(ir.root()).contains(&name)
    });
    let refiner =
        Refiner { function: (!is_called && ir.only_block(function).is_some()).then_some(function) };
    // Raising a call lets inference pass through it.
    loop {
        refiner.regions(ir, function)?;
        let calls =
            |ir: &Ir| ir.walk(function).into_iter().filter(|&op| ir.is::<CustomCall>(op)).count();
        let before = calls(ir);
        Driver::new(canonical::to_static_rules().into_iter().chain(raise::dynamic_rules()))
            .without_folding()
            .run(ir, function)?;
        if calls(ir) == before {
            Func::update_type(ir, function);
            return Ok(());
        }
    }
}

struct Refiner {
    /// The function, if its results may change their types.
    function: Option<OpId>,
}

impl Refiner {
    fn regions(&self, ir: &mut Ir, owner: OpId) -> Result<(), Diagnostic> {
        let blocks = ir.regions(owner).iter().flat_map(|&region| ir.blocks(region));
        blocks
            .flat_map(|&block| ir.ops(block))
            .collect::<Vec<_>>()
            .into_iter()
            .try_for_each(|op| self.op(ir, op))
    }

    fn op(&self, ir: &mut Ir, op: OpId) -> Result<(), Diagnostic> {
        if ir.is::<While>(op) {
            return self.repetition(ir, op);
        }
        self.regions(ir, op)?;
        if ir.is::<If>(op) || ir.is::<Case>(op) {
            let branches: Vec<_> =
                ir.regions(op).iter().filter_map(|&branch| ir.entry(branch)).collect();
            for (index, result) in ir.results(op).to_vec().into_iter().enumerate() {
                let shapes = branches
                    .iter()
                    .map(|&branch| ir.ty(ir.yielded(branch)[index]).shape().cloned());
                if let Some(shape) =
                    shapes.reduce(|common, next| Some(common?.join(&next?))).flatten()
                {
                    self.refine(ir, result, Type::tensor(shape, ir.ty(result).element()));
                }
            }
        } else if ir
            .get(op)
            .is_some_and(|call: CustomCall| call.call_target_name == CustomCall::SHAPE_ASSERTION)
        {
            check_assertion(ir, op)?;
        } else if ir.def(op).dialect().is_some_and(|dialect| dialect.accepts_refined_operands) {
            self.infer(ir, op)?;
        }
        Ok(())
    }

    fn infer(&self, ir: &mut Ir, op: OpId) -> Result<(), Diagnostic> {
        let is_open = |ty: &Type| ty.shape().is_some_and(|shape| shape.element_count().is_none());
        if ir.types(ir.results(op)).iter().any(is_open) {
            let inferred = match ir.infer_types(op) {
                Err(why @ tensorkiln_ir::tensor::Error::Invalid(_))
                    if ir.def(op).is_in(&DIALECT) =>
                {
                    return Err(ir.error(op, format!("does not fit these shapes: {why}")));
                }
                inferred => inferred.unwrap_or_default(),
            };
            ir.results(op)
                .to_vec()
                .into_iter()
                .zip(inferred)
                .for_each(|(result, ty)| self.refine(ir, result, ty));
        }
        // Sizes become constants at once, since a query follows only so many ops.
        if let &[result] = ir.results(op)
            && ir.def(op).is_in(&DIALECT)
            && ir.has(op, Traits::PURE)
            && !ir.has(op, Traits::CONSTANT)
            && ir.ty(result).term().is_ok_and(|it| {
                it.dtype().is_real()
                    && it.shape().element_count().is_some_and(|count| count <= Term::MAX_PARTIAL)
            })
            && let Ok(known) = ir.term(result)
            && let Some(value) = known
                .tensor()
                .ok()
                .and_then(|sizes| Dense::with_element(sizes.clone(), ir.ty(result).element()))
            && value.ty() == ir.ty(result)
        {
            let constant =
                ir.insert(At::Before(op), (DIALECT.constant)(value).located(ir.location(op)));
            ir.replace_op(op, &[ir.result(constant)]);
        }
        Ok(())
    }

    /// Assumes that the loop keeps the shapes that enter it, and then checks that.
    fn repetition(&self, ir: &mut Ir, op: OpId) -> Result<(), Diagnostic> {
        let entering = ir.types(ir.operands(op));
        let declared = ir.types(ir.results(op));
        let blocks: Vec<_> = ir.regions(op).iter().filter_map(|&region| ir.entry(region)).collect();
        for values in [
            ir.arguments(blocks[0]).to_vec(),
            ir.arguments(blocks[1]).to_vec(),
            ir.results(op).to_vec(),
        ] {
            values.into_iter().zip(&entering).for_each(|(value, &ty)| self.refine(ir, value, ty));
        }
        self.regions(ir, op)?;
        for ((&next, assumed), declared) in
            ir.yielded(blocks[1]).iter().zip(ir.types(ir.results(op))).zip(declared)
        {
            if assumed != declared && !ir.ty(next).refines(assumed) {
                return Err(ir.error(
                    op,
                    format!("takes a {assumed}, but may change it into a {}", ir.ty(next)),
                ));
            }
        }
        Ok(())
    }

    fn refine(&self, ir: &mut Ir, value: Value, inferred: Type) {
        let accepts = |ir: &Ir, used: Use| {
            ir.accepts_refinement(used)
                || ir.is::<func::Return>(used.user) && ir.parent_op(used.user) == self.function
        };
        if let Some(ty) = ir.ty(value).unify(inferred).filter(|&ty| ty != ir.ty(value)) {
            // A bound says nothing about a size that is known.
            let plain = ty.shape().filter(|shape| shape.element_count().is_some());
            ir.refine_type(
                value,
                plain.map_or(ty, |shape| Type::tensor(shape.clone(), ty.element())),
                &DIALECT,
                accepts,
            );
        }
    }
}

fn check_assertion(ir: &mut Ir, op: OpId) -> Result<(), Diagnostic> {
    let known =
        |&value: &Value| ir.term(value).ok()?.tensor().ok()?.to_vec::<i64>().first().copied();
    match ir.operands(op).first().and_then(known) {
        Some(0) => Err(ir.error(
            op,
            format!("fails: {}", assertion_message(ir, op, ir.operands(op).iter().map(known))),
        )),
        Some(_) => {
            ir.erase(op);
            Ok(())
        }
        None => Ok(()),
    }
}
