//! SavedModels and GraphDefs.

use std::fs;
use std::path::{Path, PathBuf};

use tensorkiln_ir::{Diagnostic, Ir, Registry};
use tensorkiln_tf_import::{is_text_graph_def, read_graph_def, read_saved_model};

use super::{Frontend, Source, mistakes, port_order};
use crate::{Error, Selection};

const SAVED_MODEL: &str = "saved_model.pb";

pub(super) struct SavedModel;
pub(super) struct GraphDef;

impl Frontend for SavedModel {
    fn description(&self) -> &'static str {
        "a SavedModel"
    }

    fn recognizes(&self, source: &Source) -> Result<bool, Diagnostic> {
        let path = source.path();
        if !path.join(SAVED_MODEL).exists() {
            // Another front end may read a folder that has a checkpoint too.
            if !source.is_folder() {
                mistakes::checkpoint(path)?;
            }
            if path.join("saved_model.pbtxt").exists() {
                let error = Diagnostic::unsupported(
                    "this SavedModel is in text form, which is not supported",
                );
                return Err(error.help("save it as binary"));
            }
        }
        Ok(folder(source).is_some())
    }

    fn import(&self, source: &Source, _: &Registry, selection: &Selection) -> Result<Ir, Error> {
        let folder = folder(source).unwrap_or_default();
        let mut ir = read_saved_model(&folder, selection)?;
        port_order::restore(&mut ir, &folder, selection).map(|()| ir)
    }

    fn files(&self, source: &Source) -> Vec<PathBuf> {
        let folder = folder(source).unwrap_or_default();
        [SAVED_MODEL, "variables", "assets"].map(|part| folder.join(part)).to_vec()
    }

    fn notes(&self, source: &Source, _: &Ir) -> Vec<String> {
        let version = folder(source).filter(|folder| folder.parent() == Some(source.path()));
        let name = version.as_deref().and_then(Path::file_name);
        Vec::from_iter(name.map(|name| {
            format!("of the folder's versions, this is the latest: {}", name.display())
        }))
    }
}

/// The folder of the SavedModel that `source` stands for.
fn folder(source: &Source) -> Option<PathBuf> {
    let path = source.path();
    match source.is_folder() {
        true if path.join(SAVED_MODEL).exists() => Some(path.to_owned()),
        true => latest_version(path),
        false => path.ends_with(SAVED_MODEL).then(|| path.with_file_name("")),
    }
}

/// Of the SavedModels in `folder` that are named by a number, the one that TensorFlow Serving would take.
fn latest_version(folder: &Path) -> Option<PathBuf> {
    let numbered = |entry: fs::DirEntry| {
        Some((entry.file_name().to_str()?.parse::<u64>().ok()?, entry.path()))
    };
    let versions = fs::read_dir(folder).ok()?.flatten().filter_map(numbered);
    Some(versions.filter(|(_, path)| path.join(SAVED_MODEL).exists()).max()?.1)
}

impl Frontend for GraphDef {
    fn description(&self) -> &'static str {
        "a GraphDef"
    }

    fn recognizes(&self, source: &Source) -> Result<bool, Diagnostic> {
        // The tags of its nodes, library and versions.
        let is_binary = matches!(source.head(), [0x0A | 0x12 | 0x22, ..])
            && !source.is_text()
            && !super::is_tflite(source);
        Ok(is_binary || is_text_graph_def(source.head()))
    }

    fn import(&self, source: &Source, _: &Registry, selection: &Selection) -> Result<Ir, Error> {
        Ok(read_graph_def(source.path(), selection)?)
    }
}

impl From<tensorkiln_tf_import::Error> for Error {
    fn from(error: tensorkiln_tf_import::Error) -> Self {
        Self::refused(&error.path.clone(), Diagnostic::from(error))
    }
}
