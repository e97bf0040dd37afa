//! Files as shared bytes.

use std::fs::File;
use std::io;
use std::path::Path;

use bytes::Bytes;
use memmap2::Mmap;

use crate::error::{Error, Fault};

/// Maps the file at `path`. The mapping lasts as long as any slice of the bytes does.
pub(crate) fn map(path: &Path) -> Result<Bytes, Error> {
    try_map(path).map_err(|error| Fault::from(error).in_file(path))
}

#[allow(unsafe_code)]
fn try_map(path: &Path) -> io::Result<Bytes> {
    // Opening a pipe would wait for a writer.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    // SAFETY: the mapping is read-only, so it is sound unless another process changes the file
    // meanwhile. No API rules that out; the manual says not to.
    let mapping = unsafe { Mmap::map(&File::open(path)?) }?;
    Ok(Bytes::from_owner(mapping))
}
