//! From a file to a module: a function per subgraph that is no op's region.

mod audit;
mod graph;
mod narrow_range;
mod old_hybrid;
mod operators;
mod options;
mod signatures;
mod sparsity;
mod tensors;
mod trailer;

use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::Bytes;
use tensorkiln_ir::{Attr, Attrs, Diagnostic, Diagnostics, Ir};
use tensorkiln_tfl::kernels::Release;
use thiserror::Error;

use crate::flatbuffer::{File, Result, Table, corrupt, unsupported};
use crate::schema::{self, metadata, model, signature_def};
use crate::{BUFFER_LOCATION, DESCRIPTION, METADATA, WAY_OUT, associated, control_edges, details};
use graph::Reader;
use signatures::Signature;

/// The metadata that gives each tensor of a file its place in TFLite Micro's arena.
const MEMORY_PLAN: &str = "OfflineMemoryAllocation";

/// What a file is read for.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Plain,
    Pinned,
    Describing,
}

/// Why a file cannot be read.
#[derive(Debug, Error)]
#[error("{}", self.diagnostic())]
#[non_exhaustive]
pub enum ReadError {
    /// It does not decode.
    Corrupt(String),
    /// It uses a part of the format that is not read.
    Unsupported(String),
    /// Its graph does not verify.
    Malformed(#[from] Diagnostics),
}

impl ReadError {
    fn diagnostic(&self) -> Diagnostic {
        match self {
            Self::Corrupt(why) => {
                Diagnostic::invalid(format!("the file is truncated or corrupt ({why})"))
                    .help("copy or export the model again")
            }
            Self::Unsupported(what) => {
                Diagnostic::unsupported(format!("{what} is not supported")).help(WAY_OUT)
            }
            Self::Malformed(errors) => {
                Diagnostic::invalid(format!("the graph is malformed:\n{errors}"))
            }
        }
    }
}

impl From<ReadError> for Diagnostic {
    fn from(error: ReadError) -> Self {
        error.diagnostic()
    }
}

impl From<tensorkiln_ir::tensor::Error> for ReadError {
    fn from(error: tensorkiln_ir::tensor::Error) -> Self {
        Self::Corrupt(error.to_string())
    }
}

/// Reads a `.tflite` file as verified IR, whose weights share `file`. The order of its ops stands for
/// its control edges. Writing that IR keeps what the file says, or else fails.
pub fn read(file: &Bytes) -> std::result::Result<Ir, ReadError> {
    read_module(file, Purpose::Plain)
}

/// Like [`read`], but each op that has a control edge is in a `tfl.control_node`, so that passes
/// see the edges.
pub fn read_pinned(file: &Bytes) -> std::result::Result<Ir, ReadError> {
    read_module(file, Purpose::Pinned)
}

/// Like [`read`], but passes over fields that are not known and weights that are not in the file.
/// The result is fit for counting ops and tensors, not for running or writing.
pub fn read_to_describe(file: &Bytes) -> std::result::Result<Ir, ReadError> {
    read_module(file, Purpose::Describing)
}

fn read_module(bytes: &Bytes, purpose: Purpose) -> Result<Ir> {
    if bytes.get(4..8) != Some(schema::IDENTIFIER.as_bytes()) {
        return corrupt("it lacks the mark of a .tflite file");
    }
    let file = File::new(bytes);
    let root = Table::root(&file)?;
    if root.number::<u32>(model::VERSION)? != schema::VERSION {
        return unsupported("this version of the schema");
    }
    let mut reader = Reader::new(root, bytes.len(), purpose)?;
    if reader.is_strict() {
        if reader.is_from_vela() {
            return unsupported("a file that Vela has compiled for an Ethos-U");
        }
        audit::check(root, bytes.len())?;
        for field in [model::EXTERNAL_GROUPS, model::EXTERNAL_BUFFERS] {
            if !root.tables(field)?.is_empty() {
                return unsupported(
                    "a model with external buffers, whose weights lie in other files,",
                );
            }
        }
        // Also a buffer that nothing uses has its place.
        (0..reader.buffers.len()).try_for_each(|index| reader.buffer(index as u32).map(drop))?;
    }
    read_metadata(&mut reader, root)?;
    read_functions(&mut reader, root)?;
    let module = reader.ir.root();
    if reader.is_strict() {
        reader.read_trailer(&file);
        details::set(&mut reader.ir, module, reader.details);
    } else if crate::metadata::is_in(&reader.ir)
        && let Ok(Some((_, files))) = associated::read(bytes, 0)
    {
        reader.ir.attrs_mut(module).set(associated::ATTRIBUTE, files);
    }
    let mut ir = reader.ir;
    ir.attrs_mut(module).set(DESCRIPTION, root.text(model::DESCRIPTION)?);
    old_hybrid::apply(&mut ir);
    narrow_range::apply(&mut ir);
    sparsity::note_readers(&mut ir);
    ir.verify()?;
    Ok(ir)
}

fn read_metadata(reader: &mut Reader, root: Table) -> Result<()> {
    let mut entries = Attrs::new();
    for item in root.tables(model::METADATA)? {
        let name = item.text(metadata::NAME)?;
        let contents = reader.buffer(item.number(metadata::BUFFER)?)?;
        match name.as_str() {
            control_edges::ENTRY if reader.is_strict() => {
                reader.control_edges = control_edges::decode(&contents)
                    .map_or_else(|| unsupported("this encoding of control edges"), Ok)?;
            }
            // The writer makes these anew.
            control_edges::ENTRY | BUFFER_LOCATION => {}
            MEMORY_PLAN => reader.cannot_write(format!("its plan of the arena, {MEMORY_PLAN}")),
            _ => {
                let contents = Attr::String(contents);
                if entries.attr(&name).is_some_and(|earlier| *earlier != contents) {
                    reader.cannot_write(format!("one of two entries {name:?} of its metadata"));
                }
                entries.set(&name, contents);
            }
        }
    }
    let unnamed = root.list(model::METADATA_BUFFER)?.into_iter();
    let unnamed = unnamed.map(|index| reader.buffer(index).map(Attr::String));
    reader.details.unnamed_metadata =
        Some(unnamed.collect::<Result<Vec<_>>>()?).filter(|buffers| !buffers.is_empty());
    let module = reader.ir.root();
    reader.ir.attrs_mut(module).set(METADATA, entries);
    reader.stated_runtime = Release::stated_by(&reader.ir);
    Ok(())
}

fn read_functions(reader: &mut Reader, root: Table) -> Result<()> {
    let tables = root.tables(model::SIGNATURE_DEFS)?;
    let graphs = tables.iter().map(|table| table.number(signature_def::SUBGRAPH_INDEX));
    let graphs: Vec<u32> = graphs.collect::<Result<_>>()?;
    let is_in_order = graphs.is_sorted();
    let mut signatures = FxHashMap::<usize, Vec<Signature>>::default();
    for ((table, graph), at) in tables.into_iter().zip(graphs).zip(0..) {
        let position = (!is_in_order).then_some(at);
        signatures.entry(graph as usize).or_default().push(Signature { table, position });
    }
    for index in 0..reader.subgraphs.len().max(1) {
        let signed = signatures.remove(&index).unwrap_or_default();
        let unsigned = (signed.is_empty() && !reader.is_called(index)?).then_some(None);
        for signature in signed.into_iter().map(Some).chain(unsigned) {
            let function = reader.function(index)?;
            reader.name_ports(function, index, signature)?;
        }
    }
    Ok(())
}
