//! A model's file or folder, before any front end has claimed it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tensorkiln_ir::bytecode;
use tensorkiln_ir::tensor::{Bytes, map_file};

use super::mistakes;
use crate::Error;

/// How much of a file is looked at to tell its kind.
const HEAD: usize = 8192;

/// The input of a [`Frontend`](crate::Frontend): a file with its bytes, or a folder.
#[derive(Clone, Debug)]
pub struct Source {
    path: PathBuf,
    bytes: Bytes,
    is_folder: bool,
}

impl Source {
    /// Opens a file or a folder. A file is memory-mapped, so its weights are read only when they are needed.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let unreadable = Error::reading(path);
        let metadata = fs::metadata(path).map_err(|cause| match mistakes::checkpoint(path) {
            Ok(()) => unreadable(cause),
            Err(error) => Error::refused(path, error),
        })?;
        if metadata.is_dir() {
            return Ok(Self { path: path.to_owned(), bytes: Bytes::new(), is_folder: true });
        }
        match metadata.is_file() && metadata.len() > 0 {
            true => Ok(Self::in_memory(path, map_file(path).map_err(unreadable)?)),
            false => Self::read(path, File::open(path).map_err(unreadable)?),
        }
    }

    /// Reads MLIR text or bytecode from a stream, which messages will call `name`. Any other stream is read only far
    /// enough to tell its format, since it might never end.
    pub fn read(name: &Path, mut reader: impl Read) -> Result<Self, Error> {
        let unreadable = Error::reading(name);
        let mut bytes = Vec::new();
        reader.by_ref().take(HEAD as u64).read_to_end(&mut bytes).map_err(unreadable)?;
        if is_text(&bytes) || bytes.starts_with(bytecode::MAGIC) {
            reader.read_to_end(&mut bytes).map_err(unreadable)?;
        }
        Ok(Self::in_memory(name, bytes.into()))
    }

    /// A file that holds `bytes`, which messages will call `name`.
    pub fn in_memory(name: &Path, bytes: Bytes) -> Self {
        Self { path: name.to_owned(), bytes, is_folder: false }
    }

    /// The path that it was opened by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it is a folder, which has no bytes.
    pub fn is_folder(&self) -> bool {
        self.is_folder
    }

    /// The contents of the file.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The first 8 KiB, from which to detect the format.
    pub fn head(&self) -> &[u8] {
        &self.bytes[..self.bytes.len().min(HEAD)]
    }

    /// Whether it starts like a text file.
    pub fn is_text(&self) -> bool {
        !self.is_folder && is_text(self.head())
    }

    /// Whether it starts like an ONNX model: with its format's version, and then its producer, domain, graph or opsets.
    pub fn is_onnx(&self) -> bool {
        matches!(self.head(), [0x08, 2..=0x7F, 0x12 | 0x1A | 0x22 | 0x28 | 0x32 | 0x3A | 0x42, ..])
    }

    /// The file as text.
    pub fn text(&self) -> Result<&str, Error> {
        let text = str::from_utf8(&self.bytes).map_err(|_| io::Error::other("it is not UTF-8"));
        text.map_err(Error::reading(&self.path))
    }
}

fn is_text(head: &[u8]) -> bool {
    head.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}
