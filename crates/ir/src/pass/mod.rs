//! Passes, and pipelines of them.

mod options;
mod parse;
mod pipeline;
mod watch;

pub use options::{Options, PassOption};
pub use parse::PipelineError;
pub(crate) use pipeline::Setting;
pub use pipeline::{Finished, Pipeline};
pub use watch::{Change, Watcher};

use crate::rewrite::{Driver, Reasons, Rule};
use crate::{Diagnostics, Ir, OpId};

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

/// The options of a running pass, and the state that it shares with the rest of its pipeline.
#[non_exhaustive]
pub struct Context<'a> {
    /// The options that it was given.
    pub options: &'a Options,
    /// Why the conversions of this pipeline left ops as they were, for a later pass to report.
    pub reasons: &'a mut Reasons,
}

impl Context<'_> {
    /// Applies conversion rules inside `scope`. Where they decline an op, their reason goes to
    /// [`reasons`](Self::reasons), for the pass that checks legality to report.
    pub fn convert(&mut self, ir: &mut Ir, scope: OpId, rules: Vec<Rule>) -> PassResult {
        self.reasons.extend(Driver::new(rules).run(ir, scope)?);
        Ok(())
    }
}
