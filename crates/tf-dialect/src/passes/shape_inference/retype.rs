//! Changing the types of values and functions while the program stays valid.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::dialects::tensor;
use tensorkiln_ir::dialects::tf_type::TfType;
use tensorkiln_ir::{At, Ir, OpId, Type, TypeKind, Use, Value};

use super::{Inference, Visit};
use crate::{Cast, DIALECT};

/// `declared` with what `inferred` adds to its shape and to what its handles hold. A contradiction
/// is left for whoever has to run the op.
pub(super) fn meet(declared: Type, inferred: Type) -> Type {
    if declared == inferred {
        return declared;
    }
    let element = meet_elements(declared, inferred);
    declared.with_element(element).unify(inferred.with_element(element)).unwrap_or(declared)
}

/// The element type of [`meet`].
pub(super) fn meet_elements(declared: Type, inferred: Type) -> Type {
    let declared = declared.element();
    let inferred = inferred.element();
    let elements = |held: &[Type]| Vec::from_iter(held.iter().map(|ty| ty.element()));
    match (declared.downcast(), inferred.downcast()) {
        // An importer that did not know what a list holds has put anything there.
        (Some(TfType::Variant(old)), Some(TfType::Variant(new)))
            if !new.is_empty() && Type::unify_all(&elements(old), &elements(new)).is_none() =>
        {
            inferred
        }
        (Some(TfType::Variant(_) | TfType::Resource(_)), _) => {
            declared.unify(inferred).unwrap_or(declared)
        }
        _ => declared,
    }
}

/// Whether a type leaves room for saying more.
pub(super) fn is_open(ty: Type) -> bool {
    let may_hold_more = match ty.element().downcast() {
        Some(TfType::Resource(held) | TfType::Variant(held)) => {
            held.is_empty() || held.iter().copied().any(is_open)
        }
        _ => false,
    };
    ty.shape().is_some_and(|shape| may_hold_more || shape.element_count().is_none())
}

pub(super) fn is_cast(ir: &Ir, op: OpId) -> bool {
    ir.is::<Cast>(op) || ir.is::<tensor::Cast>(op)
}

impl Inference<'_> {
    pub(super) fn accepts(&self, ir: &Ir, used: Use) -> bool {
        ir.accepts_refinement(used) || self.sole_exits.contains(&used.user)
    }

    /// Adds what is `inferred` to the type of `value`, and gives whether that changed it.
    pub(super) fn refine(&mut self, ir: &mut Ir, value: Value, inferred: Type) -> bool {
        let ty = meet(ir.ty(value), inferred);
        // `tf.Cast` takes no quantized type.
        let is_free =
            || ty.quantization().is_none() || ir.uses(value).all(|it| self.accepts(ir, it));
        ty != ir.ty(value) && is_free() && self.retype(ir, value, ty)
    }

    pub(super) fn refine_all(&mut self, ir: &mut Ir, values: Vec<Value>, inferred: &[Type]) {
        values.into_iter().zip(inferred).for_each(|(value, &ty)| _ = self.refine(ir, value, ty));
    }

    /// Gives `value` the type `ty`, and gives whether that is a change. The users that need the old
    /// type share a cast.
    pub(super) fn retype(&mut self, ir: &mut Ir, value: Value, ty: Type) -> bool {
        if ty == ir.ty(value) {
            return false;
        }
        let is_foreign = ty.quantization().is_some() || *ty.element().kind() == TypeKind::Index;
        let says_more = ty.refines(ir.ty(value));
        ir.refine_type(
            value,
            ty,
            if is_foreign { &tensor::DIALECT } else { &DIALECT },
            |ir, used| {
                let takes_any =
                    ir.def(used.user).is_in(&DIALECT) || ir.next_op(used.user).is_none();
                self.accepts(ir, used) && (says_more || takes_any)
            },
        );
        // Some assumptions carry types backwards.
        self.is_stale |= self.assumes();
        true
    }

    pub(super) fn leave_function(&mut self, ir: &mut Ir, function: OpId) {
        self.visits.insert(function, Visit::Done);
        if let [exit] = Func::returns(ir, function)[..] {
            for at in 0..ir.operands(exit).len() {
                self.tighten_cast(ir, Use::new(exit, at));
            }
        }
        let (_, before) = Func::signature(ir, function);
        Func::update_type(ir, function);
        let has_changed = Func::signature(ir, function).1 != before;
        self.is_stale |= has_changed && self.calls.mentions(function) > 0;
    }

    /// If a function returns a cast that hides part of a shape, makes it return all that is known.
    fn tighten_cast(&mut self, ir: &mut Ir, returned: Use) -> Option<()> {
        let result = ir.operands(returned.user)[returned.index()];
        let cast = ir.defining_op(result).filter(|&op| is_cast(ir, op))?;
        let x = ir.operands(cast)[0];
        let ty = Some(meet(ir.ty(result), ir.ty(x))).filter(|&ty| ty != ir.ty(result))?;
        let tight = if ty == ir.ty(x) {
            x
        } else {
            let at = At::Before(returned.user);
            let location = ir.location(cast).clone();
            let truncate = ir.get(cast).is_some_and(|it: Cast| it.truncate);
            let tight = ir.build(at, &location, Cast { x, truncate }, &[ty]);
            ir.result(tight)
        };
        ir.set_operand(returned, tight);
        if ir.is_unused(result) {
            ir.erase(cast);
        }
        self.is_stale |= self.assumes();
        Some(())
    }
}
