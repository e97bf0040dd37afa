//! What loading a SavedModel runs last, and the asset files that it is given.

use std::path::{Component, Path};

use prost::Message;
use tensorkiln_ir::{Attr, Attrs, Diagnostic};

use crate::error::{Cause, Error, Result, map};
use crate::proto::{AssetFileDef, MetaGraphDef};

/// The names of the nodes that initialize tables and variables.
pub(crate) fn roots(model: &MetaGraphDef) -> Vec<&str> {
    let collected =
        ["saved_model_main_op", "legacy_init_op"].map(|key| model.collection_def.get(key));
    let collected =
        collected.into_iter().flatten().flat_map(|collection| &collection.node_list.value);
    let signed = model
        .signature_def
        .get("__saved_model_init_op")
        .into_iter()
        .flat_map(|signature| signature.outputs.values());
    collected.chain(signed.map(|info| &info.name)).map(String::as_str).collect()
}

/// Each asset, with the tensor that is fed its path.
pub(crate) fn assets(model: &MetaGraphDef) -> Result<Vec<AssetFileDef>> {
    let collected = model
        .collection_def
        .get("saved_model_assets")
        .into_iter()
        .flat_map(|collection| &collection.any_list.value);
    let encoded = model.asset_file_def.iter().chain(collected.map(|any| &any.value));
    Ok(encoded.map(|bytes| AssetFileDef::decode(bytes.clone())).collect::<Result<_, _>>()?)
}

/// The contents of the files by name.
pub(crate) fn read_assets(folder: &Path, assets: &[AssetFileDef]) -> Result<Attrs, Error> {
    let mut contents = Attrs::new();
    for AssetFileDef { filename, .. } in assets {
        if !Path::new(filename).components().all(|part| matches!(part, Component::Normal(_))) {
            let error =
                Diagnostic::invalid(format!("the asset {filename:?} lies outside the model"));
            return Err(Cause::Refused(error).in_file(folder));
        }
        contents.set(filename, Attr::String(map(&folder.join("assets").join(filename))?));
    }
    Ok(contents)
}
