//! Pipelines as text: `builtin.module(func.func(cse, pass{option=value}))`.

use thiserror::Error;

use super::pipeline::Step;
use super::{ANY_OP, Anchor, Options, Pipeline};
use crate::Registry;

const MODULE: &str = Anchor::Module.name();
const FUNCTION: &str = Anchor::Function.name();
const MAX_NESTING: usize = 32;

/// What is wrong with the text of a pipeline.
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum PipelineError {
    /// The registry lacks the pass.
    #[error("there is no pass '{0}'; `list_passes` lists them")]
    UnknownPass(String),
    /// The pass lacks the option.
    #[error("the pass '{pass}' has no option '{option}'; its options are [{}]", known.join(", "))]
    UnknownOption {
        /// The pass's name.
        pass: &'static str,
        /// The option's name.
        option: String,
        /// The options that it has.
        known: Vec<&'static str>,
    },
    /// The option takes no such value.
    #[error("the option '{option}' takes {expected}, not '{found}'")]
    BadValue {
        /// The option's name.
        option: &'static str,
        /// What it takes.
        expected: String,
        /// What was given.
        found: String,
    },
    /// The pass is nested in an op on which it does not run.
    #[error("the pass '{pass}' cannot run on '{op}'; move it out of {op}(...)")]
    WrongAnchor {
        /// The pass's name.
        pass: &'static str,
        /// The op's name.
        op: String,
    },
    /// The text does not parse.
    #[error(
        "cannot read '{0}'; a pipeline looks like builtin.module(func.func(pass{{name=value}}))"
    )]
    Malformed(String),
}

impl Pipeline {
    /// Reads a pipeline. The outermost `builtin.module(...)` may be left out.
    pub fn parse(registry: &Registry, text: &str) -> Result<Self, PipelineError> {
        let text = match split_outside_brackets(text, |c| c == ',')?.as_slice() {
            [only] => enclosed(only, ['(', ')'])
                .filter(|(op, _)| [MODULE, ANY_OP].contains(op))
                .map_or(text, |(_, inner)| inner),
            _ => text,
        };
        let mut pipeline = Self::default();
        pipeline.append(registry, &[], text)?;
        Ok(pipeline)
    }

    fn append(
        &mut self,
        registry: &Registry,
        path: &[String],
        text: &str,
    ) -> Result<(), PipelineError> {
        for item in split_outside_brackets(text, |c| c == ',')? {
            if let Some((op, inner)) = enclosed(item, ['(', ')']) {
                let is_known = op == ANY_OP || registry.declared_op(op).is_some();
                if !is_known || path.len() == MAX_NESTING {
                    return Err(PipelineError::Malformed(item.to_owned()));
                }
                self.append(registry, &[path, &[op.to_owned()]].concat(), inner)?;
                continue;
            }
            let (name, options) = enclosed(item, ['{', '}']).unwrap_or((item, ""));
            let pass =
                registry.pass(name).ok_or_else(|| PipelineError::UnknownPass(name.to_owned()))?;
            let op = path.last().map_or(MODULE, String::as_str);
            match (pass.anchor, op) {
                (Anchor::Any, _) | (_, MODULE) | (Anchor::Function, FUNCTION | ANY_OP) => {}
                _ => return Err(PipelineError::WrongAnchor { pass: pass.name, op: op.to_owned() }),
            }
            let mut step = Step::new(pass, Options::parse(pass, options)?);
            step.path = path.to_vec();
            self.steps.push(step);
        }
        Ok(())
    }
}

/// Splits `name(inner)` into its two parts.
fn enclosed(text: &str, [open, close]: [char; 2]) -> Option<(&str, &str)> {
    let (name, inner) = text.strip_suffix(close)?.split_once(open)?;
    Some((name.trim(), inner))
}

/// The non-empty parts of `text` between those separators that no bracket or quote encloses.
pub(super) fn split_outside_brackets(
    text: &str,
    is_separator: impl Fn(char) -> bool,
) -> Result<Vec<&str>, PipelineError> {
    let mut awaited = Vec::new();
    let splits = |c| {
        match (awaited.last(), c) {
            (Some(&close), _) if c == close => drop(awaited.pop()),
            (Some('"' | '\''), _) => {}
            (_, '(') => awaited.push(')'),
            (_, '{') => awaited.push('}'),
            (_, '"' | '\'') => awaited.push(c),
            // A stray closing bracket is awaited in vain.
            (_, ')' | '}') => awaited.push('\0'),
            _ => {}
        }
        awaited.is_empty() && is_separator(c)
    };
    let parts = text.split(splits).map(str::trim).filter(|part| !part.is_empty()).collect();
    if awaited.is_empty() { Ok(parts) } else { Err(PipelineError::Malformed(text.to_owned())) }
}
