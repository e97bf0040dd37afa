//! Resource variables.

use tensorkiln_ir::dialects::tf_type::resource_subtypes;
use tensorkiln_ir::interfaces::Access;
use tensorkiln_ir::{InferTypes, Ir, OpDef, Type};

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
#[op(name = "tf.VarHandleOp", removable, with = Access::Open)]
#[op(with = Outputs(&[Output::only(Element::Resource)]))]
pub struct VarHandleOp {
    /// The namespace of `shared_name`.
    #[op(default)]
    pub container: String,
    /// Handles of one name stand for one resource.
    #[op(default)]
    pub shared_name: String,
}

/// The value of a variable.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.ReadVariableOp", removable, implements(InferTypes), with = OF_DTYPE, with = Access::Read)]
pub struct ReadVariableOp {
    /// The variable's handle.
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
    /// The variable's handle.
    pub resource: Value,
    /// The positions.
    pub indices: Value,
    /// How many leading axes are shared with `indices`.
    #[op(default)]
    pub batch_dims: i64,
}

impl InferTypes for ResourceGather {
    fn infer_types(&self, ir: &Ir) -> Result<Vec<Type>> {
        let table = variable_type(ir, self.resource)?.term()?;
        let indices = ir.ty(self.indices).term()?;
        Ok(vec![Type::from(&table.take(&indices, self.batch_dims, self.batch_dims)?)])
    }
}

/// Sets a variable.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.AssignVariableOp", results = 0, with = Access::Write, with = Effect::Writes)]
pub struct AssignVariableOp {
    /// The variable's handle.
    pub resource: Value,
    /// Its new value.
    pub value: Value,
}

/// Changes how TensorFlow stores a variable, and not what it holds.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.DisableCopyOnRead", results = 0)]
pub struct DisableCopyOnRead {
    /// The variable's handle.
    pub resource: Value,
}

/// The op reads a variable and applies a pure op to its value and the other operands. If it has no
/// result, it stores what that gives.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct OnValue {
    /// The pure op.
    pub op: fn() -> &'static OpDef,
    /// Whether its indices name rows, whereas the pure op's are vectors.
    pub by_rows: bool,
}

macro_rules! on_values {
    ($($(#[$meta:meta])* $name:ident($($operand:ident),*) = $pure:ident $(by $rows:ident)?;)*) => {
        pub(super) const COMPOUND: OpList = ops![$($name),*];
        $(
            #[doc = concat!("[`", stringify!($pure), "`](super::", stringify!($pure), ") on a variable.")]
            #[derive(Clone, Debug, Op)]
            $(#[$meta])*
            #[op(name = concat!("tf.", stringify!($name)))]
            #[op(with = OnValue { op: super::$pure::def, by_rows: !stringify!($($rows)?).is_empty() })]
            pub struct $name {
                /// The variable's handle.
                pub resource: Value,
                $(#[doc = concat!("The operand `", stringify!($operand), "`.")] pub $operand: Value,)*
            }
        )*
    };
}

on_values! {
    #[op(removable, with = OF_DTYPE)] ResourceGatherNd(indices) = GatherNd;
    #[op(removable, with = SIZES)] VariableShape() = Shape;
    #[op(results = 0, with = Effect::Writes)]
    AssignAddVariableOp(value) = AddV2;
    #[op(results = 0, with = Effect::Writes)]
    AssignSubVariableOp(value) = Sub;
    #[op(results = 0, with = Effect::Writes)]
    ResourceScatterUpdate(indices, updates) = TensorScatterUpdate by rows;
    #[op(results = 0, with = Effect::Writes)]
    ResourceScatterAdd(indices, updates) = TensorScatterAdd by rows;
    #[op(results = 0, with = Effect::Writes)]
    ResourceScatterSub(indices, updates) = TensorScatterSub by rows;
    #[op(results = 0, with = Effect::Writes)]
    ResourceScatterMin(indices, updates) = TensorScatterMin by rows;
    #[op(results = 0, with = Effect::Writes)]
    ResourceScatterMax(indices, updates) = TensorScatterMax by rows;
    #[op(results = 0, with = Effect::Writes)]
    ResourceScatterNdUpdate(indices, updates) = TensorScatterUpdate;
    #[op(results = 0, with = Effect::Writes)]
    ResourceScatterNdAdd(indices, updates) = TensorScatterAdd;
    #[op(results = 0, with = Effect::Writes)]
    ResourceScatterNdSub(indices, updates) = TensorScatterSub;
    #[op(results = 0, with = Effect::Writes)]
    ResourceStridedSliceAssign(begin, end, strides, value) = TensorStridedSliceUpdate;
}
