//! Shape propagation: a forward data-flow analysis that refines types from the ops' own definitions.
//!
//! Types are only ever refined, so it terminates. A branch gets the join of its regions' types, and
//! a loop the most specific types that its body preserves. Users that need the old type of a value
//! get a cast. The work is a stack of tasks, so the depth of calls and regions needs no recursion.

mod lattice;
mod loops;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::dialects::func::Func;
use crate::dialects::tensor;
use crate::pass::{Anchor, Pass};
use crate::{At, Constants, Ir, OpId, Traits, Type, TypeKind, Use, Value};
pub use lattice::{is_open, meet, meet_elements};
use loops::Guess;

/// Refines types as far as that is sound for every input. Functions that are called keep their
/// types, so inline first.
pub static PROPAGATE_SHAPES: Pass = Pass::new(
    "propagate-shapes",
    Anchor::Any,
    "Refine the types of all values from the definitions of their ops",
    |ir, scope, _| {
        propagate_shapes(ir, scope);
        Ok(())
    },
);

/// Does what [`PROPAGATE_SHAPES`] does, and gives whether a type changed.
pub fn propagate_shapes(ir: &mut Ir, scope: OpId) -> bool {
    let called = ir.symbols_used_within(ir.root());
    let mut functions = if ir.is::<Func>(scope) { vec![scope] } else { Func::all_in(ir, scope) };
    let all = functions.clone();
    functions.retain(|&function| ir.symbol(function).is_none_or(|name| !called.contains(&name)));
    let mut state = State::new(ir, &functions);
    state.visit(ir, all);
    state.has_changed
}

/// What a [`Propagation`] knows so far.
pub struct State {
    /// The constants that pass into and out of functions.
    pub known: Constants,
    /// The functions that this round has entered, and whether it has left them.
    pub visits: FxHashMap<OpId, bool>,
    /// The only `return` of each function whose type may follow it.
    sole_exits: FxHashSet<OpId>,
    has_changed: bool,
}

impl State {
    /// The initial state, in which only `functions` may have their result types refined.
    pub fn new(ir: &Ir, functions: &[OpId]) -> Self {
        let exits = functions.iter().map(|&function| Func::returns(ir, function));
        Self {
            known: Constants::default(),
            visits: FxHashMap::default(),
            sole_exits: exits.filter(|exits| exits.len() == 1).flatten().collect(),
            has_changed: false,
        }
    }

    /// Whether the user stays valid if this operand gets a more specific type.
    pub fn accepts(&self, ir: &Ir, used: Use) -> bool {
        ir.accepts_refinement(used) || self.sole_exits.contains(&used.user)
    }
}

impl Propagation for State {
    fn state(&mut self) -> &mut State {
        self
    }
}

enum Task {
    /// Passes types into the regions and functions of an op, and schedules those.
    Enter(OpId),
    /// Refines the results of an op, or the type of a function.
    Leave(OpId),
    /// Checks a guess about a loop against the types that its body yields. The flag is whether a
    /// type had changed before the guess.
    Check(Box<Guess>, bool),
}

/// The analysis. A dialect whose ops name functions, or that has rules of its own, overrides the first few methods.
pub trait Propagation: Sized {
    /// What it knows so far.
    fn state(&mut self) -> &mut State;

    /// Whether the types that a loop carries are proven here, and not left to [`enter`](Self::enter).
    fn proves_loops(&self) -> bool {
        true
    }

    /// Passes types into `op`, and gives the functions to visit before its results are inferred.
    fn enter(&mut self, _ir: &mut Ir, _op: OpId) -> Vec<OpId> {
        Vec::new()
    }

    /// Refines the results of `op`, which is no function.
    fn leave(&mut self, ir: &mut Ir, op: OpId) {
        if ir.results(op).iter().any(|&result| is_open(ir.ty(result))) {
            let inferred = self.infer(ir, op).unwrap_or_default();
            self.refine_all(ir, ir.results(op).to_vec(), &inferred);
        }
    }

    /// Called when a type has changed: that of `function`, or of a value if that is `None`.
    fn on_change(&mut self, _function: Option<OpId>) {}

    /// Visits `functions` in order, and all that they lead to.
    fn visit(&mut self, ir: &mut Ir, functions: Vec<OpId>) {
        self.state().visits.clear();
        let mut tasks = Vec::from_iter(functions.into_iter().rev().map(Task::Enter));
        while let Some(task) = tasks.pop() {
            match task {
                Task::Enter(op) => schedule(self, ir, op, &mut tasks),
                Task::Leave(op) if ir.is::<Func>(op) => leave_function(self, ir, op),
                Task::Leave(op) => self.leave(ir, op),
                Task::Check(mut guess, had_changed) => match guess.holds(ir) {
                    true => self.refine_all(ir, ir.results(guess.op).to_vec(), &guess.carried),
                    false => {
                        self.state().has_changed = had_changed;
                        try_guess(self, ir, guess, &mut tasks);
                    }
                },
            }
        }
    }

    /// The result types that follow from the operands and regions of `op`.
    fn infer(&mut self, ir: &Ir, op: OpId) -> Option<Vec<Type>> {
        let state = self.state();
        if ir.is_cast(op) {
            // Refining a cast that exists for its users' sake would only add another.
            let is_served = ir.uses(ir.result(op)).any(|used| state.accepts(ir, used));
            return is_served.then(|| ir.types(ir.operands(op)));
        }
        if let Some((_, blocks)) = ir.as_branch(op) {
            let common = |(at, &result): (usize, &Value)| {
                let each = blocks.iter().map(|&block| Some(ir.ty(ir.yielded(block)[at])));
                each.reduce(|common, next| common?.join(next?)).flatten().unwrap_or(ir.ty(result))
            };
            return Some(ir.results(op).iter().enumerate().map(common).collect());
        }
        let by_stored_integers = || {
            ir.operands(op).iter().find_map(|&operand| ir.ty(operand).quantization())?;
            let term = |value| {
                ir.term_given(value, &state.known).or_else(|_| ir.ty(value).stored().term())
            };
            Some(ir.evaluate(op, term).ok()?.iter().map(Type::from).collect())
        };
        (ir.infer_types_given(op, &state.known).ok())
            .or_else(by_stored_integers)
            .or_else(|| (ir.def(op).dialect()?.result_types)(ir, op))
    }

    /// Adds what is `inferred` to the type of `value`, and gives whether that changed it.
    fn refine(&mut self, ir: &mut Ir, value: Value, inferred: Type) -> bool {
        let ty = meet(ir.ty(value), inferred);
        let state = self.state();
        // No dialect's cast takes a quantized type.
        let is_free =
            || ty.quantization().is_none() || ir.uses(value).all(|used| state.accepts(ir, used));
        ty != ir.ty(value) && is_free() && self.retype(ir, value, ty)
    }

    /// [Refines](Self::refine) each of `values`.
    fn refine_all(&mut self, ir: &mut Ir, values: Vec<Value>, inferred: &[Type]) {
        values.into_iter().zip(inferred).for_each(|(value, &ty)| _ = self.refine(ir, value, ty));
    }

    /// The dialect whose cast restores the old type of `value` for users that need it. Its own ops
    /// take any type.
    fn caster(&self, ir: &Ir, value: Value) -> &'static crate::Dialect {
        let owner = ir.defining_op(value).or_else(|| ir.block_owner(ir.defining_block(value)?));
        owner.and_then(|op| ir.def(op).dialect()).unwrap_or(&tensor::DIALECT)
    }

    /// Gives `value` the type `ty`, and gives whether that is a change.
    fn retype(&mut self, ir: &mut Ir, value: Value, ty: Type) -> bool {
        if ty == ir.ty(value) {
            return false;
        }
        let own = self.caster(ir, value);
        let is_foreign = ty.quantization().is_some() || *ty.element().kind() == TypeKind::Index;
        let says_more = ty.refines(ir.ty(value));
        let state = self.state();
        ir.refine_type(value, ty, if is_foreign { &tensor::DIALECT } else { own }, |ir, used| {
            let takes_any = ir.def(used.user).is_in(own) || ir.next_op(used.user).is_none();
            state.accepts(ir, used) && (says_more || takes_any)
        });
        state.has_changed = true;
        self.on_change(None);
        true
    }
}

fn schedule(analysis: &mut impl Propagation, ir: &mut Ir, op: OpId, tasks: &mut Vec<Task>) {
    // The names in another module mean other functions.
    if analysis.state().visits.contains_key(&op) || ir.has(op, Traits::SYMBOL_TABLE) {
        return;
    }
    if ir.is::<Func>(op) {
        analysis.state().visits.insert(op, false);
    } else if let Some(guess) = analysis.proves_loops().then(|| Guess::about(ir, op)).flatten() {
        return try_guess(analysis, ir, Box::new(guess), tasks);
    }
    tasks.push(Task::Leave(op));
    tasks.extend(analysis.enter(ir, op).into_iter().map(Task::Enter));
    schedule_regions(ir, op, tasks);
}

fn schedule_regions(ir: &Ir, op: OpId, tasks: &mut Vec<Task>) {
    let start = tasks.len();
    tasks.extend(ir.blocks_in(op).flat_map(|block| ir.ops(block)).map(Task::Enter));
    tasks[start..].reverse();
}

fn try_guess(
    analysis: &mut impl Propagation,
    ir: &mut Ir,
    guess: Box<Guess>,
    tasks: &mut Vec<Task>,
) {
    let had_changed = analysis.state().has_changed;
    for block in guess.blocks {
        analysis.refine_all(ir, ir.arguments(block).to_vec(), &guess.carried);
    }
    let op = guess.op;
    tasks.push(Task::Check(guess, had_changed));
    schedule_regions(ir, op, tasks);
}

fn leave_function(analysis: &mut impl Propagation, ir: &mut Ir, function: OpId) {
    analysis.state().visits.insert(function, true);
    if let [exit] = Func::returns(ir, function)[..]
        && analysis.state().sole_exits.contains(&exit)
    {
        for at in 0..ir.operands(exit).len() {
            let caster = analysis.caster(ir, ir.operands(exit)[at]);
            tighten_cast(ir, Use::new(exit, at), caster)
                .into_iter()
                .for_each(|()| analysis.on_change(None));
        }
    }
    let (_, before) = Func::signature(ir, function);
    Func::update_type(ir, function);
    if Func::signature(ir, function).1 != before {
        analysis.on_change(Some(function));
    }
}

/// If a function returns a cast that hides part of a shape, makes it return all that is known.
fn tighten_cast(ir: &mut Ir, returned: Use, caster: &crate::Dialect) -> Option<()> {
    let result = ir.operands(returned.user)[returned.index()];
    let cast = ir.defining_op(result).filter(|&op| ir.is_cast(op))?;
    let x = ir.operands(cast)[0];
    let ty = Some(meet(ir.ty(result), ir.ty(x))).filter(|&ty| ty != ir.ty(result))?;
    let tight = if ty == ir.ty(x) {
        x
    } else {
        let own = caster.cast.filter(|_| ty.quantization().is_none());
        let mut state = own.map_or_else(|| ir.state(cast), |own| own(x).located(ir.location(cast)));
        // Such as how it rounds.
        for (name, value) in ir.attrs(cast).iter() {
            if state.attrs.contains(name) {
                state.attrs.set(name, value.clone());
            }
        }
        let tight = ir.insert(At::Before(returned.user), state.returning(&[ty]));
        ir.result(tight)
    };
    ir.set_operand(returned, tight);
    if ir.is_unused(result) {
        ir.erase(cast);
    }
    Some(())
}
