//! Refines the types of values and functions from the ops' own definitions.
//!
//! One engine serves two passes. [`SHAPE_INFERENCE`] claims only what it can prove, and conversions
//! use it. [`infer_as_tensorflow`] also takes for granted what TensorFlow does, which a model can
//! break: that a public function gets only what the module passes it, that a loop keeps the shapes
//! that enter it, and that a variable or a list holds only what it is seen to be given.

mod assumptions;
mod callees;
mod lists;
mod loops;
mod results;
mod retype;
mod undefined;

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::{Anchor, Pass, PassResult};
use tensorkiln_ir::{Constants, Ir, OpId, Traits, Type, Value};

use crate::transfer::CallGraph;
use loops::Guess;

/// Refines types across calls, conditionals and loops. A loop that names functions keeps its types.
pub static SHAPE_INFERENCE: Pass = Pass::new(
    "tf-refine-types",
    Anchor::Module,
    "Like `tf-shape-inference`, but claim only what holds for every input",
    |ir, module, _| {
        let mut inference = Inference::new(ir, module, None);
        // Types only ever come to say more, so this ends.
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
        Err(ir.error(module, format!("{problem}; raise max-iterations")).into())
    })
}

struct Inference<'a> {
    calls: CallGraph,
    /// Present if the inference shares TensorFlow's assumptions.
    embedded: Option<Embedded<'a>>,
    /// The constants that pass into and out of functions and islands.
    known: Constants,
    /// The only `return` of each function that has just one. Its function's type follows it.
    sole_exits: FxHashSet<OpId>,
    visits: FxHashMap<OpId, Visit>,
    /// Something changed on which an op that was already visited may depend.
    is_stale: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    Underway,
    Done,
}

/// The work is a stack of these, so that a deep chain of calls needs no recursion.
enum Task {
    /// Passes types into the regions and functions of an op, and schedules those.
    Enter(OpId),
    /// Refines the results of an op, or the type of a function.
    Leave(OpId),
    /// Holds a guess about a loop against what its body made of it.
    Check(Box<Guess>),
}

impl<'a> Inference<'a> {
    fn new(ir: &Ir, module: OpId, embedded: Option<Embedded<'a>>) -> Self {
        let exits = Func::all_in(ir, module).into_iter().map(|it| Func::returns(ir, it));
        Self {
            calls: CallGraph::of(ir, module),
            embedded,
            known: Constants::default(),
            sole_exits: exits.filter(|exits| exits.len() == 1).flatten().collect(),
            visits: FxHashMap::default(),
            is_stale: false,
        }
    }

    fn assumes(&self) -> bool {
        self.embedded.is_some()
    }

    /// Visits every op, and gives whether the types have settled.
    fn round(&mut self, ir: &mut Ir, module: OpId) -> bool {
        self.visits = FxHashMap::default();
        self.is_stale = false;
        // A function that is named waits for what its callers pass.
        let mut functions = Func::all_in(ir, module);
        functions.sort_by_key(|&function| self.calls.mentions(function) > 0);
        let mut tasks: Vec<Task> = functions.into_iter().rev().map(Task::Enter).collect();
        while let Some(task) = tasks.pop() {
            match task {
                Task::Enter(op) => self.enter(ir, op, &mut tasks),
                Task::Leave(op) if ir.is::<Func>(op) => self.leave_function(ir, op),
                Task::Leave(op) => self.leave(ir, op),
                Task::Check(guess) => self.check_guess(ir, guess, &mut tasks),
            }
        }
        !self.is_stale
    }

    fn enter(&mut self, ir: &mut Ir, op: OpId, tasks: &mut Vec<Task>) {
        // The names in another module mean other functions.
        if self.visits.contains_key(&op) || ir.has(op, Traits::SYMBOL_TABLE) {
            return;
        }
        if ir.is::<Func>(op) {
            self.visits.insert(op, Visit::Underway);
        } else if self.assumes() {
            self.assume_loop_keeps_types(ir, op);
        } else if let Some(guess) = Guess::about(ir, op) {
            return self.try_guess(ir, Box::new(guess), tasks);
        }
        tasks.push(Task::Leave(op));
        tasks.extend(self.pass_to_callees(ir, op).into_iter().map(Task::Enter));
        schedule_regions(ir, op, tasks);
    }

    /// Notes whether `value` is a constant because `source` is, and gives whether that is news.
    fn learn(&mut self, ir: &Ir, value: Value, source: Value) -> bool {
        match ir.term_given(source, &self.known).and_then(|term| term.tensor().cloned()) {
            Ok(tensor) => self.known.insert(value, tensor).is_none(),
            Err(_) => self.known.remove(&value).is_some(),
        }
    }
}

fn schedule_regions(ir: &Ir, op: OpId, tasks: &mut Vec<Task>) {
    let start = tasks.len();
    let blocks = ir.regions(op).iter().flat_map(|&region| ir.blocks(region));
    tasks.extend(blocks.flat_map(|&block| ir.ops(block)).map(Task::Enter));
    tasks[start..].reverse();
}
