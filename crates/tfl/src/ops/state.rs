//! Variables and tables.

use tensorkiln_ir::Type;
use tensorkiln_ir::interfaces::{Access, CallOnce as CallsOnce, Lasting};

use super::prelude::*;
use crate::FunctionName;

pub(super) const OPS: OpList = ops![
    VarHandle,
    ReadVariable,
    AssignVariable,
    Hashtable,
    HashtableImport,
    HashtableFind,
    HashtableSize,
    CallOnce,
    State,
];

/// The handle of a variable. All subgraphs share the variable of one name.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.var_handle", removable, with = Access::Open)]
#[op(with = Builtin::new(Opcode::VarHandle)
    .options(OptionsTable::VarHandle, &[Slot::Text("container"), Slot::Text("shared_name")]))]
pub struct VarHandle {
    /// The namespace of `shared_name`.
    #[op(default)]
    pub container: String,
    /// Handles of one name stand for one resource.
    #[op(default)]
    pub shared_name: String,
}

/// The value of a variable.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.read_variable", removable, with = Access::Read)]
#[op(with = Builtin::new(Opcode::ReadVariable))]
pub struct ReadVariable {
    /// The variable's handle.
    pub resource_id: Value,
}

/// Sets a variable.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.assign_variable", results = 0, with = Access::Write)]
#[op(with = Builtin::new(Opcode::AssignVariable))]
pub struct AssignVariable {
    /// The variable's handle.
    pub resource_id: Value,
    /// Its new value.
    pub value: Value,
}

/// The handle of a table from strings to `i64`, or the reverse.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.hashtable", removable, with = Access::Open)]
#[op(with = Builtin::new(Opcode::Hashtable)
    .options(OptionsTable::Hashtable, &[
        Slot::Int("table_id"), Slot::Type("key_dtype"), Slot::Type("value_dtype"),
    ]))]
pub struct Hashtable {
    /// Handles of one id stand for one table.
    pub table_id: i32,
    /// The type of the keys.
    pub key_dtype: Type,
    /// The type of the values.
    pub value_dtype: Type,
}

/// Fills a table, unless that has been done.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.hashtable_import", results = 0, with = Access::Write)]
#[op(with = Builtin::new(Opcode::HashtableImport))]
pub struct HashtableImport {
    /// The table.
    pub hash_table: Value,
    /// The keys.
    pub keys: Value,
    /// A value per key.
    pub values: Value,
}

/// The value of each key.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.hashtable_find", removable, with = Access::Find)]
#[op(with = Builtin::new(Opcode::HashtableFind))]
pub struct HashtableFind {
    /// The table.
    pub hash_table: Value,
    /// The keys.
    pub keys: Value,
    /// What a missing key gives.
    pub default_value: Value,
}

/// The number of a table's keys.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.hashtable_size", removable, with = Access::Count)]
#[op(with = Builtin::new(Opcode::HashtableSize))]
pub struct HashtableSize {
    /// The table.
    pub hash_table: Value,
}

/// Runs a function, unless any subgraph has done so.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.call_once", results = 0, with = CallsOnce("session_init_function"))]
#[op(with = Builtin::new(Opcode::CallOnce)
    .options(OptionsTable::CallOnce, &[Slot::Function("session_init_function")]))]
pub struct CallOnce {
    /// The function to run.
    pub session_init_function: FunctionName,
}

/// A tensor that a recurrent op overwrites, and that lasts until the caller resets it to zeros. Files
/// store it as a tensor and not as an op. The interpreter keeps it only for an op that takes one step per call.
#[derive(Clone, Debug, Op)]
#[op(name = "tfl.state", removable, implements(Semantics), with = Lasting)]
pub struct State {}

impl Semantics for State {
    fn define(&self, m: &Math) -> Result<Terms> {
        let declared = m.declared()?;
        Ok(declared.literal(0.0).broadcast_to(declared.dims()?)?.into())
    }
}
