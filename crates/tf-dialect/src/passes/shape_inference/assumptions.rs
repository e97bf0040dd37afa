//! The unproven assumptions and extra rewrites of TensorFlow's shape inference, apart from those on
//! loops and lists.

use tensorkiln_ir::dialects::tf_type::resource_of;
use tensorkiln_ir::transforms::shapes::{Propagation, is_open, meet};
use tensorkiln_ir::{At, Ir, OpId, Symbol, Traits, Type, Value, ValueMap};

use super::{Inference, lists};
use crate::*;

impl Inference<'_> {
    /// The types of the results of `op`, if its users, its attributes or a program in it tell them.
    pub(super) fn assumed_results(&mut self, ir: &mut Ir, op: OpId) -> Option<Vec<Type>> {
        let embedded = self.embedded.as_mut()?;
        match ir.name(op).strip_prefix("tf.")? {
            _ if ir.is::<VarHandleOp>(op) => Some(vec![accessed_as(ir, ir.result(op))?]),
            "Restore" | "RestoreV2" => Some(vec![restored_into(ir, op)?]),
            name if name.contains("TensorList") => lists::result_types(ir, op, &self.state.known),
            _ => embedded(ir, op),
        }
    }

    /// Makes the changes that reach beyond the types of the results of `op`.
    pub(super) fn follow_tensorflow(&mut self, ir: &mut Ir, op: OpId) -> Option<()> {
        let commutes = ir.has(op, Traits::COMMUTATIVE)
            || ir.is::<AddN>(op)
            || ir.is::<Equal>(op)
            || ir.is::<NotEqual>(op);
        if commutes && ir.def(op).is_in(&DIALECT) {
            // TensorFlow's folder moves the constant operands of commutative ops last.
            let mut operands = ir.operands(op).to_vec();
            let is_known = |&value: &Value| {
                ir.term_given(value, &self.state.known).is_ok_and(|term| term.tensor().is_ok())
            };
            operands.sort_by_cached_key(is_known);
            ir.set_operands(op, &operands);
        } else if let Some(ZerosLike { x }) = ir.get(op) {
            // This forgets what only the result's type said.
            let like = Type::tensor(ir.ty(x).shape()?.clone(), ir.ty(ir.result(op)).element());
            is_open(ir.ty(ir.result(op))).then(|| self.retype(ir, ir.result(op), like));
        } else if ir.name(op) == "tf_executor.NextIteration.Sink" {
            let &[token, next, ..] = ir.operands(op) else { return None };
            self.refine(ir, ir.result(ir.defining_op(token)?), ir.ty(next));
        } else {
            self.send_constants_to_host(ir, op);
        }
        Some(())
    }

    /// The function that describes what the host does for an `XlaHostCompute`.
    pub(super) fn host_graph(&self, ir: &Ir, op: OpId) -> Option<OpId> {
        let is_host_compute = self.assumes() && ir.name(op) == "tf.XlaHostCompute";
        self.calls.lookup(
            ir.attrs(op).get::<Symbol>("shape_inference_graph").filter(|_| is_host_compute)?,
        )
    }

    /// Lets the host's graph use the constants that `op` sends it, instead of receiving them.
    fn send_constants_to_host(&mut self, ir: &mut Ir, op: OpId) -> Option<()> {
        let graph = self.host_graph(ir, op).filter(|&graph| self.calls.mentions(graph) == 1)?;
        let receiver =
            ir.walk(graph).into_iter().find(|&inner| ir.name(inner) == "tf._XlaRecvAtHost")?;
        for (sent, received) in
            ir.operands(op).to_vec().into_iter().zip(ir.results(receiver).to_vec())
        {
            if let Some(constant) =
                ir.defining_op(sent).filter(|&producer| ir.is::<Const>(producer))
                && !ir.is_unused(received)
            {
                let copy =
                    ir.copy_op(constant, At::Start(ir.body(graph)?), &mut ValueMap::default());
                ir.replace_uses_casting(received, ir.result(copy), Some(&DIALECT));
                self.is_stale = true;
            }
        }
        Some(())
    }
}

/// The type of a handle, from what is read and written through it if nothing else is done with it.
fn accessed_as(ir: &Ir, handle: Value) -> Option<Type> {
    ir.users(handle).try_fold(ir.ty(handle), |ty, user| {
        let value = match ir.get(user) {
            Some(AssignVariableOp { value, .. }) => value,
            None => ir.is::<ReadVariableOp>(user).then(|| ir.result(user))?,
        };
        Some(meet(ty, ty.with_element(resource_of(ir.ty(value)).element())))
    })
}

/// The type of a variable in which the one result of `op` is stored.
fn restored_into(ir: &Ir, op: OpId) -> Option<Type> {
    let mut pending = Some(ir.results(op).to_vec()).filter(|results| results.len() == 1)?;
    while let Some(value) = pending.pop() {
        for user in ir.users(value) {
            if ir.is::<Cast>(user) || ir.is::<Identity>(user) {
                pending.push(ir.result(user));
            } else if let Some(AssignVariableOp { resource, .. }) = ir.get(user)
                && let Ok(ty) = variable_type(ir, resource)
            {
                return Some(ty);
            }
        }
    }
    None
}
