//! The files of a folder, and the JSON objects in them.

use std::fs;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tensorkiln_ir::Diagnostic;
use tensorkiln_ir::tensor::{Bytes, is_lfs_pointer, map_file};

use crate::Result;

pub(crate) const CONFIG: &str = "config.json";

/// Whether `folder` looks like one that `transformers` has saved.
pub fn is_model(folder: &Path) -> bool {
    let has_weights = || files(folder).iter().any(|file| has_extension(file, "safetensors"));
    folder.join(CONFIG).symlink_metadata().is_ok() || has_weights()
}

/// The files that a model in `folder` may be made of, in the order of their names.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let kinds = ["bin", "gguf", "jinja", "json", "model", "pt", "pth", "safetensors", "txt"];
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files = Vec::from_iter(entries.map(|entry| entry.path()));
    files.retain(|file| kinds.iter().any(|kind| has_extension(file, kind)));
    files.sort();
    files
}

pub(crate) fn has_extension(file: &Path, wanted: &str) -> bool {
    file.extension().is_some_and(|extension| extension == wanted)
}

/// The file `name`, if the folder has it.
pub(crate) fn map(folder: &Path, name: &str) -> Result<Option<Bytes>> {
    let path = folder.join(name);
    if path.symlink_metadata().is_err() {
        return Ok(None);
    }
    let bytes = map_file(&path).map_err(|cause| {
        Diagnostic::invalid(format!("{name} cannot be read: {cause}")).help("download it again")
    })?;
    if is_lfs_pointer(&bytes) {
        let error = Diagnostic::invalid(format!("{name} is a Git LFS pointer"));
        return Err(error.help("run `git lfs pull` in the folder to get the file"));
    }
    Ok(Some(bytes))
}

/// The text of the file `name`, if the folder has it.
pub(crate) fn text(folder: &Path, name: &str) -> Result<Option<String>> {
    let Some(bytes) = map(folder, name)? else { return Ok(None) };
    let text = str::from_utf8(&bytes).map_err(|_| {
        Diagnostic::invalid(format!("{name} is not UTF-8")).help("save it as UTF-8")
    })?;
    Ok(Some(text.trim_start_matches('\u{feff}').to_owned()))
}

/// A JSON object whose keys are taken one by one, so that those which nobody took can be named.
#[derive(Clone, Debug, Default)]
pub(crate) struct Object {
    /// Where it is, as in `config.json: rope_scaling`.
    place: String,
    pub(crate) entries: Map<String, Value>,
}

impl Object {
    /// The object in the file `name`, if the folder has that.
    pub(crate) fn read(folder: &Path, name: &str) -> Result<Option<Self>> {
        let Some(text) = text(folder, name)? else { return Ok(None) };
        let entries = serde_json::from_str(&text).map_err(|cause| {
            Diagnostic::invalid(format!("{name} is not a JSON object: {cause}"))
                .help("mend it, or download it again")
        })?;
        Ok(Some(Self { place: name.to_owned(), entries }))
    }

    /// The value of `key`, unless that is absent or null.
    pub(crate) fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let value = self.entries.remove(key).unwrap_or_default();
        serde_json::from_value(value)
            .map_err(|cause| self.invalid(key, format!("is wrong: {cause}")))
    }

    pub(crate) fn need<T: DeserializeOwned>(&mut self, key: &str) -> Result<T> {
        self.take(key)?.ok_or_else(|| self.invalid(key, "is missing"))
    }

    pub(crate) fn object(&mut self, key: &str) -> Result<Option<Self>> {
        let place = format!("{}: {key}", self.place);
        Ok(self.take(key)?.map(|entries| Self { place, entries }))
    }

    pub(crate) fn object_or_empty(&mut self, key: &str) -> Result<Self> {
        let empty = Self { place: self.place.clone(), entries: Map::new() };
        Ok(self.object(key)?.unwrap_or(empty))
    }

    /// A count of at least 1, and at most `most`.
    pub(crate) fn size(&mut self, key: &str, most: usize) -> Result<Option<usize>> {
        match self.take(key)? {
            Some(size) if !(1..=most).contains(&size) => {
                Err(self.invalid(key, format!("is {size}, which is not from 1 to {most}")))
            }
            size => Ok(size),
        }
    }

    /// A number above 0 that `f32` holds.
    pub(crate) fn positive(&mut self, key: &str) -> Result<Option<f64>> {
        match self.take::<f64>(key)? {
            Some(number) if number <= 0.0 || !(number as f32).is_normal() => {
                Err(self.invalid(key, format!("is {number}, but must be a positive number")))
            }
            number => Ok(number),
        }
    }

    pub(crate) fn invalid(&self, key: &str, problem: impl std::fmt::Display) -> Diagnostic {
        Diagnostic::invalid(format!("{}: {key:?} {problem}", self.place))
    }

    pub(crate) fn unsupported(&self, key: &str, problem: impl std::fmt::Display) -> Diagnostic {
        Diagnostic::unsupported(format!("{}: {key:?} {problem}", self.place))
    }

    /// Fails if a key is left that has a value and that is not `inert`.
    pub(crate) fn finish(self, inert: impl Fn(&str, &Value) -> bool) -> Result<()> {
        match self.entries.iter().find(|(key, value)| !value.is_null() && !inert(key, value)) {
            Some((key, _)) => Err(self
                .unsupported(key, "is not supported, and may change what the model computes")
                .help(format!("if it does not, remove it. Otherwise {}", crate::family::EXPORT))),
            None => Ok(()),
        }
    }
}
