//! The types that lists have in loops and branches. One that keeps its length keeps the type with
//! which it enters, and any other loses its rank.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::tensor::Shape;
use tensorkiln_ir::{At, BlockId, Diagnostic, Ir, OpId, Owner, Symbol, Type, Use, Value};

use super::{Action, ListOp, Lowerer, Result, is_variant, subtypes};
use tensorkiln_tf_dialect::{Cast, Identity, If, While};

fn signature_mismatch() -> Diagnostic {
    Diagnostic::invalid("its operands and results do not fit its functions")
}

fn unranked(ty: Type) -> Type {
    Type::tensor(Shape::UNRANKED, ty.element())
}

fn is_resized(ir: &Ir, list: Value) -> bool {
    let mut users = ir.users(list).filter_map(|user| ListOp::of(ir, user));
    users.any(|list_op| {
        matches!(list_op.action, Action::Resize(_) | Action::Set { index: None, .. })
    })
}

/// The position of the argument that `list` is, apart from items that were set.
fn origin(ir: &Ir, mut list: Value) -> Option<usize> {
    loop {
        let op = match ir.owner(list) {
            Owner::Argument(_, at) => return Some(at),
            Owner::Result(op, _) => op,
        };
        let action = ListOp::of(ir, op).map(|list_op| list_op.action);
        if !ir.is::<Identity>(op) && !matches!(action, Some(Action::Set { grows: false, .. })) {
            return None;
        }
        list = ir.operands(op)[0];
    }
}

impl Lowerer<'_> {
    pub(super) fn retype_loop(&mut self, op: OpId) -> Result {
        let While { input, cond, body } = self.ir.get(op).ok_or_else(signature_mismatch)?;
        let [(cond, _), (body, block)] =
            [self.function(cond, &input)?, self.function(body, &input)?];
        let entering = self.entering(&input, &[block]);
        self.retype_results(op, &entering)?;
        self.retype_function(cond, &entering, None)?;
        self.retype_function(body, &entering, Some(&entering))
    }

    pub(super) fn retype_branches(&mut self, op: OpId) -> Result {
        let If { input, then_branch, else_branch, .. } =
            self.ir.get(op).ok_or_else(signature_mismatch)?;
        let branches = [self.function(then_branch, &input)?, self.function(else_branch, &input)?];
        let ir = &*self.ir;
        let blocks = branches.map(|(_, block)| block);
        let entering = self.entering(&input, &blocks);
        let leaving = |(at, &result): (usize, &Value)| {
            let entered = |block| entering.get(origin(ir, *ir.yielded(block).get(at)?)?).copied();
            let item = || Some(unranked(*subtypes(ir.ty(result))?.first()?));
            match blocks.map(entered) {
                _ if !is_variant(ir, result) => Some(ir.ty(result)),
                [Some(one), Some(other)] => one.join(other),
                [one, other] => item().or(one.or(other).map(unranked)),
            }
        };
        let leaving: Option<Vec<Type>> = ir.results(op).iter().enumerate().map(leaving).collect();
        let leaving = leaving.ok_or_else(|| {
            Diagnostic::dynamic("the element type of a list that it gives is not known")
        })?;
        self.retype_results(op, &leaving)?;
        branches
            .iter()
            .try_for_each(|&(branch, _)| self.retype_function(branch, &entering, Some(&leaving)))
    }

    pub(super) fn retype_regions(&mut self, op: OpId) -> Result {
        let ir = &mut *self.ir;
        let carried: Vec<Type> = ir.types(ir.operands(op)).into_iter().map(unranked).collect();
        for block in
            ir.regions(op).iter().filter_map(|&region| ir.entry(region)).collect::<Vec<_>>()
        {
            retype_lists(ir, ir.arguments(block).to_vec(), &carried)?;
        }
        self.retype_results(op, &carried)
    }

    /// Casts the lists that say more than their function's signature does.
    pub(super) fn fit_return(&mut self, op: OpId) -> Result {
        let ir = &mut *self.ir;
        let (_, results) = Func::signature(ir, ir.parent_op(op).ok_or_else(signature_mismatch)?);
        for (at, (x, &wanted)) in ir.operands(op).to_vec().into_iter().zip(results).enumerate() {
            if subtypes(wanted).is_some() {
                return Err(
                    Diagnostic::unsupported("a list leaves the function").help("stack it first")
                );
            } else if !ir.ty(x).refines(wanted) {
                return Err(Diagnostic::unsupported(format!(
                    "it gives {} where {wanted} entered",
                    ir.ty(x)
                )));
            } else if ir.ty(x) != wanted {
                let location = ir.location(op).clone();
                let cast =
                    ir.build(At::Before(op), &location, Cast { x, truncate: false }, &[wanted]);
                ir.set_operand(Use::new(op, at), ir.result(cast));
            }
        }
        Ok(())
    }

    fn function(&self, name: Symbol, operands: &[Value]) -> Result<(OpId, BlockId)> {
        let found = self
            .symbols
            .lookup(name)
            .and_then(|function| Some((function, self.ir.only_block(function)?)));
        found.filter(|&(_, block)| self.ir.arguments(block).len() == operands.len()).ok_or_else(
            || {
                Diagnostic::invalid(format!(
                    "{name} is no function of one block that takes its operands"
                ))
            },
        )
    }

    /// The type that each of `operands` has inside `blocks`, if it is a list.
    fn entering(&self, operands: &[Value], blocks: &[BlockId]) -> Vec<Type> {
        let ir = &*self.ir;
        let inside = |(at, &operand): (usize, &Value)| match blocks
            .iter()
            .any(|&block| is_resized(ir, ir.arguments(block)[at]))
        {
            true => unranked(ir.ty(operand)),
            false => ir.ty(operand),
        };
        operands.iter().enumerate().map(inside).collect()
    }

    fn retype_results(&mut self, op: OpId, types: &[Type]) -> Result {
        self.ir.attrs_mut(op).remove("T");
        retype_lists(self.ir, self.ir.results(op).to_vec(), types)
    }

    fn retype_function(
        &mut self,
        function: OpId,
        inputs: &[Type],
        results: Option<&[Type]>,
    ) -> Result {
        let ir = &mut *self.ir;
        let (_, old_results) = Func::signature(ir, function);
        let results = results.unwrap_or(old_results);
        let asked = Type::function(inputs.to_vec(), results.to_vec());
        match self.retyped.insert(function, asked) {
            Some(earlier) if earlier == asked => return Ok(()),
            Some(_) => {
                return Err(Diagnostic::unsupported(
                    "it shares a function with an op of other types",
                ));
            }
            None => {}
        }
        let entry = ir
            .body(function)
            .filter(|_| results.len() == old_results.len())
            .ok_or_else(signature_mismatch)?;
        retype_lists(ir, ir.arguments(entry).to_vec(), inputs)?;
        let results =
            old_results.iter().zip(results).map(|(&old, &new)| subtypes(old).map_or(old, |_| new));
        let ty = Type::function(ir.types(ir.arguments(entry)), results.collect());
        ir.attrs_mut(function).set("function_type", ty);
        self.ready.push_back(function);
        Ok(())
    }
}

fn retype_lists(ir: &mut Ir, values: Vec<Value>, types: &[Type]) -> Result {
    (values.len() == types.len()).then_some(()).ok_or_else(signature_mismatch)?;
    for (value, &ty) in values.into_iter().zip(types) {
        if is_variant(ir, value) {
            ir.set_type(value, ty);
        }
    }
    Ok(())
}
