//! Files as shared bytes.

use std::fs::File;
use std::io;
use std::path::Path;

use memmap2::Mmap;

use crate::tensor::Bytes;

/// Maps the file at `path`. The mapping lasts as long as any slice of the bytes does.
#[allow(unsafe_code)]
pub fn map_file(path: &Path) -> io::Result<Bytes> {
    // Opening a pipe would wait for a writer.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    // SAFETY: the mapping is read-only, so it is sound unless another process changes the file
    // meanwhile. No API rules that out; the manual says not to.
    let mapping = unsafe { Mmap::map(&File::open(path)?) }?;
    Ok(Bytes::from_owner(mapping))
}
