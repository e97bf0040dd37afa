//! The zip archive: which kind of PyTorch file it is, its JSON, and its weights.

use std::io::{Cursor, Read};

use serde::de::DeserializeOwned;
use tensorkiln_ir::Diagnostic;
use tensorkiln_ir::tensor::{Bytes, DType, Tensor, find_damage_beside};
use zip::{CompressionMethod, ZipArchive};

use crate::schema::{
    Extra, MAJOR_VERSION, Payload, Payloads, Program, Size, TensorMeta, Versioned,
};

const EXPORT: &str =
    "torch.export.save(torch.export.export(model.eval(), example_inputs), \"model.pt2\")";
const SAVE_AGAIN: &str = "save it with torch 2.9 or later";
/// What `torch.save` wrote before it wrote archives: a pickle of its magic number.
const OLD_PICKLE: &[u8] = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

/// Whether `bytes` are an exported program. It fails for PyTorch's other files.
pub fn is_program(bytes: &Bytes) -> Result<bool, Diagnostic> {
    let pickle = || {
        let error = Diagnostic::invalid(
            "this is a state_dict or another pickle of torch.save, which holds no graph",
        );
        error.help(format!("load it into its model, and export that with {EXPORT}"))
    };
    if !bytes.starts_with(b"PK\x03\x04") {
        return if bytes.starts_with(OLD_PICKLE) { Err(pickle()) } else { Ok(false) };
    }
    // Where the end is cut off, the archive of the example inputs inside it may be found instead.
    let Some(zip) = ZipArchive::new(Cursor::new(&bytes[..])).ok().filter(|zip| zip.offset() == 0)
    else {
        // The name of the first entry follows its header.
        let first = String::from_utf8_lossy(&bytes[..bytes.len().min(512)]);
        return Ok(["/data/weights/", "/data/constants/", "/models/"]
            .iter()
            .any(|folder| first.contains(folder)));
    };
    let has = |end: &str| zip.file_names().any(|name| name.rsplit('/').next() == Some(end));
    if has("archive_format") {
        Ok(true)
    } else if has("serialized_exported_program.json") {
        Err(Diagnostic::unsupported(
            "this program was saved by torch 2.7 or older, which pickles the weights",
        )
        .help(SAVE_AGAIN))
    } else if has("constants.pkl") {
        let error = Diagnostic::invalid("this is a TorchScript file, not an exported program");
        Err(error.help(format!("export the module that it was made from with {EXPORT}")))
    } else if has("data.pkl") {
        Err(pickle())
    } else {
        Ok(false)
    }
}

pub(crate) struct Archive<'a> {
    bytes: &'a Bytes,
    zip: ZipArchive<Cursor<&'a [u8]>>,
    /// The folder that holds everything, which has the name that the file was saved under.
    root: String,
}

/// The tensors that a program has stored.
pub(crate) struct Weights([(&'static str, Payloads); 2]);

/// A tensor of the archive.
pub(crate) struct Weight<'a> {
    pub(crate) tensor: Tensor,
    /// The entry that holds its storage, which others may share.
    pub(crate) entry: String,
    pub(crate) meta: &'a TensorMeta,
}

fn damaged(cause: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::invalid(format!("the archive is damaged or cut short: {cause}"))
        .help("copy or save it again")
}

impl<'a> Archive<'a> {
    pub(crate) fn open(bytes: &'a Bytes) -> Result<Self, Diagnostic> {
        let zip = ZipArchive::new(Cursor::new(&bytes[..])).map_err(damaged)?;
        let is_root = |root: &&str| root.is_empty() || root.ends_with('/');
        let root =
            zip.file_names().find_map(|name| name.strip_suffix("archive_format").filter(is_root));
        let root = root.ok_or_else(|| damaged("it has no archive_format"))?.to_owned();
        let mut archive = Self { bytes, zip, root };
        if archive.has("byteorder") && archive.read("byteorder")? != b"little" {
            let error = Diagnostic::unsupported("the weights are big-endian");
            return Err(error.help("save the program on a little-endian machine"));
        }
        Ok(archive)
    }

    /// The names of its programs, in order. `torch.export.save` writes one.
    pub(crate) fn programs(&self) -> Result<Vec<String>, Diagnostic> {
        let program = |entry: &str| {
            let name =
                entry.strip_prefix(&self.root)?.strip_prefix("models/")?.strip_suffix(".json")?;
            (!name.contains('/') && !name.starts_with("._")).then(|| name.to_owned())
        };
        let names = Vec::from_iter(self.zip.file_names().filter_map(program));
        let compiled = Diagnostic::invalid(
            "this archive has no exported program, as one of AOTInductor has none",
        );
        if names.is_empty() {
            Err(compiled.help(format!("export the module with {EXPORT}")))
        } else {
            Ok(names)
        }
    }

    pub(crate) fn program(&mut self, name: &str) -> Result<Program, Diagnostic> {
        let entry = format!("models/{name}.json");
        let program = self.json::<Program>(&entry);
        if program.as_ref().is_ok_and(|program| program.schema_version.major == MAJOR_VERSION) {
            return program;
        }
        // Another major version may not parse.
        let Versioned { schema_version: version, torch_version } = self.json(&entry)?;
        let torch =
            torch_version.map_or(String::new(), |version| format!(", from torch {version}"));
        let other = |age| {
            let found = format!("{}.{}{torch}", version.major, version.minor);
            Diagnostic::unsupported(format!(
                "its schema is {found}, which is {age} than the version {MAJOR_VERSION} that Tensorkiln reads"
            ))
        };
        match version.major {
            MAJOR_VERSION => program,
            ..MAJOR_VERSION => Err(other("older").help(SAVE_AGAIN)),
            _ => Err(other("newer")
                .help(format!("update Tensorkiln, or run {EXPORT} with an older torch"))),
        }
    }

    pub(crate) fn extra(&mut self) -> Result<Extra, Diagnostic> {
        const ENTRY: &str = "extra/tensorkiln.json";
        if self.has(ENTRY) { self.json(ENTRY) } else { Ok(Extra::default()) }
    }

    pub(crate) fn weights(&mut self, program: &str) -> Result<Weights, Diagnostic> {
        if self.has(&format!("data/weights/{program}.pt")) {
            return Err(Diagnostic::unsupported(
                "its weights are pickled, as torch 2.8 saves them",
            )
            .help(SAVE_AGAIN));
        }
        let mut payloads = |kind| {
            Ok::<_, Diagnostic>((
                kind,
                self.json(&format!("data/{kind}/{program}_{kind}_config.json"))?,
            ))
        };
        Ok(Weights([payloads("weights")?, payloads("constants")?]))
    }

    pub(crate) fn weight<'w>(
        &mut self,
        weights: &'w Weights,
        name: &str,
    ) -> Result<Weight<'w>, Diagnostic> {
        let found =
            weights.0.iter().find_map(|(kind, payloads)| Some((kind, payloads.config.get(name)?)));
        let (kind, payload) =
            found.ok_or_else(|| damaged(format!("it lacks the weight '{name}'")))?;
        let Payload { path_name, use_pickle: false, tensor_meta: Some(meta) } = payload else {
            let error = Diagnostic::unsupported(format!(
                "the weight '{name}' is pickled, as the tensor subclasses of torchao are"
            ));
            return Err(
                error.help("save program.run_decompositions({}) instead, which unwraps those")
            );
        };
        let entry = format!("data/{kind}/{path_name}");
        let tensor = view(self.stored(&entry)?, meta)
            .map_err(|error| error.context(format!("the weight '{name}'")))?;
        Ok(Weight { tensor, entry, meta })
    }

    /// Does `work`, while other cores check the weights. Reading an entry that is compressed checks it anyway.
    pub(crate) fn verify_checksums_beside<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> T,
    ) -> Result<T, Diagnostic> {
        let is_weight = |entry: &&str| {
            entry.starts_with("data/weights/") || entry.starts_with("data/constants/")
        };
        let entries = self
            .zip
            .file_names()
            .filter_map(|name| name.strip_prefix(&self.root))
            .filter(is_weight);
        let mut unchecked = Vec::new();
        for entry in Vec::from_iter(entries.map(str::to_owned)) {
            if let Some((bytes, checksum)) = self.in_place(&entry)? {
                unchecked.push((
                    entry,
                    Tensor::from_bytes(DType::U8, &[bytes.len()], bytes)?,
                    checksum,
                ));
            }
        }
        let is_damaged = |(_, bytes, checksum): &(String, Tensor, u32)| {
            let mut hasher = crc32fast::Hasher::new();
            bytes.slabs().iter().for_each(|slab| hasher.update(&slab.to_bytes()));
            hasher.finalize() != *checksum
        };
        let length = unchecked.iter().map(|(_, bytes, _)| bytes.byte_len()).sum();
        find_damage_beside(&unchecked, length, is_damaged, || work(self))
            .map_err(|(entry, ..)| damaged(format!("{entry} does not match its checksum")))
    }

    fn has(&self, entry: &str) -> bool {
        self.zip.index_for_name(&format!("{}{entry}", self.root)).is_some()
    }

    fn read(&mut self, entry: &str) -> Result<Vec<u8>, Diagnostic> {
        let mut file = self
            .zip
            .by_name(&format!("{}{entry}", self.root))
            .map_err(|cause| damaged(format!("{entry}: {cause}")))?;
        let mut bytes = Vec::with_capacity(self.bytes.len().min(file.size() as usize));
        file.read_to_end(&mut bytes).map_err(|cause| damaged(format!("{entry}: {cause}")))?;
        Ok(bytes)
    }

    fn json<T: DeserializeOwned>(&mut self, entry: &str) -> Result<T, Diagnostic> {
        serde_json::from_slice(&self.read(entry)?)
            .map_err(|cause| Diagnostic::invalid(format!("{entry} is malformed: {cause}")))
    }

    /// The bytes of an entry, which are not copied unless it is compressed.
    fn stored(&mut self, entry: &str) -> Result<Bytes, Diagnostic> {
        match self.in_place(entry)? {
            Some((bytes, _)) => Ok(bytes),
            None => self.read(entry).map(Bytes::from),
        }
    }

    /// The bytes and the checksum of an entry, unless it is compressed.
    fn in_place(&mut self, entry: &str) -> Result<Option<(Bytes, u32)>, Diagnostic> {
        let file = self
            .zip
            .by_name(&format!("{}{entry}", self.root))
            .map_err(|cause| damaged(format!("{entry}: {cause}")))?;
        if file.compression() != CompressionMethod::Stored {
            return Ok(None);
        }
        let start = file.data_start();
        let end = start.checked_add(file.size()).filter(|&end| end <= self.bytes.len() as u64);
        let end = end.ok_or_else(|| damaged(format!("{entry} reaches past its end")))?;
        Ok(Some((self.bytes.slice(start as usize..end as usize), file.crc32())))
    }
}

/// The tensor that `meta` makes of a storage.
fn view(storage: Bytes, meta: &TensorMeta) -> Result<Tensor, Diagnostic> {
    let dtype = meta.dtype()?;
    let number = |size: &Size| {
        size.fixed().and_then(|size| isize::try_from(size).ok()).filter(|&size| size >= 0)
    };
    let numbers = |sizes: &[Size]| sizes.iter().map(number).collect::<Option<Vec<_>>>();
    let (Some(sizes), Some(strides), Some(offset)) =
        (numbers(&meta.sizes), numbers(&meta.strides), number(&meta.storage_offset))
    else {
        return Err(Diagnostic::invalid("its sizes and strides are not all fixed and positive"));
    };
    let sizes = Vec::from_iter(sizes.into_iter().map(isize::unsigned_abs));
    if sizes.contains(&0) {
        return Ok(Tensor::from_bytes(dtype, &sizes, Bytes::new())?);
    }
    let count = storage.len() / dtype.size();
    let whole = Tensor::from_bytes(dtype, &[count], storage.slice(..count * dtype.size()))?;
    whole.strided(&sizes, offset, &strides).map_err(|_| {
        let declared =
            format!("the sizes {sizes:?}, the strides {strides:?} and the offset {offset}");
        let error = Diagnostic::invalid(format!(
            "{declared} reach past the {count} elements that are stored"
        ));
        error.help("save the program again, with its weights on the CPU")
    })
}
