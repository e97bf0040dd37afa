//! Model metadata for MediaPipe Tasks and Android: writes it from the options, and keeps that of an input true.

mod detector;
mod follow;
mod image;
mod lists;
mod options;
mod ports;
mod summary;
mod tasks;
mod text;
mod unsigned;

use std::path::Path;

use serde_json::{Value, json};
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Diagnostic, Ir};
use tensorkiln_tflite_file::metadata::{ModelMetadata, items};

use crate::arrays::read_npy;
use crate::{Error, GraphSummary, Options, TensorSummary};
use lists::List;
pub use options::{Metadata, ScoreActivation, Task};
pub use summary::MetadataSummary;

const SUBGRAPHS: &str = "subgraph_metadata";
const INPUTS: &str = "input_tensor_metadata";
const OUTPUTS: &str = "output_tensor_metadata";

/// What the metadata is made from. It is read before the conversion, so that a bad file fails early.
pub(crate) struct Sources<'a> {
    options: &'a Options,
    labels: Vec<List<'a>>,
    vocabulary: Option<List<'a>>,
    anchors: Option<Tensor>,
    /// The inputs and outputs of the model as it was read.
    graphs: Vec<GraphSummary>,
}

/// Metadata in the making, and the converted program that it is for.
struct Draft<'a> {
    sources: &'a Sources<'a>,
    ir: &'a mut Ir,
    metadata: ModelMetadata,
    notes: &'a mut Vec<String>,
    /// The program before an input was made to take pixels.
    without_pixels: Option<Ir>,
}

impl<'a> Sources<'a> {
    pub(crate) fn read(options: &'a Options, ir: &Ir) -> Result<Self, Error> {
        let Metadata { labels, vocabulary, anchors, .. } = &options.metadata;
        Ok(Self {
            options,
            labels: labels.iter().map(|path| List::read(path)).collect::<Result<_, _>>()?,
            vocabulary: vocabulary.as_deref().map(List::read).transpose()?,
            anchors: anchors.as_deref().map(read_npy).transpose()?,
            graphs: graphs(ir),
        })
    }

    /// Gives the converted `ir` its metadata. If that takes further ops at an input, it returns the program
    /// without them, which is the one that computes what the source does.
    pub(crate) fn apply(
        &self,
        ir: &mut Ir,
        model: &Path,
        notes: &mut Vec<String>,
    ) -> Result<Option<Ir>, Error> {
        let given = &self.options.metadata;
        let refuse = |error: Diagnostic| {
            Error::refused(model, error.help("`task` describes its inputs and outputs anew"))
        };
        let before = match ModelMetadata::of(ir) {
            Ok(metadata) => metadata,
            Err(_) if given.task.is_some() => ModelMetadata::only_files(ir),
            Err(_) if !given.is_wanted() && !self.changes_ports(ir) => return Ok(None),
            Err(error) => return Err(refuse(error)),
        };
        if before.tree.is_null() && !given.is_wanted() {
            return Ok(None);
        }
        let mut draft =
            Draft { sources: self, ir, metadata: before.clone(), notes, without_pixels: None };
        draft.fill().map_err(|error| Error::refused(model, error))?;
        let Draft { mut metadata, without_pixels, .. } = draft;
        if metadata.tree == before.tree && given.task.is_none() {
            return Ok(without_pixels);
        } else if !before.is_complete && given.task.is_none() {
            return Err(refuse(Diagnostic::unsupported(
                "its metadata has to change, but has fields that are newer than Tensorkiln",
            )));
        }
        for (name, _) in before.files.iter() {
            if names_file(&before.tree, name) && !names_file(&metadata.tree, name) {
                metadata.files.remove(name);
            }
        }
        metadata.attach(ir);
        Ok(without_pixels)
    }
}

impl Draft<'_> {
    fn fill(&mut self) -> Result<(), Diagnostic> {
        let given = &self.sources.options.metadata;
        let had_ports = !items(&self.metadata.tree[SUBGRAPHS]).is_empty();
        if let Some(task) = given.task {
            let (subgraph, parser) = self.describe(task)?;
            self.metadata.tree[SUBGRAPHS] = json!([subgraph]);
            self.metadata.tree["min_parser_version"] = parser.into();
            self.notes.extend(had_ports.then(|| {
                "`task` replaces what the file's metadata said of its inputs and outputs".to_owned()
            }));
        } else if had_ports {
            self.follow()?;
        } else if given.is_wanted() {
            // Android's reader needs an entry for each input and output.
            self.metadata.tree[SUBGRAPHS] =
                graphs(self.ir).iter().take(1).map(named_only).collect();
            self.metadata.tree["min_parser_version"] = "1.0.0".into();
        }
        for (field, text) in given.descriptions() {
            if let Some(text) = text {
                self.metadata.tree[field] = text.as_str().into();
            }
        }
        Ok(())
    }
}

fn graphs(ir: &Ir) -> Vec<GraphSummary> {
    Func::all_public(ir).into_iter().map(|function| GraphSummary::of(ir, function)).collect()
}

/// The description of a subgraph of which nothing is known.
fn named_only(graph: &GraphSummary) -> Value {
    let [inputs, outputs] = [&graph.inputs, &graph.outputs].map(|ports| {
        Value::from_iter(ports.iter().map(|TensorSummary { name, .. }| json!({ "name": name })))
    });
    json!({ INPUTS: inputs, OUTPUTS: outputs })
}

/// Whether any table in `tree` has the `name` of a file.
fn names_file(tree: &Value, name: &str) -> bool {
    match tree {
        Value::Object(fields) => {
            tree["name"] == name || fields.values().any(|field| names_file(field, name))
        }
        _ => items(tree).iter().any(|item| names_file(item, name)),
    }
}
