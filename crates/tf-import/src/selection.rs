//! Which part of a model to read.

use rustc_hash::FxHashSet;
use tensorkiln_ir::dialects::func::Port;
use tensorkiln_ir::tensor::Shape;

use crate::error::{Cause, Result};

/// Which part of a model to read. The default takes all of it, as it is declared.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection {
    /// The signatures of a SavedModel. Empty means all.
    pub signatures: Vec<String>,
    /// The tags of a SavedModel's graph. Empty means its only graph, or else the one for `serve`.
    pub tags: Vec<String>,
    /// The inputs, in order: names in a signature, or any tensors of a GraphDef.
    pub inputs: Vec<String>,
    /// The outputs, likewise.
    pub outputs: Vec<String>,
    /// Shapes that say more about inputs than the model does.
    pub input_shapes: Vec<(String, Shape)>,
}

impl Selection {
    /// The shape of the input `name`, which the model declares as `declared`.
    pub(crate) fn shape_of(&self, name: &str, declared: Shape) -> Result<Shape> {
        let mut given = self
            .input_shapes
            .iter()
            .filter(|(input, _)| Port::short_name(input) == Port::short_name(name));
        given.try_fold(declared, |so_far, (_, shape)| {
            so_far.unify(shape).map_err(|_| {
                Cause::Refused(format!(
                    "the input '{name}' has the shape {so_far}, so it cannot be given {shape}"
                ))
            })
        })
    }

    /// Checks that every given shape belongs to one of `inputs`.
    pub(crate) fn check_shapes_against(&self, inputs: &[&str]) -> Result<()> {
        let is_input = |name: &str| {
            inputs.iter().any(|input| Port::short_name(input) == Port::short_name(name))
        };
        match self.input_shapes.iter().find(|(name, _)| !is_input(name)) {
            Some((name, _)) => Err(Cause::not_found("input", name, inputs.iter().copied())),
            None => Ok(()),
        }
    }
}

/// Checks that no name is listed twice.
pub(crate) fn check_distinct(kind: &str, names: &[String]) -> Result<()> {
    let mut seen = FxHashSet::default();
    match names.iter().find(|name| !seen.insert(Port::short_name(name))) {
        Some(name) => Err(Cause::Refused(format!("the {kind} '{name}' is listed twice"))),
        None => Ok(()),
    }
}
