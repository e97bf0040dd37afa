//! Writing a module as a GraphDef.

mod attrs;
mod body;
mod dataflow;
mod derived;
mod library;
mod names;
mod node;
mod ports;
mod prepare;

use prost::Message;
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::{Diagnostic, Diagnostics, Ir, OpId};

use crate::proto::{FunctionDefLibrary, GraphDef, VersionDef};
use library::Library;

/// Protocol buffers count bytes in 31 bits.
const MAX_BYTES: usize = i32::MAX as usize;
const UNWRITABLE: &str = "cannot be written to a GraphDef";

/// Encodes a verified module of `tf` ops, in executor form or not, as a binary GraphDef.
///
/// The graph is the function `main`, or else the only public one. Its arguments become placeholders,
/// and its inputs and outputs keep the names of their tensors. The library holds the functions that
/// it leads to, and any other public ones. Variables of a SavedModel become constants if they are
/// only read.
pub fn write_graph_def(mut ir: Ir) -> Result<Vec<u8>, Diagnostics> {
    let main = main_function(&ir)?;
    prepare::run(&mut ir)?;
    let library = Library::of(&ir, main)?;
    let graph = GraphDef {
        node: ports::main_graph(&ir, &library, main)?,
        library: FunctionDefLibrary { function: library.encode(&ir)? },
        versions: VersionDef::of(&ir),
    };
    if graph.encoded_len() > MAX_BYTES {
        let error = Diagnostic::unsupported("takes more than the 2 GiB that a GraphDef holds");
        return Err(error.help("write a part with `outputs`").of(&ir, ir.root()).into());
    }
    Ok(graph.encode_to_vec())
}

fn main_function(ir: &Ir) -> Result<OpId, Diagnostic> {
    let public = Func::all_public(ir);
    let names: Vec<_> =
        public.iter().filter_map(|&function| Some(ir.symbol(function)?.as_str())).collect();
    let error = match (names.iter().position(|&name| name == "main"), public.as_slice()) {
        (Some(at), _) => return Ok(public[at]),
        (_, &[only]) => return Ok(only),
        (_, []) => Diagnostic::invalid("has no public function to write as the graph"),
        _ => Diagnostic::options("has several functions to write as the graph")
            .help(format!("pick one `signatures` out of {}", names.join(", "))),
    };
    Err(error.of(ir, ir.root()))
}
