//! Checks a [`Selection`] against the names in a graph.

use rustc_hash::FxHashSet;
use tensorkiln_ir::dialects::func::Port;
use tensorkiln_ir::tensor::Shape;
use tensorkiln_ir::{Diagnostic, Selection};

use crate::error::{Cause, Result};

/// The shape of the input `name`, which the model declares as `declared`.
pub(crate) fn shape_of(selection: &Selection, name: &str, declared: Shape) -> Result<Shape> {
    let mut given = selection
        .input_shapes
        .iter()
        .filter(|(input, _)| Port::short_name(input) == Port::short_name(name));
    given.try_fold(declared, |so_far, (_, shape)| {
        so_far.unify(shape).map_err(|_| {
            Diagnostic::options(format!(
                "the input '{name}' has the shape {so_far}, so it cannot be given {shape}"
            ))
            .into()
        })
    })
}

/// Checks that every given shape belongs to one of `inputs`.
pub(crate) fn check_shapes_against(selection: &Selection, inputs: &[&str]) -> Result<()> {
    let is_input =
        |name: &str| inputs.iter().any(|input| Port::short_name(input) == Port::short_name(name));
    match selection.input_shapes.iter().find(|(name, _)| !is_input(name)) {
        Some((name, _)) => Err(Cause::not_found("input", name, inputs.iter().copied())),
        None => Ok(()),
    }
}

/// Checks that no name is listed twice.
pub(crate) fn check_distinct(kind: &str, names: &[String]) -> Result<()> {
    let mut seen = FxHashSet::default();
    match names.iter().find(|name| !seen.insert(Port::short_name(name))) {
        Some(name) => {
            Err(Diagnostic::options(format!("the {kind} '{name}' is listed twice")).into())
        }
        None => Ok(()),
    }
}
