//! Tells what kind of model a path holds, from its content.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tensorkiln_ir::{Ir, Registry, text};
use tensorkiln_tf_import::{Selection, read_graph_def, read_saved_model};

use crate::Error;

const SAVED_MODEL: &str = "saved_model.pb";

/// How some files start that are mistaken for a model that we read, and what to do about each.
const LOOKALIKES: [(&[u8], &str); 7] = [
    (
        b"PK\x03\x04",
        "this is a zip archive; unpack it, or for a .keras file call model.export(folder) in Keras",
    ),
    (b"\x1F\x8B", "this is a gzip archive; unpack it first"),
    (b"\x89HDF", "this is an HDF5 file; load it in Keras and call model.export(folder)"),
    (b"ML\xEFR", "this is MLIR bytecode, which is not supported; print it as text"),
    (b"version https://git-lfs", "this is a Git LFS pointer; run `git lfs pull` to get the model"),
    (
        b"node {",
        "this is a GraphDef in text form, which is not supported; write it with as_text=False",
    ),
    (
        b"\x08\x01\x12",
        "this is the graph of a SavedModel; it must be called saved_model.pb, in the model's folder",
    ),
];

/// A model whose kind is known.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Source {
    /// The folder of a SavedModel.
    SavedModel(PathBuf),
    /// A binary GraphDef.
    GraphDef(PathBuf),
    /// MLIR text, and the name that messages give it.
    Text(PathBuf, String),
}

impl Source {
    /// Finds out what is at `path`.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let unreadable = |cause| Error::Read { path: path.to_owned(), cause };
        let unsuitable = |problem| Err(Error::Unsuitable { path: path.to_owned(), problem });
        if fs::metadata(path).map_err(unreadable)?.is_dir() {
            return match (path.join(SAVED_MODEL).exists(), path.join("saved_model.pbtxt").exists())
            {
                (true, _) => Ok(Self::SavedModel(path.to_owned())),
                (_, true) => unsuitable(
                    "this SavedModel is in text form, which is not supported; save it as binary",
                ),
                _ => unsuitable(
                    "this folder has no saved_model.pb; give the folder of a SavedModel, or a model file",
                ),
            };
        }
        if path.file_name().is_some_and(|name| name == SAVED_MODEL) {
            return Ok(Self::SavedModel(path.with_file_name("")));
        }
        let (mut file, mut head) = (File::open(path).map_err(unreadable)?, Vec::new());
        file.by_ref().take(1024).read_to_end(&mut head).map_err(unreadable)?;
        if let Some((_, advice)) = LOOKALIKES.iter().find(|(start, _)| head.starts_with(start)) {
            return unsuitable(advice);
        }
        let is_text =
            head.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
        match head.as_slice() {
            [_, _, _, _, b'T', b'F', b'L', b'3', ..] => {
                unsuitable("this is a .tflite file already")
            }
            _ if is_text => Self::read_text(path, head.as_slice().chain(file)),
            // The tags of a GraphDef's nodes, library and versions.
            [0x0A | 0x12 | 0x22, ..] => Ok(Self::GraphDef(path.to_owned())),
            _ => unsuitable("this is not a SavedModel, a GraphDef or MLIR text"),
        }
    }

    /// Reads MLIR text, which messages will call `name`.
    pub fn read_text(name: &Path, reader: impl Read) -> Result<Self, Error> {
        let text = io::read_to_string(reader)
            .map_err(|cause| Error::Read { path: name.to_owned(), cause })?;
        Ok(Self::Text(name.to_owned(), text))
    }

    /// Reads the model as verified IR.
    pub fn load(&self, registry: &Registry, selection: &Selection) -> Result<Ir, Error> {
        match self {
            Self::SavedModel(folder) => Ok(read_saved_model(folder, selection)?),
            Self::GraphDef(path) => Ok(read_graph_def(path, selection)?),
            Self::Text(path, _) if *selection != Selection::default() => Err(Error::Unsuitable {
                path: path.clone(),
                problem: "MLIR text states its own functions and types; leave out the flags that select them",
            }),
            Self::Text(path, source) if source.is_empty() => {
                Err(Error::Unsuitable { path: path.clone(), problem: "the file is empty" })
            }
            Self::Text(path, source) => {
                let name = path.to_string_lossy();
                Ok(text::parse(registry, &name, source)
                    .map_err(|faults| faults.quoting(&name, source))?)
            }
        }
    }

    /// Fails if writing to `output` would destroy the model.
    pub fn check_is_not_overwritten_by(&self, output: &Path) -> Result<(), Error> {
        let own = match self {
            Self::SavedModel(folder) => {
                [SAVED_MODEL, "variables", "assets"].map(|part| folder.join(part)).to_vec()
            }
            Self::GraphDef(path) | Self::Text(path, _) => vec![path.clone()],
        };
        let Ok(existing) = output.canonicalize() else { return Ok(()) };
        if own
            .iter()
            .filter_map(|part| part.canonicalize().ok())
            .any(|part| existing.starts_with(part))
        {
            return Err(Error::Unsuitable {
                path: output.to_owned(),
                problem: "this is the input; choose another output",
            });
        }
        Ok(())
    }
}
