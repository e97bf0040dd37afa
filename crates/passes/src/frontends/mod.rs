//! The passes that each source dialect adds to a [pipeline](crate::pipelines).

mod built_in;

use std::collections::HashSet;

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::{Ir, OpDef};

#[cfg(feature = "to-tfl")]
use crate::to_tfl::Settings;

/// Without the feature `to-tfl` nothing leads to a `.tflite` file.
#[cfg(not(feature = "to-tfl"))]
#[derive(Debug)]
pub enum Settings {}

/// Where in a pipeline a front end may add passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Brings its graphs, control flow and state to plain functions. Inlining follows.
    Normalize,
    /// Follows shape propagation and folding, and lowers the ops that have no definition.
    Resolve,
    /// Follows raising, and has the rules for ops that the back end does better than their definitions say.
    Legalize,
}

/// What a pipeline leads to.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Backend<'a> {
    /// The interpreter, which needs no `Legalize`.
    Interpreter,
    /// A `.tflite` file.
    Tflite(&'a Settings),
    /// A StableHLO program.
    Stablehlo,
    /// Machine code.
    Native,
}

/// The passes for the ops of a source dialect. An op that has a definition needs none.
#[derive(Clone, Copy, Debug)]
pub struct FrontendPasses {
    /// Whether a program with such an op needs these passes.
    pub owns: fn(&OpDef) -> bool,
    /// The passes.
    pub passes: fn(Phase, Backend<'_>) -> Pipeline,
}

/// Front ends, in the order in which their passes run.
#[derive(Clone, Debug, Default)]
pub struct Frontends(pub Vec<FrontendPasses>);

impl Frontends {
    /// Those of every conversion that is enabled.
    pub fn built_in() -> Self {
        Self(built_in::ALL.to_vec())
    }

    /// Those whose ops `ir` has.
    pub fn used_by(&self, ir: &Ir) -> Self {
        let kinds =
            HashSet::<&OpDef>::from_iter(ir.walk(ir.root()).into_iter().map(|op| ir.def(op)));
        let is_used = |frontend: &FrontendPasses| kinds.iter().copied().any(frontend.owns);
        Self(self.0.iter().copied().filter(is_used).collect())
    }

    pub(crate) fn passes(&self, phase: Phase, backend: Backend<'_>) -> Pipeline {
        self.0.iter().map(|frontend| (frontend.passes)(phase, backend)).collect()
    }
}
