//! Several models as the signatures of one.

use std::collections::HashSet;
use std::path::Path;

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::interfaces::Access;
use tensorkiln_ir::{Attrs, Diagnostic, Ir, Registry};

use crate::compiler::Opened;
use crate::model::default_function;
use crate::{Error, Selection};

/// Fails unless each key can name a signature, and only one.
pub(crate) fn check_keys<T>(programs: &[(String, T)]) -> Result<(), Diagnostic> {
    let mut seen = HashSet::new();
    for (key, _) in programs {
        if key.is_empty() || key.contains('/') {
            return Err(Diagnostic::options(format!("{key:?} cannot be the key of a signature"))
                .help("use a name without a slash"));
        } else if !seen.insert(key) {
            return Err(Diagnostic::options(format!("two models are the signature {key:?}"))
                .help("give each a key of its own"));
        }
    }
    if programs.is_empty() {
        Err(Diagnostic::options("there is no model to convert"))
    } else {
        Ok(())
    }
}

/// Loads and links `programs`, and gives the notes on them. A shape called `key/input` is for one of them.
pub(crate) fn link(
    programs: Vec<(String, Opened)>,
    path: &Path,
    registry: &Registry,
    selection: &Selection,
) -> Result<(Ir, Vec<String>), Error> {
    let mut linked = Ir::for_dialects(registry.dialects());
    let mut notes = Vec::new();
    let mut common = selection.clone();
    let mut with_state = Vec::new();
    for (key, program) in programs {
        let mut own = Selection::default();
        common.input_shapes.retain(|(name, shape)| {
            let input = name.strip_prefix(&key).and_then(|rest| rest.strip_prefix('/'));
            own.input_shapes.extend(input.map(|input| (input.to_owned(), shape.clone())));
            input.is_none()
        });
        let path = program.path.clone();
        let is_tflite = program.is_tflite();
        let (mut ir, own_notes) = program.load_with_notes(registry, &own)?;
        notes.extend(own_notes.into_iter().map(|note| format!("{key}: {note}")));
        let function = default_function(&ir, &path).map_err(|_| {
            Error::unsuitable(
                &path,
                "it has several signatures, and none is the default",
                "convert one of them first",
            )
        })?;
        if Func::all_public(&ir).len() > 1 {
            notes.push(format!("{key}: of the model's signatures, only the default one is taken"));
        }
        if is_tflite {
            // They describe that file alone.
            let root = ir.root();
            *ir.attrs_mut(root) = Attrs::new();
            notes.push(format!("{key}: any metadata of the .tflite file is left out"));
        }
        let is_own_variable = |op| {
            ir.def(op).get() == Some(&Access::Open)
                && ir
                    .attrs(op)
                    .get("container")
                    .is_some_and(|name: String| !name.is_empty() && name != Ir::COMMON_CONTAINER)
        };
        if ir.walk(ir.root()).into_iter().any(is_own_variable) {
            with_state.push(key.clone());
        }
        linked.add_signature(ir, function, &key).map_err(|error| Error::refused(&path, error))?;
    }
    if with_state.len() > 1 {
        notes.push(format!(
            "each of {} has its own state, since they come from different files",
            with_state.join(", ")
        ));
    }
    linked.verify().map_err(|errors| Error::refused(path, errors))?;
    common.apply(&mut linked).map_err(|error| Error::refused(path, error))?;
    Ok((linked, notes))
}
