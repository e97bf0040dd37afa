//! Calls, conditionals and loops.

use tensorkiln_ir::interfaces::Call;
use tensorkiln_ir::{Datum, Diagnostic, Execute, Interpreter, OpId, RegionId, Symbol};

use super::prelude::*;

pub(super) const OPS: OpList = ops![
    PartitionedCall,
    StatefulPartitionedCall,
    LegacyCall,
    BatchFunction,
    XlaCallModule,
    If,
    While,
    WhileRegion,
    Yield,
];

const OF_TOUT: Outputs = Outputs(&[Output::only(Element::Attr("Tout"))]);

macro_rules! calls {
    ($($(#[$doc:meta])* $name:ident $(: $effects:ident)?;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tf.", stringify!($name)), variadic_results, with = OF_TOUT $(, $effects)?)]
        #[op(with = Call { callee: "f" })]
        pub struct $name {
            pub args: Vec<Value>,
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

/// Calls a function on the inputs of several requests at once.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.BatchFunction", variadic_results, with = OF_TOUT)]
pub struct BatchFunction {
    pub in_tensors: Vec<Value>,
    pub captured_tensors: Vec<Value>,
    pub f: Symbol,
}

/// Runs a StableHLO program.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.XlaCallModule", variadic_results, with = OF_TOUT)]
pub struct XlaCallModule {
    pub args: Vec<Value>,
    /// The bytes of a portable artifact.
    pub module: tensorkiln_ir::Attr,
    /// If there are several, the program first takes the position of the one that it runs on.
    #[op(default)]
    pub platforms: Vec<String>,
}

/// A scalar is true unless it is zero or the empty string, and any other tensor unless it is empty.
fn truth(interpreter: &Interpreter<'_>, op: OpId, data: &[Datum]) -> Result<bool, Diagnostic> {
    let Some(Datum::Tensor(condition)) = data.first() else {
        return Err(interpreter.ir().fault(op, "needs a tensor as its condition"));
    };
    Ok(match (condition.sizes(), condition.to_strings()) {
        ([], Some(strings)) => !strings[0].is_empty(),
        ([], None) => condition.uniform_value() != Some(0.0),
        _ => !condition.is_empty(),
    })
}

/// Calls one of two functions.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.If", variadic_results, implements(Execute), with = OF_TOUT)]
pub struct If {
    pub cond: Value,
    pub input: Vec<Value>,
    pub then_branch: Symbol,
    pub else_branch: Symbol,
}

impl Execute for If {
    fn execute(
        &self,
        interpreter: &mut Interpreter<'_>,
        op: OpId,
        mut operands: Vec<Datum>,
    ) -> Result<Vec<Datum>, Diagnostic> {
        let branch =
            if truth(interpreter, op, &operands)? { self.then_branch } else { self.else_branch };
        interpreter.call(op, branch, operands.split_off(1))
    }
}

/// Calls `body` on its own results for as long as `cond` holds for them.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.While", variadic_results, implements(Execute))]
#[op(with = Outputs(&[Output::only(Element::Attr("T"))]))]
pub struct While {
    pub input: Vec<Value>,
    pub cond: Symbol,
    pub body: Symbol,
}

impl Execute for While {
    fn execute(
        &self,
        interpreter: &mut Interpreter<'_>,
        op: OpId,
        mut state: Vec<Datum>,
    ) -> Result<Vec<Datum>, Diagnostic> {
        loop {
            let condition = interpreter.call(op, self.cond, state.clone())?;
            if !truth(interpreter, op, &condition)? {
                return Ok(state);
            }
            state = interpreter.call(op, self.body, state)?;
        }
    }
}

/// [`While`] with regions for functions. If `cond` yields more than a condition, those further
/// values go to `body` or out of the loop.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.WhileRegion", variadic_results, effects_of_body, implements(Execute))]
pub struct WhileRegion {
    pub input: Vec<Value>,
    pub cond: RegionId,
    pub body: RegionId,
}

impl Execute for WhileRegion {
    fn execute(
        &self,
        interpreter: &mut Interpreter<'_>,
        op: OpId,
        mut state: Vec<Datum>,
    ) -> Result<Vec<Datum>, Diagnostic> {
        loop {
            let mut yielded = interpreter.run_region(op, self.cond, state.clone())?;
            let goes_on = truth(interpreter, op, &yielded)?;
            if yielded.len() > 1 {
                state = yielded.split_off(1);
            }
            if !goes_on {
                return Ok(state);
            }
            state = interpreter.run_region(op, self.body, state)?;
        }
    }
}

/// Ends a region of a control flow op.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Yield", results = 0, pure, terminator)]
pub struct Yield {
    pub operands: Vec<Value>,
}
