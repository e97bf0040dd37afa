//! Resource variables.

use tensorkiln_ir::dialects::tf_type::resource_subtypes;

use tensorkiln_ir::{InferTypes, Ir, Type};

use super::prelude::*;

pub(super) const OPS: OpList =
    ops![VarHandleOp, ReadVariableOp, ResourceGather, AssignVariableOp, DisableCopyOnRead];

/// The type of what the variable `resource` holds.
pub fn variable_type(ir: &Ir, resource: Value) -> Result<Type> {
    match resource_subtypes(ir.ty(resource)) {
        Some(&[held]) => Ok(held),
        _ => Err(Error::Unknown("the type of the variable")),
    }
}

/// The handle of a variable.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.VarHandleOp", removable, with = Outputs(&[Output::only(Element::Resource)]))]
pub struct VarHandleOp {
    #[op(default)]
    pub container: String,
    #[op(default)]
    pub shared_name: String,
}

/// The value of a variable.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.ReadVariableOp", removable, implements(InferTypes), with = OF_DTYPE)]
pub struct ReadVariableOp {
    pub resource: Value,
}

impl InferTypes for ReadVariableOp {
    fn infer_types(&self, ir: &Ir) -> Result<Vec<Type>> {
        Ok(vec![variable_type(ir, self.resource)?])
    }
}

/// Rows of a variable.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.ResourceGather", removable, implements(InferTypes), with = OF_DTYPE)]
pub struct ResourceGather {
    pub resource: Value,
    pub indices: Value,
    #[op(default)]
    pub batch_dims: i64,
}

impl InferTypes for ResourceGather {
    fn infer_types(&self, ir: &Ir) -> Result<Vec<Type>> {
        let (table, indices) =
            (variable_type(ir, self.resource)?.term()?, ir.ty(self.indices).term()?);
        Ok(vec![Type::from(&table.take(&indices, self.batch_dims, self.batch_dims)?)])
    }
}

/// Sets a variable.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.AssignVariableOp", results = 0)]
pub struct AssignVariableOp {
    pub resource: Value,
    pub value: Value,
}

/// Changes how TensorFlow stores a variable, and not what it holds.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.DisableCopyOnRead", results = 0)]
pub struct DisableCopyOnRead {
    pub resource: Value,
}
