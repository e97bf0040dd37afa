//! Passes, and pipelines of them.

mod options;
mod parse;
mod watch;

use std::time::{Duration, Instant};

pub use options::{Options, PassOption};
pub use parse::PipelineError;
pub use watch::{Change, Watcher};

use crate::dialects::func::Func;
use crate::rewrite::{Driver, Reasons, Rule};
use crate::{Diagnostics, Ir, OpId, Traits};

/// In a pipeline, this stands for every op that is isolated from above.
const ANY_OP: &str = "any";

/// What a pass returns.
pub type PassResult = Result<(), Diagnostics>;

/// The op on which a pass runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anchor {
    /// A module.
    Module,
    /// A function with a body. Listed for a module, the pass runs on each of its functions.
    Function,
    /// Any op.
    Any,
}

impl Anchor {
    /// Its name in a pipeline.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Module => "builtin.module",
            Self::Function => "func.func",
            Self::Any => ANY_OP,
        }
    }
}

/// A named transformation. Declare one as a `static`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Pass {
    /// Its name, which is also its flag.
    pub name: &'static str,
    /// What it does, in a line.
    pub summary: &'static str,
    /// The op on which it runs.
    pub anchor: Anchor,
    /// The options that it takes.
    pub options: &'static [PassOption],
    run: fn(&mut Ir, OpId, &mut Context<'_>) -> PassResult,
}

impl Pass {
    /// A pass with no options. `run` may assume that the program verifies, and must leave it so.
    pub const fn new(
        name: &'static str,
        anchor: Anchor,
        summary: &'static str,
        run: fn(&mut Ir, OpId, &mut Context<'_>) -> PassResult,
    ) -> Self {
        Self { name, summary, anchor, options: &[], run }
    }

    /// Runs the pass on `op` as a part of another.
    pub fn run_on(&self, ir: &mut Ir, op: OpId, context: &mut Context<'_>) -> PassResult {
        (self.run)(ir, op, context)
    }

    /// The same pass with options.
    pub const fn with_options(self, options: &'static [PassOption]) -> Self {
        Self { options, ..self }
    }
}

/// What a running pass has besides the program.
#[non_exhaustive]
pub struct Context<'a> {
    /// The options that it was given.
    pub options: &'a Options,
    /// Why the conversions of this pipeline left ops as they were, for a later pass to report.
    pub reasons: &'a mut Reasons,
}

impl Context<'_> {
    /// Applies rules that must succeed for the pipeline to, and keeps the reasons where they fail.
    pub fn convert(&mut self, ir: &mut Ir, scope: OpId, rules: Vec<Rule>) -> PassResult {
        self.reasons.extend(Driver::new(rules).run(ir, scope)?);
        Ok(())
    }
}

#[derive(Clone, Debug)]
struct Step {
    /// The names of the ops to descend through from the outermost module.
    path: Vec<String>,
    pass: &'static Pass,
    options: Options,
}

/// Passes to run in order on the outermost module.
#[derive(Clone, Debug, Default)]
pub struct Pipeline {
    steps: Vec<Step>,
}

impl Pipeline {
    /// The given passes, with their default options.
    pub fn of(passes: &[&'static Pass]) -> Self {
        let step = |&pass| Step { path: Vec::new(), pass, options: Options::default() };
        Self { steps: passes.iter().map(step).collect() }
    }

    /// Appends `pass` with options, written as `name=value other=value`.
    pub fn then_with(mut self, pass: &'static Pass, options: &str) -> Result<Self, PipelineError> {
        self.steps.push(Step { path: Vec::new(), pass, options: Options::parse(pass, options)? });
        Ok(self)
    }

    /// Gives `option` the `value`, as it stands, wherever the pass called `pass` runs.
    pub fn with_option(
        mut self,
        pass: &str,
        option: &str,
        value: &str,
    ) -> Result<Self, PipelineError> {
        for step in self.steps.iter_mut().filter(|step| step.pass.name == pass) {
            step.options.set(step.pass, option, value)?;
        }
        Ok(self)
    }

    /// Appends the passes of `other`.
    pub fn then(mut self, other: Self) -> Self {
        self.steps.extend(other.steps);
        self
    }

    /// Runs the passes on a verified program, and verifies the result.
    pub fn run(&self, ir: &mut Ir) -> PassResult {
        self.run_observed(ir, |_, _, _| Ok(()))?;
        ir.verify()
    }

    /// Runs the passes. After each, `observe` gets the program and the time taken, and may stop
    /// the pipeline. Verifying is left to it.
    pub fn run_observed(
        &self,
        ir: &mut Ir,
        mut observe: impl FnMut(&'static Pass, &Ir, Duration) -> PassResult,
    ) -> PassResult {
        let mut reasons = Reasons::default();
        for step in &self.steps {
            let start = Instant::now();
            let mut context = Context { options: &step.options, reasons: &mut reasons };
            // One function's failure does not hide another's.
            let outcomes =
                step.targets(ir).into_iter().map(|op| (step.pass.run)(ir, op, &mut context));
            let failures = outcomes.filter_map(Result::err);
            Diagnostics::check(failures.flat_map(|failure| failure.as_slice().to_vec()).collect())?;
            ir.announce(|| Change::Pass(step.pass));
            observe(step.pass, ir, start.elapsed())?;
        }
        Ok(())
    }
}

impl Step {
    fn targets(&self, ir: &Ir) -> Vec<OpId> {
        let mut targets = vec![ir.root()];
        for name in &self.path {
            let inside = targets.iter().filter_map(|&op| ir.body(op)).flat_map(|body| ir.ops(body));
            let is_named = |&op: &OpId| match name.as_str() {
                ANY_OP => ir.def(op).has(Traits::ISOLATED),
                name => ir.name(op) == name,
            };
            targets = inside.filter(is_named).collect();
        }
        if self.pass.anchor != Anchor::Function {
            return targets;
        }
        let functions = |op| if ir.is::<Func>(op) { vec![op] } else { Func::all_in(ir, op) };
        targets.into_iter().flat_map(functions).filter(|&op| ir.body(op).is_some()).collect()
    }
}
