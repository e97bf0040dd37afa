//! Type refinement: changes a value's type, or replaces the value with one of a compatible type, without
//! breaking the users that need the type they have.

use crate::dialects::{builtin, tensor};
use crate::{At, Dialect, Ir, OpId, OpState, Owner, Semantics, Type, Use, Value, Verify};

impl Ir {
    /// Whether the user stays valid if this operand gets a more specific type. That holds if its
    /// dialect says so, or if it has a definition and no [`Verify`].
    pub fn accepts_refinement(&self, operand: Use) -> bool {
        self.accepts_refined_operands(operand.user)
    }

    pub(crate) fn accepts_refined_operands(&self, op: OpId) -> bool {
        self.def(op).dialect().is_some_and(|dialect| dialect.accepts_refined_operands)
            || self.interface::<dyn Semantics>(op).is_some()
                && self.interface::<dyn Verify>(op).is_none()
    }

    /// Whether `op` is `tensor.cast`, or the [cast](Dialect::cast) of its dialect.
    pub fn is_cast(&self, op: OpId) -> bool {
        let &[x] = self.operands(op) else { return false };
        let own = self.def(op).dialect().and_then(|dialect| dialect.cast);
        own.is_some_and(|cast| cast(x).def == self.def(op)) || self.is::<tensor::Cast>(op)
    }

    /// Whether [`replace_uses_casting`](Self::replace_uses_casting) would add a cast.
    pub fn needs_cast(&self, old: Value, new: Value) -> bool {
        let from = self.ty(old);
        let to = self.ty(new);
        from != to
            && self.uses(old).any(|operand| !to.refines(from) || !self.accepts_refinement(operand))
    }

    /// Makes every use of `old` a use of `new`, whose type is compatible. Users that need the old
    /// type share one cast, from `dialect` if it has one.
    pub fn replace_uses_casting(&mut self, old: Value, new: Value, dialect: Option<&Dialect>) {
        if self.needs_cast(old, new) {
            let refined = self.ty(new).refines(self.ty(old));
            // The block of an outer value may not take casts, as a graph of islands does not.
            let is_outer = self.defining_block(new) != self.defining_block(old);
            let at = self.after_definition(if is_outer { old } else { new });
            let cast = self.cast_at(at, new, self.ty(old), dialect);
            self.replace_uses_if(old, cast, |ir, used| !refined || !ir.accepts_refinement(used));
        }
        self.replace_uses(old, new);
    }

    /// Gives `value` the more refined type `ty`. The uses that fail `accepts` share one cast back
    /// to the old type.
    pub fn refine_type(
        &mut self,
        value: Value,
        ty: Type,
        dialect: &Dialect,
        accepts: impl Fn(&Ir, Use) -> bool,
    ) {
        let strict: Vec<Use> = self.uses(value).filter(|&used| !accepts(self, used)).collect();
        if !strict.is_empty() {
            let cast = self.cast(value, self.ty(value), Some(dialect));
            strict.into_iter().for_each(|used| self.set_operand(used, cast));
        }
        self.set_type(value, ty);
    }

    /// Casts `value` to the compatible type `ty`, right after its definition.
    pub fn cast(&mut self, value: Value, ty: Type, dialect: Option<&Dialect>) -> Value {
        self.cast_at(self.after_definition(value), value, ty, dialect)
    }

    fn cast_at(&mut self, at: At, value: Value, ty: Type, dialect: Option<&Dialect>) -> Value {
        let state = match dialect.and_then(|dialect| dialect.cast) {
            Some(cast) => cast(value),
            None if ty.element() == self.ty(value).element() => {
                OpState::of(tensor::Cast { source: value })
            }
            None => OpState::of(builtin::UnrealizedConversionCast { inputs: vec![value] }),
        };
        let cast = self.insert(at, state.located(self.value_location(value)).returning(&[ty]));
        self.result(cast)
    }

    fn after_definition(&self, value: Value) -> At {
        match self.owner(value) {
            Owner::Result(op, _) => At::After(op),
            Owner::Argument(block, _) => At::Start(block),
        }
    }
}
