//! Reads the `.pt2` files that `torch.export.save` writes into the `aten` dialect. It needs no Python, and never
//! unpickles. Weights stay views of the bytes that it is given.
//!
//! ```no_run
//! use tensorkiln_ir::{Selection, tensor::map_file};
//!
//! let bytes = map_file("model.pt2".as_ref())?;
//! let ir = tensorkiln_torch_import::read(&bytes, &Selection::default())?;
//! println!("{ir}");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod archive;
mod arguments;
mod builder;
mod control;
mod graph;
mod interface;
mod layout;
mod operators;
mod origin;
mod program;
mod promotion;
mod schema;
mod special;
mod storage;
mod synonyms;
mod weights;

use tensorkiln_ir::dialects::func::DEFAULT_SIGNATURE;
use tensorkiln_ir::tensor::Bytes;
use tensorkiln_ir::{Diagnostics, Ir, Selection};

use archive::Archive;
pub use archive::is_program;

/// The attribute of the module that holds the [`notes`].
const NOTES: &str = "aten.notes";

/// Reads each program of an archive as a verified function.
pub fn read(bytes: &Bytes, selection: &Selection) -> Result<Ir, Diagnostics> {
    Archive::open(bytes)?.verify_checksums_beside(|archive| import(archive, selection))?
}

fn import(archive: &mut Archive, selection: &Selection) -> Result<Ir, Diagnostics> {
    let mut ir = Ir::new();
    let mut notes = Vec::new();
    let names = archive.programs()?;
    for name in &names {
        let signature = if names.len() == 1 { DEFAULT_SIGNATURE } else { name };
        notes.extend(program::import(&mut ir, archive, name, signature, selection)?);
    }
    if !notes.is_empty() {
        let root = ir.root();
        ir.attrs_mut(root).set(NOTES, notes);
    }
    ir.verify()?;
    selection.apply(&mut ir)?;
    Ok(ir)
}

/// What the user should know about the programs that [`read`] gave.
pub fn notes(ir: &Ir) -> Vec<String> {
    ir.attrs(ir.root()).get(NOTES).unwrap_or_default()
}
