//! Weights in files beside the model.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use rustc_hash::FxHashMap;
use tensorkiln_ir::Diagnostic;
use tensorkiln_ir::tensor::{Bytes, is_lfs_pointer, map_file};

use crate::{Result, proto};

/// The model's folder, with the files that have been mapped from it.
#[derive(Clone)]
pub(crate) struct Folder {
    model: PathBuf,
    mapped: FxHashMap<String, Bytes>,
}

impl Folder {
    pub(crate) fn of(model: &Path) -> Self {
        Self { model: model.to_owned(), mapped: FxHashMap::default() }
    }

    /// The `length` bytes that the `entries` of a tensor point to.
    pub(crate) fn bytes(&mut self, entries: &[proto::Entry], length: usize) -> Result<Bytes> {
        let location = proto::entry(entries, "location").unwrap_or_default();
        if !self.mapped.contains_key(location) {
            self.mapped.insert(location.to_owned(), self.map(location)?);
        }
        let file = &self.mapped[location];
        let number = |key, default| {
            proto::entry(entries, key)
                .map_or(Some(default), |text| text.trim().parse::<usize>().ok())
        };
        let offset = number("offset", 0).filter(|_| number("length", length) == Some(length));
        let offset = offset.ok_or_else(|| {
            Diagnostic::invalid(format!(
                "its place in '{location}' does not fit its {length} bytes"
            ))
        })?;
        match offset.checked_add(length).filter(|&end| end <= file.len()) {
            Some(end) => Ok(file.slice(offset..end)),
            None => Err(Diagnostic::invalid(format!(
                "its data file '{location}' is cut short, at {} bytes",
                file.len()
            ))
            .help("download or export the model again")),
        }
    }

    fn map(&self, location: &str) -> Result<Bytes> {
        let outside = || {
            Diagnostic::invalid(format!("its data file '{location}' is outside the model's folder"))
                .help("keep the data beside the model, and save the model again")
        };
        let path = self.path(location).ok_or_else(outside)?;
        let unreadable = |cause| {
            Diagnostic::invalid(format!(
                "its data file '{}' cannot be read: {cause}",
                path.display()
            ))
            .help("keep the model's data files beside it, under their own names")
        };
        let real = path.canonicalize().map_err(unreadable)?;
        // The cache of Hugging Face links the model and its data to files in one other folder.
        let real_model = self.model.canonicalize().unwrap_or_default();
        let homes = [
            self.model.with_file_name(".").canonicalize().ok(),
            real_model.parent().map(Path::to_owned),
        ];
        if !homes.iter().flatten().any(|home| real.starts_with(home)) {
            return Err(outside());
        }
        if !real.is_file() {
            return Err(unreadable(std::io::Error::other("it is not a file")));
        }
        let bytes = map_file(&real).map_err(unreadable)?;
        if is_lfs_pointer(&bytes) {
            return Err(Diagnostic::invalid(format!(
                "its data file '{location}' is a Git LFS pointer"
            ))
            .help("run `git lfs pull` to get it"));
        }
        Ok(bytes)
    }

    fn path(&self, location: &str) -> Option<PathBuf> {
        // Models that were saved on Windows have its separators.
        let relative = PathBuf::from(location.replace('\\', "/"));
        let stays = relative
            .components()
            .all(|step| matches!(step, Component::Normal(_) | Component::CurDir));
        stays.then(|| self.model.with_file_name(relative))
    }

    /// Every data file that `model` names.
    pub(crate) fn files(&self, model: &proto::Model) -> Vec<PathBuf> {
        let mut graphs = Vec::from_iter(&model.graph);
        let mut nodes = Vec::from_iter(model.functions.iter().flat_map(|function| &function.nodes));
        let mut tensors = Vec::new();
        while !graphs.is_empty() || !nodes.is_empty() {
            for graph in graphs.drain(..) {
                tensors.extend(&graph.initializers);
                nodes.extend(&graph.nodes);
            }
            for node in nodes.drain(..) {
                tensors.extend(
                    node.attributes.iter().filter_map(|attribute| attribute.tensor.as_deref()),
                );
                graphs.extend(node.graphs());
            }
        }
        let locations = BTreeSet::from_iter(
            tensors.iter().filter_map(|tensor| proto::entry(&tensor.external, "location")),
        );
        locations.into_iter().filter_map(|location| self.path(location)).collect()
    }
}
