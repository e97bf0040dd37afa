//! The rewriter, through which a rule matches ops and builds their replacement.

use std::ops::Deref;

use super::{Declined, Matched, Replacement, Rewrite};
use crate::dialects::arith;
use crate::op::SEGMENT_SIZES;
use crate::tensor::{self, Tensor, Term};
use crate::{At, Ir, Location, Op, OpId, OpState, RegionId, Traits, Type, Value, require};

/// A rule's access to the program. It dereferences to the [`Ir`] for reading, and inserts new ops
/// before the root, which is the op being matched.
pub struct Rewriter<'a> {
    ir: &'a mut Ir,
    root: OpId,
    added: Vec<OpId>,
    /// Where added ops go.
    at: At,
}

impl Deref for Rewriter<'_> {
    type Target = Ir;

    fn deref(&self) -> &Ir {
        self.ir
    }
}

impl<'a> Rewriter<'a> {
    /// Lets a pass add ops before `root` as a rule would. If `add` declines, they are removed again.
    pub fn before<T>(
        ir: &'a mut Ir,
        root: OpId,
        add: impl FnOnce(&mut Self) -> Result<T, Declined>,
    ) -> Result<T, Declined> {
        let mut rw = Self { ir, root, added: Vec::new(), at: At::Before(root) };
        add(&mut rw).inspect_err(|_| rw.added.iter().rev().for_each(|&op| rw.ir.erase(op)))
    }

    /// Runs `rule` on `root`. It gives the replacement and the added ops, or leaves no trace.
    pub(super) fn attempt(
        ir: &'a mut Ir,
        root: OpId,
        rule: impl FnOnce(&mut Self) -> Rewrite,
    ) -> Result<(Vec<Value>, Vec<OpId>), Declined> {
        Self::before(ir, root, |rw| Ok((rule(rw)?.0, std::mem::take(&mut rw.added))))
    }

    /// The op that the rule replaces.
    pub fn root(&self) -> OpId {
        self.root
    }

    /// The first result of the root.
    pub fn output(&self) -> Value {
        self.ir.result(self.root)
    }

    /// The op that defines `value`, which must be a `T`.
    pub fn producer<T: Op>(&self, value: Value) -> Result<T, Declined> {
        self.ir.producer(value).matched()
    }

    /// Like [`producer`](Self::producer), for a value that nothing else uses, so that its op goes
    /// away and is not computed twice.
    pub fn single_use_producer<T: Op>(&self, value: Value) -> Result<T, Declined> {
        require!(self.has_one_use(value));
        self.producer(value)
    }

    /// The term of `value`, which must be a constant.
    pub fn known(&self, value: Value) -> Result<Term, Declined> {
        Ok(self.constant(value).matched()?.clone().into())
    }

    /// Adds an op as described, at the root's location.
    pub fn add_state(&mut self, state: OpState) -> OpId {
        let state = state.located(self.ir.location(self.root));
        let op = self.ir.insert(self.at, state);
        self.added.push(op);
        op
    }

    /// Gives the op that defines `value` another location, if the rule has added it.
    pub fn locate(&mut self, value: Value, location: &Location) {
        if let Some(op) = self.defining_op(value).filter(|op| self.added.contains(op)) {
            self.ir.set_location(op, location.clone());
        }
    }

    /// Makes a region for an op that is yet to be added. `fill` gets the block's arguments, adds its
    /// ops, and gives its terminator.
    pub fn add_body<T: Op>(
        &mut self,
        arguments: &[Type],
        fill: impl FnOnce(&mut Self, Vec<Value>) -> Result<T, Declined>,
    ) -> Result<RegionId, Declined> {
        let (region, block) = self.ir.new_body(arguments);
        let outer = std::mem::replace(&mut self.at, At::End(block));
        let ended =
            fill(self, self.arguments(block).to_vec()).map(|end| self.add_state(OpState::of(end)));
        self.at = outer;
        ended.map(|_| region)
    }

    /// Adds an op with inferred result types, and gives its first result.
    pub fn add(&mut self, op: impl Op) -> Result<Value, Declined> {
        let op = self.add_state(OpState::of(op));
        for (index, ty) in self.ir.infer_types(op)?.into_iter().enumerate() {
            self.ir.insert_result(op, index, ty);
        }
        self.ir.results(op).first().copied().matched()
    }

    /// Adds an op whose one result has the type `ty`.
    pub fn add_typed(&mut self, op: impl Op, ty: Type) -> Value {
        let op = self.add_state(OpState::of(op).returning(&[ty]));
        self.ir.result(op)
    }

    /// Adds an `arith.constant`.
    pub fn add_constant(&mut self, tensor: Tensor) -> Value {
        let op = self.add_state(arith::constant(tensor.into()));
        self.ir.result(op)
    }

    /// Adds an `arith.constant` with the elements of `term`, which must be known.
    pub fn add_known(&mut self, term: &Term) -> Result<Value, Declined> {
        Ok(self.add_constant(term.tensor()?.clone()))
    }

    /// Replaces the root with `op`, which gets the root's result types and location.
    pub fn replace_with(&mut self, op: impl Op) -> Rewrite {
        self.replace_with_state(OpState::of(op))
    }

    /// Like [`replace_with`](Self::replace_with), for an op of any kind. Within one dialect, the
    /// new op also gets the root's undeclared attributes, such as its device.
    pub fn replace_with_state(&mut self, mut state: OpState) -> Rewrite {
        let root = self.def(self.root);
        if root.dialect().is_some_and(|dialect| state.def.is_in(dialect)) {
            for (name, attr) in self.attrs(self.root).iter() {
                if name != SEGMENT_SIZES
                    && !root.declares_attr(name)
                    && !state.def.declares_attr(name)
                {
                    state.attrs.set(name, attr.clone());
                }
            }
        }
        let declared = self.types(self.results(self.root));
        let op = self.add_state(state.returning(&declared));
        match self.ir.infer_types(op) {
            Err(error @ tensor::Error::Invalid(_)) => return Err(error.into()),
            Err(_) => {}
            Ok(inferred) => {
                for (inferred, declared) in inferred.into_iter().zip(declared) {
                    agree(inferred, declared)?;
                }
            }
        }
        Ok(Replacement(self.results(op).to_vec()))
    }

    /// Replaces the root's one result with `value`.
    pub fn replace(&mut self, value: Value) -> Rewrite {
        self.replace_all(&[value])
    }

    /// Replaces the root's results with `values`. Unused results at the end need none.
    pub fn replace_all(&mut self, values: &[Value]) -> Rewrite {
        let results = self.results(self.root).to_vec();
        let unreplaced = results.get(values.len()..).matched()?;
        require!(
            unreplaced.iter().all(|&result| self.is_unused(result)),
            "only its first {} result(s) may be used",
            values.len()
        );
        for (&old, &new) in results.iter().zip(values) {
            let unified = agree(self.ty(new), self.ty(old))?;
            let is_ours = |op| self.added.contains(&op) && !self.has(op, Traits::CONSTANT);
            if self.defining_op(new).is_some_and(is_ours) {
                self.ir.set_type(new, unified);
                if self.needs_cast(old, new) {
                    self.ir.set_type(new, self.ty(old));
                }
            }
            require!(
                !self.needs_cast(old, new),
                "{} cannot stand for {}",
                self.ty(new),
                self.ty(old)
            );
        }
        Ok(Replacement(values.to_vec()))
    }
}

fn agree(computed: Type, declared: Type) -> Result<Type, Declined> {
    let contradiction = || Declined::because(format!("it gives {computed}, not {declared}"));
    computed.unify(declared).ok_or_else(contradiction)
}
