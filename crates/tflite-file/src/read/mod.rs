//! From a file to a module: a function per subgraph that is no op's region.

mod graph;
mod narrow_range;
mod options;
mod sparse;
mod table;
mod tensors;

use rustc_hash::FxHashMap;
use tensorkiln_ir::dialects::func::{EntryPoint, Func, Port};
use tensorkiln_ir::tensor::Bytes;
use tensorkiln_ir::{Attr, Attrs, Diagnostics, Ir, OpId};
use thiserror::Error;

use crate::schema::{self, metadata, model, signature_def, sub_graph, tensor, tensor_map};
use crate::{BUFFER_LOCATION, DESCRIPTION, METADATA, associated, control_edges};
use graph::Reader;
use table::{Result, Table, corrupt, entry};

/// Metadata about the places of tensors, ops or weights, which a rewritten file does not keep.
const POSITIONAL_METADATA: [&str; 4] =
    ["OfflineMemoryAllocation", control_edges::ENTRY, "debug_metadata", BUFFER_LOCATION];

/// Why a file cannot be read.
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum ReadError {
    /// It does not decode.
    #[error("the file is truncated or corrupt ({0}); copy or export the model again")]
    Corrupt(String),
    /// It uses a part of the format that is not read.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// Its graph does not verify.
    #[error("the graph is malformed:\n{0}")]
    Malformed(#[from] Diagnostics),
}

impl From<tensorkiln_ir::tensor::Error> for ReadError {
    fn from(error: tensorkiln_ir::tensor::Error) -> Self {
        Self::Corrupt(error.to_string())
    }
}

/// Reads a `.tflite` file as verified IR, whose weights share `file`. The order of its ops stands for
/// its control edges.
pub fn read(file: &Bytes) -> std::result::Result<Ir, ReadError> {
    read_module(file, false)
}

/// Like [`read`], but each op that has a control edge is in a `tfl.control_node`, so that the edges
/// are written again.
pub fn read_pinned(file: &Bytes) -> std::result::Result<Ir, ReadError> {
    read_module(file, true)
}

fn read_module(file: &Bytes, pins: bool) -> Result<Ir> {
    if file.get(4..8) != Some(schema::IDENTIFIER.as_bytes()) {
        return corrupt("it lacks the mark of a .tflite file");
    }
    let root = Table::root(file)?;
    if root.number::<u32>(model::VERSION)? != schema::VERSION {
        return Err(ReadError::Unsupported("this version of the schema".into()));
    }
    let mut reader = Reader::new(root, file.len())?;
    let mut entries = Attrs::new();
    for item in root.tables(model::METADATA)? {
        let (name, buffer) = (item.text(metadata::NAME)?, item.number(metadata::BUFFER)?);
        if pins && name == control_edges::ENTRY {
            let edges = control_edges::decode(&reader.buffer(buffer)?);
            reader.control_edges =
                edges.map_or_else(|| corrupt("its control edges are cut off"), Ok)?;
        } else if !POSITIONAL_METADATA.contains(&name.as_str()) {
            entries.set(&name, Attr::String(reader.buffer(buffer)?));
        }
    }
    let mut signatures = FxHashMap::<usize, Vec<Table>>::default();
    for signature in root.tables(model::SIGNATURE_DEFS)? {
        signatures
            .entry(signature.number::<u32>(signature_def::SUBGRAPH_INDEX)? as usize)
            .or_default()
            .push(signature);
    }
    for index in 0..reader.subgraphs.len().max(1) {
        let signed = signatures.remove(&index).unwrap_or_default();
        let unsigned = (signed.is_empty() && !reader.is_called(index)?).then_some(None);
        for signature in signed.into_iter().map(Some).chain(unsigned) {
            let function = reader.function(index)?;
            name_ports(&mut reader.ir, function, reader.subgraphs[index], signature)?;
        }
    }
    let (mut ir, description) = (reader.ir, root.text(model::DESCRIPTION)?);
    let module = ir.root();
    ir.attrs_mut(module).set(METADATA, entries);
    ir.attrs_mut(module).set(DESCRIPTION, description);
    if let Some(files) = associated::read(file).or_else(corrupt)? {
        ir.attrs_mut(module).set(associated::ATTRIBUTE, files);
    }
    narrow_range::apply(&mut ir);
    ir.verify()?;
    Ok(ir)
}

fn name_ports(ir: &mut Ir, function: OpId, graph: Table, signature: Option<Table>) -> Result<()> {
    let tensors = graph.tables(sub_graph::TENSORS)?;
    let ports = |indices, names| {
        let mut named = Vec::new();
        for item in signature.map_or(Ok(Vec::new()), |signature| signature.tables(names))? {
            named.push((
                item.number::<i32>(tensor_map::TENSOR_INDEX)?,
                item.text(tensor_map::NAME)?,
            ));
        }
        let port = |index: i32| {
            // The IR keeps these names in one list with commas.
            let tensor = entry(&tensors, index, "tensor")?.text(tensor::NAME)?.replace(',', ";");
            let tensor = if tensor.is_empty() { format!("tensor_{index}") } else { tensor };
            let name = named.iter().position(|(at, _)| *at == index).map(|at| named.remove(at).1);
            Ok(Port { name: name.unwrap_or_else(|| tensor.clone()), tensor })
        };
        graph.list(indices)?.into_iter().map(port).collect::<Result<Vec<_>>>()
    };
    let entry = EntryPoint {
        signature: signature.map(|it| it.text(signature_def::SIGNATURE_KEY)).transpose()?,
        inputs: ports(sub_graph::INPUTS, signature_def::INPUTS)?,
        outputs: ports(sub_graph::OUTPUTS, signature_def::OUTPUTS)?,
    };
    Func::update_type(ir, function);
    entry.attach(ir, function);
    Ok(())
}
