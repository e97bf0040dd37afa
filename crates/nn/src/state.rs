//! Variables, which keep their values from one call to the next.

use tensorkiln_ir::Type;
use tensorkiln_ir::dialects::tf_type::TfType;
use tensorkiln_ir::interfaces::{Access, CallOnce};
use tensorkiln_ir::op::OpList;
use tensorkiln_ir::tensor::Shape;
use tensorkiln_ir::{Op, Symbol, Value, ops};

pub(crate) const OPS: OpList = ops![Variable, Read, Write, Initialize];

/// The handle of a variable. All functions share the variable of one name.
#[derive(Clone, Debug, Op)]
#[op(name = "nn.variable", removable, with = Access::Open)]
pub struct Variable {
    /// The namespace of `shared_name`.
    #[op(default)]
    pub container: String,
    /// The variable's name.
    pub shared_name: String,
}

impl Variable {
    /// The type of the result.
    pub fn handle_type() -> Type {
        Type::tensor(Shape::of(&[]), Type::dialect(TfType::Resource(Vec::new())))
    }
}

/// The value of a variable.
#[derive(Clone, Debug, Op)]
#[op(name = "nn.read", removable, with = Access::Read)]
pub struct Read {
    /// The variable's handle.
    pub variable: Value,
}

/// Sets a variable.
#[derive(Clone, Debug, Op)]
#[op(name = "nn.write", results = 0, with = Access::Write)]
pub struct Write {
    /// The variable's handle.
    pub variable: Value,
    /// Its new value.
    pub value: Value,
}

/// Runs the function that gives variables their first values, unless that has run already.
#[derive(Clone, Debug, Op)]
#[op(name = "nn.initialize", results = 0, with = CallOnce("function"))]
pub struct Initialize {
    /// It takes and gives nothing.
    pub function: Symbol,
}
