//! Reading a SavedModel. TF1 and TF2 models are read alike, as a graph whose signatures name the
//! tensors to feed and to fetch.

use std::collections::BTreeMap;
use std::path::Path;

use prost::Message;
use tensorkiln_ir::dialects::func::{DEFAULT_SIGNATURE, Port};
use tensorkiln_ir::tensor::Shape;
use tensorkiln_ir::{Diagnostic, Ir, Type};
use tensorkiln_tf_dialect::saved_model::{ASSETS, INITIALIZER, SEMANTICS, make_initializer};

use crate::Selection;
use crate::error::map;
use crate::error::{Cause, Error, Result};
use crate::importer::{Entry, Importer, Input, Kinds};
use crate::initializer;
use crate::nodes::{Edge, Library, Nodes};
use crate::proto::{AttrKind, GraphDef, MetaGraphDef, SavedModel, SignatureDef, TensorInfo};
use crate::selection::{check_distinct, check_shapes_against, shape_of};
use crate::tensors::{element_type, shape};
use crate::variables::Variables;

/// Reads the SavedModel in `folder`, as a function per signature and a global tensor per variable.
/// Inputs and outputs are in the natural order of their names, unless `selection` lists them.
pub fn read_saved_model(folder: &Path, selection: &Selection) -> Result<Ir, Error> {
    let path = folder.join("saved_model.pb");
    let in_file = |error: Cause| error.in_file(&path);
    let model = SavedModel::decode(map(&path)?).map_err(Cause::from).map_err(in_file)?;
    let meta_graph = choose_meta_graph(&model, &selection.tags).map_err(in_file)?;
    let graph =
        GraphDef::decode(meta_graph.graph_def.clone()).map_err(Cause::from).map_err(in_file)?;
    let nodes = Nodes::new(&graph.node).map_err(in_file)?;
    let library = Library::of(&graph).map_err(in_file)?;
    let entries = entries(meta_graph, &nodes, &library, selection).map_err(in_file)?;

    let mut importer =
        Importer::new(Kinds::new(&library, &meta_graph.meta_info_def.stripped_op_list.op));
    let root = importer.ir.root();
    importer.ir.attrs_mut(root).set(SEMANTICS, ());
    graph.versions.attach(&mut importer.ir);
    let mut variables = Variables::trace(folder, meta_graph, &nodes, &library).map_err(in_file)?;
    // It gives whether the entry uses state that the checkpoint does not fill.
    let mut add = |importer: &mut Importer, key, entry: Entry<'_>| {
        let mut needs_initializer = false;
        let mut bound = Vec::new();
        for node in entry.nodes(&nodes) {
            let global =
                if node.is_variable() { variables.bind(&mut importer.ir, node)? } else { None };
            needs_initializer |=
                global.is_none() && matches!(node.kind(), "VarHandleOp" | "HashTableV2");
            bound.extend(global.map(|(symbol, ty)| (node, symbol, ty)));
        }
        let entry = Entry { variables: bound, ..entry };
        Ok::<_, Error>((
            importer.add_entry(key, &nodes, entry).map_err(in_file)?,
            needs_initializer,
        ))
    };
    let mut needs_initializer = false;
    for (key, entry) in entries {
        needs_initializer |= add(&mut importer, key, entry)?.1;
    }
    if needs_initializer {
        let assets = initializer::assets(meta_graph).map_err(in_file)?;
        importer.ir.attrs_mut(root).set(ASSETS, initializer::read_assets(folder, &assets)?);
        let entry =
            Entry { targets: initializer::roots(meta_graph), assets: &assets, ..Entry::default() };
        let (function, _) = add(&mut importer, INITIALIZER, entry)?;
        make_initializer(&mut importer.ir, function);
    }
    // Nothing has read the weights yet, so the two can overlap.
    variables.verify_checksums_beside(|| importer.finish())?.map_err(in_file)
}

fn choose_meta_graph<'a>(model: &'a SavedModel, tags: &[String]) -> Result<&'a MetaGraphDef> {
    let spell = |tags: &[String]| {
        let mut sorted = tags.to_vec();
        sorted.sort();
        sorted.dedup();
        sorted.join(",")
    };
    let wanted = match model.meta_graphs.as_slice() {
        [] => return Err(Cause::corrupt("it holds no graph")),
        [only] if tags.is_empty() => return Ok(only),
        _ if tags.is_empty() => "serve".to_owned(),
        _ => spell(tags),
    };
    let known: Vec<String> =
        model.meta_graphs.iter().map(|graph| spell(&graph.meta_info_def.tags)).collect();
    match known.iter().position(|tags| *tags == wanted) {
        Some(at) => Ok(&model.meta_graphs[at]),
        None => {
            Err(Cause::not_found("graph with the tags", &wanted, known.iter().map(String::as_str)))
        }
    }
}

fn entries<'a>(
    meta_graph: &'a MetaGraphDef,
    nodes: &Nodes<'a>,
    library: &Library,
    selection: &'a Selection,
) -> Result<Vec<(&'a str, Entry<'a>)>> {
    let signatures = &meta_graph.signature_def;
    let mut keys: Vec<&str> = signatures.keys().map(String::as_str).collect();
    keys.retain(|key| !key.starts_with("__saved_model_"));
    check_distinct("signature", &selection.signatures)?;
    if let Some(unknown) = selection.signatures.iter().find(|key| !keys.contains(&key.as_str())) {
        return Err(Cause::not_found("signature", unknown, keys));
    }
    if selection.signatures.is_empty() {
        if is_keras_alias(signatures, nodes, library) {
            keys.retain(|&key| key != "serve");
        }
        keys.sort_by_key(|&key| key != DEFAULT_SIGNATURE);
    } else {
        keys = selection.signatures.iter().map(String::as_str).collect();
    }
    if keys.is_empty() {
        return Err(Diagnostic::invalid("the model has no signature")
            .help("pass `signatures=` when saving it")
            .into());
    }
    if keys.len() > 1 && !(selection.inputs.is_empty() && selection.outputs.is_empty()) {
        let keys = keys.join(", ");
        return Err(Diagnostic::options(format!(
            "`inputs` and `outputs` need one `signatures` out of {keys}"
        ))
        .into());
    }
    let selection = &by_signature_names(selection, &signatures[keys[0]]);
    let inputs = keys.iter().flat_map(|&key| signatures[key].inputs.keys());
    check_shapes_against(selection, &inputs.map(String::as_str).collect::<Vec<_>>())?;
    keys.into_iter().map(|key| Ok((key, entry(key, &signatures[key], nodes, selection)?))).collect()
}

/// `selection`, with each name that is not in `signature` but of one of its tensors replaced by the one that is.
fn by_signature_names(selection: &Selection, signature: &SignatureDef) -> Selection {
    let rename = |name: &mut String, tensors: &BTreeMap<String, TensorInfo>| {
        let short = Port::short_name(name);
        let found = tensors.iter().find(|(_, info)| Port::short_name(&info.name) == short);
        if let Some((key, _)) =
            found.filter(|_| !tensors.contains_key(short) && !tensors.contains_key(name))
        {
            name.clone_from(key);
        }
    };
    let mut selection = selection.clone();
    let shaped = selection.input_shapes.iter_mut().map(|(name, _)| name);
    selection.inputs.iter_mut().chain(shaped).for_each(|name| rename(name, &signature.inputs));
    selection.outputs.iter_mut().for_each(|name| rename(name, &signature.outputs));
    selection
}

/// Keras 3 exports one function as both `serve` and `serving_default`, each behind a wrapper.
fn is_keras_alias(
    signatures: &BTreeMap<String, SignatureDef>,
    nodes: &Nodes<'_>,
    library: &Library,
) -> bool {
    let wrapped = |key: &str| {
        let signature = signatures.get(key)?;
        let call = nodes.get(Edge::parse(&signature.outputs.values().next()?.name).node)?;
        let wrapper = library.decode(call.callee()?).ok()?;
        let mut work =
            wrapper.node_def.iter().filter(|node| !matches!(node.op.as_str(), "Identity" | "NoOp"));
        let inner = work.next().filter(|_| work.next().is_none())?.callee()?.to_owned();
        Some((
            inner,
            signature.inputs.keys().collect::<Vec<_>>(),
            signature.outputs.keys().collect::<Vec<_>>(),
        ))
    };
    wrapped("serve").is_some_and(|serve| Some(serve) == wrapped(DEFAULT_SIGNATURE))
}

fn entry<'a>(
    key: &str,
    signature: &SignatureDef,
    nodes: &Nodes<'_>,
    selection: &Selection,
) -> Result<Entry<'a>> {
    let inputs = ordered("input", &signature.inputs, &selection.inputs)?;
    if let Some(missing) =
        signature.inputs.keys().find(|&name| inputs.iter().all(|(port, _)| port.name != *name))
    {
        return Err(Diagnostic::options(format!(
            "`inputs` must list every input, but '{missing}' is missing"
        ))
        .into());
    }
    let input = |(port, info): (Port, &TensorInfo)| {
        let placeholder =
            nodes.get(Edge::parse(&info.name).node).and_then(|node| match node.get("shape")? {
                AttrKind::Shape(proto) => Some(proto),
                _ => None,
            });
        let declared = info.tensor_shape.as_ref().or(placeholder).map_or(Shape::UNRANKED, shape);
        Ok(Input {
            ty: Type::tensor(shape_of(selection, &port.name, declared)?, element_type(info.dtype)),
            port,
        })
    };
    let outputs = ordered("output", &signature.outputs, &selection.outputs)?;
    Ok(Entry {
        signature: Some(key.to_owned()),
        inputs: inputs.into_iter().map(input).collect::<Result<_>>()?,
        outputs: outputs.into_iter().map(|(port, _)| port).collect(),
        ..Entry::default()
    })
}

/// The `listed` tensors, or if none is listed then all, in natural order.
fn ordered<'a>(
    kind: &'static str,
    tensors: &'a BTreeMap<String, TensorInfo>,
    listed: &[String],
) -> Result<Vec<(Port, &'a TensorInfo)>> {
    check_distinct(kind, listed)?;
    let mut names = listed.to_vec();
    if names.is_empty() {
        names.extend(tensors.keys().cloned());
        names.sort_by_cached_key(|name| natural_key(name));
    }
    let find = |name: &str| {
        tensors.get_key_value(name).or_else(|| tensors.get_key_value(Port::short_name(name)))
    };
    let port = |name: String| match find(&name) {
        None => Err(Cause::not_found(kind, &name, tensors.keys().map(String::as_str))),
        Some((_, info)) if info.name.is_empty() => {
            Err(Diagnostic::unsupported(format!("the {kind} '{name}' is sparse or ragged"))
                .help("export its parts as dense tensors")
                .into())
        }
        Some((name, info)) => Ok((Port { name: name.clone(), tensor: info.name.clone() }, info)),
    };
    names.into_iter().map(port).collect()
}

/// A key that sorts `output_2` before `output_10`: each number is prefixed with its length.
fn natural_key(name: &str) -> Vec<u8> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    let encode = |run: &[u8]| {
        if !run[0].is_ascii_digit() {
            return run.to_vec();
        }
        let digits = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
        [b"0".as_slice(), &digits.len().to_be_bytes(), digits].concat()
    };
    runs.flat_map(encode).collect()
}
