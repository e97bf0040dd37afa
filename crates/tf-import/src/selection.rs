//! Which part of a model to read.

use tensorkiln_ir::tensor::Shape;

use crate::error::{Fault, Result};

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

/// A tensor's name without the `:0` that may go without saying.
pub(crate) fn short_name(tensor: &str) -> &str {
    tensor.strip_suffix(":0").unwrap_or(tensor)
}

impl Selection {
    /// The shape of the input `name`, which the model declares as `declared`.
    pub(crate) fn shape_of(&self, name: &str, declared: Shape) -> Result<Shape> {
        let mut given =
            self.input_shapes.iter().filter(|(input, _)| short_name(input) == short_name(name));
        given.try_fold(declared, |so_far, (_, shape)| {
            so_far.unify(shape).map_err(|_| {
                Fault::Refused(format!(
                    "the input '{name}' has the shape {so_far}, so it cannot be given {shape}"
                ))
            })
        })
    }

    /// Checks that every given shape belongs to one of `inputs`.
    pub(crate) fn check_shapes_against(&self, inputs: &[&str]) -> Result<()> {
        let is_input =
            |name: &str| inputs.iter().any(|input| short_name(input) == short_name(name));
        match self.input_shapes.iter().find(|(name, _)| !is_input(name)) {
            Some((name, _)) => Err(Fault::not_found("input", name, inputs.iter().copied())),
            None => Ok(()),
        }
    }
}

/// Checks that no name is listed twice.
pub(crate) fn check_distinct(kind: &str, names: &[String]) -> Result<()> {
    let repeats =
        |at: usize| names[..at].iter().any(|earlier| short_name(earlier) == short_name(&names[at]));
    match (0..names.len()).find(|&at| repeats(at)) {
        Some(at) => Err(Fault::Refused(format!("the {kind} '{}' is listed twice", names[at]))),
        None => Ok(()),
    }
}
