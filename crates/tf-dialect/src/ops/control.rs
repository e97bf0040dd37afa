//! Calls, conditionals and loops. The interpreter and conversions take the region forms.

use tensorkiln_ir::control::{Branch, Loop, is_true};
use tensorkiln_ir::interfaces::Call;
use tensorkiln_ir::tensor::{Dim, Tensor};
use tensorkiln_ir::{RegionId, Symbol};

use super::prelude::*;

pub(super) const OPS: OpList = ops![
    PartitionedCall,
    StatefulPartitionedCall,
    LegacyCall,
    TpuPartitionedCall,
    BatchFunction,
    XlaCallModule,
    If,
    Case,
    While,
    IfRegion,
    CaseRegion,
    WhileRegion,
    Yield,
];

const OF_TOUT: Outputs = of_attr!("Tout");

macro_rules! calls {
    ($($(#[$doc:meta])* $name:ident $(: $effects:ident)?;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tf.", stringify!($name)), variadic_results, with = OF_TOUT $(, $effects)?)]
        #[op(with = Call { callee: "f" })]
        pub struct $name {
            /// The arguments.
            pub args: Vec<Value>,
            /// The function to call.
            pub f: Symbol,
        }
    )*};
}

calls! {
    /// Calls a function that has no state.
    PartitionedCall: removable;
    /// Calls a function.
    StatefulPartitionedCall;
    /// Calls a function that a GraphDef used as the kind of a node.
    LegacyCall;
}

/// Calls a function on a core of a TPU.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.TPUPartitionedCall", variadic_results, with = OF_TOUT)]
pub struct TpuPartitionedCall {
    /// The arguments.
    pub args: Vec<Value>,
    /// The number of the core.
    pub device_ordinal: Value,
    /// The function to call.
    pub f: Symbol,
}

/// Calls a function on the inputs of several requests at once.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.BatchFunction", variadic_results, with = OF_TOUT)]
pub struct BatchFunction {
    /// The arguments that are batched along their first axis.
    pub in_tensors: Vec<Value>,
    /// The arguments that all requests share.
    pub captured_tensors: Vec<Value>,
    /// The function to call.
    pub f: Symbol,
}

/// Runs a StableHLO program.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.XlaCallModule", variadic_results, with = OF_TOUT)]
pub struct XlaCallModule {
    /// The arguments.
    pub args: Vec<Value>,
    /// The bytes of a portable artifact.
    pub module: tensorkiln_ir::Attr,
    /// If there are several, the program first takes the position of the one that it runs on.
    #[op(default)]
    pub platforms: Vec<String>,
}

/// The attributes that stand in for `module` while the program is unpacked.
impl XlaCallModule {
    /// On the op, the function that the program starts in.
    pub const ENTRY_FUNCTION: &str = "_entry_function";
    /// On the op, the attributes of the program's own module.
    pub const MODULE_ATTRS: &str = "_stablehlo_module_attrs";
    /// On the op, the release of StableHLO to pack the program for.
    pub const VERSION: &str = "_stablehlo_version";
    /// On a function, that it belongs to a program.
    pub const OF_PROGRAM: &str = "_from_xla_call_module";
}

/// Calls one of two functions.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.If", variadic_results, with = OF_TOUT)]
pub struct If {
    /// The condition.
    pub cond: Value,
    /// The arguments of either function.
    pub input: Vec<Value>,
    /// Taken if `cond` holds.
    pub then_branch: Symbol,
    /// Taken otherwise.
    pub else_branch: Symbol,
}

/// Calls the function that an index picks, or the last if the index is out of range.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Case", variadic_results, with = OF_TOUT)]
pub struct Case {
    /// The position of the branch to take.
    pub branch_index: Value,
    /// The arguments of each function.
    pub input: Vec<Value>,
    /// The alternatives.
    pub branches: Vec<Symbol>,
}

/// Calls `body` on its own results for as long as `cond` holds for them.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.While", variadic_results, with = of_attr!("T"))]
pub struct While {
    /// The values that the loop starts with.
    pub input: Vec<Value>,
    /// Says whether to go on.
    pub cond: Symbol,
    /// Gives the next round's values.
    pub body: Symbol,
}

/// [`If`] with regions for functions. Its condition is a scalar.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.IfRegion", variadic_results, effects_of_body, with = Branch::If)]
pub struct IfRegion {
    /// The condition.
    pub cond: Value,
    /// Taken if `cond` holds.
    pub then_branch: RegionId,
    /// Taken otherwise.
    pub else_branch: RegionId,
}

/// [`Case`] with regions for functions.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.CaseRegion", variadic_results, effects_of_body, with = Branch::Case)]
pub struct CaseRegion {
    /// The position of the branch to take.
    pub branch_index: Value,
    /// The alternatives.
    pub branches: Vec<RegionId>,
}

/// [`While`] with regions for functions. It runs and converts only if `cond` yields just a condition.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.WhileRegion", variadic_results, effects_of_body, with = Loop)]
pub struct WhileRegion {
    /// The values that the loop starts with.
    pub input: Vec<Value>,
    /// Says whether to go on.
    pub cond: RegionId,
    /// Gives the next round's values.
    pub body: RegionId,
}

/// Ends a region of a control flow op.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Yield", results = 0, pure, terminator)]
pub struct Yield {
    /// What the region gives.
    pub operands: Vec<Value>,
}

fn to_bool(x: &Term) -> Result<Term> {
    match (x.dims(), x.tensor()) {
        (Err(_), _) => Ok(Term::unknown(DType::Bool, tensorkiln_ir::tensor::Shape::of(&[]))),
        (Ok([]), Ok(known)) => Ok(Tensor::scalar(DType::Bool, i64::from(is_true(known))).into()),
        (Ok([]), _) => x.convert(DType::Bool),
        (Ok(dims), _) => Term::of_size(DType::I32, Dim::product(dims)).is_above(0.0),
    }
}

formulas! { FORMULAS, "tf.", m;
    /// A scalar is true unless it is zero or the empty string, and any other tensor unless it is empty.
    #[op(with = FLAGS)]
    ToBool(input) = to_bool(input);
}
