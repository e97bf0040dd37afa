//! Tells what kind of model a path holds, from its content.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tensorkiln_ir::dialects::func::{Call, Func};
use tensorkiln_ir::tensor::{Bytes, map_file};
use tensorkiln_ir::{Ir, Registry, SymbolTable, bytecode, text};
use tensorkiln_tf_import::{Selection, is_text_graph_def, read_graph_def, read_saved_model};

use crate::{Error, port_order};

const SAVED_MODEL: &str = "saved_model.pb";

/// How some files start that are mistaken for a model that we read, and what to do about each.
const LOOKALIKES: [(&[u8], &str); 11] = [
    (
        b"PK\x03\x04",
        "this is a zip archive. A .keras file holds no graph; export one with \
         keras.models.load_model(FILE).export(FOLDER), or use Tensorkiln's Python package. Unpack any other archive first",
    ),
    (b"\x1F\x8B", "this is a gzip archive; unpack it first"),
    (b"BZh", "this is a bzip2 archive; unpack it first"),
    (b"\xFD7zXZ", "this is an xz archive; unpack it first"),
    (b"\x28\xB5\x2F\xFD", "this is a zstd archive; unpack it first"),
    (b"7z\xBC\xAF", "this is a 7z archive; unpack it first"),
    (b"\xFF\xFE", UTF_16),
    (b"\xFE\xFF", UTF_16),
    (
        b"\x89HDF",
        "this is an HDF5 file, which holds no graph; export one with keras.models.load_model(FILE).export(FOLDER), \
         or use Tensorkiln's Python package",
    ),
    (b"version https://git-lfs", "this is a Git LFS pointer; run `git lfs pull` to get the model"),
    (
        b"\x08\x01\x12",
        "this is the graph of a SavedModel; it must be called saved_model.pb, in the model's folder",
    ),
];

const UTF_16: &str = "this is text in UTF-16; save it as UTF-8";
const CHECKPOINT: &str = "this is a checkpoint, which holds weights but no graph; restore it into its model \
    and export that with tf.saved_model.save(model, FOLDER)";
const ONNX: &str = "this is an ONNX model, which holds no TensorFlow graph; make a SavedModel of it with \
    `onnx2tf -i FILE -o FOLDER`";

/// Whether `path` is a checkpoint's folder, its prefix, or one of its files.
fn is_checkpoint(path: &Path) -> bool {
    let mut prefix = path.as_os_str().to_owned();
    prefix.push(".index");
    let extension = path.extension().and_then(|it| it.to_str()).unwrap_or("");
    let is_part = ["index", "ckpt", "meta"].contains(&extension)
        || extension.starts_with("data-0")
        || path.ends_with("checkpoint");
    is_part && path.is_file()
        || !path.is_file() && (Path::new(&prefix).exists() || path.join("checkpoint").is_file())
}

/// Of the SavedModels in `folder` that are named by a number, the one that TensorFlow Serving would take.
fn latest_version(folder: &Path) -> Option<PathBuf> {
    let numbered = |entry: fs::DirEntry| {
        Some((entry.file_name().to_str()?.parse::<u64>().ok()?, entry.path()))
    };
    let versions = fs::read_dir(folder).ok()?.flatten().filter_map(numbered);
    Some(versions.filter(|(_, path)| path.join(SAVED_MODEL).exists()).max()?.1)
}

/// A model whose kind is known.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Source {
    /// The folder of a SavedModel.
    SavedModel(PathBuf),
    /// A GraphDef, binary or text.
    GraphDef(PathBuf),
    /// A `.tflite` file.
    Tflite(PathBuf),
    /// MLIR bytecode, such as a StableHLO artifact, and the name that messages give it.
    Bytecode(PathBuf, Bytes),
    /// MLIR text, and the name that messages give it.
    Text(PathBuf, String),
}

impl Source {
    /// Finds out what is at `path`.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let unreadable = |cause| Error::Read { path: path.to_owned(), cause };
        let unsuitable = |problem| Err(Error::Unsuitable { path: path.to_owned(), problem });
        if is_checkpoint(path) && !path.join(SAVED_MODEL).exists() {
            return unsuitable(CHECKPOINT);
        }
        if fs::metadata(path).map_err(unreadable)?.is_dir() {
            return match (path.join(SAVED_MODEL).exists(), path.join("saved_model.pbtxt").exists())
            {
                (true, _) => Ok(Self::SavedModel(path.to_owned())),
                (_, true) => unsuitable(
                    "this SavedModel is in text form, which is not supported; save it as binary",
                ),
                _ if let Some(latest) = latest_version(path) => Ok(Self::SavedModel(latest)),
                _ => unsuitable(
                    "this folder has no saved_model.pb; give the folder of a SavedModel, or a model file",
                ),
            };
        }
        if path.file_name().is_some_and(|name| name == SAVED_MODEL) {
            return Ok(Self::SavedModel(path.with_file_name("")));
        }
        let mut file = File::open(path).map_err(unreadable)?;
        let mut head = Vec::new();
        file.by_ref().take(8192).read_to_end(&mut head).map_err(unreadable)?;
        if let Some((_, advice)) = LOOKALIKES.iter().find(|(start, _)| head.starts_with(start)) {
            return unsuitable(advice);
        }
        if head.get(257..).is_some_and(|rest| rest.starts_with(b"ustar")) {
            return unsuitable("this is a tar archive; unpack it first");
        }
        let is_text =
            head.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
        match head.as_slice() {
            [_, _, _, _, b'T', b'F', b'L', b'3', ..] => Ok(Self::Tflite(path.to_owned())),
            _ if is_text_graph_def(&head) => Ok(Self::GraphDef(path.to_owned())),
            _ if head.starts_with(bytecode::MAGIC)
                && let Ok(mapped) = map_file(path) =>
            {
                Ok(Self::Bytecode(path.to_owned(), mapped))
            }
            _ if is_text || head.starts_with(bytecode::MAGIC) => {
                Self::read(path, head.as_slice().chain(file))
            }
            // The tags of a GraphDef's nodes, library and versions.
            [0x0A | 0x12 | 0x22, ..] => Ok(Self::GraphDef(path.to_owned())),
            // The version of ONNX's format, and then its producer, domain or graph.
            [0x08, 2..=32, 0x12 | 0x1A | 0x22 | 0x28 | 0x3A, ..] => unsuitable(ONNX),
            _ => unsuitable(
                "this is not a SavedModel, a GraphDef, a .tflite file, or MLIR text or bytecode",
            ),
        }
    }

    /// Reads MLIR text or bytecode, which messages will call `name`.
    pub fn read(name: &Path, mut reader: impl Read) -> Result<Self, Error> {
        let unreadable = |cause| Error::Read { path: name.to_owned(), cause };
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).map_err(unreadable)?;
        if bytes.starts_with(bytecode::MAGIC) {
            return Ok(Self::Bytecode(name.to_owned(), bytes.into()));
        }
        let text = String::from_utf8(bytes)
            .map_err(|_| unreadable(io::Error::other("it is not UTF-8")))?;
        Ok(Self::Text(name.to_owned(), text))
    }

    /// Reads the model as verified IR.
    pub fn load(&self, registry: &Registry, selection: &Selection) -> Result<Ir, Error> {
        let (path, mut ir) = match self {
            Self::SavedModel(folder) => {
                let mut ir = read_saved_model(folder, selection)?;
                return port_order::restore(&mut ir, folder, selection).map(|()| ir);
            }
            Self::GraphDef(path) => return Ok(read_graph_def(path, selection)?),
            Self::Tflite(path) => {
                let file =
                    map_file(path).map_err(|cause| Error::Read { path: path.clone(), cause })?;
                (
                    path,
                    tensorkiln_tflite_file::read(&file)
                        .map_err(|cause| Error::Tflite { path: path.clone(), cause })?,
                )
            }
            Self::Bytecode(path, bytes) => {
                let unreadable = |errors| Error::Bytecode { path: path.clone(), errors };
                (path, bytecode::read(registry, bytes.clone()).map_err(unreadable)?)
            }
            Self::Text(path, source) if source.is_empty() => {
                return Err(Error::Unsuitable { path: path.clone(), problem: "the file is empty" });
            }
            Self::Text(path, source) => {
                let name = path.to_string_lossy();
                (
                    path,
                    text::parse(registry, &name, source)
                        .map_err(|errors| errors.quoting(&name, source))?,
                )
            }
        };
        name_inputs_after_callees(&mut ir);
        selection.apply(&mut ir).map_err(|problem| Error::Inputs {
            path: path.clone(),
            problem: problem.to_string(),
        })?;
        Ok(ir)
    }

    /// The path that the model was opened by.
    pub fn path(&self) -> &Path {
        let (Self::SavedModel(path)
        | Self::GraphDef(path)
        | Self::Tflite(path)
        | Self::Bytecode(path, _)
        | Self::Text(path, _)) = self;
        path
    }

    /// Fails if writing to `output` would destroy the model.
    pub(crate) fn check_is_not_overwritten_by(&self, output: &Path) -> Result<(), Error> {
        let own = match self {
            Self::SavedModel(folder) => {
                [SAVED_MODEL, "variables", "assets"].map(|part| folder.join(part)).to_vec()
            }
            _ => vec![self.path().to_owned()],
        };
        let Ok(existing) = output.canonicalize() else { return Ok(()) };
        if own
            .iter()
            .filter_map(|part| part.canonicalize().ok())
            .any(|part| existing.starts_with(part))
        {
            return Err(Error::Unsuitable {
                path: output.to_owned(),
                problem: "this is the input; choose another output",
            });
        }
        Ok(())
    }
}

/// For symbolic sizes JAX wraps its function in another, whose arguments have no location.
fn name_inputs_after_callees(ir: &mut Ir) {
    let symbols = SymbolTable::of(ir, ir.root());
    for function in Func::all_public(ir) {
        let Some(body) = ir.body(function) else { continue };
        for (at, argument) in ir.arguments(body).to_vec().into_iter().enumerate() {
            if ir.value_location(argument).kind().is_some() {
                continue;
            }
            let passed_as = ir.uses(argument).find_map(|used| {
                let callee = symbols.lookup(ir.get::<Call>(used.user)?.callee)?;
                ir.arguments(ir.body(callee)?).get(used.index()).copied()
            });
            if let Some(parameter) = passed_as {
                ir.set_argument_location(body, at, ir.value_location(parameter).clone());
            }
        }
    }
}
