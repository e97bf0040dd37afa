//! Model metadata, which tells MediaPipe Tasks and Android's tools what a model's inputs and outputs mean.
//!
//! It is a flatbuffer in an entry of the file, and the files that it names follow the model as a zip archive.

mod codec;
mod schema;

use serde_json::{Value, json};
use tensorkiln_ir::{Attr, Attrs, Diagnostic, Ir, OpId};

use crate::details::{self, SignatureDetails};
use crate::{METADATA, ReadError, associated};
pub use codec::{from_float, items, to_float};

pub(crate) const ENTRY: &str = "TFLITE_METADATA";
const IDENTIFIER: &str = "M001";
const OPTIONS_IDENTIFIER: &str = "V001";

/// The metadata of a module.
#[derive(Clone, Debug)]
pub struct ModelMetadata {
    /// Its tables, with the names that the schema gives to fields and enums.
    pub tree: Value,
    /// The contents of the associated files, by name.
    pub files: Attrs,
    /// Whether `tree` has every field. Writing would lose those of a newer schema.
    pub is_complete: bool,
}

impl ModelMetadata {
    /// That of `ir`, which has a null `tree` if there is none.
    pub fn of(ir: &Ir) -> Result<Self, Diagnostic> {
        let decoded = match entries(ir).attr(ENTRY) {
            Some(Attr::String(bytes)) if bytes.get(4..8) == Some(IDENTIFIER.as_bytes()) => {
                codec::decode(bytes, schema::MODEL)
            }
            Some(_) => Err(ReadError::Corrupt(format!("it lacks the mark {IDENTIFIER}"))),
            None => Ok((Value::Null, true)),
        };
        let (tree, is_complete) = decoded.map_err(|error| match error {
            ReadError::Corrupt(why) => {
                Diagnostic::invalid(format!("its {ENTRY} is corrupt ({why})"))
            }
            other => other.into(),
        })?;
        Ok(Self { tree, files: files(ir), is_complete })
    }

    /// What is left of that of `ir` without its flatbuffer.
    pub fn only_files(ir: &Ir) -> Self {
        Self { tree: Value::Null, files: files(ir), is_complete: true }
    }

    /// Makes it that of `ir`.
    pub fn attach(self, ir: &mut Ir) {
        let bytes = codec::encode(&self.tree, schema::MODEL, IDENTIFIER);
        let entries = entries(ir).with(ENTRY, Attr::String(bytes.into()));
        let root = ir.root();
        let attrs = ir.attrs_mut(root);
        attrs.set(METADATA, entries);
        attrs.remove(associated::ATTRIBUTE);
        if !self.files.is_empty() {
            attrs.set(associated::ATTRIBUTE, self.files);
        }
    }
}

fn entries(ir: &Ir) -> Attrs {
    ir.attrs(ir.root()).get(METADATA).unwrap_or_default()
}

fn files(ir: &Ir) -> Attrs {
    ir.attrs(ir.root()).get(associated::ATTRIBUTE).unwrap_or_default()
}

pub(crate) fn is_in(ir: &Ir) -> bool {
    entries(ir).contains(ENTRY)
}

/// The position of the subgraph that `function` was read from, if its file has metadata.
pub fn described_subgraph(ir: &Ir, function: OpId) -> Option<usize> {
    details::get::<SignatureDetails>(ir, function).subgraph?.try_into().ok()
}

/// The entry of `custom_metadata` with MediaPipe's `ObjectDetectorOptions`.
pub fn detector_options(options: &Value) -> Value {
    custom("DETECTOR_METADATA", options, schema::DETECTOR)
}

/// The entry of `custom_metadata` with MediaPipe's `ImageSegmenterOptions`.
pub fn segmenter_options(options: &Value) -> Value {
    custom("SEGMENTER_METADATA", options, schema::SEGMENTER)
}

fn custom(name: &str, options: &Value, fields: schema::Fields) -> Value {
    json!({ "name": name, "data": codec::encode(options, fields, OPTIONS_IDENTIFIER) })
}
