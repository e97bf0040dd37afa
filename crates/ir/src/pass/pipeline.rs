//! The pass manager: passes in order, grouped into stages, with the typed settings that they read.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{ANY_OP, Anchor, Change, Context, Options, Pass, PassResult, PipelineError};
use crate::dialects::func::Func;
use crate::rewrite::Reasons;
use crate::{Diagnostics, Ir, OpId, Traits};

pub(crate) type Setting = Arc<dyn Any + Send + Sync>;

#[derive(Clone, Debug)]
pub(super) struct Step {
    /// The names of the ops to descend through from the outermost module.
    pub(super) path: Vec<String>,
    pub(super) pass: &'static Pass,
    pub(super) options: Options,
    stage: Option<&'static Pass>,
    settings: Vec<Setting>,
}

/// Passes to run in order on the outermost module. It displays as a list of its stages and passes.
#[derive(Clone, Debug, Default)]
pub struct Pipeline {
    pub(super) steps: Vec<Step>,
}

/// Makes a [`Pipeline`] of the passes in these statics.
#[macro_export]
macro_rules! passes {
    ($($pass:expr),* $(,)?) => {
        $crate::pass::Pipeline::of(&[$(&$pass),*])
    };
}

/// A pass of a pipeline that has just run.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Finished {
    /// The pass.
    pub pass: &'static Pass,
    /// The stage that it belongs to.
    pub stage: Option<&'static Pass>,
    /// Whether it is the last of that stage.
    pub ends_stage: bool,
    /// How long it took.
    pub time: Duration,
}

impl Pipeline {
    /// The given passes, with their default options.
    pub fn of(passes: &[&'static Pass]) -> Self {
        Self { steps: passes.iter().map(|pass| Step::new(pass, Options::default())).collect() }
    }

    /// Appends `pass` with options, written as `name=value other=value`.
    pub fn then_with(mut self, pass: &'static Pass, options: &str) -> Result<Self, PipelineError> {
        self.steps.push(Step::new(pass, Options::parse(pass, options)?));
        Ok(self)
    }

    /// Sets `option` to `value`, which is not parsed for quotes, wherever the pass called `pass`
    /// runs.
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

    /// Lets all passes so far read `setting` through [`Ir::setting`].
    pub fn with_setting(mut self, setting: impl Any + Send + Sync) -> Self {
        let setting: Setting = Arc::new(setting);
        self.steps.iter_mut().for_each(|step| step.settings.push(setting.clone()));
        self
    }

    /// Appends the passes of `other`.
    pub fn then(mut self, other: Self) -> Self {
        self.steps.extend(other.steps);
        self
    }

    /// These passes if they are `wanted`, and else none.
    pub fn only_if(self, wanted: bool) -> Self {
        if wanted { self } else { Self::default() }
    }

    /// Appends `parts` as a stage. `stage` is the pass that runs it alone, whose summary is the postcondition.
    pub fn stage(mut self, stage: &'static Pass, parts: impl IntoIterator<Item = Self>) -> Self {
        let steps = parts.into_iter().flat_map(|part| part.steps);
        self.steps.extend(steps.map(|step| Step { stage: Some(stage), ..step }));
        self
    }

    /// The passes of `stage`.
    pub fn only_stage(mut self, stage: &Pass) -> Self {
        self.steps.retain(|step| step.is_in(stage));
        self
    }

    /// The passes that come before `stage`.
    pub fn before_stage(mut self, stage: &Pass) -> Self {
        self.steps.truncate(self.steps.iter().take_while(|step| !step.is_in(stage)).count());
        self
    }

    /// The passes in order, as pairs of a stage and a pass.
    pub fn passes(&self) -> impl Iterator<Item = (Option<&'static Pass>, &'static Pass)> {
        self.steps.iter().map(|step| (step.stage, step.pass))
    }

    /// Runs the passes on a verified program, and verifies the result.
    pub fn run(&self, ir: &mut Ir) -> PassResult {
        self.run_observed(ir, |_, _| Ok(()))?;
        ir.verify()
    }

    /// Runs the passes. After each, `observe` gets the program, and may stop the pipeline.
    /// Verifying is left to it.
    pub fn run_observed(
        &self,
        ir: &mut Ir,
        observe: impl FnMut(&Ir, Finished) -> PassResult,
    ) -> PassResult {
        self.run_steps(ir, &mut Reasons::default(), observe)
    }

    /// Runs the passes as a part of another pass.
    pub fn run_within(&self, ir: &mut Ir, context: &mut Context<'_>) -> PassResult {
        self.run_steps(ir, context.reasons, |_, _| Ok(()))
    }

    fn run_steps(
        &self,
        ir: &mut Ir,
        reasons: &mut Reasons,
        mut observe: impl FnMut(&Ir, Finished) -> PassResult,
    ) -> PassResult {
        let outer = ir.settings.clone();
        for (at, step) in self.steps.iter().enumerate() {
            let start = Instant::now();
            let mut context = Context { options: &step.options, reasons };
            ir.settings = [&step.settings[..], &outer].concat();
            // One function's failure does not hide another's.
            let outcomes =
                step.targets(ir).into_iter().map(|op| step.pass.run_on(ir, op, &mut context));
            let failures = outcomes.filter_map(Result::err);
            let errors = failures.flat_map(|failure| failure.as_slice().to_vec()).collect();
            ir.settings = outer.clone();
            Diagnostics::check(errors)?;
            ir.announce(|| Change::Pass(step.pass));
            let Step { pass, stage, .. } = *step;
            let goes_on = |stage| self.steps.get(at + 1).is_some_and(|next| next.is_in(stage));
            let ends_stage = stage.is_some_and(|stage| !goes_on(stage));
            observe(ir, Finished { pass, stage, ends_stage, time: start.elapsed() })?;
        }
        Ok(())
    }
}

impl FromIterator<Pipeline> for Pipeline {
    fn from_iter<T: IntoIterator<Item = Self>>(parts: T) -> Self {
        parts.into_iter().fold(Self::default(), Self::then)
    }
}

impl fmt::Display for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stage_name = |step: &Step| step.stage.map(|stage| stage.name);
        for steps in self.steps.chunk_by(|one, next| stage_name(one) == stage_name(next)) {
            if let Some(stage) = steps[0].stage {
                writeln!(f, "{}: {}", stage.name, stage.summary)?;
            }
            steps.iter().try_for_each(|step| writeln!(f, "  {}", step.pass.name))?;
        }
        Ok(())
    }
}

impl Ir {
    /// The setting of type `T` that the running pass [was given](Pipeline::with_setting). It is read from the
    /// program so that rules and lowerings find it too.
    pub fn setting<T: Any>(&self) -> Option<&T> {
        self.settings.iter().find_map(|setting| setting.downcast_ref())
    }
}

impl Step {
    pub(super) fn new(pass: &'static Pass, options: Options) -> Self {
        Self { path: Vec::new(), pass, options, stage: None, settings: Vec::new() }
    }

    fn is_in(&self, stage: &Pass) -> bool {
        self.stage.is_some_and(|own| own.name == stage.name)
    }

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
