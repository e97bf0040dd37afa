//! Converts TensorFlow models to `.tflite`, without TensorFlow. The `tensorkiln` command is a thin
//! layer over this crate.
//!
//! ```
//! let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/tiny_convnet");
//! let folder = tempfile::tempdir()?;
//! let summary = tensorkiln::convert(model, folder.path().join("model.tflite"), &Default::default())?;
//! assert_eq!(summary.graphs[0].inputs[0].name, "image");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod arrays;
mod error;
mod input;
mod model;
mod output;
mod summary;

pub use arrays::{read_npz, write_npz};
pub use error::Error;
pub use input::Source;
pub use model::Model;
pub use output::write_atomically;
pub use summary::{GraphSummary, Summary, TensorSummary};
pub use tensorkiln_ir as ir;
pub use tensorkiln_passes::registry;
pub use tensorkiln_tf_import::Selection;

use std::path::Path;

use tensorkiln_tflite_file::Layout;

/// How to convert. The default converts the whole model as it is declared.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Which part of the model to convert.
    pub selection: Selection,
}

/// Converts the model at `input` to a `.tflite` file at `output`. On an error, whatever was at
/// `output` stays as it was.
pub fn convert(
    input: impl AsRef<Path>,
    output: impl AsRef<Path>,
    options: &Options,
) -> Result<Summary, Error> {
    let (input, output) = (input.as_ref(), output.as_ref());
    let source = Source::open(input)?;
    source.check_is_not_overwritten_by(output)?;
    let mut ir = source.load(&registry(), &options.selection)?;
    let in_model = |faults| Error::Conversion { path: input.to_owned(), faults };
    tensorkiln_passes::tf_to_tfl::pipeline().run(&mut ir).map_err(in_model)?;
    let layout =
        Layout::of(&ir).map_err(|cause| Error::Encoding { path: input.to_owned(), cause })?;
    write_atomically(output, |file| layout.write(file))?;
    Ok(Summary::of(&ir, &layout))
}
