//! Model metadata for the terminal, and as JSON.

use std::fmt;

use serde_json::{Map, Value, json};
use tensorkiln_ir::{Attr, Ir};
use tensorkiln_tflite_file::metadata::{ModelMetadata, items, to_float};

use super::{INPUTS, OUTPUTS, SUBGRAPHS};
use crate::summary::printable;

/// The model metadata of a `.tflite` file. It displays as a few lines for a terminal.
#[derive(Clone, Debug)]
pub struct MetadataSummary(Value);

impl MetadataSummary {
    pub(crate) fn of(ir: &Ir) -> Option<Self> {
        let ModelMetadata { mut tree, files, is_complete } = match ModelMetadata::of(ir) {
            Ok(metadata) if metadata.tree.is_null() => return None,
            Ok(metadata) => metadata,
            Err(error) => return Some(Self(json!({ "error": error.to_string() }))),
        };
        let subgraphs = tree.get_mut(SUBGRAPHS).and_then(Value::as_array_mut).into_iter().flatten();
        for custom in
            subgraphs.filter_map(|graph| graph.get_mut("custom_metadata")?.as_array_mut()).flatten()
        {
            *custom = json!({ "name": custom["name"], "size": items(&custom["data"]).len() });
        }
        let file = |(name, contents): (&str, &Attr)| {
            let Attr::String(bytes) = contents else { return None };
            let lines = bytes.split_inclusive(|&byte| byte == b'\n').count();
            Some((name.to_owned(), json!({ "size": bytes.len(), "lines": lines })))
        };
        tree["files"] = Map::from_iter(files.iter().filter_map(file)).into();
        tree["has_newer_fields"] = (!is_complete).into();
        Some(Self(tree))
    }

    /// Returns the metadata with the schema's field names, plus the sizes of its `files` and `has_newer_fields`.
    pub fn as_json(&self) -> &Value {
        &self.0
    }

    /// What a table says of its content, its processing and its files.
    fn facts(&self, table: &Value) -> Vec<String> {
        let properties = &table["content"]["content_properties"];
        let mut facts = Vec::from_iter(properties["color_space"].as_str().map(str::to_owned));
        facts.extend(properties["sample_rate"].as_i64().map(|rate| format!("{rate} Hz")));
        let numbers = |list| {
            Vec::from_iter(items(list).iter().map(|number| to_float(number).to_string())).join(",")
        };
        let mut files = items(&table["associated_files"]).to_vec();
        let units = ["process_units", "input_process_units", "output_process_units"];
        for unit in units.iter().flat_map(|field| items(&table[field])) {
            let options = &unit["options"];
            facts.push(match unit["options_type"].as_str().unwrap_or("unknown") {
                "NormalizationOptions" => {
                    format!("mean {}, std {}", numbers(&options["mean"]), numbers(&options["std"]))
                }
                other => other.trim_end_matches("Options").to_owned(),
            });
            files.extend_from_slice(items(&options["vocab_file"]));
        }
        for name in files.iter().filter_map(|file| file["name"].as_str()) {
            facts.push(match self.0["files"][name]["lines"].as_u64() {
                Some(lines) => format!("{name} ({lines} lines)"),
                None => format!("{name} (missing)"),
            });
        }
        let custom = items(&table["custom_metadata"]).iter();
        facts.extend(custom.filter_map(|entry| entry["name"].as_str()).map(str::to_owned));
        facts
    }
}

impl fmt::Display for MetadataSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        for field in ["error", "name", "description", "version", "author", "license"] {
            lines.extend(self.0[field].as_str().map(|text| format!("{field}: {text}")));
        }
        let mut add = |title: String, table| match self.facts(table).join(", ") {
            facts if facts.is_empty() => {
                lines.extend(Some(title).filter(|title| !title.is_empty()))
            }
            facts if title.is_empty() => lines.push(facts),
            facts => lines.push(format!("{title}: {facts}")),
        };
        for subgraph in items(&self.0[SUBGRAPHS]) {
            for (side, field) in [("input", INPUTS), ("output", OUTPUTS)] {
                for tensor in items(&subgraph[field]) {
                    add(
                        format!("{side} {}", tensor["name"].as_str().unwrap_or("without a name")),
                        tensor,
                    );
                }
            }
            add(String::new(), subgraph);
        }
        add(String::new(), &self.0);
        let headings = std::iter::once("metadata").chain(std::iter::repeat(""));
        headings
            .zip(lines)
            .try_for_each(|(heading, line)| writeln!(f, "{heading:<9} {}", printable(&line)))
    }
}
