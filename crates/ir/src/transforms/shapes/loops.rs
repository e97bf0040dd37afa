//! Optimistic type inference for loop-carried values: starts from the initial types, and widens to a fixed point.

use crate::{BlockId, Ir, OpId, Traits, Type, Value};

/// An optimistic assumption that loop-carried values keep their initial types. It is widened until
/// the body yields the same types.
pub(super) struct Guess {
    pub(super) op: OpId,
    pub(super) blocks: [BlockId; 2],
    pub(super) carried: Vec<Type>,
    /// The types that the body's arguments had.
    declared: Vec<Type>,
    /// The types that all values inside had.
    before: Vec<(Value, Type)>,
}

impl Guess {
    pub(super) fn about(ir: &Ir, op: OpId) -> Option<Self> {
        let blocks = ir.as_loop(op).filter(|_| ir.accepts_refined_operands(op))?;
        let inner = ir.walk(op).split_off(1);
        // What a callee or a cast learns from a guess could not be taken back.
        let is_plain = |&nested: &OpId| {
            ir.accepts_refined_operands(nested) && ir.symbols_named_by(nested).is_empty()
                || ir.has(nested, Traits::CONSTANT)
        };
        inner.iter().all(is_plain).then_some(())?;
        let arguments = blocks.iter().flat_map(|&block| ir.arguments(block)).copied();
        let values = arguments.chain(inner.iter().flat_map(|&nested| ir.defined_by(nested)));
        let before = values.map(|value| (value, ir.ty(value))).collect();
        let declared = ir.types(ir.arguments(blocks[1]));
        let entering = ir.operands(op).iter().zip(&declared);
        let carried = entering.map(|(&first, &ty)| ty.unify(ir.ty(first)).unwrap_or(ty)).collect();
        Some(Self { op, blocks, carried, declared, before })
    }

    /// Whether the body agrees. If not, this takes back all that followed, and guesses less.
    pub(super) fn holds(&mut self, ir: &mut Ir) -> bool {
        let widened = self.widened(ir);
        if widened == self.carried {
            return true;
        }
        self.before.iter().for_each(|&(value, ty)| ir.set_type(value, ty));
        self.carried = widened;
        false
    }

    /// What holds both of the guess and of what the body yields.
    fn widened(&self, ir: &Ir) -> Vec<Type> {
        let widen = |((&guess, &declared), &next): ((&Type, &Type), &Value)| {
            let joined = guess.join(ir.ty(next).unify(declared).unwrap_or(ir.ty(next)));
            joined.and_then(|ty| ty.unify(declared)).unwrap_or(declared)
        };
        self.carried.iter().zip(&self.declared).zip(ir.yielded(self.blocks[1])).map(widen).collect()
    }
}
