//! [Shape propagation](Propagation) through the functions that TensorFlow's ops name.
//!
//! [`SHAPE_INFERENCE`] claims only what it can prove. [`infer_as_tensorflow`] also takes for granted what
//! TensorFlow does, which a model can break: that a public function gets only what the module passes it, that a
//! loop keeps the shapes that enter it, and that a variable or a list holds only what it is seen to be given.

mod assumptions;
mod callees;
mod lists;
mod loops;
mod results;
mod undefined;

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::{Anchor, Pass, PassResult};
use tensorkiln_ir::transforms::shapes::{Propagation, State};
use tensorkiln_ir::{Diagnostic, Dialect, Ir, OpId, Type, Value};

use crate::transfer::CallGraph;
pub(crate) use undefined::result_types;

/// Refines types across calls, conditionals and loops. A loop that names functions keeps its types.
pub static SHAPE_INFERENCE: Pass = Pass::new(
    "tf-refine-types",
    Anchor::Module,
    "Like `tf-shape-inference`, but claim only what holds for every input",
    |ir, module, _| {
        let mut inference = Inference::new(ir, module, None);
        // Refinement is monotone, so this reaches a fixed point.
        while !inference.round(ir, module) {}
        Ok(())
    },
);

/// Gives the result types of an op that holds a program of its own, such as `XlaCallModule`.
pub type Embedded<'a> = &'a mut dyn FnMut(&Ir, OpId) -> Option<Vec<Type>>;

/// Refines types as TensorFlow does. If they still change in the last of `max_rounds`, it fails and
/// changes nothing.
pub fn infer_as_tensorflow(
    ir: &mut Ir,
    module: OpId,
    max_rounds: i64,
    embedded: Embedded<'_>,
) -> PassResult {
    ir.atomically(|ir| {
        let mut inference = Inference::new(ir, module, Some(embedded));
        if (0..max_rounds).any(|_| inference.round(ir, module)) {
            return Ok(());
        }
        let problem = format!("still changes its types after {max_rounds} round(s)");
        Err(Diagnostic::options(problem).help("raise max-iterations").of(ir, module).into())
    })
}

struct Inference<'a> {
    calls: CallGraph,
    /// Present if the inference shares TensorFlow's assumptions.
    embedded: Option<Embedded<'a>>,
    state: State,
    /// Something changed on which an op that was already visited may depend.
    is_stale: bool,
}

impl Propagation for Inference<'_> {
    fn state(&mut self) -> &mut State {
        &mut self.state
    }

    fn proves_loops(&self) -> bool {
        !self.assumes()
    }

    fn enter(&mut self, ir: &mut Ir, op: OpId) -> Vec<OpId> {
        if self.assumes() {
            self.assume_loop_keeps_types(ir, op);
        }
        self.pass_to_callees(ir, op)
    }

    fn leave(&mut self, ir: &mut Ir, op: OpId) {
        self.refine_results(ir, op);
    }

    fn on_change(&mut self, function: Option<OpId>) {
        // Some assumptions carry types backwards.
        self.is_stale |=
            function.map_or(self.assumes(), |function| self.calls.mentions(function) > 0);
    }

    fn caster(&self, _: &Ir, _: Value) -> &'static Dialect {
        &crate::DIALECT
    }
}

impl<'a> Inference<'a> {
    fn new(ir: &Ir, module: OpId, embedded: Option<Embedded<'a>>) -> Self {
        let state = State::new(ir, &Func::all_in(ir, module));
        Self { calls: CallGraph::of(ir, module), embedded, state, is_stale: false }
    }

    fn assumes(&self) -> bool {
        self.embedded.is_some()
    }

    /// Visits every op, and gives whether the types have settled.
    fn round(&mut self, ir: &mut Ir, module: OpId) -> bool {
        self.is_stale = false;
        // A function that is named waits for what its callers pass.
        let mut functions = Func::all_in(ir, module);
        functions.sort_by_key(|&function| self.calls.mentions(function) > 0);
        self.visit(ir, functions);
        !self.is_stale
    }

    /// Records `value` as constant if `source` is, or else forgets it. It returns whether that is a
    /// change.
    fn learn(&mut self, ir: &Ir, value: Value, source: Value) -> bool {
        match ir.term_given(source, &self.state.known).and_then(|term| term.tensor().cloned()) {
            Ok(tensor) => self.state.known.insert(value, tensor).is_none(),
            Err(_) => self.state.known.remove(&value).is_some(),
        }
    }
}
