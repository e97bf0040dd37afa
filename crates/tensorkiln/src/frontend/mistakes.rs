//! Files that are mistaken for a model that can be read, and what to do about each.

use std::path::Path;

use tensorkiln_ir::Diagnostic;
use tensorkiln_ir::tensor::is_lfs_pointer;

use super::{Frontend, Source};

const UNPACK: &str = "unpack it first";
const EXPORT: &str = "export one with keras.models.load_model(FILE).export(FOLDER), or use Tensorkiln's Python package";

/// What `source` is instead, if its first bytes tell.
pub(super) fn lookalike(source: &Source) -> Option<Diagnostic> {
    let (what, help) = match source.head() {
        [b'P', b'K', 3, 4, ..] => {
            let error = Diagnostic::invalid("this is a zip archive. A .keras file holds no graph");
            return Some(error.help(format!("{EXPORT}. Unpack any other archive first")));
        }
        [0x1F, 0x8B, ..] => ("a gzip archive", UNPACK),
        [b'B', b'Z', b'h', ..] => ("a bzip2 archive", UNPACK),
        [0xFD, b'7', b'z', b'X', b'Z', ..] => ("an xz archive", UNPACK),
        [0x28, 0xB5, 0x2F, 0xFD, ..] => ("a zstd archive", UNPACK),
        [b'7', b'z', 0xBC, 0xAF, ..] => ("a 7z archive", UNPACK),
        head if head.get(257..262) == Some(b"ustar") => ("a tar archive", UNPACK),
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => ("text in UTF-16", "save it as UTF-8"),
        [b'G', b'G', b'U', b'F', ..] => {
            ("a GGUF file", "give the Hugging Face folder that it was made from")
        }
        [0x89, b'H', b'D', b'F', ..] => ("an HDF5 file, which holds no graph", EXPORT),
        head if is_lfs_pointer(head) => {
            ("a Git LFS pointer", "run `git lfs pull` to get the model")
        }
        [0x08, 1, 0x12, ..] => {
            ("the graph of a SavedModel", "it must be called saved_model.pb, in the model's folder")
        }
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => {
            ("a model in the format of ONNX Runtime", "use the .onnx file that it was made from")
        }
        _ if source.is_onnx() => {
            ("an ONNX model", "use a build of Tensorkiln that has the feature 'onnx'")
        }
        _ => return None,
    };
    Some(Diagnostic::invalid(format!("this is {what}")).help(help))
}

/// Fails if `path` is a file of Keras weights, or a checkpoint's folder, its prefix or one of its files.
pub(super) fn checkpoint(path: &Path) -> Result<(), Diagnostic> {
    let mut prefix = path.as_os_str().to_owned();
    prefix.push(".index");
    let extension = path.extension().and_then(|extension| extension.to_str()).unwrap_or("");
    if path.is_file() && path.to_string_lossy().to_lowercase().ends_with(".weights.h5") {
        let error = Diagnostic::invalid("this file holds weights but no graph");
        return Err(error.help("call model.load_weights(FILE), and then model.export(FOLDER)"));
    }
    let is_part = ["index", "ckpt", "meta"].contains(&extension)
        || extension.starts_with("data-0")
        || path.ends_with("checkpoint");
    let is_whole = || Path::new(&prefix).exists() || holds_checkpoint(path);
    let is_checkpoint = if path.is_file() { is_part } else { is_whole() };
    if is_checkpoint {
        let error = Diagnostic::invalid("this is a checkpoint, which holds weights but no graph");
        return Err(error.help(
            "restore it into its model and export that with tf.saved_model.save(model, FOLDER)",
        ));
    }
    Ok(())
}

/// `Checkpoint.save` leaves a file called `checkpoint`, and `Checkpoint.write` only an index and its shards.
fn holds_checkpoint(folder: &Path) -> bool {
    let mut files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    files.any(|file| {
        file.ends_with("checkpoint") && file.is_file() || file.extension() == Some("index".as_ref())
    })
}

/// The error for a `source` that none of the `frontends` reads.
pub(crate) fn unrecognized(source: &Source, frontends: &[&dyn Frontend]) -> Diagnostic {
    if source.is_folder() {
        if let Err(error) = checkpoint(source.path()) {
            return error;
        }
        let error = Diagnostic::invalid("this folder has no saved_model.pb and no config.json");
        return error
            .help("give the folder of a SavedModel or of a Hugging Face model, or a model file");
    }
    let mut kinds = Vec::from_iter(frontends.iter().map(|frontend| frontend.description()));
    let last = kinds.pop().unwrap_or_default();
    let others: String = kinds.iter().map(|kind| format!("{kind}, ")).collect();
    let or = if kinds.is_empty() { "" } else { "or " };
    lookalike(source)
        .unwrap_or_else(|| Diagnostic::invalid(format!("this is not {others}{or}{last}")))
}
