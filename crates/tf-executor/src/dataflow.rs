//! The ops with which a TF1 graph branches and loops. A value is either live or dead, and an op
//! with a dead operand does not run and has dead results. Each op's last result is its control.

use tensorkiln_ir::op::OpList;
use tensorkiln_ir::{Ir, Op, OpId, Value, Verifier, Verify, check, ops};

use crate::dataflow_syntax as syntax;
use crate::graph::check_node;
use crate::types::{control, split_controls, token};

pub(crate) const OPS: OpList = ops![
    Switch,
    SwitchN,
    Merge,
    Enter,
    Exit,
    NextIterationSource,
    NextIterationSink,
    LoopCond,
    ControlTrigger,
];

/// Passes `data` to its second result if `predicate` holds, and else to its first.
#[derive(Clone, Debug, Op)]
#[op(name = "tf_executor.Switch", results = 3, implements(Verify), with = syntax::SWITCH)]
pub struct Switch {
    /// What is passed on.
    pub data: Value,
    /// A boolean scalar.
    pub predicate: Value,
    /// What must have run before.
    pub controls: Vec<Value>,
}

/// Passes `data` to the result at `index`.
#[derive(Clone, Debug, Op)]
#[op(name = "tf_executor._SwitchN", variadic_results, implements(Verify), with = syntax::SWITCH_N)]
pub struct SwitchN {
    /// What is passed on.
    pub data: Value,
    /// An integer scalar.
    pub index: Value,
    /// What must have run before.
    pub controls: Vec<Value>,
    /// The number of results, without the control.
    pub num_outs: i64,
}

/// Gives the first live operand, and its position.
#[derive(Clone, Debug, Op)]
#[op(name = "tf_executor.Merge", results = 3, implements(Verify), with = syntax::MERGE)]
pub struct Merge {
    /// The candidates, then what must have run before.
    pub inputs_and_controls: Vec<Value>,
}

/// Passes `data` into the frame of a loop.
#[derive(Clone, Debug, Op)]
#[op(name = "tf_executor.Enter", results = 2, implements(Verify), with = syntax::ENTER)]
pub struct Enter {
    /// What is passed on.
    pub data: Value,
    /// What must have run before.
    pub controls: Vec<Value>,
    /// What ties it to the other ops of its loop.
    pub frame_name: String,
    /// Whether every iteration sees it, and not just the first.
    #[op(default)]
    pub is_constant: bool,
    /// How many iterations may run at once.
    #[op(default = syntax::PARALLEL_ITERATIONS)]
    pub parallel_iterations: i64,
}

/// Passes `data` out of the frame of a loop.
#[derive(Clone, Debug, Op)]
#[op(name = "tf_executor.Exit", results = 2, implements(Verify), with = syntax::FORWARD)]
pub struct Exit {
    /// What is passed on.
    pub data: Value,
    /// What must have run before.
    pub controls: Vec<Value>,
}

/// Gives what its [`NextIterationSink`] took in the iteration before, and the token that ties the
/// two. Splitting the back edge in this way keeps every definition before its uses.
#[derive(Clone, Debug, Op)]
#[op(name = "tf_executor.NextIteration.Source", results = 3, implements(Verify), with = syntax::SOURCE)]
pub struct NextIterationSource {}

impl NextIterationSource {
    /// The sink that belongs to `op`, if that is a source.
    pub fn sink(ir: &Ir, op: OpId) -> Option<OpId> {
        let token = ir.results(op).get(1).filter(|_| ir.is::<Self>(op))?;
        ir.users(*token).find(|&user| ir.is::<NextIterationSink>(user))
    }
}

/// Takes a value for the next iteration.
#[derive(Clone, Debug, Op)]
#[op(name = "tf_executor.NextIteration.Sink", results = 0, implements(Verify), with = syntax::SINK)]
pub struct NextIterationSink {
    /// What ties it to its source.
    pub token: Value,
    /// What is passed on.
    pub input: Value,
    /// What must have run before.
    pub controls: Vec<Value>,
}

/// Marks the condition of a loop.
#[derive(Clone, Debug, Op)]
#[op(name = "tf_executor.LoopCond", results = 2, implements(Verify), with = syntax::FORWARD)]
pub struct LoopCond {
    /// What is passed on.
    pub input: Value,
    /// What must have run before.
    pub controls: Vec<Value>,
}

/// Runs after its operands, even if they are dead.
#[derive(Clone, Debug, Op)]
#[op(name = "tf_executor.ControlTrigger", implements(Verify), with = syntax::TRIGGER)]
pub struct ControlTrigger {
    /// What must have run before.
    pub controls: Vec<Value>,
}

/// Checks what all of these ops share: `data` operands before the controls, and a control last.
fn check_edges(v: &Verifier<'_>, op: OpId, data: usize) -> Result<(), String> {
    check_node(v, op)?;
    check!(split_controls(v, v.operands(op)).0.len() == data, "needs {data} data operand(s)");
    let last = v.results(op).last().map(|&last| v.ty(last));
    check!(last.is_none_or(|ty| ty == control()), "needs a control as its last result");
    Ok(())
}

/// Checks that each of `inputs` can be passed to each of `outputs`.
fn check_passes(ir: &Ir, inputs: &[Value], outputs: &[Value]) -> Result<(), String> {
    for (from, to) in inputs.iter().flat_map(|&from| outputs.iter().map(move |&to| (from, to))) {
        let from = ir.ty(from);
        let to = ir.ty(to);
        check!(from.unify(to).is_some(), "cannot pass {from} on as {to}");
    }
    Ok(())
}

macro_rules! verify_forwarding {
    ($($op:ident: $operands:literal => $outputs:literal),*) => {$(
        impl Verify for $op {
            fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
                check_edges(v, op, $operands)?;
                check_passes(v, &v.operands(op)[..1], &v.results(op)[..$outputs])
            }
        }
    )*};
}

verify_forwarding!(Switch: 2 => 2, Enter: 1 => 1, Exit: 1 => 1, LoopCond: 1 => 1);

impl Verify for SwitchN {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check_edges(v, op, 2)?;
        let (outputs, _) = split_controls(v, v.results(op));
        check!(outputs.len() as i64 == self.num_outs, "needs 'num_outs' data results");
        check_passes(v, &[self.data], outputs)
    }
}

impl Verify for Merge {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        let (inputs, _) = split_controls(v, &self.inputs_and_controls);
        check_edges(v, op, inputs.len().max(1))?;
        // The result may have a shape that covers different ones.
        let merged = v.ty(v.result(op)).element();
        let fits = |&input: &Value| v.ty(input).element().unify(merged).is_some();
        check!(inputs.iter().all(fits), "needs every operand to hold {merged}");
        Ok(())
    }
}

impl Verify for NextIterationSource {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check_edges(v, op, 0)?;
        let tie = v.results(op)[1];
        let is_tied = v.ty(tie) == token() && v.has_one_use(tie) && Self::sink(v, op).is_some();
        check!(is_tied, "needs its token to be used by one sink and nothing else");
        Ok(())
    }
}

impl Verify for NextIterationSink {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check_edges(v, op, 2)?;
        let source = v
            .defining_op(self.token)
            .filter(|&source| NextIterationSource::sink(v, source) == Some(op));
        check_passes(v, &[self.input], &[v.result(source.ok_or("needs the token of a source")?)])
    }
}

impl Verify for ControlTrigger {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check_edges(v, op, 0)
    }
}
